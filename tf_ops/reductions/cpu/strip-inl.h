// Loops over one strip of a panel, the same for rows and for columns.

// Highway includes this again for each target.
#if defined(TF_OPS_REDUCTIONS_CPU_STRIP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TF_OPS_REDUCTIONS_CPU_STRIP_INL_H_
#undef TF_OPS_REDUCTIONS_CPU_STRIP_INL_H_
#else
#define TF_OPS_REDUCTIONS_CPU_STRIP_INL_H_
#endif

#include <cstdint>
#include <limits>

#include "tf_ops/common/cpu/floats-inl.h"
#include "tf_ops/common/cpu/stores.h"
#include "tf_ops/reductions/cpu/panel.h"

HWY_BEFORE_NAMESPACE();
namespace tf_where::cpu::HWY_NAMESPACE {

template <typename S>
using Tag = hn::ScalableTag<S>;
template <typename S>
using Vec = hn::Vec<Tag<S>>;
template <typename S>
using Mask = hn::Mask<Tag<S>>;
template <typename S>
inline constexpr int64_t kLanes = hn::MaxLanes(Tag<S>());
template <typename S>
inline constexpr S kInfinity = std::numeric_limits<S>::infinity();

template <typename S>
HWY_INLINE Vec<S> All(S value) {
  return hn::Set(Tag<S>(), value);
}

// One vector of a strip.
template <typename S>
struct Step {
  HWY_INLINE Vec<S> Or(Vec<S> unselected) const {
    return hn::IfThenElse(is_unselected, unselected, values);
  }
  // `v` where the value is selected, and 0 elsewhere.
  HWY_INLINE Vec<S> Keep(Vec<S> v) const {
    return hn::IfThenZeroElse(is_unselected, v);
  }

  Vec<S> values;
  Mask<S> is_unselected;
  int64_t index;
  int64_t offset;  // In the panel's arrays.
};

// Two running results.
template <typename S>
struct Pair {
  Vec<S> first;
  Vec<S> second;
};

template <typename S>
class Strip {
 public:
  static int64_t CountOf(bool has_rows, int64_t slices) {
    return has_rows ? slices : (slices + kLanes<S> - 1) / kLanes<S>;
  }

  HWY_INLINE Strip(const Panel<S>& panel, int64_t index)
      : panel_(panel), index_(index) {
    if (panel.has_rows) {
      const Span& span = panel.spans[index];
      start_ = index * panel.pitch + span.first;
      stride_ = kLanes<S>;
      steps_ = (span.last - span.first) / kLanes<S>;
    } else {
      start_ = index * kLanes<S>;
      stride_ = panel.pitch;
      steps_ = panel.steps;
    }
  }

  bool is_row() const { return panel_.has_rows; }
  bool is_folded() const { return panel_.is_folded; }
  HWY_INLINE Pair<S> Folded() const {
    return {hn::Load(Tag<S>(), values_ + start_),
            hn::Load(Tag<S>(), grads_ + start_)};
  }
  int64_t origin() const { return panel_.origin; }

  HWY_INLINE Vec<S> Grads(const Step<S>& step) const {
    return hn::Load(Tag<S>(), grads_ + step.offset);
  }
  HWY_INLINE Vec<S> Out(const Step<S>& step) const {
    return hn::Load(Tag<S>(), out_ + step.offset);
  }
  HWY_INLINE void SetOut(const Step<S>& step, Vec<S> v) const {
    hn::Store(v, Tag<S>(), out_ + step.offset);
  }
  HWY_INLINE void Prefetch(const Step<S>& step) const {
    PrefetchAhead(upcoming_.values, step.offset * upcoming_.width);
    PrefetchAhead(upcoming_.mask, step.offset);
  }
  // This strip's entries in an array that has one for each slice.
  HWY_INLINE Vec<S> OfSlices(const S* entries) const {
    return panel_.has_rows ? All(entries[index_])
                           : hn::Load(Tag<S>(), entries + start_);
  }
  // The position of each lane along the tile.
  HWY_INLINE Vec<S> Places(const Step<S>& step) const {
    if (!panel_.has_rows) return All<S>(panel_.places[step.index]);
    const auto first = static_cast<S>(step.offset - index_ * panel_.pitch);
    return hn::Add(hn::Iota(Tag<S>(), 0), All(first));
  }

  // In each lane, the result over all lanes of its slice.
  HWY_INLINE Vec<S> SumOfLanes(Vec<S> v) const {
    return panel_.has_rows ? hn::SumOfLanes(Tag<S>(), v) : v;
  }
  HWY_INLINE Vec<S> MaxOfLanes(Vec<S> v) const {
    return panel_.has_rows ? hn::MaxOfLanes(Tag<S>(), v) : v;
  }

  template <typename Fn>
  HWY_INLINE void ForEach(const Fn& fn) const {
    for (int64_t i = 0; i < steps_; ++i) fn(At(i));
  }

  template <typename Fn>
  HWY_INLINE void Write(const Fn& fn) const {
    for (int64_t i = 0; i < steps_; ++i) {
      const Step<S> step = At(i);
      SetOut(step, fn(step));
    }
  }

  // Calls `fn(step, e^(values - shift))`.
  template <typename Fn>
  HWY_INLINE void ForEachExp(Vec<S> shift, const Fn& fn) const {
    for (int64_t i = 0; i < steps_; ++i) {
      const Step<S> step = At(i);
      fn(step, Exp(hn::Sub(step.values, shift)));
    }
  }

  // Runs `result = fn(result, step)` in two chains, which hides the latency of
  // `fn`, and joins them.
  template <typename Result, typename Fn, typename Join>
  HWY_INLINE Result Fold(Result even, const Fn& fn, const Join& join) const {
    Result odd = even;
    int64_t i = 0;
    for (; i + 2 <= steps_; i += 2) {
      even = fn(even, At(i));
      odd = fn(odd, At(i + 1));
    }
    if (i < steps_) even = fn(even, At(i));
    return join(even, odd);
  }

  // For each slice, the sums of the two terms that `fn(step)` gives. Those of
  // unselected values are left out.
  template <typename Fn>
  HWY_INLINE Pair<S> Sums(const Fn& fn) const {
    const auto add = [](Pair<S> a, Pair<S> b) HWY_ATTR {
      return Pair<S>{hn::Add(a.first, b.first), hn::Add(a.second, b.second)};
    };
    const Pair<S> sums = Fold(
        Pair<S>{All<S>(0), All<S>(0)},
        [&](Pair<S> sum, const Step<S>& step) HWY_ATTR {
          const Pair<S> terms = fn(step);
          return add(sum, {step.Keep(terms.first), step.Keep(terms.second)});
        },
        add);
    return {SumOfLanes(sums.first), SumOfLanes(sums.second)};
  }

 private:
  HWY_INLINE Step<S> At(int64_t i) const {
    const Tag<S> d;
    const hn::RebindToSigned<Tag<S>> words;
    const int64_t offset = start_ + i * stride_;
    const Vec<S> values = hn::Load(d, values_ + offset);
    const auto is_marked =
        hn::Eq(hn::BitCast(words, values), hn::Set(words, -1));
    return {values, hn::RebindMask(d, is_marked), i, offset};
  }

  const Panel<S>& panel_;
  const S* values_ = panel_.values;
  const S* grads_ = panel_.grads;
  S* out_ = panel_.out;
  Upcoming upcoming_ = panel_.upcoming;
  int64_t index_;
  int64_t start_;
  int64_t stride_;
  int64_t steps_;
};

}  // namespace tf_where::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // TF_OPS_REDUCTIONS_CPU_STRIP_INL_H_
