// The mask ops call the CPU kernels, on arrays at their static bounds. The mask
// is false wherever a dynamic dimension has ended, so padding is never picked.

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tf_ops/common/xla/dynamic_shapes.h"
#include "tf_ops/common/xla/ffi.h"
#include "tf_ops/common/xla/lowering.h"
#include "tf_ops/masks/shapes.h"
#include "tf_ops/masks/xla_call.h"
#include "xla/hlo/builder/lib/constants.h"

namespace tf_where {
namespace {

using xla::XlaOp;

Dims Slice(const Dims& dims, size_t begin, size_t end) {
  return {dims.begin() + begin, dims.begin() + end};
}

template <MaskOp kOp>
class MaskLowering : public Lowering {
 public:
  static constexpr bool kHasDtype =
      kOp != MaskOp::kArgwhere && kOp != MaskOp::kNonzero;

  explicit MaskLowering(OpKernelConstruction* ctx) : Lowering(ctx) {
    OP_REQUIRES_OK(ctx, attrs_.Read(kOp, ctx));
  }

  void Compile(XlaOpKernelContext* ctx) override {
    if (kOp == MaskOp::kUpdate) {
      OP_REQUIRES_OK(ctx, Update(ctx));
      return;
    }
    const int fill = ctx->num_inputs() - 1;
    OP_REQUIRES_OK(ctx,
                   CheckArgument(attrs_, "fill_value",
                                 PartialShapeOf(DimsOf(ctx->Input(fill)))));
    OP_REQUIRES_OK(ctx, kOp == MaskOp::kUnmask ? Unpack(ctx) : Pack(ctx));
  }

 private:
  // Whether the sizes that only the run knows are the same.
  static XlaOp Agree(xla::XlaBuilder* builder, const Dims& a, const Dims& b) {
    XlaOp agree = xla::ConstantR0<bool>(builder, true);
    for (size_t d = 0; d < a.size(); ++d) {
      if (!a[d].is_dynamic() && !b[d].is_dynamic()) continue;
      agree =
          xla::And(agree, xla::Eq(a[d].SizeIn(builder), b[d].SizeIn(builder)));
    }
    return agree;
  }

  static XlaOp MaskAtBounds(XlaOp mask, const Dims& dims) {
    return FitToBounds(ZeroPadding(WithoutSizes(mask), DimsOf(mask)), dims);
  }

  absl::Status Pack(XlaOpKernelContext* ctx) const {
    const int mask_input = kOp == MaskOp::kMask ? 1 : 0;
    const XlaOp mask = ctx->Input(mask_input);
    const Dims mask_dims = DimsOf(mask);
    const Dims dense = DimsOf(ctx->Input(0));
    const int results = ctx->num_outputs() - 1;
    MaskShapes shapes;
    const auto infer = [&](int64_t size) {
      return kOp == MaskOp::kMask
                 ? InferPacked(attrs_, PartialShapeOf(dense),
                               PartialShapeOf(mask_dims), size, &shapes)
                 : InferCoordinates(attrs_, PartialShapeOf(mask_dims), results,
                                    size, &shapes);
    };
    Dim rows = {0, XlaOp()};
    if (attrs_.padded) TF_RETURN_IF_ERROR(ReadSize(ctx, mask_input + 1, &rows));
    TF_RETURN_IF_ERROR(infer(rows.bound));

    const int axis = shapes.axis;
    const int masked_end = axis + mask_dims.size() - attrs_.batch_dims;
    const Dims covered =
        Splice(Slice(dense, 0, masked_end), attrs_.batch_dims, axis, {});
    const Dims batch = Slice(dense, 0, attrs_.batch_dims);
    const int fill = mask_input + 2;
    MaskArgs args = FoldMask(attrs_, BoundsOf(dense), axis, mask_dims.size(),
                             tensorflow::DataTypeSize(ctx->input_type(fill)));
    if (!attrs_.padded) rows.bound = args.length;
    args.size = rows.bound;

    Dims packed = Splice(dense, axis, masked_end, {rows});
    std::vector<int64_t> parameters = ToParameters(args);
    std::vector<XlaOp> operands = {Agree(ctx->builder(), mask_dims, covered),
                                   MaskAtBounds(mask, covered),
                                   ctx->Input(fill)};
    if (kOp == MaskOp::kMask) {
      operands.push_back(WithoutSizes(ctx->Input(0)));
    } else {
      for (int d = axis; d < masked_end; ++d)
        parameters.push_back(dense[d].bound);
      if (kOp == MaskOp::kArgwhere) packed.push_back({args.inner, XlaOp()});
    }
    std::vector<ResultSpec> specs(
        1 + results, {ctx->input_xla_type(fill), BoundsOf(packed)});
    specs[0] = {xla::S64, BoundsOf(batch)};
    const std::vector<XlaOp> outputs =
        CallHandler(kOp == MaskOp::kMask ? kPackHandler : kCoordinatesHandler,
                    operands, specs, parameters);

    if (!attrs_.padded && args.length > 0) {
      if (args.outer == 0 || args.inner == 0) {
        return absl::InvalidArgumentError(
            absl::StrCat(FunctionName(kOp),
                         ": XLA loses the length of a result with no elements. "
                         "Pass a size."));
      }
      packed[axis].size = xla::ConvertElementType(outputs[0], xla::S32);
    }
    for (int i = 0; i < results; ++i) {
      ctx->SetOutput(i, WithSizes(outputs[1 + i], packed));
    }
    ctx->SetOutput(results,
                   WithSizes(WithUpperBound(outputs[0], args.length), batch));
    return absl::OkStatus();
  }

  absl::Status Unpack(XlaOpKernelContext* ctx) const {
    xla::XlaBuilder* builder = ctx->builder();
    const Dims packed = DimsOf(ctx->Input(0));
    const Dims mask_dims = DimsOf(ctx->Input(1));
    MaskShapes shapes;
    TF_RETURN_IF_ERROR(InferDense(attrs_, PartialShapeOf(packed),
                                  PartialShapeOf(mask_dims), &shapes));
    const int axis = shapes.axis;
    const Dims batch = Slice(packed, 0, attrs_.batch_dims);
    const Dims dense = Splice(packed, axis, axis + 1,
                              Slice(mask_dims, batch.size(), mask_dims.size()));
    MaskArgs args = FoldMask(attrs_, BoundsOf(dense), axis, mask_dims.size(),
                             tensorflow::DataTypeSize(ctx->input_type(0)));
    args.size = packed[axis].bound;

    XlaOp valid = xla::Broadcast(packed[axis].SizeIn(builder), BoundsOf(batch));
    if (attrs_.padded) {
      TF_RETURN_IF_ERROR(CheckArgument(attrs_, "count",
                                       PartialShapeOf(DimsOf(ctx->Input(2))),
                                       shapes.counts));
      valid = xla::Min(valid, FitToBounds(ctx->Input(2), batch));
    } else {
      const XlaOp one = xla::One(builder, xla::S64);
      valid = ZeroPadding(valid + one, batch) - one;
    }
    const Dims covered = Splice(mask_dims, 0, batch.size(), batch);
    std::vector<int64_t> parameters = ToParameters(args);
    parameters.push_back(attrs_.padded ? 0 : 1);
    const std::vector<XlaOp> outputs =
        CallHandler(kUnpackHandler,
                    {Agree(builder, batch, Slice(mask_dims, 0, batch.size())),
                     MaskAtBounds(ctx->Input(1), covered), ctx->Input(3),
                     WithoutSizes(ctx->Input(0)), valid},
                    {{xla::S64, BoundsOf(batch)},
                     {ctx->input_xla_type(0), BoundsOf(dense)}},
                    parameters);
    ctx->SetOutput(0, WithSizes(outputs[1], dense));
    return absl::OkStatus();
  }

  absl::Status Update(XlaOpKernelContext* ctx) const {
    xla::XlaBuilder* builder = ctx->builder();
    const Dims packed = DimsOf(ctx->Input(0));
    const Dims mask = DimsOf(ctx->Input(1));
    const Dims dense = DimsOf(ctx->Input(2));
    MaskShapes shapes;
    TF_RETURN_IF_ERROR(InferUpdate(PartialShapeOf(packed), PartialShapeOf(mask),
                                   PartialShapeOf(dense), &shapes));
    const Dims covered = Slice(dense, 0, mask.size());
    const Dims rows = Splice(dense, 0, mask.size(), {packed[0]});
    MaskArgs args = FoldMask(attrs_, BoundsOf(dense), 0, mask.size(),
                             tensorflow::DataTypeSize(ctx->input_type(0)));
    args.size = packed[0].bound;
    const std::vector<XlaOp> outputs = CallHandler(
        kUpdateHandler,
        {xla::And(Agree(builder, mask, covered), Agree(builder, packed, rows)),
         MaskAtBounds(ctx->Input(1), covered), WithoutSizes(ctx->Input(2)),
         FitToBounds(WithoutSizes(ctx->Input(0)), rows),
         packed[0].SizeIn(builder)},
        {{xla::S64, {}}, {ctx->input_xla_type(0), BoundsOf(dense)}},
        ToParameters(args));
    ctx->SetOutput(0, WithSizes(outputs[1], dense));
    return absl::OkStatus();
  }

  MaskAttrs attrs_;
};

class SplitsLowering : public Lowering {
 public:
  using Lowering::Lowering;

  static constexpr bool kHasDtype = false;

  void Compile(XlaOpKernelContext* ctx) override {
    const Dims mask = DimsOf(ctx->Input(0));
    const Dims splits = DimsOf(ctx->Input(1));
    OP_REQUIRES(ctx, mask.size() == 1 && splits.size() == 1,
                absl::InvalidArgumentError(
                    "tf_where: pass the mask and its row splits as vectors."));
    const std::vector<xla::XlaOp> counts = CallHandler(
        kSplitsHandler,
        {WithoutSizes(ctx->Input(0)), WithoutSizes(ctx->Input(1))},
        {{xla::S64, BoundsOf(splits)}}, {mask[0].bound, splits[0].bound});
    ctx->SetOutput(0, WithSizes(counts[0], splits));
  }
};

const XlaLowering<SplitsLowering> kMaskSplits("TfWhere>RaggedMaskSplits",
                                              Target::kCpuOnly);
const XlaLowering<MaskLowering<MaskOp::kArgwhere>> kArgwhere("TfWhere>Argwhere",
                                                             Target::kCpuOnly,
                                                             {"size"});
const XlaLowering<MaskLowering<MaskOp::kNonzero>> kNonzero("TfWhere>Nonzero",
                                                           Target::kCpuOnly,
                                                           {"size"});
const XlaLowering<MaskLowering<MaskOp::kMask>> kMask("TfWhere>BooleanMask",
                                                     Target::kCpuOnly,
                                                     {"size"});
const XlaLowering<MaskLowering<MaskOp::kUpdate>> kUpdate(
    "TfWhere>BooleanUpdate", Target::kCpuOnly);
const XlaLowering<MaskLowering<MaskOp::kUnmask>> kUnmask(
    "TfWhere>BooleanUnmask", Target::kCpuOnly);

}  // namespace
}  // namespace tf_where
