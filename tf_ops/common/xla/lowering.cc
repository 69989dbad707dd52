#include "tf_ops/common/xla/lowering.h"

#include <algorithm>
#include <vector>

#include "tf_ops/common/xla/ffi.h"
#include "tf_ops/common/xla/require_call.h"

namespace tf_where {

absl::Status Lowering::ReadSizes(XlaOpKernelContext* ctx, int input,
                                 Dims* dims) {
  std::vector<int64_t> bounds;
  std::vector<bool> is_dynamic;
  TF_RETURN_IF_ERROR(ctx->ConstantInputAsIntVector(
      input, &bounds, xla::ValueInferenceMode::kUpperBound));
  TF_RETURN_IF_ERROR(
      ctx->ResolveInputDynamismIntoPredVector(input, &is_dynamic));
  tensorflow::TensorShape checked;
  TF_RETURN_IF_ERROR(
      tensorflow::TensorShape::BuildTensorShape(bounds, &checked));
  for (size_t d = 0; d < bounds.size(); ++d) {
    dims->push_back({bounds[d], xla::XlaOp()});
    if (!is_dynamic[d]) continue;
    const xla::XlaOp size = xla::SliceInDim(ctx->Input(input), d, d + 1, 1, 0);
    dims->back().size =
        xla::ConvertElementType(xla::Reshape(size, {}), xla::S32);
  }
  return absl::OkStatus();
}

absl::Status Lowering::ReadSize(XlaOpKernelContext* ctx, int input, Dim* dim) {
  bool is_dynamic = false;
  TF_RETURN_IF_ERROR(ctx->ConstantInputAsIntScalar(
      input, &dim->bound, xla::ValueInferenceMode::kUpperBound));
  TF_RETURN_IF_ERROR(ctx->ResolveInputDynamismIntoPred(input, &is_dynamic));
  if (is_dynamic)
    dim->size = xla::ConvertElementType(ctx->Input(input), xla::S32);
  return absl::OkStatus();
}

void Require(XlaOpKernelContext* ctx, xla::XlaOp holds,
             const std::string& message, const std::vector<xla::XlaOp>& shown) {
  constexpr int64_t kMostShown = 16;
  if (ctx->compiler()->options().device_type !=
      tensorflow::DeviceType(tensorflow::DEVICE_CPU_XLA_JIT)) {
    return;
  }
  std::vector<xla::XlaOp> operands = {holds};
  std::vector<int64_t> parameters;
  for (const xla::XlaOp each : shown) {
    const int64_t size = ElementsIn(DimsOf(each));
    parameters.push_back(std::min(size, kMostShown));
    operands.push_back(xla::ConvertElementType(
        xla::SliceInDim(xla::Reshape(WithoutSizes(each), {size}), 0,
                        parameters.back(), 1, 0),
        xla::S64));
  }
  parameters.insert(parameters.end(), message.begin(), message.end());
  CallHandler(kRequireHandler, operands, {{xla::S64, {0}}}, parameters,
              /*has_side_effect=*/true);
}

}  // namespace tf_where
