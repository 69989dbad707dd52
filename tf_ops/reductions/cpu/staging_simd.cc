#include <cstring>

#include "tf_ops/reductions/cpu/staging.h"

// clang-format off
#include "tf_ops/common/cpu/highway_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/reductions/cpu/staging_simd.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
// clang-format on

#include "tf_ops/common/cpu/floats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tf_where::cpu::HWY_NAMESPACE {
namespace {

// Turns the bits that mean "unselected" into another NaN.
template <typename D>
HWY_INLINE hn::Vec<D> Selected(D d, hn::Vec<D> values) {
  const hn::RebindToSigned<D> words;
  const auto bits = hn::BitCast(words, values);
  const auto minus_one = hn::VecFromMask(words, hn::Eq(bits, hn::Set(words, -1)));
  return hn::BitCast(d, hn::Add(bits, minus_one));
}

template <typename T>
void Stage(const void* values, const uint8_t* mask, void* panel, int64_t size) {
  const auto* in = static_cast<const T*>(values);
  auto* out = static_cast<Wide<T>*>(panel);
  if (mask == nullptr) {
    CoverWithVectors<Wide<T>>(size, [=](auto d, int64_t i) HWY_ATTR {
      hn::StoreU(Selected(d, LoadWidened(d, in + i)), d, out + i);
    });
    return;
  }
  CoverWithVectors<Wide<T>>(size, [=](auto d, int64_t i) HWY_ATTR {
    const auto mark = hn::VecFromMask(d, LoadIsFalse(d, mask + i));
    hn::StoreU(hn::Or(Selected(d, LoadWidened(d, in + i)), mark), d, out + i);
  });
}

template <typename S>
void StageMask(const void* /*values*/, const uint8_t* mask, void* panel,
               int64_t size) {
  auto* out = static_cast<S*>(panel);
  if (mask == nullptr) {
    std::memset(out, 0, size * sizeof(S));
    return;
  }
  CoverWithVectors<S>(size, [=](auto d, int64_t i) HWY_ATTR {
    hn::StoreU(hn::VecFromMask(d, LoadIsFalse(d, mask + i)), d, out + i);
  });
}

template <typename T>
void Round(const void* panel, void* values, int64_t size) {
  const auto* in = static_cast<const Wide<T>*>(panel);
  auto* out = static_cast<T*>(values);
  CoverWithVectors<Wide<T>>(size, [=](auto d, int64_t i) HWY_ATTR {
    StoreNarrowed(hn::LoadU(d, in + i), d, out + i);
  });
}

StagingLoops FindStagingLoops(FloatType type) {
  return WithFloatType(type, [](auto value) {
    using T = decltype(value);
    return StagingLoops{Stage<T>, StageMask<Wide<T>>, Round<T>};
  });
}

}  // namespace
}  // namespace tf_where::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tf_where::cpu {

StagingLoops ChooseStagingLoops(FloatType type) {
  return TF_WHERE_CHOOSE_SIMD(FindStagingLoops)(type);
}

}  // namespace tf_where::cpu
#endif  // HWY_ONCE
