// These definitions are stored in users' models. An op may only gain attrs that
// have defaults.
//
// With `padded`, a result has `size` rows, of which those past `count` are
// `fill_value`. Without, it has one row for each true entry, and `size` is
// ignored.

#include <optional>

#include "tensorflow/core/framework/op.h"
#include "tf_ops/ops/inference.h"
#include "tf_ops/ops/mask_shapes.h"

namespace tf_where {
namespace {

using tensorflow::PartialTensorShape;

absl::Status CheckInput(
    InferenceContext* c, const MaskAttrs& attrs, int index,
    const char* argument,
    const PartialTensorShape& expected = tensorflow::TensorShape()) {
  PartialTensorShape shape;
  TF_RETURN_IF_ERROR(ToPartialShape(c->input(index), &shape));
  return CheckArgument(attrs, argument, shape, expected);
}

// The inputs end with the mask, the size and the fill value. The outputs end
// with the count.
template <MaskOp kOp>
absl::Status PackedShape(InferenceContext* c) {
  MaskAttrs attrs;
  TF_RETURN_IF_ERROR(attrs.Read(kOp, c));
  const int first = c->num_inputs() - 3;
  TF_RETURN_IF_ERROR(CheckInput(c, attrs, first + 1, "size"));
  TF_RETURN_IF_ERROR(CheckInput(c, attrs, first + 2, "fill_value"));
  const std::optional<int64_t> size =
      attrs.padded ? ConstantSize(c, first + 1) : std::nullopt;
  PartialTensorShape dense;
  PartialTensorShape mask;
  TF_RETURN_IF_ERROR(ToPartialShape(c->input(0), &dense));
  TF_RETURN_IF_ERROR(ToPartialShape(c->input(first), &mask));
  const int results = c->num_outputs() - 1;
  MaskShapes shapes;
  TF_RETURN_IF_ERROR(
      kOp == MaskOp::kMask
          ? InferPacked(attrs, dense, mask, size, &shapes)
          : InferCoordinates(attrs, mask, results, size, &shapes));
  for (int i = 0; i < results; ++i) {
    TF_RETURN_IF_ERROR(SetOutputShape(c, i, shapes.packed));
  }
  return SetOutputShape(c, results, shapes.counts);
}

absl::Status DenseShape(InferenceContext* c) {
  MaskAttrs attrs;
  TF_RETURN_IF_ERROR(attrs.Read(MaskOp::kUnmask, c));
  PartialTensorShape packed;
  PartialTensorShape mask;
  TF_RETURN_IF_ERROR(ToPartialShape(c->input(0), &packed));
  TF_RETURN_IF_ERROR(ToPartialShape(c->input(1), &mask));
  MaskShapes shapes;
  TF_RETURN_IF_ERROR(InferDense(attrs, packed, mask, &shapes));
  if (attrs.padded) {
    TF_RETURN_IF_ERROR(CheckInput(c, attrs, 2, "count", shapes.counts));
  }
  TF_RETURN_IF_ERROR(CheckInput(c, attrs, 3, "fill_value"));
  return SetOutputShape(c, 0, shapes.dense);
}

}  // namespace

REGISTER_OP("TfWhere>Argwhere")
    .Input("mask: bool")
    .Input("size: int64")
    .Input("fill_value: int64")
    .Output("coordinates: int64")
    .Output("count: int64")
    .Attr("padded: bool = false")
    .Attr("batch_dims: int = 0")
    .SetShapeFn(PackedShape<MaskOp::kArgwhere>)
    .Doc("The coordinates of the true entries, a row for each.");

REGISTER_OP("TfWhere>Nonzero")
    .Input("mask: bool")
    .Input("size: int64")
    .Input("fill_value: int64")
    .Output("coordinates: N * int64")
    .Output("count: int64")
    .Attr("N: int >= 1")
    .Attr("padded: bool = false")
    .Attr("batch_dims: int = 0")
    .SetShapeFn(PackedShape<MaskOp::kNonzero>)
    .Doc("The coordinates of the true entries, a vector for each dimension.");

REGISTER_OP("TfWhere>BooleanMask")
    .Input("tensor: T")
    .Input("mask: bool")
    .Input("size: int64")
    .Input("fill_value: T")
    .Output("values: T")
    .Output("count: int64")
    .Attr("T: type")
    .Attr("padded: bool = false")
    .Attr("batch_dims: int = 0")
    .Attr("axis: int = 0")
    .SetShapeFn(PackedShape<MaskOp::kMask>)
    .Doc("The slices of the tensor at which the mask is true.");

REGISTER_OP("TfWhere>BooleanUnmask")
    .Input("values: T")
    .Input("mask: bool")
    .Input("count: int64")
    .Input("fill_value: T")
    .Output("tensor: T")
    .Attr("T: type")
    .Attr("padded: bool = false")
    .Attr("batch_dims: int = 0")
    .Attr("axis: int = 0")
    .SetShapeFn(DenseShape)
    .Doc(R"doc(
The inverse of BooleanMask.

With `padded`, the first `count` rows of `values` go to the first true entries.
Without, there must be one row for each true entry, and `count` is ignored.
)doc");

}  // namespace tf_where
