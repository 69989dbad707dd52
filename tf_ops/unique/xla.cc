// Under XLA, unique is a call of its CPU kernel.

#include <vector>

#include "tf_ops/common/xla/ffi.h"
#include "tf_ops/common/xla/lowering.h"
#include "tf_ops/unique/shapes.h"
#include "tf_ops/unique/xla_call.h"
#include "xla/hlo/builder/lib/constants.h"

namespace tf_where {
namespace {

using xla::XlaOp;

class UniqueLowering : public Lowering {
 public:
  explicit UniqueLowering(OpKernelConstruction* ctx) : Lowering(ctx) {
    OP_REQUIRES_OK(ctx, attrs_.Read(ctx));
  }

  void Compile(XlaOpKernelContext* ctx) override {
    Dims dims = DimsOf(ctx->Input(0));
    Dim size = {0, XlaOp()};
    if (attrs_.padded) OP_REQUIRES_OK(ctx, ReadSize(ctx, 1, &size));
    MatrixShapes shapes;
    OP_REQUIRES_OK(
        ctx, InferUnique(PartialShapeOf(dims), attrs_, size.bound, &shapes));
    // Padding columns are zero in every row, so they tell none apart.
    const XlaOp x = ZeroPadding(WithoutSizes(ctx->Input(0)), dims);
    if (attrs_.flat) dims.emplace_back();
    const Dims batch = BatchOf(dims);
    const Dim& rows = dims[batch.size()];
    if (!attrs_.padded) size.bound = rows.bound;
    OP_REQUIRES(
        ctx, attrs_.padded || size.bound == 0 || dims.back().bound > 0,
        absl::InvalidArgumentError("unique: XLA loses the length of a result "
                                   "with no elements. Pass a size."));

    const tensorflow::DataType dtype = ctx->input_type(0);
    const std::vector<int64_t> per_group = BoundsOf(With(batch, size));
    const auto values = [&] {
      return attrs_.flat ? With(batch, size)
                         : With(With(batch, size), dims.back());
    };
    const std::vector<XlaOp> results =
        CallHandler(kUniqueHandler, {x, rows.SizeIn(ctx->builder())},
                    {{xla::S64, per_group},
                     {xla::S64, BoundsOf(With(batch, rows))},
                     {xla::S64, per_group},
                     {xla::S64, BoundsOf(batch)},
                     {ctx->input_xla_type(0), BoundsOf(values())}},
                    {ElementsIn(batch), rows.bound, dims.back().bound,
                     tensorflow::DataTypeSize(dtype),
                     static_cast<int64_t>(OrderingOf(dtype)), attrs_.sorted,
                     attrs_.equal_nan, size.bound});
    if (!attrs_.padded && size.bound > 0)
      size.size = xla::ConvertElementType(results[3], xla::S32);
    ctx->SetOutput(0, WithSizes(results[0], With(batch, size)));
    ctx->SetOutput(1, WithSizes(results[1], With(batch, rows)));
    ctx->SetOutput(2, WithSizes(results[2], With(batch, size)));
    ctx->SetOutput(3, WithSizes(WithUpperBound(results[3], rows.bound), batch));
    ctx->SetOutput(4, WithSizes(results[4], values()));
  }

 private:
  UniqueAttrs attrs_;
};

const XlaLowering<UniqueLowering> kUnique("TfWhere>UniqueRows",
                                          Target::kCpuOnly, {"size"});

}  // namespace
}  // namespace tf_where
