#include <cmath>
#include <cstring>
#include <type_traits>

#include "tf_ops/reductions/cpu/formula.h"

// clang-format off
#include "tf_ops/common/cpu/highway_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/reductions/cpu/formula_simd.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
// clang-format on

#include "tf_ops/reductions/cpu/summaries-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tf_where::cpu::HWY_NAMESPACE {
namespace {

// One logarithm for each slice is too few to need a vector form.
template <typename S>
HWY_INLINE Vec<S> Log(Vec<S> v, bool has_rows) {
  if (has_rows) return All(std::log(hn::GetLane(v)));
  HWY_ALIGN S lanes[kLanes<S>];
  hn::Store(v, Tag<S>(), lanes);
  for (S& lane : lanes) lane = std::log(lane);
  return hn::Load(Tag<S>(), lanes);
}

// The results of slices, from their summary.

template <typename S>
HWY_INLINE Vec<S> Result(const Total<S>& total, const Parameters<S>& p,
                         bool /*has_rows*/) {
  const Vec<S> result = p.reduction == Reduction::kSum
                            ? total.sum.value
                            : hn::Div(total.sum.value, total.weight.value);
  return hn::IfThenElse(total.IsEmpty(), All(p.fill), result);
}

template <typename S>
HWY_INLINE Vec<S> Result(const Extreme<S, false>& extreme,
                         const Parameters<S>& p, bool /*has_rows*/) {
  return hn::IfThenElse(Is<S>(extreme.ties.value, 0), All(p.fill),
                        hn::Xor(extreme.top, SignOf<S>(p.reduction)));
}

template <typename S>
HWY_INLINE Vec<S> Result(const Moments<S>& moments, const Parameters<S>& p,
                         bool /*has_rows*/) {
  const Vec<S> variance = moments.Variance();
  return hn::IfThenElse(
      moments.IsEmpty(), All(p.fill),
      p.reduction == Reduction::kStd ? hn::Sqrt(variance) : variance);
}

template <typename S>
HWY_INLINE Vec<S> Result(const Exponentials<S>& e, const Parameters<S>& p,
                         bool has_rows) {
  const Vec<S> log = Log<S>(
      hn::IfThenElse(hn::IsFinite(e.top), e.sum.value, All<S>(1)), has_rows);
  return hn::IfThenElse(e.IsEmpty(), All(p.fill), hn::Add(e.top, log));
}

// The results of elements, from the summary of their slice.

template <typename S>
HWY_INLINE void Elements(const Strip<S>& strip, const Total<S>& total,
                         const Parameters<S>& p) {
  Vec<S> grad = strip.OfSlices(p.slice_grads);
  if (p.reduction == Reduction::kMean) grad = hn::Div(grad, total.weight.value);
  strip.Write([&](const Step<S>& step) HWY_ATTR { return step.Keep(grad); });
}

template <typename S>
HWY_INLINE void Elements(const Strip<S>& strip, const Extreme<S, true>& extreme,
                         const Parameters<S>& p) {
  const Vec<S> wanted = hn::Xor(extreme.top, SignOf<S>(p.reduction));
  const Vec<S> share =
      hn::Div(strip.OfSlices(p.slice_grads), extreme.ties.value);
  const Vec<S> others = hn::IfThenElseZero(hn::IsNaN(wanted), wanted);
  strip.Write([&](const Step<S>& step) HWY_ATTR {
    return step.Keep(
        hn::IfThenElse(hn::Eq(step.values, wanted), share, others));
  });
}

template <typename S>
HWY_INLINE void Elements(const Strip<S>& strip, const Moments<S>& moments,
                         const Parameters<S>& p) {
  Vec<S> factor = hn::Div(strip.OfSlices(p.slice_grads), moments.count.value);
  if (p.reduction == Reduction::kStd) {
    const Vec<S> std = hn::Sqrt(moments.Variance());
    factor = hn::IfThenZeroElse(Is<S>(std, 0), hn::Div(factor, std));
  } else {
    factor = hn::Add(factor, factor);
  }
  strip.Write([&](const Step<S>& step) HWY_ATTR {
    const Vec<S> distance =
        hn::Sub(hn::Sub(step.values, moments.pivot), moments.offset);
    return step.Keep(hn::Mul(distance, factor));
  });
}

// Writes `fn(step, numerator * softmax)`, or 0 in a slice with no softmax.
template <typename S, typename Fn>
HWY_INLINE void WriteWithSoftmax(const Strip<S>& strip,
                                 const Exponentials<S>& e, Vec<S> numerator,
                                 bool is_whole, const Fn& fn) {
  const Mask<S> is_empty = e.IsEmpty();
  const Vec<S> factor = hn::Div(numerator, e.sum.value);
  const auto result = [&](const Step<S>& step, Vec<S> term) HWY_ATTR {
    return hn::IfThenZeroElse(hn::Or(step.is_unselected, is_empty),
                              fn(step, hn::Mul(term, factor)));
  };
  if (is_whole) {
    strip.Write([&](const Step<S>& step)
                    HWY_ATTR { return result(step, strip.Out(step)); });
  } else {
    strip.ForEachExp(e.top, [&](const Step<S>& step, Vec<S> term) HWY_ATTR {
      strip.SetOut(step, result(step, term));
    });
  }
}

template <typename S>
HWY_INLINE void Elements(const Strip<S>& strip, const Exponentials<S>& e,
                         const Parameters<S>& p) {
  if (p.reduction == Reduction::kLogSoftmax) {
    const Vec<S> log = Log<S>(
        hn::IfThenElse(e.IsEmpty(), All<S>(1), e.sum.value), strip.is_row());
    const Mask<S> is_empty = e.IsEmpty();
    const Vec<S> fill = All(p.fill);
    strip.Write([&](const Step<S>& step) HWY_ATTR {
      return hn::IfThenElse(hn::Or(step.is_unselected, is_empty), fill,
                            hn::Sub(hn::Sub(step.values, e.top), log));
    });
    return;
  }
  // The gradient of logsumexp is a softmax too.
  const Vec<S> numerator = p.reduction == Reduction::kSoftmax
                               ? All<S>(1)
                               : strip.OfSlices(p.slice_grads);
  WriteWithSoftmax(strip, e, numerator, p.is_whole,
                   [](const Step<S>&, Vec<S> v) HWY_ATTR { return v; });
}

// The gradient of a softmax, whose values here are its results.
template <typename S>
HWY_INLINE void Elements(const Strip<S>& strip, const Expectation<S>& mean,
                         const Parameters<S>& /*p*/) {
  const Mask<S> is_empty = mean.IsEmpty();
  strip.Write([&](const Step<S>& step) HWY_ATTR {
    const Vec<S> excess = hn::Sub(strip.Grads(step), mean.sum.value);
    return hn::IfThenZeroElse(hn::Or(step.is_unselected, is_empty),
                              hn::Mul(step.values, excess));
  });
}

// The gradient of a log-softmax.
template <typename S>
HWY_INLINE void Elements(const Strip<S>& strip,
                         const ExponentialsAndGrads<S>& e,
                         const Parameters<S>& p) {
  WriteWithSoftmax(strip, e.exponentials, e.grads.value, p.is_whole,
                   [&](const Step<S>& step, Vec<S> v)
                       HWY_ATTR { return hn::Sub(strip.Grads(step), v); });
}

// The steps of a formula, as loops over strips.
template <typename S, typename Summary>
struct Loops {
  static_assert(sizeof(Summary) <= kSummaryFields * sizeof(Vec<S>));

  static HWY_INLINE Summary Load(const S* summaries, int64_t strip) {
    return reinterpret_cast<const Summary*>(summaries)[strip];
  }
  static HWY_INLINE void Store(const Summary& summary, bool merges,
                               S* summaries, int64_t strip) {
    Summary& stored = reinterpret_cast<Summary*>(summaries)[strip];
    if (merges) {
      stored.Merge(summary);
    } else {
      stored = summary;
    }
  }

  static void Summarize(const Panel<S>& panel, Reduction reduction, bool merges,
                        S* summaries) {
    const int64_t strips = Strip<S>::CountOf(panel.has_rows, panel.slices);
    for (int64_t i = 0; i < strips; ++i) {
      Store(Summary::Of(Strip<S>(panel, i), reduction), merges, summaries, i);
    }
  }

  static void Merge(bool has_rows, int64_t slices, const S* later,
                    S* summaries) {
    for (int64_t i = 0; i < Strip<S>::CountOf(has_rows, slices); ++i) {
      Store(Load(later, i), true, summaries, i);
    }
  }

  static void Finish(bool has_rows, int64_t slices, const Parameters<S>& p,
                     const S* summaries, void* results) {
    const int64_t per_strip = has_rows ? 1 : kLanes<S>;
    for (int64_t i = 0; i < Strip<S>::CountOf(has_rows, slices); ++i) {
      const Summary summary = Load(summaries, i);
      if constexpr (std::is_same_v<Summary, Position<S>>) {
        HWY_ALIGN S high[kLanes<S>];
        HWY_ALIGN S low[kLanes<S>];
        hn::Store(summary.high, Tag<S>(), high);
        hn::Store(summary.low, Tag<S>(), low);
        for (int64_t k = 0; k < per_strip; ++k) {
          const int64_t position =
              std::isinf(low[k])
                  ? -1
                  : static_cast<int64_t>(high[k]) * Summary::kBase +
                        static_cast<int64_t>(low[k]);
          std::memcpy(static_cast<int64_t*>(results) + i * per_strip + k,
                      &position, sizeof(position));
        }
      } else {
        hn::StoreU(Result(summary, p, has_rows), Tag<S>(),
                   static_cast<S*>(results) + i * per_strip);
      }
    }
  }

  static void Write(const Panel<S>& panel, const Parameters<S>& p,
                    const S* summaries) {
    const int64_t strips = Strip<S>::CountOf(panel.has_rows, panel.slices);
    for (int64_t i = 0; i < strips; ++i) {
      Elements(Strip<S>(panel, i), Load(summaries, i), p);
    }
  }

  static Formula<S> ForSlices() {
    return {Summarize, Merge, Finish, nullptr, true};
  }
  static Formula<S> ForElements() {
    return {Summarize, Merge, nullptr, Write, true};
  }
};

template <typename S>
Formula<S> FindFormula(Reduction reduction, bool is_gradient) {
  switch (reduction) {
    case Reduction::kSum:
    case Reduction::kMean: {
      if (!is_gradient) return Loops<S, Total<S>>::ForSlices();
      Formula<S> formula = Loops<S, Total<S>>::ForElements();
      formula.reads_values = false;
      if (reduction == Reduction::kSum) formula.summarize = nullptr;
      return formula;
    }
    case Reduction::kMax:
    case Reduction::kMin:
      return is_gradient ? Loops<S, Extreme<S, true>>::ForElements()
                         : Loops<S, Extreme<S, false>>::ForSlices();
    case Reduction::kVariance:
    case Reduction::kStd:
      return is_gradient ? Loops<S, Moments<S>>::ForElements()
                         : Loops<S, Moments<S>>::ForSlices();
    case Reduction::kLogSumExp:
      return is_gradient ? Loops<S, Exponentials<S>>::ForElements()
                         : Loops<S, Exponentials<S>>::ForSlices();
    case Reduction::kSoftmax:
      return is_gradient ? Loops<S, Expectation<S>>::ForElements()
                         : Loops<S, Exponentials<S>>::ForElements();
    case Reduction::kLogSoftmax:
      return is_gradient ? Loops<S, ExponentialsAndGrads<S>>::ForElements()
                         : Loops<S, Exponentials<S>>::ForElements();
    default:
      return Loops<S, Position<S>>::ForSlices();
  }
}

}  // namespace
}  // namespace tf_where::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tf_where::cpu {

template <typename S>
Formula<S> ChooseFormula(Reduction reduction, bool is_gradient) {
  return TF_WHERE_CHOOSE_SIMD(FindFormula<S>)(reduction, is_gradient);
}

template Formula<float> ChooseFormula(Reduction, bool);
template Formula<double> ChooseFormula(Reduction, bool);

}  // namespace tf_where::cpu
#endif  // HWY_ONCE
