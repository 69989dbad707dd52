// The short cut for the functions that exponentiate, on one ordinary row. It
// works on the tensors themselves, and leaves every special case to the panels.

#ifndef TF_OPS_REDUCTIONS_CPU_SOFTMAX_ROW_H_
#define TF_OPS_REDUCTIONS_CPU_SOFTMAX_ROW_H_

#include <cstdint>

#include "tf_ops/reductions/args.h"
#include "tf_ops/reductions/cpu/staging.h"

namespace tf_where::cpu {

struct SoftmaxRow {
  Run run;  // All that the row selects; at least one vector.
  // As in ReduceArgs: the fill, or the gradients of the run or of the row.
  const void* other;
  void* out;  // The results of the run, or that of the row.
  // Room for the run's exponentials, in the type of the arithmetic. If it is
  // null, they are computed twice.
  void* terms;
  bool streams;  // `out` is whole cache lines, which are to bypass the cache.
};

// False if the row selects nothing, or its sums are not finite. It has then
// written only `terms`.
using SoftmaxRowFn = bool (*)(const SoftmaxRow& row);

// Null for the other functions.
SoftmaxRowFn ChooseSoftmaxRow(const ReduceArgs& args);

}  // namespace tf_where::cpu

#endif  // TF_OPS_REDUCTIONS_CPU_SOFTMAX_ROW_H_
