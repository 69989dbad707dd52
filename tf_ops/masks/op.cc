// These definitions are stored in users' models. An op may only gain attrs that
// have defaults.

#include "tensorflow/core/framework/op.h"

#include <optional>

#include "tf_ops/common/op/inference.h"
#include "tf_ops/masks/kernel.h"
#include "tf_ops/masks/shapes.h"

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

absl::Status UpdateShape(InferenceContext* c) {
  PartialTensorShape inputs[3];
  for (int i = 0; i < 3; ++i) {
    TF_RETURN_IF_ERROR(ToPartialShape(c->input(i), &inputs[i]));
  }
  MaskShapes shapes;
  TF_RETURN_IF_ERROR(InferUpdate(inputs[0], inputs[1], inputs[2], &shapes));
  return SetOutputShape(c, 0, shapes.dense);
}

// It has no twin for a GPU, where an unmask and a select do its work.
class UpdateKernel : public MaskKernelBase<CpuDevice, MaskOp::kUpdate> {
 public:
  explicit UpdateKernel(OpKernelConstruction* ctx) : MaskKernelBase(ctx) {
    OP_REQUIRES_OK(ctx, CheckDtype(type_string(), "values", input_type(0),
                                   /*takes_strings=*/false));
  }

  void Compute(OpKernelContext* ctx) override {
    const Tensor& values = ctx->input(0);
    const Tensor& mask = ctx->input(1);
    const Tensor& dense = ctx->input(2);
    MaskShapes shapes;
    OP_REQUIRES_OK(
        ctx, InferUpdate(values.shape(), mask.shape(), dense.shape(), &shapes));
    const CpuDevice device(ctx);
    MaskArgs args = FoldMask(attrs_, dense.shape().dim_sizes(), 0, mask.dims(),
                             StorageWidth(dense.dtype()));
    args.size = values.dim_size(0);
    const Tensor count(int64_t{0});
    Tensor scratch;
    OP_REQUIRES_OK(ctx, Count(ctx, device, mask, count, args, &scratch));
    const bool repeats = args.size == 1;
    OP_REQUIRES(ctx, repeats || args.size == args.counts[0],
                RowCountError(attrs_.op, args.size, args.counts[0]));
    Tensor* out = nullptr;
    OP_REQUIRES_OK(ctx, ReuseOrAllocate(ctx, {2}, 0, dense.shape(), &out));
    if (out->NumElements() == 0) return;
    cpu::UpdateRows(args, {values.data(), out->data(), dense.data()}, repeats,
                    device.workers());
  }
};

// The part of the documentation that Argwhere, Nonzero and BooleanMask share.
constexpr char kPackingDoc[] = R"doc(
size: A scalar: the number of rows of the result. Ignored unless `padded`.
fill_value: A scalar, for the rows past `count`.
count: The number of true entries, which may exceed `size`. It has the shape
  of the batch.
padded: If true, the result is cut or padded to `size` rows. If false, it has
  one row for each true entry.
batch_dims: How many leading dimensions are independent problems. More than 0
  needs `padded`.
)doc";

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
    .Doc(absl::StrCat(R"doc(
The coordinates of the true entries, a row for each, in row-major order.

mask: Has any rank.
coordinates: Has the shape [*batch, rows, rank - batch_dims].)doc",
                      kPackingDoc));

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
    .Doc(absl::StrCat(R"doc(
The coordinates of the true entries, a vector for each dimension.

mask: Has the rank batch_dims + N.
coordinates: Each has the shape [*batch, rows].
N: The number of dimensions after the batch.)doc",
                      kPackingDoc));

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
    .Doc(absl::StrCat(R"doc(
The slices of the tensor at which the mask is true.

tensor: Bools, strings, or numbers of at least 8 bits.
mask: Has the shape of the batch, and then that of `tensor` from `axis` on, for
  as many dimensions as it has. It does not broadcast.
values: `tensor`, with the masked dimensions replaced by one of rows.
T: The dtype of the values.
axis: The first masked dimension of `tensor`. Negative counts from the end.)doc",
                      kPackingDoc));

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

values: The rows, along `axis`.
mask: Has the shape of the batch, and then that of the dimensions that take the
  place of the rows.
count: How many rows are valid, in the shape of the batch. Ignored unless
  `padded`.
fill_value: A scalar, for the positions that get no row.
tensor: `values`, with each row at the position of a true entry.
T: The dtype of the values: bool, string, or a number of at least 8 bits.
padded: If true, the first `count` rows go to the first true entries. If false,
  there must be one row for each true entry.
batch_dims: How many leading dimensions are independent problems.
axis: The first masked dimension of the result. Negative counts from the end.
)doc");

REGISTER_OP("TfWhere>BooleanUpdate")
    .Input("values: T")
    .Input("mask: bool")
    .Input("tensor: T")
    .Output("output: T")
    .Attr("T: type")
    .SetShapeFn(UpdateShape)
    .Doc(R"doc(
A copy of the tensor, with new rows where the mask is true.

values: One row for each true entry, or a single row for all of them.
mask: Has the shape of the first dimensions of `tensor`.
tensor: A row is what it holds for one entry of the mask.
output: Has the shape of `tensor`.
T: The dtype of the values: bool, or a number of at least 8 bits.
)doc");

TF_WHERE_REGISTER_CPU("TfWhere>BooleanUpdate", UpdateKernel);
TF_WHERE_REGISTER_CPU("TfWhere>Argwhere",
                      PackKernel<CpuDevice, MaskOp::kArgwhere>);
TF_WHERE_REGISTER_CPU("TfWhere>Nonzero",
                      PackKernel<CpuDevice, MaskOp::kNonzero>);
TF_WHERE_REGISTER_CPU("TfWhere>BooleanMask",
                      PackKernel<CpuDevice, MaskOp::kMask>);
TF_WHERE_REGISTER_CPU("TfWhere>BooleanUnmask", UnpackKernel<CpuDevice>);

}  // namespace tf_where
