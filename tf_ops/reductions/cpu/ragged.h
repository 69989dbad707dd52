#ifndef TF_OPS_REDUCTIONS_CPU_RAGGED_H_
#define TF_OPS_REDUCTIONS_CPU_RAGGED_H_

#include <vector>

#include "tf_ops/common/cpu/parallel.h"
#include "tf_ops/common/row_splits.h"
#include "tf_ops/reductions/args.h"

namespace tf_where::cpu {

// `Reduce` along each row of a ragged tensor. `dimensions` are those of its
// flat values, which `splits` cover, and `args` has none yet.
void ReduceRows(const ReduceArgs& args,
                const std::vector<ReduceDimension>& dimensions,
                const RowSplits& splits, const Workers& workers);

}  // namespace tf_where::cpu

#endif  // TF_OPS_REDUCTIONS_CPU_RAGGED_H_
