// What the cross-entropy shares with the dense layer.

#ifndef TF_OPS_ROWS_CPU_DENSE_H_
#define TF_OPS_ROWS_CPU_DENSE_H_

#include <cstdint>

#include "tf_ops/common/cpu/parallel.h"
#include "tf_ops/rows/args.h"
#include "tf_ops/rows/cpu/selection.h"

namespace tf_where::cpu {

// The kernel, or its gradient.
inline Rows KernelOf(const RowArgs& args, const void* kernel) {
  return {kernel, args.type, args.transposes_kernel ? args.depth : args.width};
}

// The sum over some rows of the outer product of `inputs` and `grad`.
struct KernelGradient {
  int64_t rows;
  int64_t depth;
  int64_t width;
  Rows inputs;
  Rows grad;
  bool transposes;  // Whether the result is [width, depth].
  Rows result;
  bool adds;  // As in Matmul.
};

template <typename S>
void FindKernelGradient(const KernelGradient& k, const Workers& workers);

}  // namespace tf_where::cpu

#endif  // TF_OPS_ROWS_CPU_DENSE_H_
