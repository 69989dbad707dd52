// The loops that go along one row. A `void` pointer is to the op's dtype.

#ifndef TF_OPS_ROWS_CPU_ROW_LOOPS_H_
#define TF_OPS_ROWS_CPU_ROW_LOOPS_H_

#include <cstdint>

#include "tf_ops/common/float_type.h"
#include "tf_ops/rows/args.h"

namespace tf_where::cpu {

template <typename S>
struct NormOf {
  int64_t size;
  bool centers;
  S epsilon;
  const S* scale;
  const S* offset;
};

template <typename S>
struct DropoutOf {
  int64_t size;
  const uint32_t* column_seeds;
  uint32_t drop_below;
  S boost;
};

template <typename S>
struct RowLoops {
  // wide = grad * slopes, which is also added to `sums`. Null slopes are ones.
  // ReLU's slopes select, so that an infinite gradient stops at a slope of 0.
  void (*chain)(const RowPlan& plan, const void* grad, const void* slopes,
                S* wide, S* sums);
  void (*norm)(const NormOf<S>& norm, const void* x, void* result);
  // Adds to the gradients of the scale and then the offset, which are `sums`.
  void (*norm_grad)(const NormOf<S>& norm, const void* x, const void* grad,
                    void* for_x, S* sums);
  void (*dropout)(const DropoutOf<S>& dropout, uint32_t row_seed, const void* x,
                  void* result);
};

template <typename S>
RowLoops<S> ChooseRowLoops(FloatType type);

}  // namespace tf_where::cpu

#endif  // TF_OPS_ROWS_CPU_ROW_LOOPS_H_
