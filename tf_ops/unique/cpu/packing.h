// Rows of small integers, such as coordinates or categories, fit in one word.
// Words need no comparison after their hashes match, and sort in one go.

#ifndef TF_OPS_UNIQUE_CPU_PACKING_H_
#define TF_OPS_UNIQUE_CPU_PACKING_H_

#include <algorithm>
#include <cstdint>
#include <limits>
#include <mutex>
#include <optional>

#include "tf_ops/common/cpu/parallel.h"
#include "tf_ops/common/cpu/scratch.h"
#include "tf_ops/common/integers.h"

namespace tf_where::cpu {

template <typename T>
struct IntegerRange {
  void Add(const T* values, int64_t count) {
    T least = low;  // Copies, so that the loop vectorizes.
    T most = high;
    for (int64_t i = 0; i < count; ++i) {
      least = std::min(least, values[i]);
      most = std::max(most, values[i]);
    }
    low = least;
    high = most;
  }

  uint64_t Offset(T value) const {
    return static_cast<uint64_t>(value) - static_cast<uint64_t>(low);
  }
  int bits() const { return BitWidth(Offset(high) | 1); }

  T low = std::numeric_limits<T>::max();
  T high = std::numeric_limits<T>::min();
};

// For each row, a word that compares as it does. Nothing if they do not fit.
template <typename T>
std::optional<Scratch<uint64_t>> PackIntoWords(const T* data, int64_t rows,
                                               int64_t columns,
                                               const Workers& workers) {
  // The first rows rule out most inputs that do not fit.
  constexpr int64_t kSampleRows = 64;
  if (rows == 0 || columns < 2 || columns > 64) return std::nullopt;
  IntegerRange<T> range;
  range.Add(data, std::min(rows, kSampleRows) * columns);
  if (range.bits() * columns > 64) return std::nullopt;

  std::mutex mutex;
  ParallelFor(
      workers, rows * columns, sizeof(T), [&](int64_t begin, int64_t end) {
        IntegerRange<T> own;
        own.Add(data + begin, end - begin);
        const std::scoped_lock lock(mutex);
        range = {std::min(range.low, own.low), std::max(range.high, own.high)};
      });
  const int bits = range.bits();
  if (bits * columns > 64) return std::nullopt;

  Scratch<uint64_t> words(rows, workers.memory);
  ParallelFor(workers, rows, columns * 16,
              [=, out = words.data()](int64_t begin, int64_t end) {
                // A column at a time, in blocks that stay in the L1 cache: a
                // short loop over one row would cost more than its work.
                constexpr int64_t kBlockRows = 64;
                for (int64_t first = begin; first < end; first += kBlockRows) {
                  const int64_t count = std::min(kBlockRows, end - first);
                  uint64_t block[kBlockRows] = {};
                  for (int64_t column = 0; column < columns; ++column) {
                    const T* in = data + first * columns + column;
                    for (int64_t i = 0; i < count; ++i) {
                      block[i] =
                          block[i] << bits | range.Offset(in[i * columns]);
                    }
                  }
                  std::copy_n(block, count, out + first);
                }
              });
  return words;
}

}  // namespace tf_where::cpu

#endif  // TF_OPS_UNIQUE_CPU_PACKING_H_
