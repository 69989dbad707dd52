// These definitions are stored in users' models. An op may only gain attrs that
// have defaults.

#include "tensorflow/core/framework/op.h"

#include <algorithm>
#include <memory>
#include <string_view>

#include "tf_ops/common/cpu/scratch.h"
#include "tf_ops/common/op/cpu_device.h"
#include "tf_ops/common/op/inference.h"
#include "tf_ops/unique/cpu/partition.h"
#include "tf_ops/unique/cpu/unique.h"
#include "tf_ops/unique/shapes.h"

namespace tf_where {
namespace {

absl::Status UniqueShape(InferenceContext* c) {
  UniqueAttrs attrs;
  TF_RETURN_IF_ERROR(attrs.Read(c));
  ShapeHandle scalar;
  TF_RETURN_IF_ERROR(c->WithRank(c->input(1), 0, &scalar));
  tensorflow::PartialTensorShape x;
  TF_RETURN_IF_ERROR(ToPartialShape(c->input(0), &x));
  MatrixShapes shapes;
  TF_RETURN_IF_ERROR(InferUnique(
      x, attrs, attrs.padded ? ConstantSize(c, 1) : std::nullopt, &shapes));
  TF_RETURN_IF_ERROR(SetOutputShape(c, 0, shapes.per_group));
  TF_RETURN_IF_ERROR(SetOutputShape(c, 1, shapes.per_row));
  TF_RETURN_IF_ERROR(SetOutputShape(c, 2, shapes.per_group));
  TF_RETURN_IF_ERROR(SetOutputShape(c, 3, shapes.per_matrix));
  return SetOutputShape(c, 4, shapes.values);
}

class UniqueKernel : public OpKernel {
 public:
  explicit UniqueKernel(OpKernelConstruction* ctx) : OpKernel(ctx) {
    OP_REQUIRES_OK(ctx, attrs_.Read(ctx));
  }

  void Compute(OpKernelContext* ctx) override { OP_REQUIRES_OK(ctx, Run(ctx)); }

 private:
  absl::Status Run(OpKernelContext* ctx) const {
    const Tensor& x = ctx->input(0);
    const Tensor& size = ctx->input(1);
    if (size.dims() != 0) {
      return absl::InvalidArgumentError(absl::StrCat("unique: size has shape ",
                                                     size.shape().DebugString(),
                                                     ". Pass a scalar."));
    }
    MatrixShapes shapes;
    UniqueGroups groups;
    Tensor* values = nullptr;
    const bool is_string = x.dtype() == tensorflow::DT_STRING;
    const auto allocate_groups = [&](int64_t rows) {
      Tensor* indices = nullptr;
      Tensor* counts = nullptr;
      TF_RETURN_IF_ERROR(InferUnique(x.shape(), attrs_, rows, &shapes));
      TF_RETURN_IF_ERROR(AllocateOutput(ctx, 0, shapes.per_group, &indices));
      TF_RETURN_IF_ERROR(AllocateOutput(ctx, 2, shapes.per_group, &counts));
      TF_RETURN_IF_ERROR(AllocateOutput(ctx, 4, shapes.values, &values));
      groups = {rows, IntegersOf(*indices), IntegersOf(*counts),
                is_string ? nullptr : values->data()};
      return absl::OkStatus();
    };
    TF_RETURN_IF_ERROR(attrs_.padded
                           ? allocate_groups(*IntegersOf(size))
                           : InferUnique(x.shape(), attrs_, 0, &shapes));
    Tensor* inverse = nullptr;
    Tensor* count = nullptr;
    TF_RETURN_IF_ERROR(AllocateOutput(ctx, 1, shapes.per_row, &inverse));
    TF_RETURN_IF_ERROR(AllocateOutput(ctx, 3, shapes.per_matrix, &count));
    if (count->NumElements() == 0) return absl::OkStatus();

    const int64_t rows = inverse->dim_size(inverse->dims() - 1);
    const int64_t columns = attrs_.flat ? 1 : x.dim_size(x.dims() - 1);
    UniqueArgs args = {count->NumElements(),
                       rows,
                       rows == 0 && groups.size == 0 ? 0 : columns,
                       StorageWidth(x.dtype()),
                       OrderingOf(x.dtype()),
                       attrs_.sorted,
                       attrs_.equal_nan,
                       x.data(),
                       IntegersOf(*inverse),
                       IntegersOf(*count)};
    const CpuDevice device(ctx);
    const cpu::Scratch<std::string_view> views(is_string ? x.NumElements() : 0,
                                               device.workers().memory);
    if (is_string) {
      const auto* strings = static_cast<const tensorflow::tstring*>(x.data());
      cpu::ParallelFor(device.workers(), x.NumElements(), kStringBytes,
                       [&](int64_t begin, int64_t end) {
                         std::uninitialized_copy(strings + begin, strings + end,
                                                 views.data() + begin);
                       });
      args.data = views.data();
    }
    absl::Status status;
    const auto groups_for = [&](int64_t found) {
      if (!attrs_.padded) status = allocate_groups(found);
      return groups;  // Of size 0 after a failure, so nothing is written.
    };
    cpu::Unique(args, groups_for, device.workers());
    if (is_string && status.ok()) {
      CopyStrings(args, groups, *values, device.workers());
    }
    return status;
  }

  static void CopyStrings(const UniqueArgs& args, const UniqueGroups& groups,
                          const Tensor& values, const cpu::Workers& workers) {
    auto* to = static_cast<tensorflow::tstring*>(values.data());
    const auto copy = [&](int64_t begin, int64_t end) {
      const auto from = [&](int64_t i) {
        i = std::min(i, end - 1);
        const int64_t row = i / groups.size * args.rows +
                            std::max<int64_t>(groups.indices[i], 0);
        return static_cast<const std::string_view*>(args.data) +
               row * args.columns;
      };
      for (int64_t i = begin; i < end; ++i) {
        __builtin_prefetch(from(i + cpu::kLookAhead));
        __builtin_prefetch(from(i + cpu::kLookAhead / 2)->data());
        if (groups.indices[i] < 0) continue;
        std::copy_n(from(i), args.columns, to + i * args.columns);
      }
    };
    if (args.rows == 0 || args.columns == 0) return;
    cpu::ParallelFor(workers, args.batch * groups.size,
                     args.columns * kStringBytes, copy);
  }

  // About what it costs to reach a string, in bytes moved.
  static constexpr int64_t kStringBytes = 64;

  UniqueAttrs attrs_;
};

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
    .Attr("flat: bool = false")
    .SetShapeFn(UniqueShape)
    .Doc(R"doc(
Finds the distinct rows of a matrix. 0.0 equals -0.0.

x: A matrix. With `padded`, it may be a batch of them: [..., rows, columns].
size: A scalar: how many distinct rows to keep. Ignored unless `padded`.
indices: Where each distinct row first occurs, padded with -1.
inverse_indices: For each row of `x`, its place in `values`; -1 if cut off.
counts: How often each distinct row occurs, padded with 0.
count: The number of distinct rows in each matrix, which may exceed `size`.
values: The distinct rows, padded with zeros.
T: The dtype of `x`.
padded: Whether the results are cut or padded to `size`.
sorted: If true, rows are in lexicographic order, with NaN last. If false, they
  are in the order of their first appearance.
equal_nan: Whether NaN equals NaN.
flat: If true, each row is one element, and `x` and `values` have no dimension
  of columns.
)doc");

TF_WHERE_REGISTER_CPU("TfWhere>UniqueRows", UniqueKernel);

}  // namespace tf_where
