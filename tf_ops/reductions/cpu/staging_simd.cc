#include <cstring>
#include <limits>

#include "tf_ops/common/cpu/stores.h"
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

// Reads a run of values of type T.
template <typename T, bool kHasMask, bool kHasValues = true>
class Reader {
 public:
  explicit HWY_INLINE Reader(const Run& run)
      : values_(static_cast<const T*>(run.values)),
        mask_(run.mask),
        ahead_(run.ahead * int64_t{sizeof(T)}),
        mask_ahead_(run.mask_ahead) {}

  template <typename D>
  HWY_INLINE hn::Vec<D> Values(D d, int64_t i) const {
    if constexpr (kHasValues) return LoadWidened(d, values_ + i);
    return hn::Zero(d);
  }
  template <typename D>
  HWY_INLINE hn::Mask<D> IsUnselected(D d, int64_t i) const {
    if constexpr (kHasMask) return LoadIsFalse(d, mask_ + i);
    return hn::MaskFalse(d);
  }
  HWY_INLINE void Prefetch(int64_t i) const {
    if (kHasValues) PrefetchAhead(values_ + i, ahead_);
    if (kHasMask) PrefetchAhead(mask_ + i, mask_ahead_);
  }

 private:
  const T* values_;
  const uint8_t* mask_;
  int64_t ahead_;
  int64_t mask_ahead_;
};

template <typename T, bool kHasMask>
void StageAs(const Run& run, Wide<T>* out) {
  const Reader<T, kHasMask> in(run);
  CoverWithVectors<Wide<T>>(run.size, [=](auto d, int64_t i) HWY_ATTR {
    in.Prefetch(i);
    const hn::RebindToSigned<decltype(d)> words;
    // A selected value with the bits of the mark becomes another NaN.
    auto bits = hn::BitCast(words, in.Values(d, i));
    bits =
        hn::Add(bits, hn::VecFromMask(words, hn::Eq(bits, hn::Set(words, -1))));
    const auto mark = hn::VecFromMask(d, in.IsUnselected(d, i));
    hn::StoreU(hn::Or(hn::BitCast(d, bits), mark), d, out + i);
  });
}

template <typename T>
void Stage(const Run& run, void* panel) {
  (run.mask == nullptr ? StageAs<T, false>
                       : StageAs<T, true>)(run, static_cast<Wide<T>*>(panel));
}

template <typename S>
void StageMask(const Run& run, void* panel) {
  auto* out = static_cast<S*>(panel);
  if (run.mask == nullptr) {
    std::memset(out, 0, run.size * sizeof(S));
    return;
  }
  CoverWithVectors<S>(run.size, [=](auto d, int64_t i) HWY_ATTR {
    PrefetchAhead(run.mask + i, run.mask_ahead);
    hn::StoreU(hn::VecFromMask(d, LoadIsFalse(d, run.mask + i)), d, out + i);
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

enum class Fold : uint8_t { kCount, kSum, kMax, kMin };

template <Fold kFold, typename D>
HWY_INLINE void FoldIn(D d, hn::Vec<D> v, hn::Mask<D> is_unselected,
                       hn::Vec<D>& value, hn::Vec<D>& weight) {
  const auto one = hn::IfThenZeroElse(is_unselected, hn::Set(d, 1));
  if constexpr (kFold == Fold::kCount) {
    weight = hn::Add(weight, one);
  } else if constexpr (kFold == Fold::kSum) {
    value = hn::Add(value, hn::IfThenZeroElse(is_unselected, v));
    weight = hn::Add(weight, one);
  } else {
    if (kFold == Fold::kMin) v = hn::Neg(v);
    v = hn::IfThenElse(is_unselected, hn::Neg(hn::Inf(d)), v);
    value = hn::Max(value, v);
    weight = hn::Or(weight, hn::Or(one, hn::VecFromMask(d, hn::IsNaN(v))));
  }
}

template <typename T, Fold kFold>
struct Folds {
  using S = Wide<T>;
  using D = hn::ScalableTag<S>;
  static constexpr int64_t kLanes = hn::MaxLanes(D());
  static constexpr bool kIsSum = kFold <= Fold::kSum;
  template <bool kHasMask>
  using In = Reader<T, kHasMask, kFold != Fold::kCount>;
  static constexpr S kStart = kIsSum ? 0 : -std::numeric_limits<S>::infinity();

  // Folds the elements from `first` to `last` into as many lanes. They are
  // fewer than a vector.
  template <bool kHasMask>
  static HWY_INLINE void Rest(const In<kHasMask>& in, int64_t first,
                              int64_t last, S* values, S* weights) {
    const hn::CappedTag<S, 1> d;
    for (int64_t i = 0; i < last - first; ++i) {
      auto value = hn::LoadU(d, values + i);
      auto weight = hn::LoadU(d, weights + i);
      FoldIn<kFold>(d, in.Values(d, first + i), in.IsUnselected(d, first + i),
                    value, weight);
      hn::StoreU(value, d, values + i);
      hn::StoreU(weight, d, weights + i);
    }
  }

  template <bool kHasMask>
  static void Row(const Run& run, S* values, S* weights) {
    const In<kHasMask> in(run);
    const int64_t size = run.size;
    if (size < kLanes) return Rest(in, 0, size, values, weights);
    const D d;
    // Two chains, to hide the latency of an addition.
    auto even = hn::Load(d, values);
    auto even_weight = hn::Load(d, weights);
    auto odd = hn::Set(d, kStart);
    auto odd_weight = hn::Zero(d);
    const auto fold = [&](int64_t i, hn::Vec<D>& value,
                          hn::Vec<D>& weight) HWY_ATTR {
      FoldIn<kFold>(d, in.Values(d, i), in.IsUnselected(d, i), value, weight);
    };
    int64_t i = 0;
    for (; i + 2 * kLanes <= size; i += 2 * kLanes) {
      in.Prefetch(i);
      if (kLanes * sizeof(T) >= kCacheLine) in.Prefetch(i + kLanes);
      fold(i, even, even_weight);
      fold(i + kLanes, odd, odd_weight);
    }
    if (i + kLanes <= size) {
      fold(i, even, even_weight);
      i += kLanes;
    }
    // The rest is the end of a vector that overlaps what is already folded.
    const int64_t last = size - kLanes;
    in.Prefetch(last);
    FoldIn<kFold>(d, in.Values(d, last),
                  hn::Or(hn::FirstN(d, i - last), in.IsUnselected(d, last)),
                  odd, odd_weight);
    hn::Store(kIsSum ? hn::Add(even, odd) : hn::Max(even, odd), d, values);
    hn::Store(kIsSum ? hn::Add(even_weight, odd_weight)
                     : hn::Or(even_weight, odd_weight),
              d, weights);
  }

  template <bool kHasMask>
  static void Columns(const Run& run, S* values, S* weights) {
    const In<kHasMask> in(run);
    const int64_t size = run.size;
    const D d;
    int64_t i = 0;
    for (; i + kLanes <= size; i += kLanes) {
      in.Prefetch(i);
      auto value = hn::LoadU(d, values + i);
      auto weight = hn::LoadU(d, weights + i);
      FoldIn<kFold>(d, in.Values(d, i), in.IsUnselected(d, i), value, weight);
      if (kFold != Fold::kCount) hn::StoreU(value, d, values + i);
      hn::StoreU(weight, d, weights + i);
    }
    Rest(in, i, size, values + i, weights + i);
  }

  static FoldingLoops Loops() {
    return {Either<Row<false>, Row<true>>,
            Either<Columns<false>, Columns<true>>, kStart};
  }

  template <auto kWithoutMask, auto kWithMask>
  static void Either(const Run& run, void* values, void* weights) {
    (run.mask == nullptr ? kWithoutMask : kWithMask)(
        run, static_cast<S*>(values), static_cast<S*>(weights));
  }
};

StagingLoops FindStagingLoops(FloatType type) {
  return WithFloatType(type, [](auto value) {
    using T = decltype(value);
    return StagingLoops{Stage<T>, StageMask<Wide<T>>, Round<T>};
  });
}

FoldingLoops FindFoldingLoops(const ReduceArgs& args) {
  return WithFloatType(args.type, [&](auto value) {
    using T = decltype(value);
    const Reduction reduction = args.reduction;
    if (args.is_gradient) return Folds<Wide<T>, Fold::kCount>::Loops();
    if (reduction == Reduction::kMax) return Folds<T, Fold::kMax>::Loops();
    if (reduction == Reduction::kMin) return Folds<T, Fold::kMin>::Loops();
    return Folds<T, Fold::kSum>::Loops();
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

FoldingLoops ChooseFoldingLoops(const ReduceArgs& args) {
  return TF_WHERE_CHOOSE_SIMD(FindFoldingLoops)(args);
}

}  // namespace tf_where::cpu
#endif  // HWY_ONCE
