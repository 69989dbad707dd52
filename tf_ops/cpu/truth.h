#ifndef TF_OPS_CPU_TRUTH_H_
#define TF_OPS_CPU_TRUTH_H_

#include "tf_ops/core/truth_args.h"
#include "tf_ops/cpu/parallel.h"

namespace tf_where::cpu {

void Truth(const TruthArgs& args, const Workers& workers);

}  // namespace tf_where::cpu

#endif  // TF_OPS_CPU_TRUTH_H_
