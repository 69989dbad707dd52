// Views of matrices, and the arguments of their product.

#ifndef TF_OPS_COMMON_CPU_MATRIX_H_
#define TF_OPS_COMMON_CPU_MATRIX_H_

#include <cstdint>

#include "tf_ops/common/cpu/stores.h"
#include "tf_ops/common/integers.h"

namespace tf_where::cpu {

// A matrix whose element (i, j) is at `data[i * down + j * across]`.
template <typename S>
struct Strided {
  const S* data;
  int64_t down;
  int64_t across;
};

// A matrix with dense rows, which are padded to whole vectors.
template <typename S>
struct Matrix {
  S* Row(int64_t i) const { return data + i * pitch; }
  Matrix From(int64_t i) const { return {Row(i), pitch}; }
  Strided<S> AsIs() const { return {data, pitch, 1}; }
  Strided<S> Transposed() const { return {data, 1, pitch}; }

  S* data;
  int64_t pitch;
};

// A pitch of whole cache lines. Rows at a distance of 512 bytes would crowd
// into few sets of the cache.
template <typename S>
constexpr int64_t PitchFor(int64_t columns) {
  constexpr int64_t kLine = kCacheLine / sizeof(S);
  const int64_t pitch = RoundUp(columns, kLine);
  return pitch % (8 * kLine) == 0 ? pitch + kLine : pitch;
}

// c = a b, or c += a b.
template <typename S>
struct Product {
  int64_t rows;
  int64_t inner;
  int64_t columns;
  Strided<S> a;
  Matrix<S> b;
  Matrix<S> c;
  bool adds;
};

}  // namespace tf_where::cpu

#endif  // TF_OPS_COMMON_CPU_MATRIX_H_
