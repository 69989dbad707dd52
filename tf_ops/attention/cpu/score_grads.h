// The gradients of the scores, which are computed anew from the statistics of
// the forward pass. Both backward passes start from these.

#ifndef TF_OPS_ATTENTION_CPU_SCORE_GRADS_H_
#define TF_OPS_ATTENTION_CPU_SCORE_GRADS_H_

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "tf_ops/attention/cpu/scorer.h"

namespace tf_where::cpu {

template <typename S>
class ScoreGrads {
 public:
  // `means` are those of means.h. The gradients are for the scores before the
  // soft cap, or else for those after it.
  ScoreGrads(const Context<S>& context, const S* means, bool before_cap = false)
      : context_(context),
        args_(context.args),
        means_(means),
        undoes_cap_(before_cap && args_.cap_bits != 0),
        scorer_(context),
        grads_(context, args_.value_depth),
        output_(context, 1, args_.value_depth),
        score_grads_(context, kTileKeys, kPanelQueries) {}

  void Start(const Block& block) {
    scorer_.Start(block);
    block_ = block;
    has_grads_ = false;
  }

  bool LoadTile(int64_t tile) {
    if (!scorer_.LoadTile(tile)) return false;
    if (!has_grads_) LoadGrads();
    return true;
  }

  // As `Scorer::ForEachPanel`. The panel then holds weights that lack their
  // divisor, and `score_grads()` the gradients of its scores.
  template <typename Fn>
  void ForEachPanel(const Fn& fn) {
    const AttentionLoops<S>& loops = context_.loops;
    scorer_.ForEachPanel(
        [&](const ScorePanel<S>& panel, int64_t lane, int64_t key) {
          scorer_.Multiply({panel.keys, args_.value_depth, panel.lanes,
                            scorer_.values().From(key).AsIs(),
                            grads_.Panel(lane), score_grads_, false});
          loops.softmax_gradient(panel, top_ + lane, mean_ + lane,
                                 score_grads_.data);
          if (undoes_cap_)
            loops.cap_gradient(panel, scorer_.slopes(), score_grads_.data);
          if (scorer_.is_careful()) {
            SetHiddenZero(panel, panel.scores);
            SetHiddenZero(panel, score_grads_.data);
          }
          fn(panel, lane, key);
        });
  }

  Scorer<S>& scorer() { return scorer_; }
  const Matrix<S>& score_grads() const { return score_grads_; }
  // The incoming gradients, which carry the divisor that the weights lack.
  const Matrix<S>& grads() const { return grads_.rows; }

 private:
  void LoadGrads() {
    has_grads_ = true;
    const AttentionLoops<S>& loops = context_.loops;
    const int64_t depth = args_.value_depth;
    for (int64_t i = 0; i < block_.lanes; ++i) {
      const int64_t row = block_.RowOf(i, args_);
      const auto total = static_cast<S>(args_.statistics[2 * row + 1]);
      top_[i] = static_cast<S>(args_.statistics[2 * row]);
      mean_[i] = 0;
      if (total == 0) {  // It sees nothing, so even a NaN here is ignored.
        grads_.rows.SetZero(i, 1);
        continue;
      }
      context_.Widen(args_.grad, row, args_.sides[kHeads], depth,
                     context_.boost / total, grads_.rows.Row(i));
      if (means_ != nullptr) {
        mean_[i] = means_[row] / total;
        continue;
      }
      context_.Widen(args_.output, row, args_.sides[kHeads], depth,
                     1 / context_.boost, output_.data);
      loops.dots(output_, 1, grads_.rows.Row(i), depth, mean_ + i, 0,
                 scorer_.prefetcher());
    }
    grads_.RowsToPanels(block_.lanes);
    const auto is_finite = [](S mean) { return std::isfinite(mean); };
    if (!std::all_of(mean_, mean_ + block_.lanes, is_finite) ||
        !loops.is_bounded(grads_.rows, block_.lanes, depth) ||
        !loops.is_bounded(scorer_.queries(), block_.lanes, args_.depth)) {
      scorer_.SetUnbounded();
    }
  }

  const Context<S>& context_;
  const AttentionArgs& args_;
  const S* means_;
  bool undoes_cap_;
  Scorer<S> scorer_;
  BlockVectors<S> grads_;
  Buffer<S> output_;
  Buffer<S> score_grads_;
  Block block_ = {};
  bool has_grads_ = false;
  S top_[kBlockQueries] = {};
  S mean_[kBlockQueries] = {};
};

}  // namespace tf_where::cpu

#endif  // TF_OPS_ATTENTION_CPU_SCORE_GRADS_H_
