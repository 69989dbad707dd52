// These definitions are stored in users' models. An op may only gain attrs that
// have defaults.

#include "tensorflow/core/framework/op.h"
#include "tf_ops/ops/inference.h"
#include "tf_ops/ops/select_shapes.h"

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

}  // namespace

#define TF_WHERE_REGISTER_SELECT(name, alignment, doc)                   \
  REGISTER_OP(name)                                                      \
      .Input("condition: bool")                                          \
      .Input("x: T")                                                     \
      .Input("y: T")                                                     \
      .Output("output: T")                                               \
      .Attr("T: type")                                                   \
      .SetShapeFn(SelectShape<alignment>)                                \
      .Doc(doc);                                                         \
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
      .Doc("The gradients of " name                                      \
           " for x and y. One that is not needed is an empty vector.")

TF_WHERE_REGISTER_SELECT(
    "TfWhere>SelectV2", Alignment::kTrailing,
    "Takes x where the condition holds and y elsewhere. All three broadcast.");

TF_WHERE_REGISTER_SELECT(
    "TfWhere>BatchSelect", Alignment::kLeading,
    "A select whose condition lines up with the first dimensions of x and y.");

}  // namespace tf_where
