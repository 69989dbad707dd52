#include <cmath>

#include "tf_ops/rows/cpu/activation.h"

// clang-format off
#include "tf_ops/common/cpu/highway_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/rows/cpu/activation_simd.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
// clang-format on

#include "tf_ops/common/cpu/tanh-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tf_where::cpu::HWY_NAMESPACE {
namespace {

// Each formula is `Exponent`, which is never positive, and then `Apply`, which
// gets its exponential and gives the value and the slope. The split lets
// several exponentials advance side by side.
template <typename S>
struct Formulas {
  using D = hn::ScalableTag<S>;
  using V = hn::Vec<D>;
  struct Pair {
    V value;
    V slope;
  };

  static HWY_INLINE V Of(double number) {
    return hn::Set(D(), static_cast<S>(number));
  }

  // From e = exp(-|x|).
  static HWY_INLINE Pair Logistic(V x, V e) {
    const V larger = hn::Div(Of(1), hn::Add(Of(1), e));
    const V smaller = hn::Mul(e, larger);
    return {hn::IfThenElse(hn::Lt(x, Of(0)), smaller, larger),
            hn::Mul(larger, smaller)};
  }

  // The approximate GELU is x sigmoid(x (kLinear + kCubic x^2)).
  static constexpr double kLinear = 1.5957691216057308;
  static constexpr double kCubic = 0.044715 * kLinear;

  template <Activation kKind>
  static HWY_INLINE V Exponent(V x) {
    if (kKind == Activation::kGelu) return hn::Mul(hn::Mul(x, Of(-0.5)), x);
    if (kKind == Activation::kTanh) x = hn::Add(x, x);
    if (kKind == Activation::kGeluApproximate)
      x = hn::Mul(x, hn::MulAdd(hn::Mul(x, x), Of(kCubic), Of(kLinear)));
    return hn::Or(x, hn::SignBit(D()));
  }

  // The normal distribution function, from e = exp(-x^2 / 2).
  static HWY_INLINE V Normal(V x, V e) {
    if (sizeof(S) == 8) {
      return ByLanes(
          x, [](S v) { return std::erfc(-v * static_cast<S>(M_SQRT1_2)) / 2; });
    }
    // Its tail over e, in powers of t = 1 / (1 + 0.3 |x|) from the eighth down
    // to the first: the fit with the least relative error, 1.2e-7.
    static constexpr double kTail[] = {
        0.03603798523545265, -0.15872043371200562, 0.20897600054740906,
        -0.0561060905456543, 0.12984871864318848,  0.0995214655995369,
        0.1208171546459198,  0.11962515115737915};
    const V t = hn::Div(Of(1), hn::MulAdd(hn::Abs(x), Of(0.3), Of(1)));
    V sum = Of(kTail[0]);
    Unrolled<7>([&](size_t i)
                    HWY_ATTR { sum = hn::MulAdd(sum, t, Of(kTail[i + 1])); });
    const V tail = hn::Mul(sum, hn::Mul(t, e));
    return hn::IfThenElse(hn::Lt(x, Of(0)), tail, hn::Sub(Of(1), tail));
  }

  template <Activation kKind>
  static HWY_INLINE Pair Apply(V x, V e) {
    if (kKind == Activation::kNone) return {x, Of(1)};
    if (kKind == Activation::kRelu) {
      return {hn::IfThenZeroElse(hn::Le(x, Of(0)), x),
              hn::IfThenElseZero(hn::Gt(x, Of(0)), Of(1))};
    }
    if (kKind == Activation::kGelu) {
      const V normal = Normal(x, e);
      const V density = hn::Mul(e, Of(0.3989422804014327));
      return {hn::Mul(x, normal), hn::MulAdd(x, density, normal)};
    }
    const Pair gate = Logistic(x, e);
    if (kKind == Activation::kSigmoid) return gate;
    if (kKind == Activation::kTanh)
      return {TanhFrom(x, e), hn::Mul(gate.slope, Of(4))};
    V change = hn::Mul(x, gate.slope);
    if (kKind == Activation::kGeluApproximate) {
      change = hn::MulAdd(hn::Mul(change, x), hn::Mul(x, Of(3 * kCubic)),
                          hn::Mul(change, Of(kLinear)));
    }
    return {hn::Mul(x, gate.value), hn::Add(change, gate.value)};
  }

  template <Activation kKind, size_t kCount>
  static HWY_INLINE void Step(S* values, int64_t at, const S* bias, S* slopes) {
    const D d;
    V x[kCount];
    V e[kCount];
    Unrolled<kCount>([&](size_t i) HWY_ATTR {
      x[i] = hn::LoadU(d, values + at + i * hn::MaxLanes(d));
      if (bias != nullptr)
        x[i] = hn::Add(x[i], hn::LoadU(d, bias + at + i * hn::MaxLanes(d)));
      e[i] = Exponent<kKind>(x[i]);
    });
    if (kKind != Activation::kNone && kKind != Activation::kRelu) ExpEach(e);
    Unrolled<kCount>([&](size_t i) HWY_ATTR {
      const Pair result = Apply<kKind>(x[i], e[i]);
      hn::StoreU(result.value, d, values + at + i * hn::MaxLanes(d));
      if (slopes != nullptr)
        hn::StoreU(result.slope, d, slopes + at + i * hn::MaxLanes(d));
    });
  }

  template <Activation kKind>
  static HWY_FLATTEN void Run(S* values, int64_t size, const S* bias,
                              S* slopes) {
    constexpr int64_t kLanes = hn::MaxLanes(D());
    constexpr int64_t kWide = kExpChains * kLanes;
    int64_t at = 0;
    for (; sizeof(S) == 4 && at + kWide <= size; at += kWide)
      Step<kKind, kExpChains>(values, at, bias, slopes);
    for (; at < size; at += kLanes) Step<kKind, 1>(values, at, bias, slopes);
  }
};

template <typename S>
ActivateFn<S> FindActivation(Activation activation) {
  using F = Formulas<S>;
  // In the order of Activation.
  constexpr ActivateFn<S> kAll[] = {
      F::template Run<Activation::kNone>,
      F::template Run<Activation::kRelu>,
      F::template Run<Activation::kGelu>,
      F::template Run<Activation::kGeluApproximate>,
      F::template Run<Activation::kSilu>,
      F::template Run<Activation::kTanh>,
      F::template Run<Activation::kSigmoid>};
  return kAll[static_cast<int>(activation)];
}

}  // namespace
}  // namespace tf_where::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tf_where::cpu {

template <typename S>
ActivateFn<S> ChooseActivation(Activation activation) {
  return TF_WHERE_CHOOSE_SIMD(FindActivation<S>)(activation);
}

template ActivateFn<float> ChooseActivation(Activation);
template ActivateFn<double> ChooseActivation(Activation);

}  // namespace tf_where::cpu
#endif  // HWY_ONCE
