#ifndef TF_OPS_COMMON_INTEGERS_H_
#define TF_OPS_COMMON_INTEGERS_H_

#include <cstdint>
#include <type_traits>

namespace tf_where {

// `a / b` rounded up, for a >= 0 and b > 0.
constexpr int64_t CeilDiv(int64_t a, int64_t b) {
  return a / b + (a % b != 0 ? 1 : 0);
}

// The least multiple of `b` that is `a` or more.
constexpr int64_t RoundUp(int64_t a, int64_t b) { return CeilDiv(a, b) * b; }

// How many bits it takes to write `value`. 0 takes none.
constexpr int BitWidth(uint64_t value) {
  return value == 0 ? 0 : 64 - __builtin_clzll(value);
}

// Calls `fn(std::integral_constant<int, width>())`, so that code which only
// moves values is compiled once for each width: 1, 2, 4, 8 or 16 bytes.
template <typename Fn>
auto WithWidth(int width, Fn fn) {
  switch (width) {
    case 1:
      return fn(std::integral_constant<int, 1>());
    case 2:
      return fn(std::integral_constant<int, 2>());
    case 4:
      return fn(std::integral_constant<int, 4>());
    case 8:
      return fn(std::integral_constant<int, 8>());
    default:
      return fn(std::integral_constant<int, 16>());
  }
}

// The unsigned integer of kWidth bytes. 16 bytes take two of the widest.
template <int kWidth>
using Word = std::conditional_t<
    kWidth == 1, uint8_t,
    std::conditional_t<kWidth == 2, uint16_t,
                       std::conditional_t<kWidth == 4, uint32_t, uint64_t>>>;

}  // namespace tf_where

#endif  // TF_OPS_COMMON_INTEGERS_H_
