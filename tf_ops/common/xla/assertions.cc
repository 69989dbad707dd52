// XLA drops every Assert, and has no stock op that can fail at run time. So on
// a CPU this lowering takes the place of TensorFlow's. It keeps the package's
// own assertions, which are plain Assert ops in a graph, and drops the others.

#include <optional>
#include <string>
#include <vector>

#include "tf_ops/common/xla/lowering.h"

namespace tf_where {
namespace {

class AssertLowering : public Lowering {
 public:
  using Lowering::Lowering;

  void Compile(XlaOpKernelContext* ctx) override {
    if (ctx->num_inputs() < 3 || Text(ctx, 1) != kOwner) {
      LOG_FIRST_N(WARNING, 20) << "Ignoring Assert operator " << name();
      return;
    }
    std::vector<xla::XlaOp> shown;
    for (int i = 3; i < ctx->num_inputs(); ++i) shown.push_back(ctx->Input(i));
    Require(ctx, ctx->Input(0), Text(ctx, 2), shown);
  }

 private:
  // `ensure`, in _core/_checks.py, passes this, a message and some integers.
  static constexpr char kOwner[] = "tf_where";

  // Empty unless the input is one constant string.
  static std::string Text(XlaOpKernelContext* ctx, int input) {
    if (ctx->input_type(input) != tensorflow::DT_STRING) return "";
    const std::optional<tensorflow::Tensor> value =
        ctx->InputExpression(input).constant_value();
    if (!value || value->NumElements() != 1) return "";
    return value->flat<tensorflow::tstring>()(0);
  }
};

const tensorflow::kernel_factory::OpKernelRegistrar kAssert(
    tensorflow::KernelDefBuilder("Assert")
        .Device(tensorflow::DEVICE_CPU_XLA_JIT)
        .Priority(1)
        .Build(),
    "TfWhereAssert", [](OpKernelConstruction* ctx) -> tensorflow::OpKernel* {
      return new AssertLowering(ctx);
    });

}  // namespace
}  // namespace tf_where
