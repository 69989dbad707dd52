// The inner loop of select.

#ifndef TF_OPS_COMMON_CPU_BLEND_H_
#define TF_OPS_COMMON_CPU_BLEND_H_

#include <cstdint>

#include "tf_ops/common/cpu/stores.h"

namespace tf_where::cpu {

// out[i] = condition[i] ? x[i] : y[i] for i < size. `out` may be `x` or `y`.
// With a constant condition, the loop prefetches as many values at `upcoming`,
// unless that is null.
using BlendFn = void (*)(const uint8_t* condition, const uint8_t* x,
                         const uint8_t* y, uint8_t* out, int64_t size,
                         const uint8_t* upcoming);

// Which inputs of a blend are a single value, not an array.
struct Constants {
  bool condition;
  bool x;
  bool y;
};

// The loop for values of `width` bytes. With a constant condition it is a copy
// or a fill, and the other input is not read.
BlendFn ChooseBlend(int width, Constants constants, Stores stores);

// A blend of rows that each hold a cache line or more. The inputs are in the
// order of `Constants`, and those are constant within a row.
struct BlendRows {
  const uint8_t* inputs[3];
  int64_t strides[3];  // From row to row, in bytes.
  uint8_t* out;
  int64_t rows;
  int64_t size;
};
using BlendRowsFn = void (*)(const BlendRows& blend);

// It never branches on a condition, which would cost more than a short row.
BlendRowsFn ChooseBlendRows(int width, Constants constants);

}  // namespace tf_where::cpu

#endif  // TF_OPS_COMMON_CPU_BLEND_H_
