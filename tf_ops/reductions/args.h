// The arguments of a masked reduction or softmax, and of its gradient.

#ifndef TF_OPS_REDUCTIONS_ARGS_H_
#define TF_OPS_REDUCTIONS_ARGS_H_

#include <cstdint>

#include "tf_ops/common/broadcast_plan.h"
#include "tf_ops/common/float_type.h"

namespace tf_where {

enum class Reduction : uint8_t {
  kSum,
  kMean,
  kMax,
  kMin,
  kVariance,
  kStd,
  kLogSumExp,
  kArgMax,
  kArgMin,
  kSoftmax,
  kLogSoftmax,
};

constexpr bool GivesPositions(Reduction reduction) {
  return reduction == Reduction::kArgMax || reduction == Reduction::kArgMin;
}

constexpr bool IsSoftmax(Reduction reduction) {
  return reduction == Reduction::kSoftmax ||
         reduction == Reduction::kLogSoftmax;
}

struct ReduceDimension {
  int64_t extent;
  bool mask_varies;
  bool is_reduced;
};

// A slice is the elements that differ only along the reduced dimensions.
struct ReduceArgs {
  // Adds an innermost dimension of the input.
  void Append(const ReduceDimension& dimension) {
    const auto [extent, mask_varies, is_reduced] = dimension;
    is_empty = is_empty || extent == 0;
    if (!is_empty) plan.Append(extent, {mask_varies, true, !is_reduced});
    // Beside a 0, the other extents may have any product.
    if (!is_reduced) slices *= static_cast<uint64_t>(extent);
  }

  // Whether `out` has the input's shape, and not one value for each slice.
  bool writes_elements() const { return is_gradient || IsSoftmax(reduction); }

  // Its operands are the mask, the input, and one value for each slice.
  BroadcastPlan plan;
  bool is_empty = false;  // If so, `plan` means nothing.
  uint64_t slices = 1;

  Reduction reduction = Reduction::kSum;
  bool is_gradient = false;
  FloatType type = FloatType::kFloat32;
  const void* input = nullptr;  // For the gradient of a softmax, its result.
  const uint8_t* mask = nullptr;
  // For a gradient, that of the result. Else the one value that fills.
  const void* other = nullptr;
  // Positions are int64. It may be `input` or `other`, if it has their shape.
  void* out = nullptr;
};

}  // namespace tf_where

#endif  // TF_OPS_REDUCTIONS_ARGS_H_
