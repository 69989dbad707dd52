#include "tf_ops/select/shapes.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tensorflow/core/util/bcast.h"

namespace tf_where {
namespace {

using tensorflow::PartialTensorShape;
using tensorflow::TensorShape;

constexpr int64_t kUnknown = -1;

const char* FunctionName(Alignment alignment) {
  return alignment == Alignment::kLeading ? "batch_select" : "where_v2";
}

template <typename Shape>
absl::Status ShapeError(Alignment alignment, const Shape& condition,
                        const Shape& x, const Shape& y, const char* problem) {
  return absl::InvalidArgumentError(
      absl::StrCat(FunctionName(alignment), ": the shapes of condition ",
                   condition.DebugString(), ", x ", x.DebugString(), " and y ",
                   y.DebugString(), " ", problem));
}

const char* Mismatch(Alignment alignment) {
  return alignment == Alignment::kLeading
             ? "do not broadcast. The condition lines up with the first "
               "dimensions of x and y, and each pair of sizes must be equal or "
               "hold a 1. To line it up with the last ones, use where_v2."
             : "do not broadcast. They line up at their last dimensions, and "
               "each pair of sizes must be equal or hold a 1. To line the "
               "condition up with the first ones, use batch_select.";
}

constexpr char kConditionRank[] =
    "do not fit: the condition has more dimensions than x and y. To broadcast "
    "x and y to the condition, use where_v2.";
constexpr char kTooLarge[] =
    "broadcast to more elements than int64 can count. Use smaller inputs.";

// Broadcasts `shape` into `dims`, from dimension `first` on.
bool MergeDims(const PartialTensorShape& shape, int first,
               std::vector<int64_t>& dims) {
  for (int d = 0; d < shape.dims(); ++d) {
    const int64_t size = shape.dim_size(d);
    int64_t& merged = dims[first + d];
    if (merged == 1 || (merged == kUnknown && size != 1)) {
      merged = size;
    } else if (size != 1 && size != kUnknown && size != merged) {
      return false;
    }
  }
  return true;
}

}  // namespace

absl::Status InferSelectShape(Alignment alignment,
                              const PartialTensorShape& condition,
                              const PartialTensorShape& x,
                              const PartialTensorShape& y,
                              PartialTensorShape* result) {
  const auto error = [&](const char* problem) {
    return ShapeError(alignment, condition, x, y, problem);
  };
  const bool leading = alignment == Alignment::kLeading;
  // An unknown rank is -1 and merges nothing, so the others are still checked.
  const int rank =
      std::max({0, x.dims(), y.dims(), leading ? 0 : condition.dims()});
  std::vector<int64_t> dims(rank, 1);
  if (!MergeDims(x, rank - x.dims(), dims) ||
      !MergeDims(y, rank - y.dims(), dims) ||
      (!leading && !MergeDims(condition, rank - condition.dims(), dims))) {
    return error(Mismatch(alignment));
  }
  *result = PartialTensorShape();
  if (x.unknown_rank() || y.unknown_rank()) return absl::OkStatus();
  if (condition.unknown_rank()) {
    if (!leading) return absl::OkStatus();
    std::replace(dims.begin(), dims.end(), int64_t{1}, kUnknown);
  } else if (leading) {
    if (condition.dims() > rank) return error(kConditionRank);
    if (!MergeDims(condition, 0, dims)) return error(Mismatch(alignment));
  }
  if (!PartialTensorShape::BuildPartialTensorShape(dims, result).ok()) {
    return error(kTooLarge);
  }
  return absl::OkStatus();
}

absl::Status PlanSelect(Alignment alignment, const TensorShape& condition,
                        const TensorShape& x, const TensorShape& y,
                        TensorShape* result, BroadcastPlan* plan) {
  using BCast = tensorflow::BCastList<kOperands>;
  const auto error = [&](const char* problem) {
    return ShapeError(alignment, condition, x, y, problem);
  };
  BCast::Vec dims[] = {condition.dim_sizes(), x.dim_sizes(), y.dim_sizes()};
  if (alignment == Alignment::kLeading) {
    const int rank = std::max(x.dims(), y.dims());
    if (condition.dims() > rank) return error(kConditionRank);
    dims[kCondition].resize(rank, 1);
  }
  const BCast bcast(dims);
  if (!bcast.IsValid()) return error(Mismatch(alignment));
  if (!TensorShape::BuildTensorShape(bcast.output_shape(), result).ok()) {
    return error(kTooLarge);
  }
  if (result->num_elements() == 0) return absl::OkStatus();
  for (size_t d = 0; d < bcast.result_shape().size(); ++d) {
    plan->Append(bcast.result_shape()[d],
                 {bcast.reshape(kCondition)[d] != 1, bcast.reshape(kX)[d] != 1,
                  bcast.reshape(kY)[d] != 1});
  }
  return absl::OkStatus();
}

absl::Status InferSelectFirstShape(
    absl::Span<const PartialTensorShape> operands, PartialTensorShape* result) {
  const auto error = [&](const char* problem) {
    const auto listed = [&](size_t first) {
      return absl::StrJoin(operands.subspan(first, operands.size() / 2), ", ",
                           absl::StreamFormatter());
    };
    return absl::InvalidArgumentError(absl::StrCat(
        "select: the shapes of the conditions ", listed(0), ", the choices ",
        listed(operands.size() / 2), " and the default ",
        operands.back().DebugString(), " ", problem));
  };
  int rank = 0;
  bool has_rank = true;
  for (const PartialTensorShape& each : operands) {
    rank = std::max(rank, each.dims());
    has_rank = has_rank && !each.unknown_rank();
  }
  std::vector<int64_t> dims(rank, 1);
  for (const PartialTensorShape& each : operands) {
    if (MergeDims(each, rank - each.dims(), dims)) continue;
    return error(
        "do not broadcast. They line up at their last dimensions, where sizes "
        "must be equal or 1.");
  }
  *result = PartialTensorShape();
  if (has_rank &&
      !PartialTensorShape::BuildPartialTensorShape(dims, result).ok()) {
    return error(kTooLarge);
  }
  return absl::OkStatus();
}

absl::Status CheckGradShape(Alignment alignment,
                            const PartialTensorShape& result,
                            const PartialTensorShape& grad) {
  if (grad.IsCompatibleWith(result)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      FunctionName(alignment), ": grad has shape ", grad.DebugString(),
      ", but the result has shape ", result.DebugString(),
      ". Pass an output gradient with the shape of the result."));
}

}  // namespace tf_where
