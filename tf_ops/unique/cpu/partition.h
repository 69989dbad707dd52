// Cuts an array that is larger than the cache into buckets that are not.

#ifndef TF_OPS_UNIQUE_CPU_PARTITION_H_
#define TF_OPS_UNIQUE_CPU_PARTITION_H_

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "tf_ops/common/cpu/parallel.h"
#include "tf_ops/common/cpu/stores.h"

namespace tf_where::cpu {

// Random accesses are prefetched this many items early, which is about as many
// misses as a core keeps in flight.
inline constexpr int64_t kLookAhead = 32;

// An even share of `size` items for each thread.
class Shards {
 public:
  Shards(int64_t size, const Workers& workers)
      : size_(size),
        count_(std::clamp<int64_t>(size / kMinSize, 1,
                                   std::max(workers.threads, 1))),
        workers_(workers) {}

  int64_t count() const { return count_; }
  int64_t begin(int64_t shard) const { return size_ * shard / count_; }

  // Calls `fn(shard, begin, end)` for each.
  template <typename Fn>
  void ForEach(const Fn& fn) const {
    ParallelFor(workers_, count_, size_ / count_ * kItemBytes,
                [&](int64_t first, int64_t last) {
                  for (int64_t shard = first; shard < last; ++shard) {
                    fn(shard, begin(shard), begin(shard + 1));
                  }
                });
  }

 private:
  // Fewer items take no longer than waking a thread does.
  static constexpr int64_t kMinSize = int64_t{1} << 15;
  static constexpr int64_t kItemBytes = 32;

  int64_t size_;
  int64_t count_;
  const Workers& workers_;
};

// Gives each item a position, so that those of one bucket lie together and stay
// in their order.
class Partition {
 public:
  template <typename BucketOf>
  Partition(const Shards& shards, int64_t buckets, BucketOf bucket_of)
      : starts_(shards.count() + 1, std::vector<int64_t>(buckets)) {
    shards.ForEach([&](int64_t shard, int64_t begin, int64_t end) {
      const BucketOf own = bucket_of;  // No store can change a local copy.
      int64_t* sizes = starts_[shard].data();
      for (int64_t i = begin; i < end; ++i) ++sizes[own(i)];
    });
    int64_t total = 0;
    for (int64_t bucket = 0; bucket < buckets; ++bucket) {
      for (std::vector<int64_t>& starts : starts_) {
        starts[bucket] = std::exchange(total, total + starts[bucket]);
      }
      largest_ = std::max(largest_, size(bucket));
    }
  }

  // For each bucket, the position of a shard's first item in it. The shard
  // after the last gives the buckets' ends.
  const std::vector<int64_t>& starts(int64_t shard) const {
    return starts_[shard];
  }
  int64_t begin(int64_t bucket) const { return starts_.front()[bucket]; }
  int64_t size(int64_t bucket) const {
    return starts_.back()[bucket] - begin(bucket);
  }
  int64_t largest() const { return largest_; }

 private:
  std::vector<std::vector<int64_t>> starts_;
  int64_t largest_ = 0;
};

// Call at each access to a bucket. There are more of them than the hardware's
// prefetcher follows.
[[gnu::always_inline]] inline void PrefetchNextLine(const void* position) {
  PrefetchAhead<Cache::kSecond>(position, kCacheLine);
}

}  // namespace tf_where::cpu

#endif  // TF_OPS_UNIQUE_CPU_PARTITION_H_
