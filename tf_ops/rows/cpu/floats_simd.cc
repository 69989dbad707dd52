// The product's loops for weights that are floats.

#include "tf_ops/rows/cpu/matmul_loops.h"

// clang-format off
#include "tf_ops/common/cpu/highway_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/rows/cpu/floats_simd.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
// clang-format on

#include "tf_ops/rows/cpu/in_place-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tf_where::cpu::HWY_NAMESPACE {
namespace {

template <typename S>
MatmulLoops<S> FindFloatLoops(FloatType type) {
  return WithTypeNarrowing<S>(type, [](auto value) {
    return AllLoops<Widening<decltype(value), S>>();
  });
}

}  // namespace
}  // namespace tf_where::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tf_where::cpu {

template <typename S>
MatmulLoops<S> ChooseFloatLoops(FloatType type) {
  return TF_WHERE_CHOOSE_SIMD(FindFloatLoops<S>)(type);
}

template MatmulLoops<float> ChooseFloatLoops(FloatType);
template MatmulLoops<double> ChooseFloatLoops(FloatType);

}  // namespace tf_where::cpu
#endif  // HWY_ONCE
