#ifndef TF_OPS_COMMON_CPU_CONVERT_H_
#define TF_OPS_COMMON_CPU_CONVERT_H_

#include <cstdint>

#include "tf_ops/common/float_type.h"

namespace tf_where::cpu {

// Between a tensor's dtype and S, times a factor. S is float, or double for
// float64 values.
template <typename S>
struct Conversions {
  void (*widen)(const void* values, int64_t size, S factor, S* wide);
  void (*round)(const S* wide, int64_t size, S factor, void* values);
};

template <typename S>
Conversions<S> ChooseConversions(FloatType type);

}  // namespace tf_where::cpu

#endif  // TF_OPS_COMMON_CPU_CONVERT_H_
