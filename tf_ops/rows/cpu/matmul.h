// The product of matrices of any size.

#ifndef TF_OPS_ROWS_CPU_MATMUL_H_
#define TF_OPS_ROWS_CPU_MATMUL_H_

#include <cstdint>
#include <functional>

#include "tf_ops/common/cpu/parallel.h"
#include "tf_ops/rows/args.h"
#include "tf_ops/rows/cpu/selection.h"
#include "tf_ops/rows/cpu/weights.h"

namespace tf_where::cpu {

// What makes a product one of integers, whose sums are exact. Then b has signed
// bytes, and its scales are divisors, one for each column. a has words: as many
// integers in the place of each float as `IntegersPerWord` says, and zeros
// after the last.
struct Integers {
  int64_t per_word;
  // For each row of a: what it was multiplied by, and the sum of its integers.
  const float* scales;
  const int32_t* totals;
};

// Four bytes with VNNI, and otherwise two of 16 bits.
int64_t IntegersPerWord();

// Whether two operands of this type multiply faster than wider ones.
bool IsMultipliedInPairs(FloatType type);

// c = activation(a b + bias). Each operand has its own type and choice of rows.
struct Matmul {
  int64_t rows;
  int64_t inner;
  int64_t columns;
  Rows a;
  Weights b;
  bool transposes_b;  // If so, b has a row for each column, and all its rows.
  Rows c;
  const void* bias = nullptr;  // Of the type of c.
  Activation activation = Activation::kNone;
  // Laid out as c is. Gets the activation's derivative, times SlopeScale.
  void* slopes = nullptr;
  // Whether the bare product is added to c, which must then be of the type S.
  bool adds = false;
  const Integers* integers = nullptr;
};

// Other work that can be cut into any number of parts. Threads take it up when
// they run out of patches, so it fills the time that they would wait.
struct Chore {
  int64_t bytes = 0;  // About what it reads and writes.
  std::function<void(int64_t part, int64_t parts)> run;
};

// Computes in S. The result does not depend on the number of threads.
template <typename S>
void Multiply(const Matmul& matmul, const Workers& workers,
              const Chore& chore = {});

}  // namespace tf_where::cpu

#endif  // TF_OPS_ROWS_CPU_MATMUL_H_
