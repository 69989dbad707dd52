// The two ways in which threads walk through a product. For both, the rows of a
// are whole words, unless a word is one value.

#ifndef TF_OPS_ROWS_CPU_SCHEDULES_H_
#define TF_OPS_ROWS_CPU_SCHEDULES_H_

#include <algorithm>
#include <cstdint>

#include "tf_ops/rows/cpu/matmul.h"
#include "tf_ops/rows/cpu/matmul_loops.h"

namespace tf_where::cpu {

// Reading b in place adds up short blocks, which would round a longer sum too
// often.
inline constexpr int64_t kLongestSum = 32768;
// A part of a chore is short beside the time that a thread takes to wake.
inline constexpr int64_t kChoreBytes = int64_t{128} << 10;

// In the bytes that could be moved in the cache in that time. A model's weights
// come from the memory, at half that speed. A thread that wakes late delays a
// whole patch, so the arithmetic counts on the low side.
inline int64_t CostOf(const Matmul& m) {
  return std::max((m.rows + 6) * (m.inner + 16) * m.columns / 4,
                  2 * m.inner * m.b.Bytes(m.columns));
}

// Copies a part of a row of a, in S. The bits of a word need not be a number,
// so those that have that size are left as they are.
template <typename S, typename Widen>
void CopyWords(const Rows& a, Widen widen, int64_t row, int64_t first,
               int64_t count, S* to) {
  if (a.type != kTypeOf<S>) return widen(a.At(row, first), count, 1, to);
  std::copy_n(a.At(row, first), count * sizeof(S),
              reinterpret_cast<uint8_t*>(to));
}

template <typename S>
void MultiplyByBlocks(const Matmul& m, const MatmulLoops<S>& loops,
                      const Workers& workers, const Chore& chore);

// For up to `kFewRows`, and loops that can read this b where it lies. False if
// the values of a are too large for those.
template <typename S>
bool MultiplyFewRows(const Matmul& m, const MatmulLoops<S>& loops,
                     const Workers& workers);

}  // namespace tf_where::cpu

#endif  // TF_OPS_ROWS_CPU_SCHEDULES_H_
