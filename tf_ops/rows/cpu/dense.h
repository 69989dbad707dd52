// What the other products share with the dense layer.

#ifndef TF_OPS_ROWS_CPU_DENSE_H_
#define TF_OPS_ROWS_CPU_DENSE_H_

#include <cstdint>

#include "tf_ops/common/cpu/parallel.h"
#include "tf_ops/rows/args.h"
#include "tf_ops/rows/cpu/matmul.h"
#include "tf_ops/rows/cpu/selection.h"

namespace tf_where::cpu {

// The kernel, or its gradient.
inline Rows KernelOf(const RowArgs& args, const void* kernel) {
  return {kernel, args.type, args.transposes_kernel ? args.depth : args.width};
}

// Writes zeros to the unselected rows of one or two tensors.
Chore Clearing(const RowArgs& args, const Selection& selection, int64_t size,
               void* first, void* second = nullptr);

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

// Some rows that meet one kernel. Any of the last four may be null.
struct ProductGradients {
  int64_t rows;
  Rows inputs;
  const void* kernel;
  Rows incoming;
  Rows slopes;
  Rows for_inputs;
  void* for_kernel;
  void* for_bias;
};

// `chore` runs beside the product for the inputs, if there is one.
template <typename S>
void FindProductGradients(const RowArgs& args, const ProductGradients& p,
                          const Workers& workers, const Chore& chore = {});

}  // namespace tf_where::cpu

#endif  // TF_OPS_ROWS_CPU_DENSE_H_
