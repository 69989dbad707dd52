// A matrix product for operands that are already in the cache.

// Highway includes this again for each target.
#if defined(TF_OPS_ATTENTION_CPU_PRODUCT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TF_OPS_ATTENTION_CPU_PRODUCT_INL_H_
#undef TF_OPS_ATTENTION_CPU_PRODUCT_INL_H_
#else
#define TF_OPS_ATTENTION_CPU_PRODUCT_INL_H_
#endif

#include <algorithm>
#include <cstdint>

#include "tf_ops/attention/cpu/loops.h"
#include "tf_ops/common/cpu/floats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tf_where::cpu::HWY_NAMESPACE {

// A patch of the result that stays in registers. Six rows of two vectors, with
// two vectors of `b` and one element of `a`, take 15 of the 16 in AVX2.
template <size_t kRows, size_t kVectors, typename S>
HWY_INLINE void MultiplyPatch(const Product<S>& p, int64_t row,
                              int64_t column) {
  const hn::ScalableTag<S> d;
  constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(d));
  const int64_t pitch = p.c.pitch;
  S* c = p.c.Row(row) + column;
  hn::Vec<decltype(d)> sums[kRows][kVectors];
  const auto for_each_sum = [&](const auto& fn) HWY_ATTR {
    Unrolled<kRows>([&](int64_t i) HWY_ATTR {
      Unrolled<kVectors>([&](int64_t j) HWY_ATTR {
        fn(sums[i][j], c + i * pitch + j * kLanes);
      });
    });
  };
  if (p.adds) {
    for_each_sum([&](auto& sum, S* at) HWY_ATTR { sum = hn::LoadU(d, at); });
  } else {
    for_each_sum([&](auto& sum, S* /*at*/) HWY_ATTR { sum = hn::Zero(d); });
  }

  const int64_t down = p.a.down;
  const int64_t across = p.a.across;
  const int64_t b_pitch = p.b.pitch;
  const S* a = p.a.data + row * down;
  const S* b = p.b.data + column;
  HWY_UNROLL(2)
  for (int64_t k = p.inner; k > 0; --k, a += across, b += b_pitch) {
    hn::Vec<decltype(d)> right[kVectors];
    Unrolled<kVectors>(
        [&](int64_t j) HWY_ATTR { right[j] = hn::LoadU(d, b + j * kLanes); });
    Unrolled<kRows>([&](int64_t i) HWY_ATTR {
      const auto left = hn::Set(d, a[i * down]);
      Unrolled<kVectors>([&](int64_t j) HWY_ATTR {
        sums[i][j] = hn::MulAdd(left, right[j], sums[i][j]);
      });
    });
  }
  for_each_sum([&](auto& sum, S* at) HWY_ATTR { hn::StoreU(sum, d, at); });
}

template <size_t kRows, typename S>
HWY_NOINLINE HWY_FLATTEN void MultiplyRows(const Product<S>& p, int64_t row) {
  constexpr auto kLanes =
      static_cast<int64_t>(hn::MaxLanes(hn::ScalableTag<S>()));
  // Few rows take more vectors, so that as many sums are in flight.
  constexpr int64_t kVectors = kRows <= 2 ? 4 : 2;
  int64_t column = 0;
  for (; column + (kVectors - 1) * kLanes < p.columns;
       column += kVectors * kLanes) {
    MultiplyPatch<kRows, kVectors>(p, row, column);
  }
  for (; column < p.columns; column += kLanes)
    MultiplyPatch<kRows, 1>(p, row, column);
}

template <typename S>
void Multiply(const Product<S>& p, Prefetcher& prefetcher) {
  static constexpr void (*kByRows[])(const Product<S>&, int64_t) = {
      MultiplyRows<1, S>, MultiplyRows<2, S>, MultiplyRows<3, S>,
      MultiplyRows<4, S>, MultiplyRows<5, S>, MultiplyRows<6, S>};
  for (int64_t row = 0; row < p.rows;) {
    // The last two patches share their rows, since a low one is slow.
    const int64_t left = p.rows - row;
    const int64_t rows =
        left <= 6 ? left : std::min<int64_t>(6, (left + 1) / 2);
    prefetcher.Advance();
    kByRows[rows - 1](p, row);
    row += rows;
  }
}

}  // namespace tf_where::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // TF_OPS_ATTENTION_CPU_PRODUCT_INL_H_
