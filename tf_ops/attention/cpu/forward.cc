#include <algorithm>
#include <cmath>
#include <limits>

#include "tf_ops/attention/cpu/attention.h"
#include "tf_ops/attention/cpu/scorer.h"

namespace tf_where::cpu {
namespace {

// The weighted sums of values for one block, by an online softmax.
template <typename S>
class Averager {
 public:
  explicit Averager(const Context<S>& context)
      : context_(context),
        depth_(context.args.value_depth),
        scorer_(context),
        sums_(context, depth_) {}

  void Run(const Block& block, TileRange tiles) {
    scorer_.Start(block);
    if (!scorer_.has_few_queries()) {
      scorer_.prefetcher().Add(
          context_.RowsOf(block, context_.args.output, depth_));
    }
    std::fill_n(top_, RoundUp(block.lanes, kPanelQueries),
                -std::numeric_limits<S>::infinity());
    std::fill_n(total_, RoundUp(block.lanes, kPanelQueries), S{0});
    if (scorer_.has_few_queries()) {
      sums_.rows.SetZero(0, block.lanes);
    } else {
      sums_.SetPanelsZero(block.lanes);
    }
    for (int64_t tile = tiles.first; tile < tiles.end; ++tile) {
      if (!scorer_.LoadTile(tile)) continue;
      scorer_.ForEachPanel([&](const ScorePanel<S>& panel, int64_t lane,
                               int64_t key) { Add(panel, lane, key); });
    }
    if (!scorer_.has_few_queries()) sums_.PanelsToRows(block.lanes);
  }

  S top(int64_t lane) const { return top_[lane]; }
  S total(int64_t lane) const { return total_[lane]; }
  const S* sums(int64_t lane) const { return sums_.rows.Row(lane); }

 private:
  void Add(const ScorePanel<S>& panel, int64_t lane, int64_t key) {
    const AttentionLoops<S>& loops = context_.loops;
    S rescale[kPanelQueries];
    loops.softmax(panel, {top_ + lane, total_ + lane, rescale});
    const Matrix<S> weights = {panel.scores, kPanelQueries};
    const Matrix<S> values = scorer_.values().From(key);
    if (!scorer_.has_few_queries()) {
      loops.scale_rows(sums_.Panel(lane), depth_, panel.lanes, rescale);
      scorer_.MultiplyPairs(
          panel, PairsIn::kRight,
          {depth_, panel.keys, panel.lanes, values.Transposed(), weights,
           sums_.Panel(lane), true});
      return;
    }
    for (int64_t i = 0; i < panel.lanes; ++i) {
      for (int64_t d = 0; d < depth_; ++d) sums_.rows.Row(i)[d] *= rescale[i];
    }
    scorer_.MultiplyPairs(panel, PairsIn::kLeftTransposed,
                          {panel.lanes, panel.keys, depth_,
                           weights.Transposed(), values, sums_.rows, true});
  }

  const Context<S>& context_;
  int64_t depth_;
  Scorer<S> scorer_;
  BlockVectors<S> sums_;
  S top_[kBlockQueries] = {};
  S total_[kBlockQueries] = {};
};

template <typename S>
void WriteRow(const Context<S>& context, int64_t row, S top, S total,
              const S* sums) {
  const AttentionArgs& args = context.args;
  // A check of numerics would stop at the -inf of a query that sees nothing.
  args.statistics[2 * row] = total == 0 ? 0 : top;
  args.statistics[2 * row + 1] = total;
  uint8_t* output = context.RowIn(args.output, row, args.value_depth);
  if (total == 0) {
    std::fill_n(output, args.value_depth * context.width, 0);
  } else {
    context.loops.round(sums, args.value_depth, context.boost / total, output);
  }
}

template <typename S>
void ForwardByBlocks(const Context<S>& context) {
  const Blocks& blocks = context.blocks;
  ParallelTasks(context.workers, blocks.count(), context.BlockCost(),
                [&](TaskQueue& tasks) {
                  Averager<S> averager(context);
                  while (const auto task = tasks.Next()) {
                    // The blocks of a series follow each other, so its keys
                    // stay in the cache.
                    const Block block = blocks.At(*task);
                    averager.Run(block, context.visibility.TilesOf(block));
                    for (int64_t i = 0; i < block.lanes; ++i) {
                      WriteRow(context, block.RowOf(i, context.args),
                               averager.top(i), averager.total(i),
                               averager.sums(i));
                    }
                  }
                });
}

// The softmax of one query over some of its keys, in a row of a buffer.
template <typename S>
struct Partial {
  static constexpr int64_t kHeader = 2;

  S top() const { return row[0]; }
  S total() const { return row[1]; }
  S* sums() const { return row + kHeader; }

  void Merge(S other_top, S other_total, const S* other_sums,
             int64_t depth) const {
    if (other_total == 0) return;
    const S highest = total() == 0 ? other_top : std::max(top(), other_top);
    const S share = total() == 0 ? 0 : std::exp(top() - highest);
    const S other_share = std::exp(other_top - highest);
    row[0] = highest;
    row[1] = total() * share + other_total * other_share;
    S* own = sums();
    for (int64_t d = 0; d < depth; ++d)
      own[d] = own[d] * share + other_sums[d] * other_share;
  }

  S* row;
};

// For few queries with many keys. A task takes one part of the keys, for a
// bundle of blocks that have the same queries.
template <typename S>
void ForwardByParts(const Context<S>& context, int64_t bundle, int64_t parts) {
  const Blocks& blocks = context.blocks;
  const int64_t depth = context.args.value_depth;
  const Buffer<S> partials(context, blocks.count() * parts * blocks.lanes(),
                           Partial<S>::kHeader + depth);
  const auto partial = [&](int64_t block, int64_t part, int64_t lane) {
    return Partial<S>{
        partials.Row((block * parts + part) * blocks.lanes() + lane)};
  };
  const auto run = [&](Averager<S>& averager, int64_t index, int64_t part,
                       TileRange tiles) {
    const Block block = blocks.At(index);
    averager.Run(block, tiles);
    for (int64_t i = 0; i < block.lanes; ++i) {
      partial(index, part, i)
          .Merge(averager.top(i), averager.total(i), averager.sums(i), depth);
    }
  };
  ParallelTasks(
      context.workers, blocks.count() / bundle * parts,
      context.BlockCost() * bundle / parts, [&](TaskQueue& tasks) {
        Averager<S> averager(context);
        while (const auto task = tasks.Next()) {
          const int64_t first = *task / parts * bundle;
          const int64_t part = *task % parts;
          const TileRange all = context.visibility.TilesOf(blocks.At(first));
          const auto cut = [&](int64_t i) {
            return all.first + (all.end - all.first) * i / parts;
          };
          const int64_t step = bundle > 1 ? 1 : cut(part + 1) - cut(part);
          for (int64_t tile = cut(part); tile < cut(part + 1); tile += step) {
            for (int64_t i = first; i < first + bundle; ++i)
              run(averager, i, part, {tile, tile + step});
          }
        }
      });

  for (int64_t index = 0; index < blocks.count(); ++index) {
    const Block block = blocks.At(index);
    for (int64_t i = 0; i < block.lanes; ++i) {
      const Partial<S> whole = partial(index, 0, i);
      for (int64_t part = 1; part < parts; ++part) {
        const Partial<S> next = partial(index, part, i);
        whole.Merge(next.top(), next.total(), next.sums(), depth);
      }
      WriteRow(context, block.RowOf(i, context.args), whole.top(),
               whole.total(), whole.sums());
    }
  }
}

}  // namespace

template <typename S>
void AttendForward(const AttentionArgs& args, const Workers& workers) {
  // A part has at least this many keys, so that starting one costs little.
  constexpr int64_t kPartKeys = 256;
  const Context<S> context(args, workers);
  const int64_t count = context.blocks.count();
  const int64_t bundle =
      context.visits_heads_in_turn ? count / args.sides[kBatch] : 1;
  const int64_t parts =
      std::max<int64_t>(1, std::min(2 * Blocks::kEnoughTasks / (count / bundle),
                                    context.blocks.mean_keys() / kPartKeys));
  if (bundle > 1 || (parts > 1 && count < Blocks::kEnoughTasks))
    return ForwardByParts(context, bundle, parts);
  ForwardByBlocks(context);
}

template void AttendForward<float>(const AttentionArgs&, const Workers&);
template void AttendForward<double>(const AttentionArgs&, const Workers&);

}  // namespace tf_where::cpu
