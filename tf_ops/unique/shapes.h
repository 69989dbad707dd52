// The shape and dtype rules of unique, for its shape function, kernel and XLA.

#ifndef TF_OPS_UNIQUE_SHAPES_H_
#define TF_OPS_UNIQUE_SHAPES_H_

#include <optional>

#include "tensorflow/core/framework/types.h"
#include "tf_ops/common/op/matrix_shapes.h"
#include "tf_ops/unique/args.h"

namespace tf_where {

struct UniqueAttrs {
  // `Context` is that of a shape function, or of a kernel's construction.
  template <typename Context>
  absl::Status Read(Context* ctx) {
    TF_RETURN_IF_ERROR(ctx->GetAttr("padded", &padded));
    TF_RETURN_IF_ERROR(ctx->GetAttr("sorted", &sorted));
    TF_RETURN_IF_ERROR(ctx->GetAttr("equal_nan", &equal_nan));
    return ctx->GetAttr("flat", &flat);
  }

  bool padded = false;
  bool sorted = true;
  bool equal_nan = true;
  bool flat = false;
};

inline absl::Status InferUnique(const tensorflow::PartialTensorShape& x,
                                const UniqueAttrs& attrs,
                                std::optional<int64_t> size,
                                MatrixShapes* shapes) {
  if (!attrs.padded && x.dims() > (attrs.flat ? 1 : 2)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "unique: x of shape ", x.DebugString(),
        " is a batch, so results may differ in length. Pass a size."));
  }
  if (!attrs.flat) return InferMatrices("unique", "x", x, size, shapes);
  if (x.dims() == 0) {
    return absl::InvalidArgumentError(
        "unique: x is a scalar. Pass a vector, or a batch of them.");
  }
  tensorflow::PartialTensorShape matrices;
  if (!x.unknown_rank()) {
    TF_RETURN_IF_ERROR(x.ConcatenateWithStatus(1, &matrices));
  }
  TF_RETURN_IF_ERROR(InferMatrices("unique", "x", matrices, size, shapes));
  shapes->values = shapes->per_group;
  return absl::OkStatus();
}

inline Ordering OrderingOf(tensorflow::DataType dtype) {
  if (dtype == tensorflow::DT_BOOL) return Ordering::kBool;
  if (dtype == tensorflow::DT_STRING) return Ordering::kString;
  if (dtype == tensorflow::DT_BFLOAT16) return Ordering::kBFloat16;
  if (tensorflow::DataTypeIsComplex(dtype)) return Ordering::kComplex;
  if (tensorflow::DataTypeIsFloating(dtype)) return Ordering::kFloat;
  return tensorflow::DataTypeIsSigned(dtype) ? Ordering::kSigned
                                             : Ordering::kUnsigned;
}

}  // namespace tf_where

#endif  // TF_OPS_UNIQUE_SHAPES_H_
