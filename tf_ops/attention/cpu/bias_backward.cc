// The gradient of the bias. It is a pass of its own, which a graph drops for a
// constant bias. A task owns a patch of the bias, and visits every block of
// scores that the patch is broadcast to.

#include <algorithm>

#include "tf_ops/attention/cpu/attention.h"
#include "tf_ops/attention/cpu/means.h"

namespace tf_where::cpu {
namespace {

// Along one dimension of the scores: the parts that tasks own, or else one task
// that covers it all.
struct Cut {
  Cut(const AttentionArgs& args, ScoreDim dim, int64_t step)
      : side(args.sides[dim]),
        step(step),
        varies(args.bias[0].strides[dim] != 0) {}

  int64_t parts() const { return varies ? CeilDiv(side, step) : 1; }
  // Takes this dimension's digit off a task's number, and gives its range.
  std::pair<int64_t, int64_t> Take(int64_t& task) const {
    const int64_t first = task % parts() * step;
    task /= parts();
    return {first, varies ? std::min(side, first + step) : side};
  }

  int64_t side;
  int64_t step;
  bool varies;
};

template <typename S>
class BiasDifferentiator {
 public:
  BiasDifferentiator(const Context<S>& context, const Means<S>& means)
      : context_(context),
        args_(context.args),
        source_(context, means.data()),
        sums_(context, kTileKeys, kBlockQueries),
        rows_(context, kBlockQueries, kTileKeys) {}

  void Start() { sums_.SetZero(0, kTileKeys); }

  void Add(const Block& block, int64_t tile) {
    source_.Start(block);
    if (!source_.LoadTile(tile)) return;
    source_.ForEachPanel(
        [&](const ScorePanel<S>& panel, int64_t lane, int64_t /*key*/) {
          for (int64_t k = 0; k < panel.keys; ++k) {
            context_.loops.add(source_.score_grads().Row(k), panel.lanes,
                               sums_.Row(panel.places[k]) + lane);
          }
        });
  }

  // `block` is the first that was added.
  void Write(const Block& block, int64_t tile) {
    const Broadcast& bias = args_.bias[0];
    const int64_t size =
        std::min(kTileKeys, args_.sides[kKeys] - tile * kTileKeys);
    const int64_t stride = block.StrideIn(bias);
    context_.transpose(sums_.data, size, block.lanes, sums_.pitch, rows_.data,
                       rows_.pitch);
    for (int64_t i = 1; stride == 0 && i < block.lanes; ++i) {
      context_.loops.add(rows_.Row(i), size, rows_.data);
    }
    const int64_t offset = block.OffsetIn(bias, tile * kTileKeys);
    for (int64_t i = 0; i < (stride == 0 ? 1 : block.lanes); ++i) {
      context_.loops.round(rows_.Row(i), size, 1,
                           context_.RowIn(args_.dbias, offset + i * stride, 1));
    }
  }

 private:
  const Context<S>& context_;
  const AttentionArgs& args_;
  ScoreGrads<S> source_;
  Buffer<S> sums_;
  Buffer<S> rows_;
};

}  // namespace

template <typename S>
void AttendBackwardToBias(const AttentionArgs& args, const Workers& workers) {
  const Context<S> context(args, workers);
  const Means<S> means(context);
  const int64_t lanes = context.blocks.lanes();
  const Cut cuts[] = {{args, kBatch, 1},
                      {args, kHeads, 1},
                      {args, kQueries, lanes},
                      {args, kKeys, kTileKeys}};
  int64_t count = 1;
  for (const Cut& cut : cuts) count *= cut.parts();
  const int64_t cost =
      context.BlockCost() * CeilDiv(context.blocks.count(), count);
  ParallelTasks(workers, count, cost, [&](TaskQueue& tasks) {
    BiasDifferentiator<S> differentiator(context, means);
    while (auto task = tasks.Next()) {
      const int64_t tile = cuts[kKeys].Take(*task).first / kTileKeys;
      const auto queries = cuts[kQueries].Take(*task);
      const auto heads = cuts[kHeads].Take(*task);
      const auto batch = cuts[kBatch].Take(*task);
      const auto block_at = [&](int64_t b, int64_t head, int64_t query) {
        return Block{args.SequenceAt(b),
                     head / args.group(),
                     head,
                     query,
                     std::min(lanes, queries.second - query),
                     false};
      };
      differentiator.Start();
      for (int64_t b = batch.first; b < batch.second; ++b) {
        for (int64_t head = heads.first; head < heads.second; ++head) {
          for (int64_t query = queries.first; query < queries.second;
               query += lanes) {
            differentiator.Add(block_at(b, head, query), tile);
          }
        }
      }
      differentiator.Write(block_at(batch.first, heads.first, queries.first),
                           tile);
    }
  });
}

template void AttendBackwardToBias<float>(const AttentionArgs&, const Workers&);
template void AttendBackwardToBias<double>(const AttentionArgs&,
                                           const Workers&);

}  // namespace tf_where::cpu
