#include "absl/strings/str_cat.h"
#include "tf_ops/common/xla/handler.h"
#include "tf_ops/reductions/cpu/ragged.h"
#include "tf_ops/reductions/cpu/reduce.h"
#include "tf_ops/reductions/xla_call.h"

namespace tf_where {
namespace {

template <bool kIsRagged>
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
  std::vector<ReduceDimension> dimensions;
  for (size_t i = 3; i < parameters.size(); i += 3) {
    dimensions.push_back(
        {parameters[i], parameters[i + 1] != 0, parameters[i + 2] != 0});
  }
  args.input = call.operands[1];
  args.mask = static_cast<const uint8_t*>(call.operands[2]);
  if (!GivesPositions(args.reduction)) args.other = call.operands[3];
  args.out = call.results[0];
  if (!kIsRagged) {
    for (const ReduceDimension& dimension : dimensions) args.Append(dimension);
    cpu::Reduce(args, call.workers);
    return absl::OkStatus();
  }
  const auto from_end = [&](size_t i) {
    return static_cast<const int64_t*>(call.operands[call.operands.size() - i]);
  };
  const RowSplits splits{from_end(3), *from_end(2) - 1};
  if (!splits.Cover(*from_end(1))) {
    return absl::InvalidArgumentError(
        absl::StrCat("tf_where: ", kBadRowSplits));
  }
  cpu::ReduceRows(args, dimensions, splits, call.workers);
  return absl::OkStatus();
}

const Handler<Reduce<false>> kReduce(kReduceHandler);
const Handler<Reduce<true>> kRaggedReduce(kRaggedReduceHandler);

}  // namespace
}  // namespace tf_where
