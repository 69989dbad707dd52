// The hyperbolic tangent on vectors.

// Highway includes this again for each target.
#if defined(TF_OPS_COMMON_CPU_TANH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TF_OPS_COMMON_CPU_TANH_INL_H_
#undef TF_OPS_COMMON_CPU_TANH_INL_H_
#else
#define TF_OPS_COMMON_CPU_TANH_INL_H_
#endif

#include <cmath>

#include "tf_ops/common/cpu/floats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tf_where::cpu::HWY_NAMESPACE {

// For float64, where speed matters less than the last digits.
template <typename V, typename Fn>
HWY_INLINE V ByLanes(V x, const Fn& fn) {
  const hn::DFromV<V> d;
  hn::TFromV<V> lanes[hn::MaxLanes(d)];
  hn::StoreU(x, d, lanes);
  for (auto& each : lanes) each = fn(each);
  return hn::LoadU(d, lanes);
}

// From e = exp(-2 |x|).
template <typename V>
HWY_INLINE V TanhFrom(V x, V e) {
  using S = hn::TFromV<V>;
  const hn::DFromV<V> d;
  if (sizeof(S) == 8) return ByLanes(x, [](S v) { return std::tanh(v); });
  // Near 0, 1 - e cancels. Up to 1/4, four terms of the series are enough.
  const V one = hn::Set(d, 1);
  const V square = hn::Mul(x, x);
  V series =
      hn::MulAdd(square, hn::Set(d, S{-17} / 315), hn::Set(d, S{2} / 15));
  series = hn::MulAdd(hn::MulAdd(series, square, hn::Set(d, S{-1} / 3)),
                      hn::Mul(square, x), x);
  const V ratio = hn::Div(hn::Sub(one, e), hn::Add(one, e));
  return hn::IfThenElse(hn::Lt(square, hn::Set(d, S{1} / 16)), series,
                        hn::CopySign(ratio, x));
}

}  // namespace tf_where::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // TF_OPS_COMMON_CPU_TANH_INL_H_
