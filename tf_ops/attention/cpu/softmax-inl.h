// The steps between the products, on a panel of scores.

// Highway includes this again for each target.
#if defined(TF_OPS_ATTENTION_CPU_SOFTMAX_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TF_OPS_ATTENTION_CPU_SOFTMAX_INL_H_
#undef TF_OPS_ATTENTION_CPU_SOFTMAX_INL_H_
#else
#define TF_OPS_ATTENTION_CPU_SOFTMAX_INL_H_
#endif

#include <cstdint>
#include <limits>

#include "tf_ops/attention/cpu/blocks.h"
#include "tf_ops/attention/cpu/loops.h"
#include "tf_ops/common/cpu/dropout-inl.h"
#include "tf_ops/common/cpu/tanh-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tf_where::cpu::HWY_NAMESPACE {

template <typename S>
struct PanelSteps {
  using D = hn::ScalableTag<S>;
  using V = hn::Vec<D>;
  static constexpr int64_t kLanes = hn::MaxLanes(D());
  static constexpr S kHidden = -std::numeric_limits<S>::infinity();

  static void Cap(const ScorePanel<S>& panel, S cap, S* slopes) {
    const D d;
    const ScorePanel<S> p = panel;
    for (int64_t k = 0; k < p.keys; ++k) {
      for (int64_t lane = 0; lane < p.lanes; lane += kLanes) {
        const int64_t at = k * kPanelQueries + lane;
        const V x = hn::Mul(hn::LoadU(d, p.scores + at), hn::Set(d, 1 / cap));
        const V y = TanhFrom(x, Exp(hn::Mul(hn::Abs(x), hn::Set(d, -2))));
        hn::StoreU(hn::Mul(y, hn::Set(d, cap)), d, p.scores + at);
        hn::StoreU(hn::NegMulAdd(y, y, hn::Set(d, 1)), d, slopes + at);
      }
    }
  }

  static void CapGradient(const ScorePanel<S>& panel, const S* slopes,
                          S* grads) {
    const D d;
    const ScorePanel<S> p = panel;
    for (int64_t k = 0; k < p.keys; ++k) {
      for (int64_t lane = 0; lane < p.lanes; lane += kLanes) {
        const int64_t at = k * kPanelQueries + lane;
        hn::StoreU(hn::Mul(hn::LoadU(d, grads + at), hn::LoadU(d, slopes + at)),
                   d, grads + at);
      }
    }
  }

  static void Hide(const ScorePanel<S>& panel) {
    const D d;
    const hn::RebindToUnsigned<D> words;
    using Word = hn::TFromD<decltype(words)>;
    constexpr int kBits = 8 * sizeof(Word);
    const ScorePanel<S> p = panel;  // No store can change a copy.
    for (int64_t lane = 0; lane < p.lanes; lane += kLanes) {
      S* scores = p.scores + lane;
      for (int64_t k = 0; p.bias != nullptr && k < p.keys; ++k) {
        S* at = scores + k * kPanelQueries;
        const V bias =
            hn::LoadU(d, p.bias + p.places[k] * kPanelQueries + lane);
        hn::StoreU(hn::Add(hn::LoadU(d, at), bias), d, at);
      }
      if (p.visible == nullptr) continue;
      HWY_ALIGN Word parts[64 / kBits][kLanes];
      for (int part = 0; part < 64 / kBits; ++part) {
        for (int64_t i = 0; i < kLanes; ++i) {
          parts[part][i] =
              static_cast<Word>(p.visible[lane + i] >> (part * kBits));
        }
      }
      for (int64_t k = 0; k < p.keys; ++k) {
        const unsigned place = p.places[k];
        const auto is_visible =
            hn::TestBit(hn::Load(words, parts[place / kBits]),
                        hn::Set(words, Word{1} << (place % kBits)));
        S* at = scores + k * kPanelQueries;
        hn::StoreU(hn::IfThenElse(hn::RebindMask(d, is_visible),
                                  hn::LoadU(d, at), hn::Set(d, kHidden)),
                   d, at);
      }
    }
  }

  static HWY_INLINE V Kept(const ScorePanel<S>& p, int64_t lane, int64_t key,
                           V weights) {
    return Dropped(D(), weights, p.lane_seeds + lane, p.key_seeds[key],
                   p.drop_below);
  }

  // Calls `fn(key, e^(score - top))` down one vector of lanes.
  template <typename Fn>
  static HWY_INLINE void ForEachWeight(const S* scores, int64_t keys, V top,
                                       const Fn& fn) {
    const D d;
    constexpr auto kChains = static_cast<int64_t>(kExpChains);
    const V shift = ShiftFor(top);
    int64_t k = 0;
    for (; k + kChains <= keys; k += kChains) {
      V terms[kExpChains];
      Unrolled<kExpChains>([&](int64_t i) HWY_ATTR {
        terms[i] =
            hn::Sub(hn::LoadU(d, scores + (k + i) * kPanelQueries), shift);
      });
      ExpEach(terms);
      Unrolled<kExpChains>([&](int64_t i) HWY_ATTR { fn(k + i, terms[i]); });
    }
    for (; k < keys; ++k)
      fn(k, Exp(hn::Sub(hn::LoadU(d, scores + k * kPanelQueries), shift)));
  }

  static HWY_INLINE V ShiftFor(V top) {
    return hn::IfThenZeroElse(hn::Eq(top, hn::Set(D(), kHidden)), top);
  }

  // It may pass over a NaN, which then reaches the sum.
  static HWY_INLINE V Greatest(const S* scores, int64_t keys, V start) {
    const D d;
    V tops[] = {start, start, start, start};
    int64_t k = 0;
    for (; k + 4 <= keys; k += 4) {
      Unrolled<4>([&](int64_t i) HWY_ATTR {
        tops[i] =
            hn::Max(tops[i], hn::LoadU(d, scores + (k + i) * kPanelQueries));
      });
    }
    for (; k < keys; ++k)
      tops[0] = hn::Max(tops[0], hn::LoadU(d, scores + k * kPanelQueries));
    return hn::Max(hn::Max(tops[0], tops[1]), hn::Max(tops[2], tops[3]));
  }

  static void Softmax(const ScorePanel<S>& panel, Running<S> state) {
    const D d;
    const ScorePanel<S> p = panel;
    for (int64_t lane = 0; lane < p.lanes; lane += kLanes) {
      S* scores = p.scores + lane;
      const V before = hn::LoadU(d, state.top + lane);
      const V top = Greatest(scores, p.keys, before);
      V sum = hn::Zero(d);
      ForEachWeight(scores, p.keys, top, [&](int64_t k, V weight) HWY_ATTR {
        sum = hn::Add(sum, weight);
        hn::StoreU(weight, d, scores + k * kPanelQueries);
      });
      for (int64_t k = 0; p.lane_seeds != nullptr && k < p.keys; ++k) {
        S* at = scores + k * kPanelQueries;
        hn::StoreU(Kept(p, lane, k, hn::LoadU(d, at)), d, at);
      }
      const V rescale = Exp(hn::Sub(before, ShiftFor(top)));
      hn::StoreU(top, d, state.top + lane);
      hn::StoreU(hn::MulAdd(hn::LoadU(d, state.sum + lane), rescale, sum), d,
                 state.sum + lane);
      hn::StoreU(rescale, d, state.rescale + lane);
    }
  }

  static void SoftmaxGradient(const ScorePanel<S>& panel, const S* top,
                              const S* mean, S* grads) {
    const D d;
    const ScorePanel<S> p = panel;
    for (int64_t lane = 0; lane < p.lanes; lane += kLanes) {
      S* scores = p.scores + lane;
      const V middle = hn::LoadU(d, mean + lane);
      const auto finish = [&](int64_t k, V weight, V kept) HWY_ATTR {
        S* grad = grads + k * kPanelQueries + lane;
        hn::StoreU(kept, d, scores + k * kPanelQueries);
        hn::StoreU(
            hn::MulSub(kept, hn::LoadU(d, grad), hn::Mul(weight, middle)), d,
            grad);
      };
      const V tops = hn::LoadU(d, top + lane);
      if (p.lane_seeds == nullptr) {
        ForEachWeight(scores, p.keys, tops, [&](int64_t k, V weight) HWY_ATTR {
          finish(k, weight, weight);
        });
        continue;
      }
      ForEachWeight(scores, p.keys, tops, [&](int64_t k, V weight) HWY_ATTR {
        hn::StoreU(weight, d, scores + k * kPanelQueries);
      });
      for (int64_t k = 0; k < p.keys; ++k) {
        const V weight = hn::LoadU(d, scores + k * kPanelQueries);
        finish(k, weight, Kept(p, lane, k, weight));
      }
    }
  }
};

}  // namespace tf_where::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // TF_OPS_ATTENTION_CPU_SOFTMAX_INL_H_
