// Select and its gradient become plain HLO, so that they fuse.

#include <algorithm>
#include <vector>

#include "tf_ops/common/xla/dynamic_shapes.h"
#include "tf_ops/common/xla/lowering.h"
#include "tf_ops/select/shapes.h"
#include "xla/hlo/builder/lib/constants.h"
#include "xla/primitive_util.h"

namespace tf_where {
namespace {

using xla::XlaOp;

xla::PrimitiveType BitsType(xla::PrimitiveType type) {
  return xla::primitive_util::UnsignedIntegralTypeForBitWidth(
      xla::primitive_util::BitWidth(type));
}

// Checks the operands' shapes and lines them up with the result.
class SelectOperands {
 public:
  absl::Status Init(Alignment alignment, const Dims& condition, const Dims& x,
                    const Dims& y) {
    TF_RETURN_IF_ERROR(InferSelectShape(alignment, PartialShapeOf(condition),
                                        PartialShapeOf(x), PartialShapeOf(y),
                                        &shape_));
    dims_.resize(std::max({condition.size(), x.size(), y.size()}));
    condition_first_ = alignment == Alignment::kLeading ? 0 : First(condition);
    MergeDims(condition, condition_first_, dims_);
    MergeDims(x, First(x), dims_);
    MergeDims(y, First(y), dims_);
    NoteSizes(condition, condition_first_);
    NoteSizes(x, First(x));
    NoteSizes(y, First(y));
    return absl::OkStatus();
  }

  const tensorflow::PartialTensorShape& shape() const { return shape_; }
  const Dims& dims() const { return dims_; }
  // Whether the run-time sizes broadcast. Not valid if there are none.
  XlaOp fits() const { return fits_; }

  XlaOp Condition(XlaOp condition) const {
    return BroadcastToBounds(IsTrue(condition), condition_first_, dims_);
  }
  XlaOp Values(XlaOp values) const {
    return BroadcastToBounds(values, First(DimsOf(values)), dims_);
  }

 private:
  int First(const Dims& dims) const { return dims_.size() - dims.size(); }

  void NoteSizes(const Dims& dims, int first) {
    for (size_t d = 0; d < dims.size(); ++d) {
      const Dim& merged = dims_[first + d];
      const XlaOp known = dims[d].is_dynamic() ? dims[d].size : merged.size;
      if (!known.valid() || dims[d].is_one()) continue;
      const XlaOp size = dims[d].SizeIn(known.builder());
      const XlaOp fits = xla::Eq(size, xla::ScalarLike(size, 1)) |
                         xla::Eq(size, merged.SizeIn(known.builder()));
      fits_ = fits_.valid() ? fits_ & fits : fits;
    }
  }

  tensorflow::PartialTensorShape shape_;
  XlaOp fits_;
  Dims dims_;
  int condition_first_ = 0;
};

absl::StatusOr<XlaOp> SelectBits(XlaOpKernelContext* ctx, Alignment alignment,
                                 XlaOp condition, XlaOp x, XlaOp y,
                                 xla::PrimitiveType type) {
  SelectOperands broadcast;
  TF_RETURN_IF_ERROR(
      broadcast.Init(alignment, DimsOf(condition), DimsOf(x), DimsOf(y)));
  if (broadcast.fits().valid()) {
    Require(ctx, broadcast.fits(),
            "tf_where: the shapes in a select do not broadcast. Each pair of "
            "sizes must be equal or hold a 1.");
  }
  // XLA may widen these to compute on them, and lose NaN payloads that way.
  const bool as_bits = xla::primitive_util::IsF8Type(type) || type == xla::BF16;
  if (as_bits) {
    x = xla::BitcastConvertType(x, BitsType(type));
    y = xla::BitcastConvertType(y, BitsType(type));
  }
  XlaOp result = xla::Select(broadcast.Condition(condition),
                             broadcast.Values(x), broadcast.Values(y));
  if (as_bits) result = xla::BitcastConvertType(result, type);
  return WithSizes(result, broadcast.dims());
}

template <Alignment kAlignment>
class SelectLowering : public Lowering {
 public:
  using Lowering::Lowering;

  void Compile(XlaOpKernelContext* ctx) override {
    const absl::StatusOr<XlaOp> result =
        SelectBits(ctx, kAlignment, ctx->Input(kCondition), ctx->Input(kX),
                   ctx->Input(kY), ctx->input_xla_type(kX));
    OP_REQUIRES_OK(ctx, result.status());
    ctx->SetOutput(0, *result);
  }
};

class SelectFirstLowering : public Lowering {
 public:
  using Lowering::Lowering;

  void Compile(XlaOpKernelContext* ctx) override {
    std::vector<tensorflow::PartialTensorShape> shapes;
    for (int i = 0; i < ctx->num_inputs(); ++i) {
      shapes.push_back(PartialShapeOf(DimsOf(ctx->Input(i))));
    }
    tensorflow::PartialTensorShape shape;
    OP_REQUIRES_OK(ctx, InferSelectFirstShape(shapes, &shape));
    const int count = ctx->num_inputs() / 2;
    absl::StatusOr<XlaOp> result = ctx->Input(2 * count);
    for (int i = count - 1; i >= 0; --i) {
      result = SelectBits(ctx, Alignment::kTrailing, ctx->Input(i),
                          ctx->Input(count + i), *result,
                          ctx->input_xla_type(count));
      OP_REQUIRES_OK(ctx, result.status());
    }
    ctx->SetOutput(0, *result);
  }
};

template <Alignment kAlignment>
class SelectGradLowering : public Lowering {
 public:
  explicit SelectGradLowering(OpKernelConstruction* ctx) : Lowering(ctx) {
    OP_REQUIRES_OK(ctx, ctx->GetAttr("need_dx", &needed_[0]));
    OP_REQUIRES_OK(ctx, ctx->GetAttr("need_dy", &needed_[1]));
  }

  void Compile(XlaOpKernelContext* ctx) override {
    Dims targets[2];
    OP_REQUIRES_OK(ctx, ReadSizes(ctx, 2, &targets[0]));
    OP_REQUIRES_OK(ctx, ReadSizes(ctx, 3, &targets[1]));
    SelectOperands broadcast;
    OP_REQUIRES_OK(ctx, broadcast.Init(kAlignment, DimsOf(ctx->Input(0)),
                                       targets[0], targets[1]));
    OP_REQUIRES_OK(ctx, CheckGradShape(kAlignment, broadcast.shape(),
                                       PartialShapeOf(DimsOf(ctx->Input(1)))));
    const XlaOp condition = broadcast.Condition(ctx->Input(0));
    const XlaOp grad = FitToBounds(ctx->Input(1), broadcast.dims());
    const XlaOp zero = xla::Zero(ctx->builder(), ctx->input_xla_type(1));
    const XlaOp zeros = xla::Broadcast(zero, BoundsOf(broadcast.dims()));
    for (const int i : {0, 1}) {
      if (!needed_[i]) {
        ctx->SetOutput(i, xla::Broadcast(zero, {0}));
        continue;
      }
      const XlaOp terms = i == 0 ? xla::Select(condition, grad, zeros)
                                 : xla::Select(condition, zeros, grad);
      ctx->SetOutput(i, SumToShape(terms, broadcast.dims(), targets[i]));
    }
  }

 private:
  bool needed_[2] = {};
};

const XlaLowering<SelectLowering<Alignment::kTrailing>> kSelect(
    "TfWhere>SelectV2", Target::kCpuAndGpu);
const XlaLowering<SelectLowering<Alignment::kLeading>> kBatchSelect(
    "TfWhere>BatchSelect", Target::kCpuAndGpu);
const XlaLowering<SelectFirstLowering> kSelectFirst("TfWhere>SelectFirst",
                                                    Target::kCpuAndGpu);
const XlaLowering<SelectGradLowering<Alignment::kTrailing>> kSelectGrad(
    "TfWhere>SelectV2Grad", Target::kCpuAndGpu, {"x_shape", "y_shape"});
const XlaLowering<SelectGradLowering<Alignment::kLeading>> kBatchSelectGrad(
    "TfWhere>BatchSelectGrad", Target::kCpuAndGpu, {"x_shape", "y_shape"});

}  // namespace
}  // namespace tf_where
