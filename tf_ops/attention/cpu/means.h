// For each query, the mean of its weights' gradients under those weights.
//
// That is the dot product of its result and its incoming gradient. But a result
// in a half type is too coarse: the mean is subtracted from numbers that are
// close to it when the values share an offset. So those types sum it anew.

#ifndef TF_OPS_ATTENTION_CPU_MEANS_H_
#define TF_OPS_ATTENTION_CPU_MEANS_H_

#include <algorithm>
#include <cstdint>
#include <optional>

#include "tf_ops/attention/cpu/score_grads.h"

namespace tf_where::cpu {

template <typename S>
class Means {
 public:
  explicit Means(const Context<S>& context) : context_(context) {
    if (context.width == int64_t{sizeof(S)}) return;
    const int64_t* sides = context.args.sides;
    const int64_t rows = sides[kBatch] * sides[kQueries] * sides[kHeads];
    data_ = memory_.emplace(rows, context.workers.memory).data();
    std::fill_n(data_, rows, S{0});
    ParallelTasks(context.workers, context.blocks.count(), context.BlockCost(),
                  [&](TaskQueue& tasks) {
                    ScoreGrads<S> source(context, data_);
                    while (const auto task = tasks.Next())
                      Sum(source, context.blocks.At(*task));
                  });
  }

  // Of the shape [batch, queries, heads]. Null if the result is exact enough.
  const S* data() const { return data_; }

 private:
  // While a mean is still 0, the gradients of the scores are its terms.
  void Sum(ScoreGrads<S>& source, const Block& block) const {
    S sums[kBlockQueries] = {};
    source.Start(block);
    const TileRange tiles = context_.visibility.TilesOf(block);
    for (int64_t tile = tiles.first; tile < tiles.end; ++tile) {
      if (!source.LoadTile(tile)) continue;
      source.ForEachPanel(
          [&](const ScorePanel<S>& panel, int64_t lane, int64_t /*key*/) {
            for (int64_t k = 0; k < panel.keys; ++k) {
              context_.loops.add(source.score_grads().Row(k), panel.lanes,
                                 sums + lane);
            }
          });
    }
    for (int64_t i = 0; i < block.lanes; ++i)
      data_[block.RowOf(i, context_.args)] = sums[i];
  }

  const Context<S>& context_;
  std::optional<Scratch<S>> memory_;
  S* data_ = nullptr;
};

}  // namespace tf_where::cpu

#endif  // TF_OPS_ATTENTION_CPU_MEANS_H_
