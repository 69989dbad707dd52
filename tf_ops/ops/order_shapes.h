// The shape and dtype rules of unique and of graph order, for shape functions,
// kernels and XLA alike.

#ifndef TF_OPS_OPS_ORDER_SHAPES_H_
#define TF_OPS_OPS_ORDER_SHAPES_H_

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "tensorflow/core/framework/tensor_shape.h"
#include "tensorflow/core/framework/types.h"
#include "tf_ops/core/unique_args.h"
#include "tf_ops/ops/sizes.h"

namespace tf_where {

// The results for an input of shape [..., rows, columns].
struct MatrixShapes {
  tensorflow::PartialTensorShape per_matrix;  // [...]
  tensorflow::PartialTensorShape per_row;     // [..., rows]
  tensorflow::PartialTensorShape per_group;   // [..., size]
  tensorflow::PartialTensorShape values;      // [..., size, columns]
};

inline absl::Status InferMatrices(const char* function, const char* argument,
                                  const tensorflow::PartialTensorShape& input,
                                  std::optional<int64_t> size,
                                  MatrixShapes* shapes) {
  TF_RETURN_IF_ERROR(CheckSize(function, size.value_or(0)));
  if (input.unknown_rank()) return absl::OkStatus();
  if (input.dims() < 2) {
    return absl::InvalidArgumentError(absl::StrCat(
        function, ": ", argument, " has shape ", input.DebugString(),
        ". Pass a matrix, or a batch of them."));
  }
  const auto all = input.dim_sizes();
  std::vector<int64_t> dims(all.begin(), all.end() - 1);
  TF_RETURN_IF_ERROR(BuildResultShape(function, dims, &shapes->per_row));
  dims.back() = size.value_or(-1);
  TF_RETURN_IF_ERROR(BuildResultShape(function, dims, &shapes->per_group));
  dims.push_back(all.back());
  TF_RETURN_IF_ERROR(BuildResultShape(function, dims, &shapes->values));
  dims.resize(dims.size() - 2);
  return BuildResultShape(function, dims, &shapes->per_matrix);
}

inline absl::Status InferUnique(const tensorflow::PartialTensorShape& x,
                                bool padded, std::optional<int64_t> size,
                                MatrixShapes* shapes) {
  if (!padded && x.dims() > 2) {
    return absl::InvalidArgumentError(absl::StrCat(
        "unique: x of shape ", x.DebugString(),
        " is a batch, so results may differ in length. Pass a size."));
  }
  return InferMatrices("unique", "x", x, size, shapes);
}

// `per_group` has the shape of the order.
inline absl::Status InferGraphs(const tensorflow::PartialTensorShape& adjacency,
                                MatrixShapes* shapes) {
  std::optional<int64_t> nodes;
  if (adjacency.dims() >= 2) {
    const int64_t from = adjacency.dim_size(adjacency.dims() - 2);
    const int64_t to = adjacency.dim_size(adjacency.dims() - 1);
    if (from >= 0 && to >= 0 && from != to) {
      return absl::InvalidArgumentError(absl::StrCat(
          "topological_sort: adjacency has shape ", adjacency.DebugString(),
          ". Pass square matrices, of shape [..., n, n]."));
    }
    if (from >= 0 || to >= 0) nodes = std::max(from, to);
  }
  return InferMatrices("topological_sort", "adjacency", adjacency, nodes,
                       shapes);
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

#endif  // TF_OPS_OPS_ORDER_SHAPES_H_
