// These definitions are stored in users' models. An op may only gain attrs that
// have defaults.

#include "tensorflow/core/framework/op.h"

#include "tf_ops/common/op/cpu_device.h"
#include "tf_ops/common/op/dtypes.h"
#include "tf_ops/common/op/inference.h"
#include "tf_ops/reductions/cpu/ragged.h"
#include "tf_ops/reductions/cpu/reduce.h"
#include "tf_ops/reductions/shapes.h"

namespace tf_where {
namespace {

using tensorflow::PartialTensorShape;

absl::Span<const int64_t> AxesOf(const Tensor& axes) {
  return {IntegersOf(axes), static_cast<size_t>(axes.NumElements())};
}

template <bool kIsGradient, bool kIsRagged = false>
absl::Status ReduceShape(InferenceContext* c) {
  ReduceSpec spec;
  TF_RETURN_IF_ERROR(spec.Read(c, kIsGradient, kIsRagged));
  ReduceShapes shapes;
  TF_RETURN_IF_ERROR(ToPartialShape(c->input(kInput), &shapes.input));
  TF_RETURN_IF_ERROR(ToPartialShape(c->input(kWhere), &shapes.where));
  if (spec.has_other()) {
    TF_RETURN_IF_ERROR(ToPartialShape(c->input(kOther), &shapes.other));
  }
  if (kIsRagged) {
    TF_RETURN_IF_ERROR(ToPartialShape(c->input(kAxes), &shapes.splits));
  } else if (const Tensor* axes = c->input_tensor(kAxes)) {
    shapes.axes = AxesOf(*axes);
  }
  PartialTensorShape output;
  std::vector<bool> is_reduced;
  TF_RETURN_IF_ERROR(InferReduce(spec, shapes, &output, &is_reduced));
  return SetOutputShape(c, 0, output);
}

template <bool kIsGradient, bool kIsRagged = false>
class ReduceKernel : public OpKernel {
 public:
  explicit ReduceKernel(OpKernelConstruction* ctx) : OpKernel(ctx) {
    OP_REQUIRES_OK(ctx, spec_.Read(ctx, kIsGradient, kIsRagged));
  }

  void Compute(OpKernelContext* ctx) override { OP_REQUIRES_OK(ctx, Run(ctx)); }

 private:
  absl::Status Run(OpKernelContext* ctx) const {
    const Tensor& input = ctx->input(kInput);
    const Tensor& where = ctx->input(kWhere);
    const Tensor& axes = ctx->input(kAxes);
    ReduceShapes shapes{
        input.shape(), where.shape(), {}, AxesOf(axes), axes.shape()};
    if (spec_.has_other()) shapes.other = ctx->input(kOther).shape();
    PartialTensorShape shape;
    std::vector<bool> is_reduced;
    TF_RETURN_IF_ERROR(InferReduce(spec_, shapes, &shape, &is_reduced));

    const RowSplits splits{IntegersOf(axes), axes.NumElements() - 1};
    if (kIsRagged && !splits.Cover(input.dim_size(0))) {
      return absl::InvalidArgumentError(
          absl::StrCat(spec_.function(), ": ", kBadRowSplits));
    }

    ReduceArgs args;
    std::vector<ReduceDimension> flat;
    for (int d = 0, own = where.dims() - input.dims(); d < input.dims();
         ++d, ++own) {
      const ReduceDimension dimension{input.dim_size(d),
                                      own >= 0 && where.dim_size(own) != 1,
                                      is_reduced[d]};
      kIsRagged ? flat.push_back(dimension) : args.Append(dimension);
    }
    args.reduction = spec_.reduction;
    args.is_gradient = kIsGradient;
    args.type = FloatTypeOf(spec_.dtype);
    args.input = input.data();
    args.mask = BytesOf(where);
    if (spec_.has_other()) args.other = ctx->input(kOther).data();

    Tensor* out = nullptr;
    if (!args.writes_elements()) {
      TF_RETURN_IF_ERROR(AllocateOutput(ctx, 0, shape, &out));
    } else if (!(kIsGradient && IsSoftmax(spec_.reduction) &&
                 Reuse(ctx, kOther, 0, input.shape(), &out)) &&
               !Reuse(ctx, kInput, 0, input.shape(), &out)) {
      TF_RETURN_IF_ERROR(AllocateOutput(ctx, 0, input.shape(), &out));
    }
    args.out = out->data();
    const KeepDenormals keep;
    if (kIsRagged) {
      cpu::ReduceRows(args, flat, splits, CpuDevice(ctx).workers());
    } else {
      cpu::Reduce(args, CpuDevice(ctx).workers());
    }
    return absl::OkStatus();
  }

  ReduceSpec spec_;
};

constexpr char kFloats[] = "T: {half, bfloat16, float, double}";
constexpr char kReductions[] =
    "reduction: {'sum', 'mean', 'max', 'min', 'variance', 'std', 'logsumexp', "
    "'softmax', 'log_softmax'}";

}  // namespace

REGISTER_OP(kReduceOp)
    .Input("input: T")
    .Input("where: bool")
    .Input("axes: int64")
    .Input("fill_value: T")
    .Output("output: T")
    .Attr(kFloats)
    .Attr(kReductions)
    .Attr("keepdims: bool = false")
    .SetShapeFn(ReduceShape<false>)
    .Doc(R"doc(
A reduction or a softmax of the selected elements alone.

input: An unselected element affects nothing, and may be NaN.
where: True for the selected elements. It broadcasts to the shape of `input`.
axes: The dimensions to work along, each once. Negative ones count from the end.
fill_value: A scalar: the result of a slice that selects nothing, and that of an
  unselected element in a log_softmax. A softmax is 0 there, and ignores it.
output: One value for each slice; for the two softmaxes, one for each element.
T: The dtype of the values. Half types are computed in float32.
reduction: The function.
keepdims: Whether a reduced dimension stays, with size 1.
)doc");

REGISTER_OP(kReduceGradOp)
    .Input("input: T")
    .Input("where: bool")
    .Input("axes: int64")
    .Input("grad: T")
    .Output("output: T")
    .Attr(kFloats)
    .Attr(kReductions)
    .Attr("keepdims: bool = false")
    .SetShapeFn(ReduceShape<true>)
    .Doc(R"doc(
The gradient of TfWhere>MaskedReduce.

input: That op's input; but for a softmax, its output.
where: That op's mask.
axes: That op's axes.
grad: The gradient for that op's output, of that output's shape.
output: The gradient for that op's input. It is 0 where that is not selected.
T: The dtype of the values. Half types are computed in float32.
reduction: That op's function.
keepdims: That op's attr.
)doc");

REGISTER_OP(kArgReduceOp)
    .Input("input: T")
    .Input("where: bool")
    .Input("axes: int64")
    .Output("output: int64")
    .Attr(kFloats)
    .Attr("reduction: {'argmax', 'argmin'}")
    .Attr("keepdims: bool = false")
    .SetShapeFn(ReduceShape<false>)
    .Doc(R"doc(
Where the greatest or the least of the selected elements stands.

input: An unselected element affects nothing. A selected NaN beats any number.
where: True for the selected elements. It broadcasts to the shape of `input`.
axes: The one dimension to search along.
output: The first such position in each slice, or -1 if it selects nothing.
T: The dtype of the values.
reduction: The function.
keepdims: Whether the dimension stays, with size 1.
)doc");

REGISTER_OP(kRaggedReduceOp)
    .Input("input: T")
    .Input("where: bool")
    .Input("row_splits: int64")
    .Input("fill_value: T")
    .Output("output: T")
    .Attr(kFloats)
    .Attr(kReductions)
    .SetShapeFn(ReduceShape<false, true>)
    .Doc(R"doc(
TfWhere>MaskedReduce along each row of a ragged tensor.

input: The flat values.
where: True for the selected elements. It broadcasts to the shape of `input`.
row_splits: Where each row starts in `input`, and where the last one ends.
fill_value: As in that op. An empty row selects nothing.
output: `input` with one entry for each row; for the two softmaxes, its shape.
T: The dtype of the values. Half types are computed in float32.
reduction: The function.
)doc");

REGISTER_OP(kRaggedReduceGradOp)
    .Input("input: T")
    .Input("where: bool")
    .Input("row_splits: int64")
    .Input("grad: T")
    .Output("output: T")
    .Attr(kFloats)
    .Attr(kReductions)
    .SetShapeFn(ReduceShape<true, true>)
    .Doc(R"doc(
The gradient of TfWhere>RaggedReduce.

input: That op's input; but for a softmax, its output.
where: That op's mask.
row_splits: That op's rows.
grad: The gradient for that op's output, of that output's shape.
output: The gradient for that op's input. It is 0 where that is not selected.
T: The dtype of the values. Half types are computed in float32.
reduction: That op's function.
)doc");

REGISTER_OP(kRaggedArgReduceOp)
    .Input("input: T")
    .Input("where: bool")
    .Input("row_splits: int64")
    .Output("output: int64")
    .Attr(kFloats)
    .Attr("reduction: {'argmax', 'argmin'}")
    .SetShapeFn(ReduceShape<false, true>)
    .Doc(R"doc(
TfWhere>MaskedArgReduce along each row of a ragged tensor.

input: The flat values.
where: True for the selected elements. It broadcasts to the shape of `input`.
row_splits: Where each row starts in `input`, and where the last one ends.
output: The position within each row, or -1 if it selects nothing.
T: The dtype of the values.
reduction: The function.
)doc");

using RaggedKernel = ReduceKernel<false, true>;
using RaggedGradientKernel = ReduceKernel<true, true>;
TF_WHERE_REGISTER_CPU("TfWhere>RaggedReduce", RaggedKernel);
TF_WHERE_REGISTER_CPU("TfWhere>RaggedReduceGrad", RaggedGradientKernel);
TF_WHERE_REGISTER_CPU("TfWhere>RaggedArgReduce", RaggedKernel);
TF_WHERE_REGISTER_CPU("TfWhere>MaskedReduce", ReduceKernel<false>);
TF_WHERE_REGISTER_CPU("TfWhere>MaskedReduceGrad", ReduceKernel<true>);
TF_WHERE_REGISTER_CPU("TfWhere>MaskedArgReduce", ReduceKernel<false>);

}  // namespace tf_where
