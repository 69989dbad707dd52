// The run-time side of Require, in lowering.h.

#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tf_ops/common/xla/handler.h"
#include "tf_ops/common/xla/require_call.h"

namespace tf_where {
namespace {

absl::Status FailUnless(const HandlerCall& call) {
  if (*static_cast<const uint8_t*>(call.operands[0]) != 0) {
    return absl::OkStatus();
  }
  auto parameter = call.parameters.begin();
  std::string shown;
  for (size_t i = 1; i < call.operands.size(); ++i) {
    const auto* first = static_cast<const int64_t*>(call.operands[i]);
    absl::StrAppend(&shown, " [",
                    absl::StrJoin(first, first + *parameter++, " "), "]");
  }
  return absl::InvalidArgumentError(
      std::string(parameter, call.parameters.end()) + shown);
}

const Handler<FailUnless> kRequire(kRequireHandler);

}  // namespace
}  // namespace tf_where
