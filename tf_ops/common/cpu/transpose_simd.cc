#include <algorithm>

#include "tf_ops/common/cpu/transpose.h"

// clang-format off
#include "tf_ops/common/cpu/highway_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/common/cpu/transpose_simd.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tf_where::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Transposes the block at column `j` of `rows`, and writes `count` of its rows.
template <typename S>
HWY_INLINE void TransposeBlock(const S* const* rows, int64_t j, int64_t count,
                               S* out, int64_t pitch) {
  const hn::Full128<S> d;
  const auto a = hn::LoadU(d, rows[0] + j);
  const auto b = hn::LoadU(d, rows[1] + j);
  const auto ab_low = hn::InterleaveLower(d, a, b);
  const auto ab_high = hn::InterleaveUpper(d, a, b);
  if constexpr (sizeof(S) == 8) {
    hn::StoreU(ab_low, d, out);
    if (count > 1) hn::StoreU(ab_high, d, out + pitch);
  } else if constexpr (sizeof(S) == 2) {
    // Each round interleaves the first half of the rows with the second.
    hn::Vec<decltype(d)> block[8];
    for (int i = 0; i < 8; ++i) block[i] = hn::LoadU(d, rows[i] + j);
    for (int round = 0; round < 3; ++round) {
      hn::Vec<decltype(d)> next[8];
      for (size_t i = 0; i < 4; ++i) {
        next[2 * i] = hn::InterleaveLower(d, block[i], block[i + 4]);
        next[2 * i + 1] = hn::InterleaveUpper(d, block[i], block[i + 4]);
      }
      for (int i = 0; i < 8; ++i) block[i] = next[i];
    }
    for (int i = 0; i < 8; ++i) {
      if (i < count) hn::StoreU(block[i], d, out + i * pitch);
    }
  } else {
    const auto c = hn::LoadU(d, rows[2] + j);
    const auto e = hn::LoadU(d, rows[3] + j);
    const auto ce_low = hn::InterleaveLower(d, c, e);
    const auto ce_high = hn::InterleaveUpper(d, c, e);
    hn::StoreU(hn::ConcatLowerLower(d, ce_low, ab_low), d, out);
    if (count == 1) return;
    hn::StoreU(hn::ConcatUpperUpper(d, ce_low, ab_low), d, out + pitch);
    if (count == 2) return;
    hn::StoreU(hn::ConcatLowerLower(d, ce_high, ab_high), d, out + 2 * pitch);
    if (count == 3) return;
    hn::StoreU(hn::ConcatUpperUpper(d, ce_high, ab_high), d, out + 3 * pitch);
  }
}

template <typename S>
void Transpose(const void* in, int64_t rows, int64_t columns, int64_t in_pitch,
               void* out, int64_t out_pitch) {
  constexpr int64_t kSide = 16 / sizeof(S);
  // The last block comes first, because it may spill into the next row of
  // `out`, which the first block then repairs.
  for (int64_t i = (rows - 1) / kSide * kSide; i >= 0; i -= kSide) {
    const S* from[kSide];
    for (int64_t k = 0; k < kSide; ++k) {
      from[k] =
          static_cast<const S*>(in) + std::min(i + k, rows - 1) * in_pitch;
    }
    S* to = static_cast<S*>(out) + i;
    int64_t j = 0;
    for (; j + kSide <= columns; j += kSide) {
      TransposeBlock(from, j, kSide, to + j * out_pitch, out_pitch);
    }
    if (j < columns) {
      TransposeBlock(from, j, columns - j, to + j * out_pitch, out_pitch);
    }
  }
}

TransposeFn FindTranspose(int width) {
  if (width == 2) return Transpose<uint16_t>;
  return width == 8 ? Transpose<double> : Transpose<float>;
}

}  // namespace
}  // namespace tf_where::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tf_where::cpu {

TransposeFn ChooseTranspose(int width) {
  return TF_WHERE_CHOOSE_SIMD(FindTranspose)(width);
}

}  // namespace tf_where::cpu
#endif  // HWY_ONCE
