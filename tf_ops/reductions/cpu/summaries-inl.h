// What is kept of part of a slice. Each summary has `Of(strip)`, and `Merge`,
// which adds the summary of a later part.

// Highway includes this again for each target.
#if defined(TF_OPS_REDUCTIONS_CPU_SUMMARIES_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef TF_OPS_REDUCTIONS_CPU_SUMMARIES_INL_H_
#undef TF_OPS_REDUCTIONS_CPU_SUMMARIES_INL_H_
#else
#define TF_OPS_REDUCTIONS_CPU_SUMMARIES_INL_H_
#endif

#include <cstdint>

#include "tf_ops/reductions/args.h"
#include "tf_ops/reductions/cpu/strip-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tf_where::cpu::HWY_NAMESPACE {

template <typename S>
HWY_INLINE Mask<S> Is(Vec<S> v, S value) {
  return hn::Eq(v, All(value));
}

// A sum that carries its rounding error along, so that its accuracy does not
// depend on the number of tiles, and a count is exact.
template <typename S>
struct Sum {
  static HWY_INLINE Sum Of(Vec<S> v) { return {v, All<S>(0)}; }

  HWY_INLINE void Merge(const Sum& other) {
    // Knuth's two-sum. An infinite sum has no error to carry.
    const Vec<S> sum = hn::Add(value, other.value);
    const Vec<S> added = hn::Sub(sum, value);
    Vec<S> lost = hn::Add(hn::Sub(value, hn::Sub(sum, added)),
                          hn::Sub(other.value, added));
    lost = hn::Add(lost, hn::Add(error, other.error));
    lost = hn::IfThenElseZero(hn::IsFinite(lost), lost);
    value = hn::Add(sum, lost);
    error = hn::Sub(lost, hn::Sub(value, sum));
  }

  HWY_INLINE Sum Times(Vec<S> factor) const {
    return {hn::Mul(value, factor), hn::Mul(error, factor)};
  }

  Vec<S> value;
  Vec<S> error;
};

// Two sums, whose terms are `Terms::Of(strip, step)`.
template <typename S, typename Terms>
struct TwoSums {
  static HWY_INLINE TwoSums Of(const Strip<S>& strip, Reduction /*unused*/) {
    if (strip.is_folded()) {
      const auto [values, weights] = strip.Folded();
      return {Sum<S>::Of(strip.SumOfLanes(values)),
              Sum<S>::Of(strip.SumOfLanes(weights))};
    }
    const Pair<S> sums = strip.Sums(
        [&](const Step<S>& step) HWY_ATTR { return Terms::Of(strip, step); });
    return {Sum<S>::Of(sums.first), Sum<S>::Of(sums.second)};
  }

  HWY_INLINE void Merge(const TwoSums& later) {
    sum.Merge(later.sum);
    weight.Merge(later.weight);
  }

  HWY_INLINE Mask<S> IsEmpty() const { return Is<S>(weight.value, 0); }

  Sum<S> sum;
  Sum<S> weight;
};

struct ValuesAndOnes {
  template <typename S>
  static HWY_INLINE Pair<S> Of(const Strip<S>& /*strip*/, const Step<S>& step) {
    return {step.values, All<S>(1)};
  }
};

struct GradsWeightedByValues {
  template <typename S>
  static HWY_INLINE Pair<S> Of(const Strip<S>& strip, const Step<S>& step) {
    return {hn::Mul(step.values, strip.Grads(step)), step.values};
  }
};

template <typename S>
using Total = TwoSums<S, ValuesAndOnes>;
template <typename S>
using Expectation = TwoSums<S, GradsWeightedByValues>;

// What a value is XORed with, so that a minimum becomes a maximum.
template <typename S>
HWY_INLINE Vec<S> SignOf(Reduction reduction) {
  const bool is_min =
      reduction == Reduction::kMin || reduction == Reduction::kArgMin;
  return All<S>(is_min ? -0.0 : 0.0);
}

// Whether `a` takes the place of `b` as the maximum, in which NaN wins.
template <typename S>
HWY_INLINE Mask<S> Beats(Vec<S> a, Vec<S> b) {
  return hn::AndNot(hn::IsNaN(b), hn::Or(hn::Gt(a, b), hn::IsNaN(a)));
}

// The greatest selected number of each slice, after the XOR with `sign`; -inf
// for none. It passes over NaNs, and so over what is not selected.
template <typename S>
HWY_INLINE Vec<S> GreatestNumber(const Strip<S>& strip, Vec<S> sign) {
  const auto greater = [](Vec<S> best, Vec<S> v) HWY_ATTR {
    // On x86, a maximum with a NaN is its second operand.
    constexpr bool kIsX86 =
        (HWY_TARGET & (HWY_SSE2 | HWY_AVX2 | HWY_AVX3)) != 0;
    return kIsX86 ? hn::Max(v, best) : hn::IfThenElse(hn::Gt(v, best), v, best);
  };
  return strip.MaxOfLanes(strip.Fold(
      All(-kInfinity<S>),
      [&](Vec<S> best, const Step<S>& step)
          HWY_ATTR { return greater(best, hn::Xor(step.values, sign)); },
      greater));
}

// `top`, or NaN in a slice that selects one.
template <typename S>
HWY_INLINE Vec<S> OrNaN(const Strip<S>& strip, Vec<S> top) {
  Vec<S> nans = All<S>(0);
  strip.ForEach([&](const Step<S>& step) HWY_ATTR {
    nans = hn::Or(nans,
                  step.Keep(hn::VecFromMask(Tag<S>(), hn::IsNaN(step.values))));
  });
  return hn::IfThenElse(hn::IsNaN(strip.SumOfLanes(nans)), hn::NaN(Tag<S>()),
                        top);
}

template <typename S>
HWY_INLINE Vec<S> Top(const Strip<S>& strip, Vec<S> sign) {
  return OrNaN(strip, GreatestNumber(strip, sign));
}

// The maximum, and how many values equal it. Without `kCounts`, the count only
// tells none from some.
template <typename S, bool kCounts>
struct Extreme {
  static HWY_INLINE Extreme Of(const Strip<S>& strip, Reduction reduction) {
    if (!kCounts && strip.is_folded()) {
      const auto [values, weights] = strip.Folded();
      const Vec<S> weight = strip.SumOfLanes(weights);
      return {hn::IfThenElse(hn::IsNaN(weight), hn::NaN(Tag<S>()),
                             strip.MaxOfLanes(values)),
              Sum<S>::Of(hn::IfThenZeroElse(Is<S>(weight, 0), All<S>(1)))};
    }
    const Vec<S> sign = SignOf<S>(reduction);
    const Vec<S> top = Top(strip, sign);
    if (!kCounts && hn::AllFalse(Tag<S>(), Is(top, -kInfinity<S>))) {
      return {top, Sum<S>::Of(All<S>(1))};
    }
    const Vec<S> wanted = hn::Xor(top, sign);
    const Pair<S> sums = strip.Sums([&](const Step<S>& step) HWY_ATTR {
      const Mask<S> ties = hn::Or(hn::Eq(step.values, wanted), hn::IsNaN(top));
      return Pair<S>{hn::IfThenElseZero(ties, All<S>(1)), All<S>(0)};
    });
    return {top, Sum<S>::Of(sums.first)};
  }

  HWY_INLINE void Merge(const Extreme& later) {
    const Mask<S> is_new = Beats<S>(later.top, top);
    const Mask<S> is_old = Beats<S>(top, later.top);
    top = hn::IfThenElse(is_new, later.top, top);
    ties = ties.Times(hn::IfThenZeroElse(is_new, All<S>(1)));
    ties.Merge(later.ties.Times(hn::IfThenZeroElse(is_old, All<S>(1))));
  }

  Vec<S> top;
  Sum<S> ties;
};

// The maximum, and where it first stands.
template <typename S>
struct Position {
  // A position is `high * kBase + low`, because a float cannot hold it whole.
  static constexpr int64_t kBase = int64_t{1} << 23;

  static HWY_INLINE Position Of(const Strip<S>& strip, Reduction reduction) {
    const Vec<S> sign = SignOf<S>(reduction);
    const Vec<S> top = Top(strip, sign);
    const Vec<S> wanted = hn::Xor(top, sign);
    Vec<S> first = All(kInfinity<S>);
    strip.ForEach([&](const Step<S>& step) HWY_ATTR {
      const Mask<S> matches = hn::AndNot(
          step.is_unselected,
          hn::Or(hn::Eq(step.values, wanted), hn::IsNaN(step.values)));
      first = hn::Min(first, hn::IfThenElse(matches, strip.Places(step),
                                            All(kInfinity<S>)));
    });
    first = hn::Neg(strip.MaxOfLanes(hn::Neg(first)));
    const int64_t high = strip.origin() / kBase;
    return {top, All(static_cast<S>(high)),
            hn::Add(first, All(static_cast<S>(strip.origin() % kBase)))};
  }

  HWY_INLINE void Merge(const Position& later) {
    const Mask<S> is_new =
        hn::Or(Beats<S>(later.top, top), Is(low, kInfinity<S>));
    top = hn::IfThenElse(is_new, later.top, top);
    high = hn::IfThenElse(is_new, later.high, high);
    low = hn::IfThenElse(is_new, later.low, low);
  }

  Vec<S> top;
  Vec<S> high;
  Vec<S> low;  // Infinite if nothing is selected.
};

// The count, the mean, and the sum of squared distances from it. The mean is
// `pivot + offset`, since its rounding error may be large beside the spread.
template <typename S>
struct Moments {
  static HWY_INLINE Moments Of(const Strip<S>& strip, Reduction reduction) {
    const Total<S> total = Total<S>::Of(strip, reduction);
    const Vec<S> divisor = hn::Max(total.weight.value, All<S>(1));
    const Vec<S> pivot = hn::Div(total.sum.value, divisor);
    const Pair<S> sums = strip.Sums([&](const Step<S>& step) HWY_ATTR {
      const Vec<S> distance = hn::Sub(step.values, pivot);
      return Pair<S>{distance, hn::Mul(distance, distance)};
    });
    const Vec<S> offset = hn::Div(sums.first, divisor);
    const Vec<S> squares = hn::NegMulAdd(offset, sums.first, sums.second);
    const Mask<S> is_negative = hn::Lt(squares, All<S>(0));
    return {total.weight, pivot, offset,
            Sum<S>::Of(hn::IfThenZeroElse(is_negative, squares))};
  }

  // The pairwise update of Chan, Golub and LeVeque.
  HWY_INLINE void Merge(const Moments& later) {
    const Vec<S> before = count.value;
    pivot = hn::IfThenElse(IsEmpty(), later.pivot, pivot);
    const Vec<S> gap = hn::IfThenZeroElse(
        later.IsEmpty(),
        hn::Add(hn::Sub(later.pivot, pivot), hn::Sub(later.offset, offset)));
    count.Merge(later.count);
    const Vec<S> share =
        hn::Div(later.count.value, hn::Max(count.value, All<S>(1)));
    const Vec<S> shift = hn::Mul(gap, share);
    offset = hn::Add(offset, shift);
    const Vec<S> between = hn::Mul(hn::Mul(shift, before), gap);
    squares.Merge({hn::Add(later.squares.value, between), later.squares.error});
  }

  HWY_INLINE Mask<S> IsEmpty() const { return Is<S>(count.value, 0); }
  HWY_INLINE Vec<S> Variance() const {
    return hn::Div(squares.value, count.value);
  }

  Sum<S> count;
  Vec<S> pivot;
  Vec<S> offset;
  Sum<S> squares;
};

// The maximum, and the sum of e^(value - maximum). It leaves those terms in the
// panel's `out`.
template <typename S>
struct Exponentials {
  // What to subtract from values: anything but -inf.
  static HWY_INLINE Vec<S> ShiftFor(Vec<S> top) {
    return hn::IfThenZeroElse(Is(top, -kInfinity<S>), top);
  }

  static HWY_INLINE Exponentials Of(const Strip<S>& strip,
                                    Reduction /*unused*/) {
    Vec<S> top = GreatestNumber(strip, All<S>(0));
    const Vec<S> shift = ShiftFor(top);
    Vec<S> sum = All<S>(0);
    strip.ForEachExp(shift, [&](const Step<S>& step, Vec<S> power) HWY_ATTR {
      strip.Prefetch(step);
      const Vec<S> term = step.Keep(power);
      strip.SetOut(step, term);
      sum = hn::Add(sum, term);
    });
    sum = strip.SumOfLanes(sum);
    if (!hn::AllFalse(Tag<S>(), hn::IsNaN(sum))) top = OrNaN(strip, top);
    return {top, Sum<S>::Of(sum)};
  }

  HWY_INLINE void Merge(const Exponentials& later) {
    const Vec<S> before = top;
    top = hn::IfThenElse(Beats<S>(later.top, top), later.top, top);
    const Vec<S> shift = ShiftFor(top);
    sum = sum.Times(Exp(hn::Sub(before, shift)));
    sum.Merge(later.sum.Times(Exp(hn::Sub(later.top, shift))));
  }

  HWY_INLINE Mask<S> IsEmpty() const { return Is(top, -kInfinity<S>); }

  Vec<S> top;
  Sum<S> sum;
};

// The same, and the sum of the gradients.
template <typename S>
struct ExponentialsAndGrads {
  static HWY_INLINE ExponentialsAndGrads Of(const Strip<S>& strip,
                                            Reduction reduction) {
    const Pair<S> sums = strip.Sums([&](const Step<S>& step) HWY_ATTR {
      return Pair<S>{strip.Grads(step), All<S>(0)};
    });
    return {Exponentials<S>::Of(strip, reduction), Sum<S>::Of(sums.first)};
  }

  HWY_INLINE void Merge(const ExponentialsAndGrads& later) {
    exponentials.Merge(later.exponentials);
    grads.Merge(later.grads);
  }

  Exponentials<S> exponentials;
  Sum<S> grads;
};

}  // namespace tf_where::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // TF_OPS_REDUCTIONS_CPU_SUMMARIES_INL_H_
