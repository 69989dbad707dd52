#include <cmath>

#include "tf_ops/common/cpu/stores.h"
#include "tf_ops/rows/cpu/row_loops.h"

// clang-format off
#include "tf_ops/common/cpu/highway_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/rows/cpu/row_loops_simd.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
// clang-format on

#include "tf_ops/common/cpu/dropout-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tf_where::cpu::HWY_NAMESPACE {
namespace {

// Calls `step(d, i)` once for each element: on whole vectors, then one by one.
template <typename S, typename Step>
HWY_INLINE void ForEach(int64_t size, const Step& step) {
  const hn::ScalableTag<S> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  int64_t i = 0;
  HWY_UNROLL(2)
  for (; i + kLanes <= size; i += kLanes) step(d, i);
  for (; i < size; ++i) step(hn::CappedTag<S, 1>(), i);
}

// The mean of `term(d, i)` over a row, in four sums that hide their latency.
template <typename S, typename Term>
HWY_INLINE S MeanOf(int64_t size, const Term& term) {
  const hn::ScalableTag<S> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  hn::Vec<decltype(d)> sums[] = {hn::Zero(d), hn::Zero(d), hn::Zero(d),
                                 hn::Zero(d)};
  int64_t i = 0;
  for (; i + 4 * kLanes <= size; i += 4 * kLanes) {
    Unrolled<4>([&](int64_t j) HWY_ATTR {
      sums[j] = hn::Add(sums[j], term(d, i + j * kLanes));
    });
  }
  for (; i + kLanes <= size; i += kLanes)
    sums[0] = hn::Add(sums[0], term(d, i));
  S total = hn::ReduceSum(
      d, hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])));
  for (; i < size; ++i) total += hn::GetLane(term(hn::CappedTag<S, 1>(), i));
  return total / static_cast<S>(size);
}

template <typename T, typename S>
HWY_FLATTEN void Chain(const RowPlan& plan, const void* grad,
                       const void* slopes, S* wide, S* sums) {
  const bool selects = plan.activation == Activation::kRelu;
  const S unscale = S{1} / static_cast<S>(SlopeScale(plan.type));
  ForEach<S>(plan.width, [=](auto d, int64_t i) HWY_ATTR {
    auto value = LoadWidened(d, static_cast<const T*>(grad) + i);
    if (slopes != nullptr) {
      const auto slope = LoadWidened(d, static_cast<const T*>(slopes) + i);
      value = selects ? hn::IfThenZeroElse(hn::Eq(slope, hn::Zero(d)), value)
                      : hn::Mul(value, hn::Mul(slope, hn::Set(d, unscale)));
    }
    hn::StoreU(value, d, wide + i);
    hn::StoreU(hn::Add(hn::LoadU(d, sums + i), value), d, sums + i);
  });
}

// A row, with its mean and the reciprocal of its deviation. The variance takes
// a pass of its own, so that it does not cancel when the mean is large.
template <typename T, typename S>
struct Standardized {
  HWY_INLINE Standardized(const NormOf<S>& norm, const void* row)
      : x(static_cast<const T*>(row)) {
    if (norm.centers && norm.size > 0) {
      // A sum of distances from the first element is exact for a constant row,
      // where a tiny epsilon would magnify any rounding of the mean.
      mean = hn::GetLane(LoadWidened(hn::CappedTag<S, 1>(), x));
      mean += MeanOf<S>(norm.size, [&](auto d, int64_t i)
                                       HWY_ATTR { return Centered(d, i); });
    }
    const S variance = MeanOf<S>(norm.size, [&](auto d, int64_t i) HWY_ATTR {
      return hn::Mul(Centered(d, i), Centered(d, i));
    });
    factor = 1 / std::sqrt(variance + norm.epsilon);
  }

  template <typename D>
  HWY_INLINE hn::Vec<D> Centered(D d, int64_t i) const {
    return hn::Sub(LoadWidened(d, x + i), hn::Set(d, mean));
  }
  template <typename D>
  HWY_INLINE hn::Vec<D> At(D d, int64_t i) const {
    return hn::Mul(Centered(d, i), hn::Set(d, factor));
  }

  const T* x;
  S mean = 0;
  S factor;
};

// The last pass over a row works in the cache, so it fetches the row after it.
template <typename T>
HWY_INLINE void FetchNextRow(const T* at, int64_t size) {
  PrefetchAhead(at, size * int64_t{sizeof(T)});
}

template <typename T, typename S>
HWY_FLATTEN void Norm(const NormOf<S>& given, const void* x, void* result) {
  const NormOf<S> norm = given;  // No store can change a copy.
  const Standardized<T, S> row(norm, x);
  ForEach<S>(norm.size, [=](auto d, int64_t i) HWY_ATTR {
    FetchNextRow(row.x + i, norm.size);
    StoreNarrowed(hn::MulAdd(row.At(d, i), hn::LoadU(d, norm.scale + i),
                             hn::LoadU(d, norm.offset + i)),
                  d, static_cast<T*>(result) + i);
  });
}

template <typename T, typename S>
HWY_FLATTEN void NormGrad(const NormOf<S>& given, const void* x,
                          const void* incoming, void* for_x, S* sums) {
  const NormOf<S> norm = given;
  const Standardized<T, S> row(norm, x);
  const auto* grad = static_cast<const T*>(incoming);
  const auto scaled = [=](auto d, int64_t i) HWY_ATTR {
    return hn::Mul(LoadWidened(d, grad + i), hn::LoadU(d, norm.scale + i));
  };
  const S shift = norm.centers ? MeanOf<S>(norm.size, scaled) : 0;
  const S tilt = MeanOf<S>(norm.size, [&](auto d, int64_t i) HWY_ATTR {
    return hn::Mul(scaled(d, i), row.At(d, i));
  });
  ForEach<S>(norm.size, [=](auto d, int64_t i) HWY_ATTR {
    FetchNextRow(row.x + i, norm.size);
    FetchNextRow(grad + i, norm.size);
    const auto standard = row.At(d, i);
    const auto plain = LoadWidened(d, grad + i);
    const auto rest = hn::NegMulAdd(standard, hn::Set(d, tilt),
                                    hn::Sub(scaled(d, i), hn::Set(d, shift)));
    StoreNarrowed(hn::Mul(rest, hn::Set(d, row.factor)), d,
                  static_cast<T*>(for_x) + i);
    S* for_offset = sums + norm.size + i;
    hn::StoreU(hn::MulAdd(plain, standard, hn::LoadU(d, sums + i)), d,
               sums + i);
    hn::StoreU(hn::Add(plain, hn::LoadU(d, for_offset)), d, for_offset);
  });
}

template <typename T, typename S>
HWY_FLATTEN void Dropout(const DropoutOf<S>& given, uint32_t row_seed,
                         const void* x, void* result) {
  const DropoutOf<S> dropout = given;
  CoverWithVectors<S>(dropout.size, [=](auto d, int64_t i) HWY_ATTR {
    const auto boosted = hn::Mul(LoadWidened(d, static_cast<const T*>(x) + i),
                                 hn::Set(d, dropout.boost));
    StoreNarrowed(Dropped(d, boosted, dropout.column_seeds + i, row_seed,
                          dropout.drop_below),
                  d, static_cast<T*>(result) + i);
  });
}

template <typename S>
RowLoops<S> FindLoops(FloatType type) {
  return WithTypeNarrowing<S>(type, [](auto value) {
    using T = decltype(value);
    return RowLoops<S>{Chain<T, S>, Norm<T, S>, NormGrad<T, S>, Dropout<T, S>};
  });
}

}  // namespace
}  // namespace tf_where::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tf_where::cpu {

template <typename S>
RowLoops<S> ChooseRowLoops(FloatType type) {
  return TF_WHERE_CHOOSE_SIMD(FindLoops<S>)(type);
}

template RowLoops<float> ChooseRowLoops(FloatType);
template RowLoops<double> ChooseRowLoops(FloatType);

}  // namespace tf_where::cpu
#endif  // HWY_ONCE
