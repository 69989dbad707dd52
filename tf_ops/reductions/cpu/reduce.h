#ifndef TF_OPS_REDUCTIONS_CPU_REDUCE_H_
#define TF_OPS_REDUCTIONS_CPU_REDUCE_H_

#include "tf_ops/common/cpu/parallel.h"
#include "tf_ops/reductions/args.h"

namespace tf_where::cpu {

// Any masked reduction or softmax, or its gradient.
void Reduce(const ReduceArgs& args, const Workers& workers);

}  // namespace tf_where::cpu

#endif  // TF_OPS_REDUCTIONS_CPU_REDUCE_H_
