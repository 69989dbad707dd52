#include <cstring>

#include "tf_ops/select/cpu/sums.h"

// clang-format off
#include "tf_ops/common/cpu/highway_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/select/cpu/sums_simd.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
// clang-format on

#include "tf_ops/common/cpu/floats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tf_where::cpu::HWY_NAMESPACE {
namespace {

// Calls `step(d, i)` on whole vectors, then on narrower ones, down to one lane.
template <typename S, typename Step>
HWY_INLINE void ForEachVector(int64_t size, const Step& step) {
  const hn::ScalableTag<S> wide;
  const auto lanes = static_cast<int64_t>(hn::Lanes(wide));
  constexpr int64_t kNarrowLanes = 16 / sizeof(S);
  int64_t i = 0;
  HWY_UNROLL(2)
  for (; i + lanes <= size; i += lanes) step(wide, i);
  for (; i + kNarrowLanes <= size; i += kNarrowLanes) {
    step(hn::Full128<S>(), i);
  }
  for (; i < size; ++i) step(hn::CappedTag<S, 1>(), i);
}

template <typename T>
void Add(const void* values, void* sums, int64_t size) {
  const auto* in = static_cast<const T*>(values);
  auto* out = static_cast<Wide<T>*>(sums);
  ForEachVector<Wide<T>>(size, [=](auto d, int64_t i) HWY_ATTR {
    hn::StoreU(hn::Add(hn::LoadU(d, out + i), LoadWidened(d, in + i)), d,
               out + i);
  });
}

// Masks and does not multiply, so an unselected NaN adds exactly zero.
template <typename T, bool kWanted>
void AddWhereIs(const uint8_t* condition, const T* in, Wide<T>* out,
                int64_t size) {
  ForEachVector<Wide<T>>(size, [=](auto d, int64_t i) HWY_ATTR {
    const hn::RebindToUnsigned<decltype(d)> words;
    const hn::Rebind<uint8_t, decltype(d)> bytes;
    const auto truth = hn::PromoteTo(words, hn::LoadU(bytes, condition + i));
    const auto is_false = hn::RebindMask(d, hn::Eq(truth, hn::Zero(words)));
    const auto value = LoadWidened(d, in + i);
    const auto term = kWanted ? hn::IfThenZeroElse(is_false, value)
                              : hn::IfThenElseZero(is_false, value);
    hn::StoreU(hn::Add(hn::LoadU(d, out + i), term), d, out + i);
  });
}

template <typename T>
void AddWhere(const uint8_t* condition, bool wanted, const void* values,
              void* sums, int64_t size) {
  (wanted ? AddWhereIs<T, true>
          : AddWhereIs<T, false>)(condition, static_cast<const T*>(values),
                                  static_cast<Wide<T>*>(sums), size);
}

// Sums rows of 2, 3 or 4, a vector of rows at a time.
template <int kExtent, typename S>
void FoldShortRows(S* sums, int64_t rows) {
  ForEachVector<S>(rows, [=](auto d, int64_t row) HWY_ATTR {
    auto a = hn::Zero(d);
    auto b = a;
    auto c = a;
    auto e = a;
    if constexpr (kExtent == 2) {
      hn::LoadInterleaved2(d, sums + row * kExtent, a, b);
    } else if constexpr (kExtent == 3) {
      hn::LoadInterleaved3(d, sums + row * kExtent, a, b, c);
    } else {
      hn::LoadInterleaved4(d, sums + row * kExtent, a, b, c, e);
    }
    hn::StoreU(hn::Add(hn::Add(a, b), hn::Add(c, e)), d, sums + row);
  });
}

template <typename D>
HWY_INLINE hn::TFromD<D> SumOfRow(D d, const hn::TFromD<D>* row, int64_t size) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  // Two chains, to hide the latency of an addition.
  auto even = hn::Zero(d);
  auto odd = hn::Zero(d);
  int64_t i = 0;
  for (; i + 2 * lanes <= size; i += 2 * lanes) {
    even = hn::Add(even, hn::LoadU(d, row + i));
    odd = hn::Add(odd, hn::LoadU(d, row + i + lanes));
  }
  if (i + lanes <= size) {
    even = hn::Add(even, hn::LoadU(d, row + i));
    i += lanes;
  }
  // The rest is the end of a vector that overlaps what is already summed.
  const auto seen = hn::FirstN(d, lanes - (size - i));
  odd =
      hn::Add(odd, hn::IfThenZeroElse(seen, hn::LoadU(d, row + size - lanes)));
  return hn::ReduceSum(d, hn::Add(even, odd));
}

template <typename S>
void FoldRows(S* sums, int64_t rows, int64_t extent) {
  if (extent == 2) return FoldShortRows<2>(sums, rows);
  if (extent == 3) return FoldShortRows<3>(sums, rows);
  if (extent == 4) return FoldShortRows<4>(sums, rows);
  const hn::ScalableTag<S> wide;
  const bool is_long = extent >= 2 * static_cast<int64_t>(hn::Lanes(wide));
  for (int64_t row = 0; row < rows; ++row) {
    const S* in = sums + row * extent;
    sums[row] = is_long ? SumOfRow(wide, in, extent)
                        : SumOfRow(hn::Full128<S>(), in, extent);
  }
}

template <typename S>
void Fold(void* data, int64_t outer, int64_t extent, int64_t inner) {
  auto* sums = static_cast<S*>(data);
  if (extent == 1) return;
  if (inner == 1) return FoldRows(sums, outer, extent);
  for (int64_t o = 0; o < outer; ++o) {
    const S* in = sums + o * extent * inner;
    S* out = sums + o * inner;
    ForEachVector<S>(inner, [=](auto d, int64_t i) HWY_ATTR {
      auto total = hn::LoadU(d, in + i);
      for (int64_t e = 1; e < extent; ++e) {
        total = hn::Add(total, hn::LoadU(d, in + e * inner + i));
      }
      hn::StoreU(total, d, out + i);
    });
  }
}

template <typename T>
void Round(const void* sums, void* values, int64_t size) {
  if constexpr (sizeof(T) == 2) {
    const auto* in = static_cast<const float*>(sums);
    auto* out = static_cast<T*>(values);
    ForEachVector<float>(size, [=](auto d, int64_t i) HWY_ATTR {
      StoreNarrowed(hn::LoadU(d, in + i), d, out + i);
    });
  } else {
    std::memcpy(values, sums, size * sizeof(T));
  }
}

template <typename T>
SumLoops LoopsOf() {
  return {Add<T>, AddWhere<T>, Fold<Wide<T>>, Round<T>};
}

SumLoops FindSumLoops(FloatType type) {
  return WithFloatType(type,
                       [](auto value) { return LoopsOf<decltype(value)>(); });
}

}  // namespace
}  // namespace tf_where::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tf_where::cpu {

SumLoops ChooseSumLoops(FloatType type) {
  return TF_WHERE_CHOOSE_SIMD(FindSumLoops)(type);
}

}  // namespace tf_where::cpu
#endif  // HWY_ONCE
