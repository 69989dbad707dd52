// Under XLA, each op is a call of its CPU kernel.

#include <algorithm>
#include <vector>

#include "tf_ops/common/op/dtypes.h"
#include "tf_ops/common/xla/ffi.h"
#include "tf_ops/common/xla/lowering.h"
#include "tf_ops/reductions/shapes.h"
#include "tf_ops/reductions/xla_call.h"

namespace tf_where {
namespace {

using xla::XlaOp;

Dim RowsOf(Dim splits) {
  splits.bound = std::max<int64_t>(splits.bound - 1, 0);
  if (splits.is_dynamic()) {
    const XlaOp one = xla::ScalarLike(splits.size, 1);
    splits.size = xla::Max(splits.size, one) - one;
  }
  return splits;
}

template <bool kIsGradient, bool kIsRagged = false>
class ReduceLowering : public Lowering {
 public:
  explicit ReduceLowering(OpKernelConstruction* ctx) : Lowering(ctx) {
    OP_REQUIRES_OK(ctx, spec_.Read(ctx, kIsGradient, kIsRagged));
  }

  void Compile(XlaOpKernelContext* ctx) override {
    OP_REQUIRES_OK(ctx, Run(ctx));
  }

 private:
  absl::Status Run(XlaOpKernelContext* ctx) const {
    std::vector<int64_t> axes;
    if (!kIsRagged) {
      TF_RETURN_IF_ERROR(ctx->ConstantInputReshapedToIntVector(kAxes, &axes));
    }
    const Dims splits = kIsRagged ? DimsOf(ctx->Input(kAxes)) : Dims();
    const Dims dims = DimsOf(ctx->Input(kInput));
    ReduceShapes shapes{PartialShapeOf(dims),
                        PartialShapeOf(DimsOf(ctx->Input(kWhere))),
                        {},
                        axes,
                        PartialShapeOf(splits)};
    if (spec_.has_other())
      shapes.other = PartialShapeOf(DimsOf(ctx->Input(kOther)));
    tensorflow::PartialTensorShape checked;
    std::vector<bool> is_reduced;
    TF_RETURN_IF_ERROR(InferReduce(spec_, shapes, &checked, &is_reduced));

    // What lies past a dynamic size is simply not selected.
    const StaticOperand mask = ToStaticOperand(ctx->Input(kWhere), dims);
    std::vector<int64_t> parameters = {
        static_cast<int64_t>(spec_.reduction), kIsGradient,
        static_cast<int64_t>(FloatTypeOf(spec_.dtype))};
    Dims result;
    for (size_t d = 0; d < dims.size(); ++d) {
      parameters.insert(parameters.end(),
                        {dims[d].bound, mask.bounds[d] != 1, is_reduced[d]});
      if (!is_reduced[d] || IsSoftmax(spec_.reduction)) {
        result.push_back(dims[d]);
      } else if (kIsRagged) {
        result.push_back(RowsOf(splits[0]));
      } else if (spec_.keepdims) {
        result.emplace_back();
      }
    }
    std::vector<XlaOp> operands = {mask.fits, WithoutSizes(ctx->Input(kInput)),
                                   mask.values};
    if (spec_.has_other()) {
      operands.push_back(kIsGradient ? FitToBounds(ctx->Input(kOther), result)
                                     : ctx->Input(kOther));
    }
    if (kIsRagged) {
      operands.insert(operands.end(), {WithoutSizes(ctx->Input(kAxes)),
                                       splits[0].SizeIn(ctx->builder()),
                                       dims[0].SizeIn(ctx->builder())});
    }
    const Dims& output = kIsGradient ? dims : result;
    const std::vector<XlaOp> outputs =
        CallHandler(kIsRagged ? kRaggedReduceHandler : kReduceHandler, operands,
                    {{ctx->output_xla_type(0), BoundsOf(output)}}, parameters);
    ctx->SetOutput(0, WithSizes(outputs[0], output));
    return absl::OkStatus();
  }

  ReduceSpec spec_;
};

const XlaLowering<ReduceLowering<false>> kReduce(kReduceOp, Target::kCpuOnly,
                                                 {"axes"});
const XlaLowering<ReduceLowering<true>> kReduceGrad(kReduceGradOp,
                                                    Target::kCpuOnly, {"axes"});
const XlaLowering<ReduceLowering<false>> kArgReduce(kArgReduceOp,
                                                    Target::kCpuOnly, {"axes"});
const XlaLowering<ReduceLowering<false, true>> kRagged(kRaggedReduceOp,
                                                       Target::kCpuOnly);
const XlaLowering<ReduceLowering<true, true>> kRaggedGrad(kRaggedReduceGradOp,
                                                          Target::kCpuOnly);
const XlaLowering<ReduceLowering<false, true>> kRaggedArg(kRaggedArgReduceOp,
                                                          Target::kCpuOnly);

}  // namespace
}  // namespace tf_where
