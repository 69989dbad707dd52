#ifndef TF_OPS_ATTENTION_CPU_PREFETCHER_H_
#define TF_OPS_ATTENTION_CPU_PREFETCHER_H_

#include <cstdint>

#include "tf_ops/common/cpu/stores.h"

namespace tf_where::cpu {

// Fetches rows that will be needed soon, a few at a time, while products keep
// the CPU busy. The rows of one head lie far apart, often one or two to a page,
// so the hardware does not see the next one coming.
class Prefetcher {
 public:
  struct Rows {
    const uint8_t* first;
    int64_t count;
    int64_t bytes;
    int64_t stride;
  };

  void Clear() { size_ = 0; }

  // The last to be added is fetched first. One that finds no room is left out.
  void Add(const Rows& rows) {
    if (size_ < kCapacity && rows.count > 0 && rows.bytes > 0)
      stack_[size_++] = rows;
  }

  void Advance() {
    // Fewer than the misses that a core can have in flight, so it does not
    // wait.
    constexpr int64_t kLines = 8;
    for (int64_t lines = 0; lines < kLines && size_ > 0;) {
      Rows& rows = stack_[size_ - 1];
      for (int64_t at = 0; at < rows.bytes; at += kCacheLine, ++lines) {
        PrefetchAhead<Cache::kSecond>(rows.first, at);
      }
      if (--rows.count == 0) {
        --size_;
      } else {
        rows.first += rows.stride;
      }
    }
  }

 private:
  static constexpr int kCapacity = 8;

  Rows stack_[kCapacity] = {};
  int size_ = 0;
};

}  // namespace tf_where::cpu

#endif  // TF_OPS_ATTENTION_CPU_PREFETCHER_H_
