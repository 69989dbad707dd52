#include <algorithm>
#include <array>
#include <cmath>

#include "tf_ops/common/cpu/stores.h"
#include "tf_ops/reductions/cpu/softmax_row.h"

// clang-format off
#include "tf_ops/common/cpu/highway_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/reductions/cpu/softmax_row_simd.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
// clang-format on

#include "tf_ops/common/cpu/floats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tf_where::cpu::HWY_NAMESPACE {
namespace {

constexpr std::array<uint8_t, 16> kAllTrue = {1, 1, 1, 1, 1, 1, 1, 1,
                                              1, 1, 1, 1, 1, 1, 1, 1};

// The passes over a row. Its last vector may overlap the one before.
template <typename T>
class Passes {
 public:
  using S = Wide<T>;
  using D = hn::ScalableTag<S>;
  using V = hn::Vec<D>;
  using M = hn::Mask<D>;
  static constexpr int64_t kLanes = hn::MaxLanes(D());

  explicit HWY_INLINE Passes(const SoftmaxRow& row)
      : row_(row),
        mask_(row.run.mask == nullptr ? kAllTrue.data() : row.run.mask),
        mask_moves_(row.run.mask == nullptr ? 0 : -1),
        last_(row.run.size - kLanes) {}

  HWY_INLINE V Values(int64_t i) const { return Load(row_.run.values, i); }
  HWY_INLINE V Grads(int64_t i) const { return Load(row_.other, i); }
  HWY_INLINE S Scalar() const {
    return hn::GetLane(
        LoadWidened(hn::CappedTag<S, 1>(), static_cast<const T*>(row_.other)));
  }
  HWY_INLINE void SetScalar(S value) const {
    const hn::CappedTag<S, 1> d;
    StoreNarrowed(hn::Set(d, value), d, static_cast<T*>(row_.out));
  }

  HWY_INLINE void Prefetch(const void* tensor, int64_t i) const {
    PrefetchAhead(static_cast<const T*>(tensor) + i,
                  row_.run.ahead * int64_t{sizeof(T)});
  }
  HWY_INLINE void PrefetchInput(int64_t i) const {
    Prefetch(row_.run.values, i);
    PrefetchAhead(mask_ + (i & mask_moves_), row_.run.mask_ahead);
  }

  // Joins `fn(i, is_first)` of the selected elements, lane by lane. Two chains
  // take turns, of which only the first need prefetch. They start anew for each
  // block, which keeps the rounding error of a long sum small.
  template <typename Join, typename Fn>
  HWY_INLINE HWY_FLATTEN V Fold(V neutral, const Join& join,
                                const Fn& fn) const {
    constexpr int64_t kBlock = 256 * kLanes;
    const auto take = [&](int64_t i, M is_out, bool is_first) HWY_ATTR {
      return hn::IfThenElse(is_out, neutral, fn(i, is_first));
    };
    V total = neutral;
    int64_t i = 0;
    while (i + kLanes <= last_) {
      V even = neutral;
      V odd = neutral;
      for (const int64_t end = std::min(i + kBlock, last_); i + kLanes <= end;
           i += 2 * kLanes) {
        even = join(even, take(i, IsUnselected(i), true));
        odd = join(odd, take(i + kLanes, IsUnselected(i + kLanes), false));
      }
      total = join(total, join(even, odd));
    }
    for (; i < row_.run.size; i += kLanes) {
      const int64_t at = std::min(i, last_);
      const M is_out = hn::Or(IsUnselected(at), hn::FirstN(D(), i - at));
      total = join(total, take(at, is_out, true));
    }
    return total;
  }

  template <typename Fn>
  HWY_INLINE S Sum(const Fn& fn) const {
    return hn::ReduceSum(
        D(), Fold(
                 hn::Zero(D()), [](V a, V b) HWY_ATTR { return hn::Add(a, b); },
                 fn));
  }

  // Sets each selected element to `fn(i)`, and the others to `blank`.
  template <typename Fn>
  HWY_INLINE void Write(V blank, const Fn& fn) const {
    WriteAll([&](int64_t i) HWY_ATTR {
      return hn::IfThenElse(IsUnselected(i), blank, fn(i));
    });
  }

  template <typename Fn>
  HWY_INLINE void WriteAll(const Fn& fn) const {
    const V end = fn(last_);  // First, because `out` may be an input.
    for (int64_t i = 0; i < last_; i += kLanes) Store(fn(i), i);
    Store(end, last_);
  }

  // Finds `top()` and `sum()`, and says if they are ordinary.
  template <bool kKeepsTerms>
  HWY_INLINE bool Exponentiate() {
    const D d;
    // A short row was prefetched during the exponentials of the one before.
    const bool is_long = row_.run.size > row_.run.ahead;
    top_ =
        hn::MaxOfLanes(d, Fold(
                              hn::Neg(hn::Inf(d)),
                              [](V a, V b) HWY_ATTR { return hn::Max(a, b); },
                              [&](int64_t i, bool is_first) HWY_ATTR {
                                if (is_first && is_long) PrefetchInput(i);
                                return Values(i);
                              }));
    S* const terms = static_cast<S*>(row_.terms);
    sum_ = Sum([&](int64_t i, bool is_first) HWY_ATTR {
      if (is_first) PrefetchInput(i);
      const V term = Term(i);
      if (kKeepsTerms && terms != nullptr) {
        hn::StoreU(hn::IfThenZeroElse(IsUnselected(i), term), d, terms + i);
      }
      return term;
    });
    // A NaN or an infinity at the top makes it NaN, and no value leaves it 0.
    return sum_ > 0;
  }

  HWY_INLINE V top() const { return top_; }
  HWY_INLINE S sum() const { return sum_; }
  HWY_INLINE V Term(int64_t i) const { return Exp(hn::Sub(Values(i), top_)); }
  HWY_INLINE V KeptTerm(int64_t i) const {
    return hn::LoadU(D(), static_cast<const S*>(row_.terms) + i);
  }

 private:
  static HWY_INLINE V Load(const void* tensor, int64_t i) {
    return LoadWidened(D(), static_cast<const T*>(tensor) + i);
  }
  HWY_INLINE M IsUnselected(int64_t i) const {
    return LoadIsFalse(D(), mask_ + (i & mask_moves_));
  }

  HWY_INLINE void Store(V v, int64_t i) const {
    T* out = static_cast<T*>(row_.out) + i;
    if constexpr (sizeof(T) == sizeof(S)) {
      if (row_.streams) return hn::Stream(v, D(), out);
    }
    StoreNarrowed(v, D(), out);
  }

  V top_ = hn::Zero(D());
  const SoftmaxRow row_;  // No store can change a copy.
  const uint8_t* mask_;
  int64_t mask_moves_;
  int64_t last_;
  S sum_ = 0;
};

template <typename T>
struct Rows {
  using P = Passes<T>;
  using S = typename P::S;
  using V = typename P::V;
  static constexpr typename P::D kTag = {};

  static bool LogSumExp(const SoftmaxRow& row) {
    P p(row);
    if (!p.template Exponentiate<false>()) return false;
    p.SetScalar(hn::GetLane(p.top()) + std::log(p.sum()));
    return true;
  }

  static bool LogSoftmax(const SoftmaxRow& row) {
    P p(row);
    if (!p.template Exponentiate<false>()) return false;
    const V log = hn::Set(kTag, std::log(p.sum()));
    p.Write(hn::Set(kTag, p.Scalar()), [&](int64_t i) HWY_ATTR {
      return hn::Sub(hn::Sub(p.Values(i), p.top()), log);
    });
    return true;
  }

  static bool ScaledSoftmax(const SoftmaxRow& row, S numerator) {
    P p(row);
    if (!std::isfinite(numerator) || !p.template Exponentiate<true>())
      return false;
    const V factor = hn::Set(kTag, numerator / p.sum());
    if (row.terms != nullptr) {
      p.WriteAll([&](int64_t i)
                     HWY_ATTR { return hn::Mul(p.KeptTerm(i), factor); });
    } else {
      p.Write(hn::Zero(kTag),
              [&](int64_t i) HWY_ATTR { return hn::Mul(p.Term(i), factor); });
    }
    return true;
  }
  static bool Softmax(const SoftmaxRow& row) { return ScaledSoftmax(row, 1); }
  static bool LogSumExpGradient(const SoftmaxRow& row) {
    return ScaledSoftmax(row, P(row).Scalar());
  }

  static bool SoftmaxGradient(const SoftmaxRow& row) {
    const P p(row);
    const S mean = p.Sum([&](int64_t i, bool is_first) HWY_ATTR {
      if (is_first) {
        p.PrefetchInput(i);
        p.Prefetch(row.other, i);
      }
      return hn::Mul(p.Values(i), p.Grads(i));
    });
    if (!std::isfinite(mean)) return false;
    p.Write(hn::Zero(kTag), [&](int64_t i) HWY_ATTR {
      return hn::Mul(p.Values(i), hn::Sub(p.Grads(i), hn::Set(kTag, mean)));
    });
    return true;
  }

  static bool LogSoftmaxGradient(const SoftmaxRow& row) {
    P p(row);
    const S total = p.Sum([&](int64_t i, bool is_first) HWY_ATTR {
      if (is_first) p.Prefetch(row.other, i);
      return p.Grads(i);
    });
    if (!p.template Exponentiate<true>()) return false;
    const V factor = hn::Set(kTag, total / p.sum());
    p.Write(hn::Zero(kTag), [&](int64_t i) HWY_ATTR {
      return hn::NegMulAdd(row.terms != nullptr ? p.KeptTerm(i) : p.Term(i),
                           factor, p.Grads(i));
    });
    return true;
  }
};

SoftmaxRowFn FindSoftmaxRow(const ReduceArgs& args) {
  return WithFloatType(args.type, [&](auto value) -> SoftmaxRowFn {
    using R = Rows<decltype(value)>;
    switch (args.reduction) {
      case Reduction::kLogSumExp:
        return args.is_gradient ? R::LogSumExpGradient : R::LogSumExp;
      case Reduction::kSoftmax:
        return args.is_gradient ? R::SoftmaxGradient : R::Softmax;
      case Reduction::kLogSoftmax:
        return args.is_gradient ? R::LogSoftmaxGradient : R::LogSoftmax;
      default:
        return nullptr;
    }
  });
}

}  // namespace
}  // namespace tf_where::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tf_where::cpu {

SoftmaxRowFn ChooseSoftmaxRow(const ReduceArgs& args) {
  return TF_WHERE_CHOOSE_SIMD(FindSoftmaxRow)(args);
}

}  // namespace tf_where::cpu
#endif  // HWY_ONCE
