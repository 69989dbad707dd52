// The shape rules of the mask ops, for shape functions, kernels and XLA alike.

#ifndef TF_OPS_MASKS_SHAPES_H_
#define TF_OPS_MASKS_SHAPES_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "tensorflow/core/framework/tensor_shape.h"
#include "tf_ops/masks/args.h"

namespace tf_where {

enum class MaskOp : uint8_t { kArgwhere, kNonzero, kMask, kUnmask, kUpdate };

const char* FunctionName(MaskOp op);

struct MaskAttrs {
  // `source` is whatever has the op's attrs, and a GetAttr that reads them.
  template <typename Source>
  absl::Status Read(MaskOp which, Source* source) {
    op = which;
    if (op == MaskOp::kUpdate) return absl::OkStatus();  // It has none.
    TF_RETURN_IF_ERROR(source->GetAttr("padded", &padded));
    TF_RETURN_IF_ERROR(source->GetAttr("batch_dims", &batch_dims));
    axis = batch_dims;
    if (op == MaskOp::kMask || op == MaskOp::kUnmask) {
      TF_RETURN_IF_ERROR(source->GetAttr("axis", &axis));
    }
    return Check();
  }

  absl::Status Check() const;

  MaskOp op = MaskOp::kMask;
  bool padded = false;
  int64_t batch_dims = 0;
  int64_t axis = 0;  // Of the dense tensor. Negative counts from its end.
};

// The shapes in one call. See MaskArgs for "dense" and "packed".
struct MaskShapes {
  tensorflow::PartialTensorShape dense;
  tensorflow::PartialTensorShape packed;
  tensorflow::PartialTensorShape counts;
  int axis = 0;  // Not negative. Set if the ranks are known.
};

// From the dense tensor, for boolean_mask. `size` is the number of packed rows,
// if that is known.
absl::Status InferPacked(const MaskAttrs& attrs,
                         const tensorflow::PartialTensorShape& dense,
                         const tensorflow::PartialTensorShape& mask,
                         std::optional<int64_t> size, MaskShapes* shapes);

// From the packed tensor, for boolean_unmask.
absl::Status InferDense(const MaskAttrs& attrs,
                        const tensorflow::PartialTensorShape& packed,
                        const tensorflow::PartialTensorShape& mask,
                        MaskShapes* shapes);

// For boolean_update. The result is `shapes->dense`.
absl::Status InferUpdate(const tensorflow::PartialTensorShape& packed,
                         const tensorflow::PartialTensorShape& mask,
                         const tensorflow::PartialTensorShape& dense,
                         MaskShapes* shapes);

// For argwhere, and for each result of nonzero, which has `columns` of them.
absl::Status InferCoordinates(const MaskAttrs& attrs,
                              const tensorflow::PartialTensorShape& mask,
                              int columns, std::optional<int64_t> size,
                              MaskShapes* shapes);

// Checks an argument that is a scalar, or has a shape that is given.
absl::Status CheckArgument(
    const MaskAttrs& attrs, const char* argument,
    const tensorflow::PartialTensorShape& shape,
    const tensorflow::PartialTensorShape& expected = tensorflow::TensorShape());

// The error for values that do not have one row for each true entry.
absl::Status RowCountError(MaskOp op, int64_t rows, int64_t count);

// `dims` with those from `begin` to `end` replaced by `middle`.
template <typename Dim>
std::vector<Dim> Splice(const std::vector<Dim>& dims, size_t begin, size_t end,
                        const std::vector<Dim>& middle) {
  std::vector<Dim> result(dims.begin(), dims.begin() + begin);
  result.insert(result.end(), middle.begin(), middle.end());
  result.insert(result.end(), dims.begin() + end, dims.end());
  return result;
}

// The extents that the kernels need, but for `size`. `dense` is the mask's own
// shape for coordinates.
MaskArgs FoldMask(const MaskAttrs& attrs, absl::Span<const int64_t> dense,
                  int axis, int mask_rank, int width);

}  // namespace tf_where

#endif  // TF_OPS_MASKS_SHAPES_H_
