#include <limits>

#include "tf_ops/rows/cpu/logit_loops.h"

// clang-format off
#include "tf_ops/common/cpu/highway_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/rows/cpu/logit_loops_simd.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
// clang-format on

#include "tf_ops/common/cpu/tanh-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tf_where::cpu::HWY_NAMESPACE {
namespace {

// Calls `use(at, logits, exp(exponent(logits)))` for each vector that starts
// before `size`. Several exponentials advance side by side.
template <typename S, typename Exponent, typename Use>
HWY_INLINE void WithExponentials(const S* logits, int64_t size,
                                 const Exponent& exponent, const Use& use) {
  const hn::ScalableTag<S> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  const auto step = [&](int64_t at, auto count) HWY_ATTR {
    constexpr size_t kCount = decltype(count)::value;
    hn::Vec<decltype(d)> e[kCount];
    Unrolled<kCount>([&](int64_t i) HWY_ATTR {
      e[i] = exponent(hn::LoadU(d, logits + at + i * kLanes));
    });
    ExpEach(e);
    Unrolled<kCount>([&](int64_t i) HWY_ATTR {
      use(at, hn::LoadU(d, logits + at), e[i]);
      at += kLanes;
    });
    return at;
  };
  int64_t at = 0;
  while (sizeof(S) == 4 && at + int64_t{kExpChains} * kLanes <= size)
    at = step(at, std::integral_constant<size_t, kExpChains>());
  while (at < size) at = step(at, std::integral_constant<size_t, 1>());
}

template <typename S>
HWY_FLATTEN void Cap(S* logits, int64_t size, S cap) {
  const hn::ScalableTag<S> d;
  const auto inverse = hn::Set(d, 1 / cap);
  WithExponentials(
      logits, size,
      [&](auto x) HWY_ATTR {
        return hn::Mul(hn::Abs(hn::Mul(x, inverse)), hn::Set(d, -2));
      },
      [&](int64_t at, auto x, auto e) HWY_ATTR {
        const auto ratio = TanhFrom(hn::Mul(x, inverse), e);
        hn::StoreU(hn::Mul(ratio, hn::Set(d, cap)), d, logits + at);
      });
}

template <typename S>
HWY_FLATTEN LogitSummary<S> Summarize(const S* logits, int64_t size) {
  const hn::ScalableTag<S> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  constexpr S kNothing = -std::numeric_limits<S>::infinity();
  const int64_t whole = size / kLanes * kLanes;
  const auto is_last = hn::FirstN(d, size - whole);
  auto rest = hn::Set(d, kNothing);
  if (whole < size)
    rest = hn::IfThenElse(is_last, hn::LoadU(d, logits + whole), rest);
  auto peaks = rest;
  for (int64_t at = 0; at < whole; at += kLanes)
    peaks = hn::Max(peaks, hn::LoadU(d, logits + at));
  const S greatest = hn::GetLane(hn::MaxOfLanes(d, peaks));
  // A bias of -inf may rule out all of these classes.
  const auto shift = hn::Set(d, greatest == kNothing ? 0 : greatest);
  auto sums = Exp(hn::Sub(rest, shift));
  auto totals = hn::IfThenElseZero(is_last, rest);
  WithExponentials(
      logits, whole, [&](auto x) HWY_ATTR { return hn::Sub(x, shift); },
      [&](int64_t /*at*/, auto x, auto e) HWY_ATTR {
        sums = hn::Add(sums, e);
        totals = hn::Add(totals, x);
      });
  return {greatest, hn::ReduceSum(d, sums), hn::ReduceSum(d, totals)};
}

template <typename S>
HWY_FLATTEN void Differentiate(S* logits, int64_t size,
                               const LogitGradient<S>& g) {
  const hn::ScalableTag<S> d;
  const auto greatest = hn::Set(d, g.greatest);
  const auto log_sum = hn::Set(d, g.log_sum);
  const auto grad = hn::Set(d, g.grad);
  const auto target = hn::Set(d, g.target);
  const bool has_cap = g.cap != 0;
  const auto inverse = hn::Set(d, has_cap ? 1 / g.cap : 0);
  WithExponentials(
      logits, size,
      [&](auto x) HWY_ATTR { return hn::Sub(hn::Sub(x, greatest), log_sum); },
      [&](int64_t at, auto x, auto softmax) HWY_ATTR {
        auto result = hn::Mul(hn::Sub(softmax, target), grad);
        if (has_cap) {
          const auto ratio = hn::Mul(x, inverse);
          result = hn::Mul(result, hn::NegMulAdd(ratio, ratio, hn::Set(d, 1)));
        }
        hn::StoreU(result, d, logits + at);
      });
}

template <typename S>
LogitLoops<S> FindLogitLoops() {
  return {Cap<S>, Summarize<S>, Differentiate<S>};
}

}  // namespace
}  // namespace tf_where::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tf_where::cpu {

template <typename S>
LogitLoops<S> ChooseLogitLoops() {
  return TF_WHERE_CHOOSE_SIMD(FindLogitLoops<S>)();
}

template LogitLoops<float> ChooseLogitLoops();
template LogitLoops<double> ChooseLogitLoops();

}  // namespace tf_where::cpu
#endif  // HWY_ONCE
