// The arguments of select and of its gradient, the same on every device.

#ifndef TF_OPS_SELECT_ARGS_H_
#define TF_OPS_SELECT_ARGS_H_

#include <cstdint>

#include "tf_ops/common/broadcast_plan.h"
#include "tf_ops/common/float_type.h"

namespace tf_where {

// out = condition ? x : y. Any nonzero byte of the condition is true. Values
// need the alignment of their scalar type and no more.
struct SelectArgs {
  BroadcastPlan plan;
  int width = 0;  // Bytes per value: 1, 2, 4, 8 or 16.
  const uint8_t* condition = nullptr;
  const void* x = nullptr;
  const void* y = nullptr;
  void* out = nullptr;  // May be `x` or `y`, if that is not broadcast.
};

// dx = sum(condition ? grad : 0) and dy = sum(condition ? 0 : grad), each over
// the dimensions along which its operand is broadcast. A complex number is two
// reals along a last dimension of the plan.
struct SelectGradArgs {
  void* result(int operand) const { return operand == kX ? dx : dy; }
  bool Sums(int operand) const {
    return result(operand) != nullptr && plan.IsBroadcast(operand);
  }
  bool Copies(int operand) const {
    return result(operand) != nullptr && !plan.IsBroadcast(operand);
  }

  BroadcastPlan plan;
  FloatType type = FloatType::kFloat32;
  const uint8_t* condition = nullptr;
  const void* grad = nullptr;
  // Null skips a result. One that is not broadcast may be `grad` itself.
  void* dx = nullptr;
  void* dy = nullptr;
};

}  // namespace tf_where

#endif  // TF_OPS_SELECT_ARGS_H_
