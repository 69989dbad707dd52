// These definitions are stored in users' models. An op may only gain attrs that
// have defaults.

#include "tensorflow/core/framework/op.h"
#include "tf_ops/ops/inference.h"
#include "tf_ops/ops/order_shapes.h"

namespace tf_where {
namespace {

absl::Status UniqueShape(InferenceContext* c) {
  bool padded = false;
  TF_RETURN_IF_ERROR(c->GetAttr("padded", &padded));
  ShapeHandle scalar;
  TF_RETURN_IF_ERROR(c->WithRank(c->input(1), 0, &scalar));
  tensorflow::PartialTensorShape x;
  TF_RETURN_IF_ERROR(ToPartialShape(c->input(0), &x));
  MatrixShapes shapes;
  TF_RETURN_IF_ERROR(InferUnique(
      x, padded, padded ? ConstantSize(c, 1) : std::nullopt, &shapes));
  TF_RETURN_IF_ERROR(SetOutputShape(c, 0, shapes.per_group));
  TF_RETURN_IF_ERROR(SetOutputShape(c, 1, shapes.per_row));
  TF_RETURN_IF_ERROR(SetOutputShape(c, 2, shapes.per_group));
  TF_RETURN_IF_ERROR(SetOutputShape(c, 3, shapes.per_matrix));
  return SetOutputShape(c, 4, shapes.values);
}

absl::Status GraphShape(InferenceContext* c) {
  tensorflow::PartialTensorShape adjacency;
  TF_RETURN_IF_ERROR(ToPartialShape(c->input(0), &adjacency));
  MatrixShapes shapes;
  TF_RETURN_IF_ERROR(InferGraphs(adjacency, &shapes));
  TF_RETURN_IF_ERROR(SetOutputShape(c, 0, shapes.per_group));
  return SetOutputShape(c, 1, shapes.per_matrix);
}

}  // namespace

REGISTER_OP("TfWhere>UniqueRows")
    .Input("x: T")
    .Input("size: int64")
    .Output("indices: int64")
    .Output("inverse_indices: int64")
    .Output("counts: int64")
    .Output("count: int64")
    .Output("values: T")
    .Attr(
        "T: {bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64, "
        "half, bfloat16, float, double, complex64, complex128, string}")
    .Attr("padded: bool = false")
    .Attr("sorted: bool = true")
    .Attr("equal_nan: bool = true")
    .SetShapeFn(UniqueShape)
    .Doc(R"doc(
Finds the distinct rows of a matrix. With `padded`, finds up to `size` of them,
and takes a batch of matrices too. `values` is then padded with zeros.
)doc");

REGISTER_OP("TfWhere>TopologicalSort")
    .Input("adjacency: bool")
    .Output("order: int64")
    .Output("count: int64")
    .SetShapeFn(GraphShape)
    .Doc("Orders the nodes of each graph, as far as its cycles allow.");

}  // namespace tf_where
