#ifndef TF_OPS_COMMON_FLOAT_TYPE_H_
#define TF_OPS_COMMON_FLOAT_TYPE_H_

#include <cstdint>

namespace tf_where {

enum class FloatType : uint8_t { kFloat16, kBFloat16, kFloat32, kFloat64 };

constexpr int WidthOf(FloatType type) {
  if (type == FloatType::kFloat64) return 8;
  return type == FloatType::kFloat32 ? 4 : 2;
}

// Bytes of the type in which sums are kept: half types sum in float32.
constexpr int SumWidthOf(FloatType type) {
  return type == FloatType::kFloat64 ? 8 : 4;
}

}  // namespace tf_where

#endif  // TF_OPS_COMMON_FLOAT_TYPE_H_
