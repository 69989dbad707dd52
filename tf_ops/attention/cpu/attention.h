#ifndef TF_OPS_ATTENTION_CPU_ATTENTION_H_
#define TF_OPS_ATTENTION_CPU_ATTENTION_H_

#include "tf_ops/attention/args.h"
#include "tf_ops/common/cpu/parallel.h"

namespace tf_where::cpu {

// Runs the pass that `args` names. Results do not depend on the threads.
// False if row splits are invalid. They may end early, and leave zeros.
bool Attend(const AttentionArgs& args, const Workers& workers);

// The passes, in S, for arguments that have at least one score and one value.
template <typename S>
void AttendForward(const AttentionArgs& args, const Workers& workers);
template <typename S>
void AttendBackward(const AttentionArgs& args, const Workers& workers);
template <typename S>
void AttendBackwardToBias(const AttentionArgs& args, const Workers& workers);

}  // namespace tf_where::cpu

#endif  // TF_OPS_ATTENTION_CPU_ATTENTION_H_
