// A radix sort. It splits by the top bits of the keys until a part fits the
// cache, so most passes never reach the memory.

#include "tf_ops/unique/cpu/key_sort.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <vector>

#include "tf_ops/common/integers.h"
#include "tf_ops/unique/cpu/partition.h"

namespace tf_where::cpu {
namespace {

// The counters of one digit stay in the L1 cache.
constexpr int kMaxDigitBits = 11;
// Up to here, counting digits costs more than comparing.
constexpr int64_t kFewEntries = 24;
// This many entries and their copy stay in the L2 cache.
constexpr int64_t kCachedEntries = int64_t{1} << 14;
// Keys are seldom spread evenly, so a split aims far below that.
constexpr int64_t kBucketEntries = 1024;
// Sorting an entry takes about as long as moving this many bytes.
constexpr int64_t kEntryBytes = 128;

struct KeyRange {
  void Add(uint64_t key) {
    low = std::min(low, key);
    high = std::max(high, key);
  }
  int bits() const { return BitWidth(high - low); }

  uint64_t low = std::numeric_limits<uint64_t>::max();
  uint64_t high = 0;
};

void SortByInsertion(Keyed* entries, int64_t count) {
  for (int64_t i = 1; i < count; ++i) {
    const Keyed entry = entries[i];
    int64_t at = i;
    for (; at > 0 && entries[at - 1].key > entry.key; --at) {
      entries[at] = entries[at - 1];
    }
    entries[at] = entry;
  }
}

// By the two digits of `digit_bits` bits that `prefix` gives for a key.
template <typename Prefix>
void SortByTwoDigits(Keyed* entries, int64_t count, Keyed* spare,
                     int digit_bits, Prefix prefix) {
  const uint64_t mask = (uint64_t{1} << digit_bits) - 1;
  uint32_t low[1 << kMaxDigitBits];
  uint32_t high[1 << kMaxDigitBits];
  std::fill_n(low, mask + 1, 0);
  std::fill_n(high, mask + 1, 0);
  for (int64_t i = 0; i < count; ++i) {
    ++low[prefix(entries[i]) & mask];
    ++high[prefix(entries[i]) >> digit_bits];
  }
  std::exclusive_scan(low, low + mask + 1, low, uint32_t{0});
  std::exclusive_scan(high, high + mask + 1, high, uint32_t{0});
  for (int64_t i = 0; i < count; ++i) {
    spare[low[prefix(entries[i]) & mask]++] = entries[i];
  }
  for (int64_t i = 0; i < count; ++i) {
    entries[high[prefix(spare[i]) >> digit_bits]++] = spare[i];
  }
}

// Sorts by enough top bits to leave few ties, and then each run of those.
// Each level uses up twelve bits or more, so there are few.
void SortInCache(Keyed* entries, int64_t count, Keyed* spare) {
  if (count <= kFewEntries) return SortByInsertion(entries, count);
  KeyRange range;
  for (int64_t i = 0; i < count; ++i) range.Add(entries[i].key);
  if (range.bits() == 0) return;
  const int digit_bits = std::min(
      {(range.bits() + 1) / 2, BitWidth(count) / 2 + 4, kMaxDigitBits});
  const int shift = std::max(range.bits() - 2 * digit_bits, 0);
  const auto prefix = [low = range.low, shift](const Keyed& entry) {
    return (entry.key - low) >> shift;
  };
  SortByTwoDigits(entries, count, spare, digit_bits, prefix);
  for (int64_t end = 1; shift > 0 && end < count; ++end) {
    const int64_t begin = end - 1;
    while (end < count && prefix(entries[end]) == prefix(entries[begin])) ++end;
    if (end - begin > 1) SortInCache(entries + begin, end - begin, spare);
  }
}

// `spare` has room for `count` entries.
void SortWithSpare(Keyed* entries, int64_t count, Keyed* spare,
                   const Workers& workers);

void SortBuckets(const Partition& partition, int64_t buckets, Keyed* entries,
                 int64_t count, const Workers& workers) {
  // A bucket that would keep the other threads waiting is shared among them.
  const int64_t most_alone =
      std::max(kCachedEntries, count / std::max(workers.threads, 1) / 2);
  int64_t largest_alone = 0;
  for (int64_t bucket = 0; bucket < buckets; ++bucket) {
    const int64_t size = partition.size(bucket);
    if (size > most_alone) {
      SortByKey(entries + partition.begin(bucket), size, workers);
    } else {
      largest_alone = std::max(largest_alone, size);
    }
  }
  const Workers alone = workers.Alone();
  const auto work = [&](TaskQueue& tasks) {
    const Scratch<Keyed> spare(largest_alone, workers.memory);
    while (const auto bucket = tasks.Next()) {
      if (partition.size(*bucket) > most_alone) continue;
      SortWithSpare(entries + partition.begin(*bucket), partition.size(*bucket),
                    spare.data(), alone);
    }
  };
  ParallelTasks(workers, buckets, count / buckets * kEntryBytes, work);
}

// Sorts the entries `source(i)`, which do not lie in `out`.
template <typename Source>
void SortInto(Source source, int64_t count, Keyed* out,
              const Workers& workers) {
  const Shards shards(count, workers);
  std::vector<KeyRange> ranges(shards.count());
  shards.ForEach([&](int64_t shard, int64_t begin, int64_t end) {
    KeyRange own;
    for (int64_t i = begin; i < end; ++i) own.Add(source(i).key);
    ranges[shard] = own;
  });
  KeyRange range;
  for (const KeyRange& each : ranges) {
    range.Add(each.low);
    range.Add(each.high);
  }
  const int digit_bits =
      std::min({BitWidth(count / kBucketEntries), range.bits(), kMaxDigitBits});
  const int shift = range.bits() - digit_bits;
  const int64_t buckets = int64_t{1} << digit_bits;
  const auto bucket_of = [source, low = range.low, shift](int64_t i) {
    return (source(i).key - low) >> shift;
  };
  const Partition partition(shards, buckets, bucket_of);
  shards.ForEach([&](int64_t shard, int64_t begin, int64_t end) {
    // Local copies, which no store can change.
    const auto scatter = [source, bucket_of, out, begin, end](int64_t* next) {
      for (int64_t i = begin; i < end; ++i) {
        Keyed* entry = out + next[bucket_of(i)]++;
        PrefetchNextLine(entry);
        *entry = source(i);
      }
    };
    scatter(std::vector<int64_t>(partition.starts(shard)).data());
  });
  if (shift > 0) SortBuckets(partition, buckets, out, count, workers);
}

void SortWithSpare(Keyed* entries, int64_t count, Keyed* spare,
                   const Workers& workers) {
  if (count <= kCachedEntries) return SortInCache(entries, count, spare);
  ParallelFor(workers, count, 2 * sizeof(Keyed),
              [=](int64_t begin, int64_t end) {
                std::copy(entries + begin, entries + end, spare + begin);
              });
  SortInto([spare](int64_t i) { return spare[i]; }, count, entries, workers);
}

}  // namespace

void SortByKey(Keyed* entries, int64_t count, const Workers& workers) {
  if (count <= kFewEntries) return SortByInsertion(entries, count);
  const Scratch<Keyed> spare(count, workers.memory);
  SortWithSpare(entries, count, spare.data(), workers);
}

Scratch<Keyed> SortedWithIndices(const uint64_t* keys, int64_t count,
                                 const Workers& workers) {
  Scratch<Keyed> sorted(count, workers.memory);
  const auto source = [keys](int64_t i) { return Keyed{keys[i], i}; };
  if (count > kCachedEntries) {
    SortInto(source, count, sorted.data(), workers);
  } else {
    for (int64_t i = 0; i < count; ++i) sorted[i] = source(i);
    SortByKey(sorted.data(), count, workers);
  }
  return sorted;
}

}  // namespace tf_where::cpu
