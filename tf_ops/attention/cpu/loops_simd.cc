#include <algorithm>
#include <cmath>

#include "tf_ops/attention/cpu/loops.h"

// clang-format off
#include "tf_ops/common/cpu/highway_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/attention/cpu/loops_simd.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
// clang-format on

#include "tf_ops/attention/cpu/softmax-inl.h"
#include "tf_ops/common/cpu/product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tf_where::cpu::HWY_NAMESPACE {
namespace {

template <typename S>
void MultiplyFetching(const Product<S>& product, Prefetcher& prefetcher) {
  Multiply(product, [&] { prefetcher.Advance(); });
}

template <typename S>
void Add(const S* HWY_RESTRICT values, int64_t size, S* HWY_RESTRICT sums) {
  for (int64_t i = 0; i < size; ++i) sums[i] += values[i];
}

template <typename S>
void ScaleRows(Matrix<S> matrix, int64_t rows, int64_t lanes,
               const S* factors) {
  const hn::ScalableTag<S> d;
  for (int64_t lane = 0; lane < lanes; lane += hn::MaxLanes(d)) {
    const auto factor = hn::LoadU(d, factors + lane);
    if (hn::AllTrue(d, hn::Eq(factor, hn::Set(d, 1)))) continue;
    for (int64_t i = 0; i < rows; ++i) {
      S* at = matrix.Row(i) + lane;
      hn::StoreU(hn::Mul(hn::LoadU(d, at), factor), d, at);
    }
  }
}

template <typename S>
void Dots(Matrix<S> matrix, int64_t rows, const S* vector, int64_t size, S* out,
          int64_t stride, Prefetcher& prefetcher) {
  const hn::ScalableTag<S> d;
  for (int64_t i = 0; i < rows; ++i) {
    prefetcher.Advance();
    auto sum = hn::Zero(d);
    for (int64_t k = 0; k < size; k += hn::MaxLanes(d)) {
      sum = hn::MulAdd(hn::LoadU(d, matrix.Row(i) + k),
                       hn::LoadU(d, vector + k), sum);
    }
    out[i * stride] = hn::ReduceSum(d, sum);
  }
}

template <typename S>
bool IsBounded(Matrix<S> matrix, int64_t rows, int64_t size) {
  const hn::ScalableTag<S> d;
  auto total = hn::Zero(d);
  for (int64_t i = 0; i < rows; ++i) {
    auto sum = hn::Zero(d);
    for (int64_t k = 0; k < size; k += hn::MaxLanes(d)) {
      const auto values = hn::LoadU(d, matrix.Row(i) + k);
      sum = hn::MulAdd(values, values, sum);
    }
    total = hn::Add(total, sum);
  }
  return std::isfinite(hn::ReduceSum(d, total));
}

uint64_t MaskBits(const uint8_t* bytes, int64_t size) {
  const hn::CappedTag<uint8_t, 32> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  uint64_t bits = 0;
  int64_t i = 0;
  for (; i + kLanes <= size; i += kLanes) {
    bits |= hn::BitsFromMask(d, hn::Ne(hn::LoadU(d, bytes + i), hn::Zero(d)))
            << i;
  }
  for (; i < size; ++i) bits |= uint64_t{bytes[i] != 0} << i;
  return bits;
}

template <typename S>
AttentionLoops<S> FindLoops(FloatType type) {
  using Steps = PanelSteps<S>;
  return {ChooseConversions<S>(type),
          Steps::kLanes,
          Add<S>,
          ScaleRows<S>,
          Dots<S>,
          MultiplyFetching<S>,
          IsBounded<S>,
          Steps::Cap,
          Steps::CapGradient,
          Steps::Hide,
          Steps::Softmax,
          Steps::SoftmaxGradient};
}

}  // namespace
}  // namespace tf_where::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tf_where::cpu {

template <typename S>
AttentionLoops<S> ChooseAttentionLoops(FloatType type) {
  return TF_WHERE_CHOOSE_SIMD(FindLoops<S>)(type);
}

template AttentionLoops<float> ChooseAttentionLoops(FloatType);
template AttentionLoops<double> ChooseAttentionLoops(FloatType);

MaskBitsFn ChooseMaskBits() { return TF_WHERE_CHOOSE_SIMD(MaskBits); }

}  // namespace tf_where::cpu
#endif  // HWY_ONCE
