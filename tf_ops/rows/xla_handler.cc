#include <cstring>

#include "tf_ops/common/xla/handler.h"
#include "tf_ops/rows/cpu/rows.h"
#include "tf_ops/rows/xla_call.h"

namespace tf_where {
namespace {

absl::Status Run(const HandlerCall& call) {
  RowPlan plan;
  std::memcpy(static_cast<void*>(&plan), call.parameters.data(), sizeof(plan));
  const auto error = cpu::RunOnRows(
      {plan, call.operands.data(), call.results.data()}, call.workers);
  return error ? absl::InvalidArgumentError(*error) : absl::OkStatus();
}

const Handler<Run> kRows(kRowsHandler);

}  // namespace
}  // namespace tf_where
