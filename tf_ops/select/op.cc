// These definitions are stored in users' models. An op may only gain attrs that
// have defaults.

#include "tensorflow/core/framework/op.h"

#include <vector>

#include "tf_ops/common/op/inference.h"
#include "tf_ops/select/cpu/select_first.h"
#include "tf_ops/select/kernel.h"
#include "tf_ops/select/shapes.h"

namespace tf_where {
namespace {

using tensorflow::PartialTensorShape;

absl::Status InferResult(Alignment alignment, ShapeHandle condition,
                         ShapeHandle x, ShapeHandle y,
                         PartialTensorShape* result) {
  PartialTensorShape shapes[kOperands];
  TF_RETURN_IF_ERROR(ToPartialShape(condition, &shapes[kCondition]));
  TF_RETURN_IF_ERROR(ToPartialShape(x, &shapes[kX]));
  TF_RETURN_IF_ERROR(ToPartialShape(y, &shapes[kY]));
  return InferSelectShape(alignment, shapes[kCondition], shapes[kX], shapes[kY],
                          result);
}

template <Alignment kAlignment>
absl::Status SelectShape(InferenceContext* c) {
  PartialTensorShape result;
  TF_RETURN_IF_ERROR(
      InferResult(kAlignment, c->input(0), c->input(1), c->input(2), &result));
  return SetOutputShape(c, 0, result);
}

template <Alignment kAlignment>
absl::Status SelectGradShape(InferenceContext* c) {
  ShapeHandle shapes[2];
  for (const int i : {0, 1}) {
    bool needed = true;
    TF_RETURN_IF_ERROR(c->GetAttr(i == 0 ? "need_dx" : "need_dy", &needed));
    TF_RETURN_IF_ERROR(c->MakeShapeFromShapeTensor(2 + i, &shapes[i]));
    c->set_output(i, needed ? shapes[i] : c->Vector(0));
  }
  PartialTensorShape result;
  PartialTensorShape grad;
  TF_RETURN_IF_ERROR(
      InferResult(kAlignment, c->input(0), shapes[0], shapes[1], &result));
  TF_RETURN_IF_ERROR(ToPartialShape(c->input(1), &grad));
  return CheckGradShape(kAlignment, result, grad);
}

absl::Status SelectFirstShape(InferenceContext* c) {
  std::vector<PartialTensorShape> shapes(c->num_inputs());
  for (int i = 0; i < c->num_inputs(); ++i) {
    TF_RETURN_IF_ERROR(ToPartialShape(c->input(i), &shapes[i]));
  }
  PartialTensorShape result;
  TF_RETURN_IF_ERROR(InferSelectFirstShape(shapes, &result));
  return SetOutputShape(c, 0, result);
}

class SelectFirstKernel : public OpKernel {
 public:
  explicit SelectFirstKernel(OpKernelConstruction* ctx) : OpKernel(ctx) {
    OP_REQUIRES_OK(ctx, CheckDtype(type_string(), "choices", output_type(0),
                                   /*takes_strings=*/false));
  }

  void Compute(OpKernelContext* ctx) override {
    std::vector<PartialTensorShape> shapes;
    for (int i = 0; i < ctx->num_inputs(); ++i) {
      shapes.emplace_back(ctx->input(i).shape());
    }
    PartialTensorShape shape;
    OP_REQUIRES_OK(ctx, InferSelectFirstShape(shapes, &shape));
    Tensor* out = nullptr;
    OP_REQUIRES_OK(ctx, AllocateOutput(ctx, 0, shape, &out));
    if (out->NumElements() == 0) return;

    const int count = ctx->num_inputs() / 2;
    cpu::SelectFirstArgs args;
    for (int i = 0; i < count; ++i) {
      args.cases.push_back(
          {{}, BytesOf(ctx->input(i)), ctx->input(count + i).data()});
    }
    for (int from_end = shape.dims(); from_end > 0; --from_end) {
      std::vector<bool> varies;
      for (const PartialTensorShape& each : shapes) {
        varies.push_back(from_end <= each.dims() &&
                         each.dim_size(each.dims() - from_end) != 1);
      }
      args.Append(shape.dim_size(shape.dims() - from_end), varies);
    }
    args.width = tensorflow::DataTypeSize(out->dtype());
    args.otherwise = ctx->input(2 * count).data();
    args.out = out->data();
    cpu::SelectFirst(args, CpuDevice(ctx).workers());
  }
};

constexpr char kSelectDoc[] = R"doc(

condition: Where it is true, the result comes from `x`.
x: Bools, strings, or numbers of at least 8 bits.
y: The values for where the condition is false.
output: Has the broadcast shape of all three inputs.
T: The dtype of `x`, `y` and the result.
)doc";

constexpr char kGradientDoc[] = R"doc(

condition: The condition of the select.
grad: The gradient for the select's result, of that result's shape.
x_shape: The shape of the select's `x`.
y_shape: The shape of the select's `y`.
dx: `grad` where the condition holds, summed to `x_shape`.
dy: `grad` where it does not hold, summed to `y_shape`.
T: The dtype of the gradients. Half types sum in float32.
need_dx: If false, `dx` is an empty vector.
need_dy: If false, `dy` is an empty vector.
)doc";

}  // namespace

#define TF_WHERE_DEFINE_SELECT(name, alignment, summary)                 \
  REGISTER_OP(name)                                                      \
      .Input("condition: bool")                                          \
      .Input("x: T")                                                     \
      .Input("y: T")                                                     \
      .Output("output: T")                                               \
      .Attr("T: type")                                                   \
      .SetShapeFn(SelectShape<alignment>)                                \
      .Doc(absl::StrCat(summary, kSelectDoc));                           \
  REGISTER_OP(name "Grad")                                               \
      .Input("condition: bool")                                          \
      .Input("grad: T")                                                  \
      .Input("x_shape: int64")                                           \
      .Input("y_shape: int64")                                           \
      .Output("dx: T")                                                   \
      .Output("dy: T")                                                   \
      .Attr("T: {half, bfloat16, float, double, complex64, complex128}") \
      .Attr("need_dx: bool = true")                                      \
      .Attr("need_dy: bool = true")                                      \
      .SetShapeFn(SelectGradShape<alignment>)                            \
      .Doc(absl::StrCat("The gradients of " name ".", kGradientDoc));    \
  TF_WHERE_REGISTER_CPU(name, SelectKernel<CpuDevice, alignment>);       \
  TF_WHERE_REGISTER_CPU(name "Grad", SelectGradKernel<CpuDevice, alignment>)

TF_WHERE_DEFINE_SELECT(
    "TfWhere>SelectV2", Alignment::kTrailing,
    "Takes x where the condition holds and y elsewhere. All three broadcast.");

TF_WHERE_DEFINE_SELECT(
    "TfWhere>BatchSelect", Alignment::kLeading,
    "A select whose condition lines up with the first dimensions of x and y.");

REGISTER_OP("TfWhere>SelectFirst")
    .Input("conditions: N * bool")
    .Input("choices: N * T")
    .Input("otherwise: T")
    .Output("output: T")
    .Attr("N: int >= 1")
    .Attr("T: type")
    .SetShapeFn(SelectFirstShape)
    .Doc(R"doc(
Takes the choice of the first condition that holds. All inputs broadcast.

conditions: In the order in which they count.
choices: Bools, or numbers of at least 8 bits: a tensor for each condition.
otherwise: The values for where no condition holds.
output: Has the broadcast shape of all inputs.
N: The number of conditions.
T: The dtype of the choices and the result.
)doc");

TF_WHERE_REGISTER_CPU("TfWhere>SelectFirst", SelectFirstKernel);

}  // namespace tf_where
