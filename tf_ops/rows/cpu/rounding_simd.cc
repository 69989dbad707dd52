#include <cstdint>
#include <type_traits>

#include "tf_ops/rows/cpu/rounding.h"

// clang-format off
#include "tf_ops/common/cpu/highway_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/rows/cpu/rounding_simd.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
// clang-format on

#include "tf_ops/common/cpu/floats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tf_where::cpu::HWY_NAMESPACE {
namespace {

using Floats = hn::ScalableTag<float>;
using Ints = hn::RebindToSigned<Floats>;
constexpr int64_t kLanes = hn::MaxLanes(Floats());

// As integers, the bits of magnitudes are in order, and those of NaN come last.
float Greatest(const float* values, int64_t size) {
  const Ints d;
  auto most = hn::Zero(d);
  for (int64_t i = 0; i < size; i += kLanes)
    most =
        hn::Max(most, hn::BitCast(d, hn::Abs(hn::LoadU(Floats(), values + i))));
  return hn::GetLane(hn::BitCast(Floats(), hn::MaxOfLanes(d, most)));
}

template <typename T>
int32_t Round(const float* values, int64_t size, float scale, void* words) {
  const Floats d;
  const hn::Rebind<T, Floats> narrow;
  auto total = hn::Zero(Ints());
  for (int64_t i = 0; i < size; i += kLanes) {
    const auto scaled = hn::Mul(hn::LoadU(d, values + i), hn::Set(d, scale));
    const auto levels = hn::NearestInt(
        hn::Clamp(scaled, hn::Set(d, -kLevels), hn::Set(d, kLevels)));
    total = hn::Add(total, levels);
    if constexpr (std::is_same_v<T, float>) {
      hn::StoreU(hn::ConvertTo(d, levels), d, static_cast<T*>(words) + i);
    } else {
      hn::StoreU(hn::DemoteTo(narrow, levels), narrow,
                 static_cast<T*>(words) + i);
    }
  }
  return hn::ReduceSum(Ints(), total);
}

RoundingLoops FindRoundingLoops(int64_t per_word) {
  if (per_word == 1) return {Greatest, Round<float>};
  return {Greatest, per_word == 2 ? Round<int16_t> : Round<int8_t>};
}

}  // namespace
}  // namespace tf_where::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tf_where::cpu {

RoundingLoops ChooseRoundingLoops(int64_t per_word) {
  return TF_WHERE_CHOOSE_SIMD(FindRoundingLoops)(per_word);
}

}  // namespace tf_where::cpu
#endif  // HWY_ONCE
