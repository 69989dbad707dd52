// Vectors of floats: half types, and the exponential.

// Highway includes this again for each target.
#if defined(TF_OPS_COMMON_CPU_FLOATS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TF_OPS_COMMON_CPU_FLOATS_INL_H_
#undef TF_OPS_COMMON_CPU_FLOATS_INL_H_
#else
#define TF_OPS_COMMON_CPU_FLOATS_INL_H_
#endif

#include <array>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>

#include "hwy/highway.h"
#include "tf_ops/common/float_type.h"

HWY_BEFORE_NAMESPACE();
namespace tf_where::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// The type in which values of type T are computed.
template <typename T>
using Wide = std::conditional_t<sizeof(T) == 8, double, float>;

// Calls `fn` with a value of the type.
template <typename Fn>
auto WithFloatType(FloatType type, Fn fn) {
  if (type == FloatType::kFloat16) return fn(hwy::float16_t());
  if (type == FloatType::kBFloat16) return fn(hwy::bfloat16_t());
  return type == FloatType::kFloat32 ? fn(0.0F) : fn(0.0);
}

// The same, among the types that are computed in S.
template <typename S, typename Fn>
auto WithTypeNarrowing(FloatType type, Fn fn) {
  if constexpr (sizeof(S) == 4) {
    if (type == FloatType::kFloat16) return fn(hwy::float16_t());
    if (type == FloatType::kBFloat16) return fn(hwy::bfloat16_t());
  }
  return fn(S());
}

template <typename D, typename T>
HWY_INLINE hn::Vec<D> LoadWidened(D d, const T* values) {
  constexpr bool kLacksF16 = HWY_TARGET == HWY_SSE2 || HWY_TARGET == HWY_EMU128;
  if constexpr (std::is_same_v<T, hwy::float16_t> && kLacksF16) {
    // Highway's own conversion makes finite numbers from 2^16 up out of
    // infinities and NaNs. They need every bit of the exponent set.
    const auto wide = hn::PromoteTo(d, hn::LoadU(hn::Rebind<T, D>(), values));
    const auto is_special = hn::Ge(hn::Abs(wide), hn::Set(d, 65536.0F));
    return hn::Or(wide, hn::IfThenElseZero(is_special, hn::Inf(d)));
  } else if constexpr (sizeof(T) == 2) {
    return hn::PromoteTo(d, hn::LoadU(hn::Rebind<T, D>(), values));
  } else {
    return hn::LoadU(d, values);
  }
}

template <typename D, typename T>
HWY_INLINE void StoreNarrowed(hn::Vec<D> values, D d, T* out) {
  if constexpr (sizeof(T) == 2) {
    const hn::Rebind<T, D> narrow;
    hn::StoreU(hn::DemoteTo(narrow, values), narrow, out);
  } else {
    hn::StoreU(values, d, out);
  }
}

// The lanes whose byte of a mask is zero.
template <typename D>
HWY_INLINE hn::Mask<D> LoadIsFalse(D d, const uint8_t* mask) {
  const hn::RebindToUnsigned<D> words;
  const auto bytes = hn::LoadU(hn::Rebind<uint8_t, D>(), mask);
  return hn::RebindMask(d,
                        hn::Eq(hn::PromoteTo(words, bytes), hn::Zero(words)));
}

// Calls `step(d, i)` on vectors that cover [0, size). The last may overlap the
// one before it, so a step must not read what it writes.
template <typename S, typename Step>
HWY_INLINE void CoverWithVectors(int64_t size, const Step& step) {
  const hn::ScalableTag<S> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  if (size < lanes) {
    for (int64_t i = 0; i < size; ++i) step(hn::CappedTag<S, 1>(), i);
    return;
  }
  HWY_UNROLL(2)
  for (int64_t i = 0; i < size - lanes; i += lanes) step(d, i);
  step(d, size - lanes);
}

// The coefficients of e^r for |r| <= ln(2) / 2, the highest power first.
template <typename S>
constexpr auto ExpPolynomial() {
  if constexpr (sizeof(S) == 4) {
    // The fit with the least relative error, 1e-7, that gives exactly 1 at 0.
    return std::array<S, 6>{0.008290229F, 0.041898392F, 0.1666764F,
                            0.49999145F,  0.9999997F,   1.0F};
  } else {
    std::array<S, 14> taylor = {};
    S term = 1;
    for (int k = 0; k < 14; term /= ++k) taylor[13 - k] = term;
    return taylor;
  }
}

template <typename Fn, size_t... kIndices>
HWY_INLINE HWY_FLATTEN void UnrolledOver(
    const Fn& fn, std::index_sequence<kIndices...> /*all*/) {
  (fn(kIndices), ...);
}

// Calls `fn(i)` for each i below `kCount`, with no loop, so that small arrays
// of vectors stay in registers.
template <size_t kCount, typename Fn>
HWY_INLINE void Unrolled(const Fn& fn) {
  UnrolledOver(fn, std::make_index_sequence<kCount>());
}

// An exponential is one long chain of operations. A CPU keeps its units busy
// only if this many chains advance side by side.
inline constexpr size_t kExpChains = 4;

// Replaces each x with e^x, for x <= 0 or NaN, within 3 units of the last
// place. A result that would be denormal is 0. TensorFlow's copy of Highway
// lacks the math library.
template <typename V, size_t kCount>
HWY_INLINE void ExpEach(V (&x)[kCount]) {
  using S = hn::TFromV<V>;
  const hn::DFromV<V> d;
  constexpr bool kIsFloat = sizeof(S) == 4;
  constexpr int kFraction = std::numeric_limits<S>::digits - 1;
  // Adding this rounds to an integer n, and leaves the exponent of 2^n in the
  // lowest bits.
  constexpr S kRound = static_cast<S>(uint64_t{3} << (kFraction - 1)) +
                       (std::numeric_limits<S>::max_exponent - 1);
  // ln(2) in two parts, of which the first multiplies by n exactly.
  constexpr S kLn2High = 0.693145751953125;
  constexpr auto kLn2Low = static_cast<S>(1.4286068203094172321e-6);
  constexpr auto kLog2E = static_cast<S>(1.4426950408889634074);
  constexpr S kSmallest = kIsFloat ? -87.25 : -708.25;
  static constexpr auto kPolynomial = ExpPolynomial<S>();

  V rounded[kCount];
  V r[kCount];
  V sum[kCount];
  Unrolled<kCount>([&](size_t i) HWY_ATTR {
    rounded[i] = hn::MulAdd(x[i], hn::Set(d, kLog2E), hn::Set(d, kRound));
  });
  Unrolled<kCount>([&](size_t i) HWY_ATTR {
    const V n = hn::Sub(rounded[i], hn::Set(d, kRound));
    r[i] = hn::NegMulAdd(n, hn::Set(d, kLn2Low),
                         hn::NegMulAdd(n, hn::Set(d, kLn2High), x[i]));
    const auto bits =
        hn::BitCast(hn::RebindToUnsigned<decltype(d)>(), rounded[i]);
    rounded[i] = hn::BitCast(d, hn::ShiftLeft<kFraction>(bits));
    sum[i] = hn::Set(d, kPolynomial[0]);
  });
  Unrolled<kPolynomial.size() - 1>([&](size_t k) HWY_ATTR {
    Unrolled<kCount>([&](size_t i) HWY_ATTR {
      sum[i] = hn::MulAdd(sum[i], r[i], hn::Set(d, kPolynomial[k + 1]));
    });
  });
  Unrolled<kCount>([&](size_t i) HWY_ATTR {
    x[i] = hn::IfThenZeroElse(hn::Lt(x[i], hn::Set(d, kSmallest)),
                              hn::Mul(sum[i], rounded[i]));
  });
}

template <typename V>
HWY_INLINE V Exp(V x) {
  V one[] = {x};
  ExpEach(one);
  return one[0];
}

}  // namespace tf_where::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // TF_OPS_COMMON_CPU_FLOATS_INL_H_
