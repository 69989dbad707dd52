#include "tf_ops/common/xla/handler.h"
#include "tf_ops/reductions/cpu/reduce.h"
#include "tf_ops/reductions/xla_call.h"

namespace tf_where {
namespace {

absl::Status Reduce(const HandlerCall& call) {
  if (*static_cast<const uint8_t*>(call.operands[0]) == 0) {
    return absl::InvalidArgumentError(
        "tf_where: at run time, `where` does not broadcast to the input's "
        "shape. Each of its sizes must be the input's or 1.");
  }
  const std::vector<int64_t>& parameters = call.parameters;
  ReduceArgs args;
  args.reduction = static_cast<Reduction>(parameters[0]);
  args.is_gradient = parameters[1] != 0;
  args.type = static_cast<FloatType>(parameters[2]);
  for (size_t i = 3; i < parameters.size(); i += 3) {
    args.Append(parameters[i], parameters[i + 1] != 0, parameters[i + 2] != 0);
  }
  args.input = call.operands[1];
  args.mask = static_cast<const uint8_t*>(call.operands[2]);
  if (call.operands.size() > 3) args.other = call.operands[3];
  args.out = call.results[0];
  cpu::Reduce(args, call.workers);
  return absl::OkStatus();
}

const Handler<Reduce> kReduce(kReduceHandler);

}  // namespace
}  // namespace tf_where
