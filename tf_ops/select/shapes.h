// The shape rules of select, for shape functions, kernels and XLA alike.

#ifndef TF_OPS_SELECT_SHAPES_H_
#define TF_OPS_SELECT_SHAPES_H_

#include <cstdint>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "tensorflow/core/framework/tensor_shape.h"
#include "tf_ops/common/broadcast_plan.h"

namespace tf_where {

// Which dimensions of the values the condition lines up with.
enum class Alignment : uint8_t {
  kTrailing,  // where_v2
  kLeading,   // batch_select
};

// The result's shape, as far as it is known, or why there can be none.
absl::Status InferSelectShape(Alignment alignment,
                              const tensorflow::PartialTensorShape& condition,
                              const tensorflow::PartialTensorShape& x,
                              const tensorflow::PartialTensorShape& y,
                              tensorflow::PartialTensorShape* result);

// The same for known shapes. `plan` is filled unless the result is empty.
absl::Status PlanSelect(Alignment alignment,
                        const tensorflow::TensorShape& condition,
                        const tensorflow::TensorShape& x,
                        const tensorflow::TensorShape& y,
                        tensorflow::TensorShape* result, BroadcastPlan* plan);

// The shape of a select among several cases: of all conditions, then of all
// choices, and last of the default.
absl::Status InferSelectFirstShape(
    absl::Span<const tensorflow::PartialTensorShape> operands,
    tensorflow::PartialTensorShape* result);

// Checks that the incoming gradient can have the shape of the result.
absl::Status CheckGradShape(Alignment alignment,
                            const tensorflow::PartialTensorShape& result,
                            const tensorflow::PartialTensorShape& grad);

}  // namespace tf_where

#endif  // TF_OPS_SELECT_SHAPES_H_
