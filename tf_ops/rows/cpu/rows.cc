#include "tf_ops/rows/cpu/rows.h"

namespace tf_where::cpu {
namespace {

template <typename S>
void RunAs(const RowArgs& args, const Workers& workers) {
  // In the order of RowPass.
  constexpr void (*kPasses[])(const RowArgs&, const Workers&) = {
      Dense<S>, DenseGrad<S>, Norm<S>, NormGrad<S>, Dropout<S>};
  kPasses[static_cast<int>(args.pass)](args, workers);
}

}  // namespace

void RunOnRows(const RowArgs& args, const Workers& workers) {
  if (args.type == FloatType::kFloat64) return RunAs<double>(args, workers);
  RunAs<float>(args, workers);
}

}  // namespace tf_where::cpu
