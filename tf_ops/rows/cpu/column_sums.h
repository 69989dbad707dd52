#ifndef TF_OPS_ROWS_CPU_COLUMN_SUMS_H_
#define TF_OPS_ROWS_CPU_COLUMN_SUMS_H_

#include <algorithm>
#include <cstdint>

#include "tf_ops/common/cpu/matrix.h"
#include "tf_ops/common/cpu/parallel.h"
#include "tf_ops/common/cpu/scratch.h"

namespace tf_where::cpu {

// Calls `fn(begin, end, sums)` for ranges that cover the rows, where `fn` adds
// to `size` sums. Returns their totals. The ranges depend on the number of rows
// alone, so threads cannot change a total.
template <typename S, typename Fn>
Scratch<S> SumColumns(const Workers& workers, int64_t rows, int64_t size,
                      int64_t row_bytes, const Fn& fn) {
  // Enough for many threads, while adding them up stays a small part.
  constexpr int64_t kMostRanges = 32;
  constexpr int64_t kFewestRows = 32;
  const int64_t step = std::max(kFewestRows, CeilDiv(rows, kMostRanges));
  const int64_t ranges = std::max<int64_t>(1, CeilDiv(rows, step));
  const int64_t pitch = PitchFor<S>(size);
  // A long range is summed block by block, which gathers less rounding error.
  constexpr int64_t kBlockRows = 256;
  Scratch<S> sums((step > kBlockRows ? 2 : 1) * ranges * pitch, workers.memory);
  ParallelFor(workers, ranges, step * row_bytes, [&](int64_t i, int64_t end) {
    for (; i < end; ++i) {
      const int64_t last = std::min(rows, (i + 1) * step);
      const auto sum_from = [&](int64_t row, S* block) {
        std::fill_n(block, size, S{0});
        fn(row, std::min(last, row + kBlockRows), block);
      };
      S* total = &sums[i * pitch];
      sum_from(i * step, total);
      for (int64_t row = i * step + kBlockRows; row < last; row += kBlockRows) {
        S* block = &sums[(ranges + i) * pitch];
        sum_from(row, block);
        for (int64_t j = 0; j < size; ++j) total[j] += block[j];
      }
    }
  });
  for (int64_t i = 1; i < ranges; ++i) {
    for (int64_t j = 0; j < size; ++j) sums[j] += sums[i * pitch + j];
  }
  return sums;
}

}  // namespace tf_where::cpu

#endif  // TF_OPS_ROWS_CPU_COLUMN_SUMS_H_
