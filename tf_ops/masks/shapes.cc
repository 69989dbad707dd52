#include "tf_ops/masks/shapes.h"

#include "absl/strings/str_cat.h"
#include "tf_ops/common/op/sizes.h"

namespace tf_where {
namespace {

using tensorflow::PartialTensorShape;
using Dims = std::vector<int64_t>;

constexpr int64_t kUnknown = -1;

template <typename... Parts>
absl::Status Invalid(const MaskAttrs& attrs, const Parts&... parts) {
  return absl::InvalidArgumentError(
      absl::StrCat(FunctionName(attrs.op), ": ", parts...));
}

Dims DimsOf(const PartialTensorShape& shape) {
  const auto dims = shape.dim_sizes();
  return {dims.begin(), dims.end()};
}

bool Merge(int64_t size, int64_t& into) {
  if (into == kUnknown) into = size;
  return size == kUnknown || size == into;
}

// Checks the mask's rank, and sets the shape of the counts.
absl::Status InferCounts(const MaskAttrs& attrs, const PartialTensorShape& mask,
                         int least_masked_dims, MaskShapes* shapes) {
  *shapes = {};
  if (mask.unknown_rank()) {
    return BuildResultShape(FunctionName(attrs.op),
                            Dims(attrs.batch_dims, kUnknown), &shapes->counts);
  }
  if (mask.dims() < attrs.batch_dims + least_masked_dims) {
    return Invalid(attrs, "the mask has shape ", mask.DebugString(),
                   ". With batch_dims=", attrs.batch_dims, " it needs rank ",
                   attrs.batch_dims + least_masked_dims, " or more.");
  }
  return BuildResultShape(
      FunctionName(attrs.op),
      Splice(DimsOf(mask), attrs.batch_dims, mask.dims(), {}), &shapes->counts);
}

// Finds where `masked` dimensions start among `rank`.
absl::Status ResolveAxis(const MaskAttrs& attrs, const char* argument,
                         const PartialTensorShape& shape,
                         const PartialTensorShape& mask, int rank, int masked,
                         int* axis) {
  const int64_t resolved = attrs.axis < 0 ? attrs.axis + rank : attrs.axis;
  if (resolved < attrs.batch_dims || resolved > rank - masked) {
    return Invalid(attrs, "the mask of shape ", mask.DebugString(),
                   " does not fit at axis=", attrs.axis, " of ", argument,
                   " of shape ", shape.DebugString(),
                   ", with batch_dims=", attrs.batch_dims,
                   ". Pass an axis that follows the batch "
                   "dimensions and leaves room for the mask.");
  }
  *axis = static_cast<int>(resolved);
  return absl::OkStatus();
}

absl::Status Mismatch(const MaskAttrs& attrs, const char* argument,
                      const PartialTensorShape& shape,
                      const PartialTensorShape& mask) {
  return Invalid(attrs, "the mask of shape ", mask.DebugString(),
                 " does not match ", argument, " of shape ",
                 shape.DebugString(), " at axis=", attrs.axis,
                 ", with batch_dims=", attrs.batch_dims,
                 ". A mask does not broadcast: give it the same sizes.");
}

}  // namespace

const char* FunctionName(MaskOp op) {
  constexpr const char* kNames[] = {"argwhere", "nonzero", "boolean_mask",
                                    "boolean_unmask", "boolean_update"};
  return kNames[static_cast<int>(op)];
}

absl::Status MaskAttrs::Check() const {
  if (batch_dims < 0 ||
      batch_dims >= tensorflow::TensorShape::MaxDimensions()) {
    return Invalid(*this, "batch_dims is ", batch_dims,
                   ". Pass the number of leading dimensions that are a batch.");
  }
  if (batch_dims > 0 && !padded && op != MaskOp::kUnmask) {
    return Invalid(*this, "batch_dims is ", batch_dims,
                   ", so results may differ in length. Pass a size.");
  }
  return absl::OkStatus();
}

absl::Status InferPacked(const MaskAttrs& attrs,
                         const PartialTensorShape& dense,
                         const PartialTensorShape& mask,
                         std::optional<int64_t> size, MaskShapes* shapes) {
  const char* function = FunctionName(attrs.op);
  if (size) {
    TF_RETURN_IF_ERROR(CheckSize(function, *size));
  }
  TF_RETURN_IF_ERROR(InferCounts(attrs, mask, 1, shapes));
  if (dense.unknown_rank() || mask.unknown_rank()) return absl::OkStatus();
  const int masked = mask.dims() - attrs.batch_dims;
  int& axis = shapes->axis;
  TF_RETURN_IF_ERROR(
      ResolveAxis(attrs, "tensor", dense, mask, dense.dims(), masked, &axis));
  Dims dims = DimsOf(dense);
  for (int d = 0; d < mask.dims(); ++d) {
    const int at = d < attrs.batch_dims ? d : axis + d - attrs.batch_dims;
    if (!Merge(mask.dim_size(d), dims[at])) {
      return Mismatch(attrs, "tensor", dense, mask);
    }
  }
  shapes->dense = dense;
  return BuildResultShape(
      function, Splice(dims, axis, axis + masked, {size.value_or(kUnknown)}),
      &shapes->packed);
}

absl::Status InferDense(const MaskAttrs& attrs,
                        const PartialTensorShape& packed,
                        const PartialTensorShape& mask, MaskShapes* shapes) {
  TF_RETURN_IF_ERROR(InferCounts(attrs, mask, 1, shapes));
  if (packed.unknown_rank() || mask.unknown_rank()) return absl::OkStatus();
  const Dims masked = Splice(DimsOf(mask), 0, attrs.batch_dims, {});
  int& axis = shapes->axis;
  TF_RETURN_IF_ERROR(ResolveAxis(attrs, "values", packed, mask,
                                 packed.dims() - 1 + masked.size(),
                                 masked.size(), &axis));
  Dims dims = DimsOf(packed);
  for (int d = 0; d < attrs.batch_dims; ++d) {
    if (!Merge(mask.dim_size(d), dims[d])) {
      return Mismatch(attrs, "values", packed, mask);
    }
  }
  shapes->packed = packed;
  return BuildResultShape(FunctionName(attrs.op),
                          Splice(dims, axis, axis + 1, masked), &shapes->dense);
}

absl::Status InferUpdate(const PartialTensorShape& packed,
                         const PartialTensorShape& mask,
                         const PartialTensorShape& dense, MaskShapes* shapes) {
  const MaskAttrs attrs = {MaskOp::kUpdate};
  TF_RETURN_IF_ERROR(InferPacked(attrs, dense, mask, std::nullopt, shapes));
  shapes->dense = dense;
  return CheckArgument(attrs, "values", packed, shapes->packed);
}

absl::Status InferCoordinates(const MaskAttrs& attrs,
                              const PartialTensorShape& mask, int columns,
                              std::optional<int64_t> size, MaskShapes* shapes) {
  const char* function = FunctionName(attrs.op);
  const bool is_nonzero = attrs.op == MaskOp::kNonzero;
  if (size) {
    TF_RETURN_IF_ERROR(CheckSize(function, *size));
  }
  TF_RETURN_IF_ERROR(InferCounts(attrs, mask, 0, shapes));
  const int64_t rank =
      mask.unknown_rank() ? kUnknown : mask.dims() - attrs.batch_dims;
  if (is_nonzero && rank != kUnknown && rank != columns) {
    return Invalid(attrs, "N is ", columns, ", but the mask of shape ",
                   mask.DebugString(), " has ", rank,
                   " dimensions after the batch. Set N to that.");
  }
  shapes->dense = mask;
  shapes->axis = attrs.batch_dims;
  Dims dims = DimsOf(shapes->counts);
  dims.push_back(size.value_or(kUnknown));
  if (!is_nonzero) dims.push_back(rank);
  return BuildResultShape(function, dims, &shapes->packed);
}

absl::Status CheckArgument(const MaskAttrs& attrs, const char* argument,
                           const PartialTensorShape& shape,
                           const PartialTensorShape& expected) {
  if (shape.IsCompatibleWith(expected)) return absl::OkStatus();
  return Invalid(attrs, argument, " has shape ", shape.DebugString(),
                 ". Pass one of shape ", expected.DebugString(), ".");
}

absl::Status RowCountError(MaskOp op, int64_t rows, int64_t count) {
  return absl::InvalidArgumentError(absl::StrCat(
      FunctionName(op), ": values has ", rows, " rows, but the mask has ",
      count, " true entries. Pass one row for each, or a Padded."));
}

MaskArgs FoldMask(const MaskAttrs& attrs, absl::Span<const int64_t> dense,
                  int axis, int mask_rank, int width) {
  // Unsigned, because beside an empty dimension a product may be too large. It
  // is then not used.
  const auto product = [&](int64_t begin, int64_t end) {
    uint64_t result = 1;
    for (int64_t d = begin; d < end; ++d) result *= dense[d];
    return static_cast<int64_t>(result % (2 * kMaxElements));
  };
  const int64_t masked_end = axis + mask_rank - attrs.batch_dims;
  const bool is_coordinates =
      attrs.op == MaskOp::kArgwhere || attrs.op == MaskOp::kNonzero;
  MaskArgs args;
  args.batch = product(0, attrs.batch_dims);
  args.outer = product(attrs.batch_dims, axis);
  args.length = product(axis, masked_end);
  args.inner =
      is_coordinates ? masked_end - axis : product(masked_end, dense.size());
  args.width = width;
  return args;
}

}  // namespace tf_where
