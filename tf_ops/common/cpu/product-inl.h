// The innermost step of every matrix product: a tile of the result that stays
// in registers. Each element is one chain of additions along the inner
// dimension, so its value does not depend on how the result is cut into tiles.

// Highway includes this again for each target.
#if defined(TF_OPS_COMMON_CPU_PRODUCT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TF_OPS_COMMON_CPU_PRODUCT_INL_H_
#undef TF_OPS_COMMON_CPU_PRODUCT_INL_H_
#else
#define TF_OPS_COMMON_CPU_PRODUCT_INL_H_
#endif

#include <algorithm>
#include <cstdint>
#include <utility>

#include "tf_ops/common/cpu/floats-inl.h"
#include "tf_ops/common/cpu/matrix.h"

HWY_BEFORE_NAMESPACE();
namespace tf_where::cpu::HWY_NAMESPACE {

// Two units with a latency of four need eight sums in flight. A larger tile
// loads less for each multiplication, and also needs a register for each vector
// of `b` and one for an element of `a`.
//
//   AVX2, SSE2   6 rows of 2 vectors   15 of 16 registers
//   AVX-512     12 rows of 2 vectors   27 of 32; a panel of attention is 2 wide
//   NEON         6 rows of 4 vectors   29 of 32
inline constexpr int64_t kTileRows = HWY_MAX_BYTES == 64 ? 12 : 6;
inline constexpr int64_t kTileVectors = HWY_ARCH_ARM_A64 ? 4 : 2;

template <typename S>
inline constexpr int64_t kLanesOf = hn::MaxLanes(hn::ScalableTag<S>());

// The arithmetic of a tile. A lane holds one word, which here is one value.
// rows/cpu/words_simd.cc has those with several values in a word.
struct FloatMath {
  static constexpr int64_t kPerWord = 1;

  template <typename V>
  static HWY_INLINE V MulAdd(V left, V right, V sum) {
    return hn::MulAdd(left, right, sum);
  }
  template <typename V>
  static HWY_INLINE V Add(V a, V b) {
    return hn::Add(a, b);
  }
  template <typename V>
  static HWY_INLINE hn::TFromV<V> Total(V sums) {
    return hn::ReduceSum(hn::DFromV<V>(), sums);
  }
};

// Calls `meanwhile()` for each step along the inner dimension.
template <size_t kRows, size_t kVectors, typename Math, typename S, typename Fn>
HWY_INLINE void MultiplyTile(const Product<S>& p, int64_t row, int64_t column,
                             const Fn& meanwhile) {
  const hn::ScalableTag<S> d;
  constexpr int64_t kLanes = kLanesOf<S>;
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
  for_each_sum([&](auto& sum, S* /*at*/) HWY_ATTR { sum = hn::Zero(d); });

  const int64_t down = p.a.down;
  const int64_t across = p.a.across;
  const int64_t b_pitch = p.b.pitch;
  const S* a = p.a.data + row * down;
  const S* b = p.b.data + column;
  HWY_UNROLL(2)
  for (int64_t k = p.inner; k > 0; --k, a += across, b += b_pitch) {
    meanwhile();
    hn::Vec<decltype(d)> right[kVectors];
    Unrolled<kVectors>(
        [&](int64_t j) HWY_ATTR { right[j] = hn::LoadU(d, b + j * kLanes); });
    Unrolled<kRows>([&](int64_t i) HWY_ATTR {
      const auto left = hn::Set(d, a[i * down]);
      Unrolled<kVectors>([&](int64_t j) HWY_ATTR {
        sums[i][j] = Math::MulAdd(left, right[j], sums[i][j]);
      });
    });
  }
  // A long sum that is added block by block gathers far less rounding error.
  if (p.adds) {
    for_each_sum([&](auto& sum, S* at)
                     HWY_ATTR { sum = Math::Add(sum, hn::LoadU(d, at)); });
  }
  for_each_sum([&](auto& sum, S* at) HWY_ATTR { hn::StoreU(sum, d, at); });
}

template <size_t kRows, typename Math, typename S>
HWY_NOINLINE HWY_FLATTEN void MultiplyRows(const Product<S>& p, int64_t row) {
  int64_t column = 0;
  const auto cover = [&](auto vectors) HWY_ATTR {
    constexpr int64_t kVectors = decltype(vectors)::value;
    for (; column + (kVectors - 1) * kLanesOf<S> < p.columns;
         column += kVectors * kLanesOf<S>) {
      MultiplyTile<kRows, kVectors, Math>(p, row, column, [] {});
    }
  };
  // Few rows take more vectors, so that as many sums are in flight.
  if constexpr (kRows <= 2 && kTileVectors < 4)
    cover(std::integral_constant<int64_t, 4>());
  cover(std::integral_constant<int64_t, kTileVectors>());
  cover(std::integral_constant<int64_t, 1>());
}

template <typename Math, typename S, size_t... kIndices>
HWY_INLINE void MultiplyByHeight(const Product<S>& p, int64_t row, int64_t rows,
                                 std::index_sequence<kIndices...> /*all*/) {
  static constexpr void (*kByRows[])(
      const Product<S>&, int64_t) = {MultiplyRows<kIndices + 1, Math, S>...};
  kByRows[rows - 1](p, row);
}

// The last two strips share their rows, since a low one is slow.
inline int64_t StripHeight(int64_t rows_left) {
  return rows_left <= kTileRows ? rows_left
                                : std::min(kTileRows, (rows_left + 1) / 2);
}

// Calls `before()` for each strip of tiles.
template <typename Math = FloatMath, typename S, typename Fn>
HWY_INLINE void Multiply(const Product<S>& p, const Fn& before) {
  for (int64_t row = 0; row < p.rows;) {
    const int64_t rows = StripHeight(p.rows - row);
    before();
    MultiplyByHeight<Math>(p, row, rows, std::make_index_sequence<kTileRows>());
    row += rows;
  }
}

}  // namespace tf_where::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // TF_OPS_COMMON_CPU_PRODUCT_INL_H_
