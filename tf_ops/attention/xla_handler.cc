#include "tf_ops/attention/cpu/attention.h"
#include "tf_ops/attention/shapes.h"
#include "tf_ops/attention/xla_call.h"
#include "tf_ops/common/xla/handler.h"

namespace tf_where {
namespace {

absl::Status Attend(const HandlerCall& call) {
  if (*static_cast<const uint8_t*>(call.operands[0]) == 0) {
    return absl::InvalidArgumentError(
        "dot_product_attention: at run time, the sizes of the inputs do not "
        "fit. Pass query as [batch, T, heads, depth], and key and value as "
        "[batch, S, kv_heads, depth].");
  }
  return StatusOfAttention(cpu::Attend(
      {call.parameters.data(), call.operands.data() + 1, call.results.data()},
      call.workers));
}

const Handler<Attend> kAttention(kAttentionHandler);

}  // namespace
}  // namespace tf_where
