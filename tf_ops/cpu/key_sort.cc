#include "tf_ops/cpu/key_sort.h"

#include <algorithm>
#include <array>
#include <utility>

#include "tf_ops/cpu/scratch.h"

namespace tf_where::cpu {
namespace {

// The buckets of one digit stay in the L1 cache.
constexpr int kDigitBits = 11;
constexpr uint64_t kDigits = uint64_t{1} << kDigitBits;
// Below this, clearing the buckets costs more than comparing.
constexpr int64_t kMinRadixCount = 1024;

}  // namespace

void SortByKey(Keyed* entries, int64_t count) {
  if (count < kMinRadixCount) {
    std::sort(entries, entries + count,
              [](const Keyed& a, const Keyed& b) { return a.key < b.key; });
    return;
  }
  // Only the bits in which keys differ need a pass.
  uint64_t differing = 0;
  for (int64_t i = 0; i < count; ++i) {
    differing |= entries[i].key ^ entries[0].key;
  }
  const Scratch<Keyed> spare(differing == 0 ? 0 : count);
  Keyed* from = entries;
  Keyed* to = spare.data();
  while (differing != 0) {
    const int shift = __builtin_ctzll(differing);
    differing &= ~((kDigits - 1) << shift);
    std::array<int64_t, kDigits> starts = {};
    for (int64_t i = 0; i < count; ++i)
      ++starts[(from[i].key >> shift) % kDigits];
    int64_t total = 0;
    for (int64_t& start : starts) start = std::exchange(total, total + start);
    for (int64_t i = 0; i < count; ++i) {
      to[starts[(from[i].key >> shift) % kDigits]++] = from[i];
    }
    std::swap(from, to);
  }
  if (from != entries) std::copy_n(from, count, entries);
}

}  // namespace tf_where::cpu
