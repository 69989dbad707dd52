#include "tf_ops/unique/cpu/by_sorting.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <vector>

#include "tf_ops/unique/cpu/hash.h"
#include "tf_ops/unique/cpu/key_sort.h"
#include "tf_ops/unique/cpu/partition.h"

namespace tf_where::cpu {

// Judges by a sample. Among s rows of d distinct ones, s * s / (2 * d) repeat.
bool PaysToSortFirst(const UniqueMatrix& matrix) {
  // With fewer rows, the table stays in the cache.
  constexpr int64_t kMinRows = 1 << 15;
  if (!matrix.sorted || !matrix.rows.has_one_key() ||
      matrix.length < kMinRows) {
    return false;
  }
  const auto step = static_cast<int64_t>(std::sqrt(matrix.length) / 4);
  std::vector<uint64_t> sample;
  for (int64_t first = 0; first + step <= matrix.length; first += step) {
    const int64_t row = first + static_cast<int64_t>(Scramble(first) % step);
    matrix.rows.FirstKeys(row, row + 1, matrix.words());
    sample.push_back(matrix.words()[row]);
  }
  std::sort(sample.begin(), sample.end());
  constexpr int64_t kRepeatsAtAQuarterDistinct = 32;
  return sample.end() - std::unique(sample.begin(), sample.end()) <
         kRepeatsAtAQuarterDistinct;
}

void SolveBySorting(const UniqueMatrix& matrix, const Workers& workers) {
  const int64_t length = matrix.length;
  const Shards shards(length, workers);
  shards.ForEach([&](int64_t /*shard*/, int64_t begin, int64_t end) {
    matrix.rows.FirstKeys(begin, end, matrix.words());
  });
  const Scratch<Keyed> sorted =
      SortedWithIndices(matrix.words(), length, workers);

  const auto starts_group = [order = sorted.data(), &rows = matrix.rows,
                             nans_differ = matrix.nans_differ](int64_t i) {
    return i == 0 || order[i].key != order[i - 1].key ||
           (nans_differ && rows.HasNan(order[i].id));
  };
  std::vector<int64_t> groups_before(shards.count() + 1);
  shards.ForEach([&](int64_t shard, int64_t begin, int64_t end) {
    int64_t count = 0;
    for (int64_t i = begin; i < end; ++i) count += starts_group(i) ? 1 : 0;
    groups_before[shard + 1] = count;
  });
  std::partial_sum(groups_before.begin(), groups_before.end(),
                   groups_before.begin());
  const UniqueGroups groups = matrix.groups_for(groups_before.back());

  // A shard writes each group that starts in it, to that group's end.
  shards.ForEach([&](int64_t shard, int64_t begin, int64_t end) {
    const UniqueGroups out = groups;  // No store can change a local copy.
    const Keyed* order = sorted.data();
    int64_t* inverse = matrix.inverse;
    int64_t i = begin;
    while (i < end && !starts_group(i)) ++i;
    for (int64_t rank = groups_before[shard]; i < end; ++rank) {
      const int64_t first = i;
      do {
        __builtin_prefetch(inverse +
                           order[std::min(i + kLookAhead, length - 1)].id);
        inverse[order[i].id] = rank < out.size ? rank : -1;
        ++i;
      } while (i < length && !starts_group(i));
      if (rank >= out.size) continue;
      out.indices[rank] = order[first].id;
      out.counts[rank] = i - first;
    }
  });
}

}  // namespace tf_where::cpu
