#include "tf_ops/unique/cpu/word_groups.h"

#include <algorithm>
#include <atomic>
#include <new>
#include <utility>
#include <vector>

#include "tf_ops/common/cpu/scratch.h"
#include "tf_ops/common/integers.h"
#include "tf_ops/unique/cpu/partition.h"
#include "tf_ops/unique/cpu/word_table.h"

namespace tf_where::cpu {
namespace {

// A table with this many groups about fills the L2 cache.
constexpr int64_t kCachedGroups = int64_t{1} << 16;
// The table of a bucket of this size stays well inside it.
constexpr int64_t kBucketSize = int64_t{1} << 13;
// So do the cache lines at which this many buckets are being written.
constexpr int kMaxBucketBits = 10;
// A probe takes about as long as moving this many bytes.
constexpr int64_t kProbeBytes = 64;
// Beyond this many words, threads gain more than one small table does.
constexpr int64_t kMostForOneThread = int64_t{1} << 19;
// The most places in a table that has one for each key of a range.
constexpr int64_t kWidestRange = int64_t{1} << 18;

// The least key and the greatest. Unlike `std::minmax_element`, it has no
// branch to mispredict.
std::pair<uint64_t, uint64_t> RangeOf(const uint64_t* keys, int64_t count) {
  uint64_t least = keys[0];
  uint64_t most = keys[0];
  for (int64_t i = 1; i < count; ++i) {
    least = std::min(least, keys[i]);
    most = std::max(most, keys[i]);
  }
  return {least, most};
}

// In a wider range, the keys would seldom share a cache line.
bool IsNarrow(const std::pair<uint64_t, uint64_t>& range, int64_t size) {
  return range.second - range.first <
         static_cast<uint64_t>(std::min(kWidestRange, 16 * size));
}

// How many groups there would be, if all were equally frequent.
int64_t EstimateGroups(const uint64_t* words, const Workers& workers) {
  constexpr int64_t kSample = 2048;
  std::vector<uint64_t> sample(words, words + kSample);
  WordTable table(kSample, workers.memory);
  table.Reset(kSample);
  table.Number(sample.data(), 0, kSample);
  return kSample * kSample / (2 * (kSample - table.size()) + 1);
}

void NumberInOneTable(uint64_t* words, int64_t size,
                      const OccurrencesFor& occurrences_for,
                      const Workers& workers) {
  WordTable table(size, workers.memory);
  table.Reset(size);
  table.Number(words, 0, size);
  const Occurrences out = occurrences_for(table.size());
  for (int64_t i = 0; i < table.size(); ++i) {
    out.firsts[i] = table.first(i);
    out.counts[i] = table.count(i);
  }
}

// Joins the shards' groups, and renumbers their words.
void MergeTables(const std::vector<WordTable>& tables, const Shards& shards,
                 uint64_t* words, const OccurrencesFor& occurrences_for,
                 const Workers& workers) {
  std::vector<uint64_t> numbers;
  std::vector<int64_t> starts;
  for (const WordTable& table : tables) {
    starts.push_back(static_cast<int64_t>(numbers.size()));
    for (int64_t i = 0; i < table.size(); ++i) numbers.push_back(table.word(i));
  }
  const auto total = static_cast<int64_t>(numbers.size());
  WordTable merged(total, workers.memory);
  merged.Reset(total, total);
  merged.Number(numbers.data(), 0, total);

  const Occurrences out = occurrences_for(merged.size());
  std::fill_n(out.counts, merged.size(), 0);
  // Backwards, so that the earliest shard has the last word on `firsts`.
  for (int64_t shard = shards.count() - 1; shard >= 0; --shard) {
    for (int64_t i = 0; i < tables[shard].size(); ++i) {
      out.firsts[numbers[starts[shard] + i]] = tables[shard].first(i);
      out.counts[numbers[starts[shard] + i]] += tables[shard].count(i);
    }
  }
  shards.ForEach([&](int64_t shard, int64_t begin, int64_t end) {
    if (shard == 0) return;  // Its numbers have not changed.
    const uint64_t* own = numbers.data() + starts[shard];
    for (int64_t i = begin; i < end; ++i) words[i] = own[words[i]];
  });
}

// With a small table for each thread. Returns false, with the words as they
// were, if one of those fills up.
bool TryToNumberFewGroups(uint64_t* words, int64_t size,
                          const OccurrencesFor& occurrences_for,
                          const Workers& workers) {
  const Shards shards(size, workers);
  // One thread merges the tables, so they must be much smaller than the input.
  const int64_t capacity = std::min(kCachedGroups, size / shards.count() / 4);
  std::vector<WordTable> tables;
  tables.reserve(shards.count());
  for (int64_t shard = 0; shard < shards.count(); ++shard) {
    tables.emplace_back(capacity, workers.memory);
  }
  std::vector<int64_t> stops(shards.count());
  std::atomic<bool> fits = true;
  shards.ForEach([&](int64_t shard, int64_t begin, int64_t end) {
    tables[shard].Reset(capacity);
    stops[shard] = tables[shard].Number(words, begin, end);
    if (stops[shard] != end) fits = false;
  });
  if (fits) {
    MergeTables(tables, shards, words, occurrences_for, workers);
    return true;
  }
  shards.ForEach([&](int64_t shard, int64_t begin, int64_t /*end*/) {
    for (int64_t i = begin; i < stops[shard]; ++i) {
      words[i] = tables[shard].word(static_cast<int64_t>(words[i]));
    }
  });
  return false;
}

// Copies the words into buckets by their top bits, and groups each bucket in
// the cache. To fetch the results, it walks the buckets as it did to fill them.
class Buckets {
 public:
  Buckets(uint64_t* words, int64_t size, const Workers& workers)
      : words_(words),
        size_(size),
        workers_(workers),
        bits_(std::min(BitWidth(size / kBucketSize), kMaxBucketBits)),
        shards_(size, workers),
        partition_(shards_, int64_t{1} << bits_,
                   [words, shift = 64 - bits_](int64_t i) {
                     return words[i] >> shift;
                   }),
        entries_(size, workers.memory) {}

  void Number(const OccurrencesFor& occurrences_for) {
    shards_.ForEach([&](int64_t shard, int64_t begin, int64_t end) {
      Walk(
          shard, begin, end,
          [](int64_t /*i*/, uint64_t& word, uint64_t& entry) { entry = word; });
    });
    const std::vector<int64_t> groups_before = GroupEachBucket();
    const Occurrences out = occurrences_for(groups_before.back());
    shards_.ForEach([&](int64_t shard, int64_t begin, int64_t end) {
      // The entry of a first occurrence gets the group's number.
      Walk(shard, begin, end,
           [out, number = groups_before[shard]](int64_t i, uint64_t& word,
                                                uint64_t& entry) mutable {
             word = entry;
             if (!IsFirst(entry)) return;
             out.firsts[number] = i;
             out.counts[number] = static_cast<int64_t>(entry ^ kFirst);
             entry = number++;
             word = entry | kFirst;
           });
    });
    shards_.ForEach([&](int64_t /*shard*/, int64_t begin, int64_t end) {
      FollowPositions(begin, end);
    });
  }

 private:
  static constexpr uint64_t kFirst = uint64_t{1} << 63;

  static bool IsFirst(uint64_t entry) { return (entry & kFirst) != 0; }

  // Calls `fn(i, word, entry)` for the words of a shard, in their order.
  template <typename Fn>
  void Walk(int64_t shard, int64_t begin, int64_t end, Fn fn) const {
    std::vector<int64_t> positions = partition_.starts(shard);
    uint64_t* words = words_;
    uint64_t* entries = entries_.data();
    const int shift = 64 - bits_;
    for (int64_t i = begin; i < end; ++i) {
      uint64_t* entry = entries + positions[words[i] >> shift]++;
      PrefetchNextLine(entry);
      fn(i, words[i], *entry);
    }
  }

  // A first occurrence becomes kFirst plus the group's count, and any other
  // entry the position of the first. Returns how many groups start before each
  // shard, and last how many there are.
  std::vector<int64_t> GroupEachBucket() const {
    // A bucket this large holds a word that repeats, or no memory holds it.
    const auto capacity = [](int64_t size) {
      return std::min(size, WordTable::kMaxCapacity);
    };
    std::vector<std::atomic<int64_t>> new_groups(shards_.count());
    const auto work = [&](TaskQueue& buckets) {
      WordTable table(capacity(partition_.largest()), workers_.memory);
      while (const auto bucket = buckets.Next()) {
        const int64_t begin = partition_.begin(*bucket);
        const int64_t end = begin + partition_.size(*bucket);
        table.Reset(capacity(end - begin), kBucketSize);
        if (table.Number(entries_.data(), begin, end) != end) {
          throw std::bad_alloc();
        }
        uint64_t* entries = entries_.data();
        for (int64_t i = begin; i < end; ++i) {
          entries[i] = table.first(static_cast<int64_t>(entries[i]));
        }
        for (int64_t shard = 0, group = 0; shard < shards_.count(); ++shard) {
          const int64_t shard_end = partition_.starts(shard + 1)[*bucket];
          const int64_t before = group;
          for (; group < table.size() && table.first(group) < shard_end;
               ++group) {
            entries[table.first(group)] = kFirst | table.count(group);
          }
          new_groups[shard] += group - before;
        }
      }
    };
    ParallelTasks(workers_, int64_t{1} << bits_, (size_ >> bits_) * kProbeBytes,
                  work);
    std::vector<int64_t> groups_before = {0};
    for (const std::atomic<int64_t>& count : new_groups) {
      groups_before.push_back(groups_before.back() + count);
    }
    return groups_before;
  }

  // A word is by now a number plus kFirst, or the position of its number.
  void FollowPositions(int64_t begin, int64_t end) const {
    uint64_t* words = words_;
    const uint64_t* entries = entries_.data();
    for (int64_t i = begin; i < end; ++i) {
      const uint64_t ahead = words[std::min(i + kLookAhead, end - 1)];
      __builtin_prefetch(entries + (IsFirst(ahead) ? 0 : ahead));
      words[i] = IsFirst(words[i]) ? words[i] ^ kFirst : entries[words[i]];
    }
  }

  uint64_t* words_;
  int64_t size_;
  const Workers& workers_;
  int bits_;
  Shards shards_;
  Partition partition_;
  Scratch<uint64_t> entries_;
};

}  // namespace

void NumberGroups(uint64_t* words, int64_t size,
                  const OccurrencesFor& occurrences_for,
                  const Workers& workers) {
  if (size <= kCachedGroups)
    return NumberInOneTable(words, size, occurrences_for, workers);
  const int64_t groups = EstimateGroups(words, workers);
  const bool are_few = groups <= 2 * kCachedGroups;
  const bool suits_one_table = are_few && size <= kMostForOneThread;
  const bool fits_shards = groups <= size / Shards(size, workers).count() / 4;
  if (are_few && (fits_shards || !suits_one_table) &&
      TryToNumberFewGroups(words, size, occurrences_for, workers)) {
    return;
  }
  if (suits_one_table)
    return NumberInOneTable(words, size, occurrences_for, workers);
  Buckets(words, size, workers).Number(occurrences_for);
}

bool MayBeClose(const uint64_t* keys, int64_t count, int64_t size) {
  return count > 0 && size <= kMostForOneThread &&
         IsNarrow(RangeOf(keys, count), size);
}

bool TryToNumberCloseKeys(uint64_t* keys, int64_t size,
                          const OccurrencesFor& occurrences_for,
                          const Workers& workers) {
  const auto range = RangeOf(keys, size);
  if (!IsNarrow(range, size)) return false;
  const auto places = static_cast<int64_t>(range.second - range.first) + 1;
  const Scratch<int32_t> memory(places + std::min(size, places) + 1,
                                workers.memory);
  // Backwards, so that each place ends with the first position of its key.
  int32_t* numbers = memory.data();
  for (int64_t i = size - 1; i >= 0; --i) {
    numbers[keys[i] -= range.first] = static_cast<int32_t>(i);
  }
  int32_t* firsts = numbers + places;
  int64_t groups = 0;
  for (int32_t i = 0; i < size; ++i) {
    firsts[groups] = i;
    groups += static_cast<int>(numbers[keys[i]] == i);
  }
  const Occurrences out = occurrences_for(groups);
  for (int32_t group = 0; group < groups; ++group) {
    numbers[keys[firsts[group]]] = group;
    out.firsts[group] = firsts[group];
    out.counts[group] = 0;
  }
  for (int64_t i = 0; i < size; ++i) ++out.counts[keys[i] = numbers[keys[i]]];
  return true;
}

}  // namespace tf_where::cpu
