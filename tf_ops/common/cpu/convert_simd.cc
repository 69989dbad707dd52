#include "tf_ops/common/cpu/convert.h"

// clang-format off
#include "tf_ops/common/cpu/highway_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/common/cpu/convert_simd.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
// clang-format on

#include "tf_ops/common/cpu/floats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tf_where::cpu::HWY_NAMESPACE {
namespace {

template <typename T, typename S>
void Widen(const void* values, int64_t size, S factor, S* wide) {
  const auto* in = static_cast<const T*>(values);
  CoverWithVectors<S>(size, [=](auto d, int64_t i) HWY_ATTR {
    hn::StoreU(hn::Mul(LoadWidened(d, in + i), hn::Set(d, factor)), d,
               wide + i);
  });
}

template <typename T, typename S>
void Round(const S* wide, int64_t size, S factor, void* values) {
  auto* out = static_cast<T*>(values);
  CoverWithVectors<S>(size, [=](auto d, int64_t i) HWY_ATTR {
    StoreNarrowed(hn::Mul(hn::LoadU(d, wide + i), hn::Set(d, factor)), d,
                  out + i);
  });
}

template <typename S>
Conversions<S> FindConversions(FloatType type) {
  return WithTypeNarrowing<S>(type, [](auto value) {
    using T = decltype(value);
    return Conversions<S>{Widen<T, S>, Round<T, S>};
  });
}

}  // namespace
}  // namespace tf_where::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tf_where::cpu {

template <typename S>
Conversions<S> ChooseConversions(FloatType type) {
  return TF_WHERE_CHOOSE_SIMD(FindConversions<S>)(type);
}

template Conversions<float> ChooseConversions(FloatType);
template Conversions<double> ChooseConversions(FloatType);

}  // namespace tf_where::cpu
#endif  // HWY_ONCE
