// The gradients of the queries, keys and values, in one pass over the scores.
//
// A block owns its queries, but all blocks of a series add to the same keys.
// They do so in turn, tile by tile, so the sums have one order on any number of
// threads and need no copy for each thread.

#include <algorithm>
#include <atomic>
#include <limits>
#include <optional>
#include <thread>
#include <vector>

#include "tf_ops/attention/cpu/attention.h"
#include "tf_ops/attention/cpu/means.h"

namespace tf_where::cpu {
namespace {

// The gradient of the keys or of the values, while it is being summed.
template <typename S>
class KeySums {
 public:
  KeySums(const Context<S>& context, void* result, int64_t depth)
      : context_(context),
        result_(result),
        rows_(context.args.sides[kBatch] * context.args.kv_heads *
              context.args.sides[kKeys]),
        depth_(depth),
        sums_(static_cast<S*>(result)) {
    if (context.width < int64_t{sizeof(S)}) {
      sums_ = wide_.emplace(rows_ * depth, context.workers.memory).data();
    }
    ForRows([&](int64_t first, int64_t size) {
      std::fill_n(sums_ + first, size, S{0});
    });
  }

  void Add(int64_t row, const S* values) const {
    context_.loops.add(values, depth_, sums_ + row * depth_);
  }
  Prefetcher::Rows TileOf(const Block& block, int64_t tile) const {
    return context_.TileOf(block, tile, sums_, depth_ * int64_t{sizeof(S)});
  }

  void Finish() const {
    if (!wide_) return;
    ForRows([&](int64_t first, int64_t size) {
      context_.loops.round(sums_ + first, size, 1,
                           context_.RowIn(result_, first, 1));
    });
  }

 private:
  template <typename Fn>
  void ForRows(const Fn& fn) const {
    ParallelFor(context_.workers, rows_, depth_ * int64_t{sizeof(S)},
                [&](int64_t begin, int64_t end) {
                  fn(begin * depth_, (end - begin) * depth_);
                });
  }

  const Context<S>& context_;
  void* result_;
  int64_t rows_;
  int64_t depth_;
  S* sums_;
  std::optional<Scratch<S>> wide_;
};

// A block's place in the line of its series.
class Turn {
 public:
  static constexpr int64_t kAllTiles = std::numeric_limits<int64_t>::max();

  // Each counts the tiles to which a block, and all before it, will add no
  // more.
  Turn(const std::atomic<int64_t>* before, std::atomic<int64_t>* own)
      : before_(before), own_(own) {}

  // The block before is running or done, because tasks are taken in order.
  void WaitFor(int64_t tiles) const {
    while (before_ != nullptr &&
           before_->load(std::memory_order_acquire) < tiles) {
      std::this_thread::yield();
    }
  }
  void Pass(int64_t tiles) const {
    own_->store(tiles, std::memory_order_release);
  }

 private:
  const std::atomic<int64_t>* before_;
  std::atomic<int64_t>* own_;
};

template <typename S>
class Differentiator {
 public:
  Differentiator(const Context<S>& context, const Means<S>& means,
                 const KeySums<S>& dkey, const KeySums<S>& dvalue)
      : context_(context),
        args_(context.args),
        all_dkeys_(dkey),
        all_dvalues_(dvalue),
        source_(context, means.data(), /*before_cap=*/true),
        dqueries_(context, args_.depth),
        dkeys_(context, kTileKeys, args_.depth),
        dvalues_(context, kTileKeys, args_.value_depth) {}

  void Run(const Block& block, const Turn& turn) {
    source_.Start(block);
    source_.scorer().prefetcher().Add(
        context_.RowsOf(block, args_.dquery, args_.depth));
    dqueries_.SetPanelsZero(block.lanes);
    const TileRange tiles = context_.visibility.TilesOf(block);
    for (int64_t tile = tiles.first; tile < tiles.end; ++tile) {
      if (source_.LoadTile(tile)) RunTile(block, tile, turn);
    }
    dqueries_.PanelsToRows(block.lanes);
    for (int64_t i = 0; i < block.lanes; ++i) {
      const int64_t row = block.RowOf(i, args_);
      // A bias of -inf may have hidden a NaN from it.
      if (args_.statistics[2 * row + 1] == 0) dqueries_.rows.SetZero(i, 1);
      context_.loops.round(dqueries_.rows.Row(i), args_.depth,
                           static_cast<S>(args_.scale),
                           context_.RowIn(args_.dquery, row, args_.depth));
    }
    turn.WaitFor(Turn::kAllTiles);
    turn.Pass(Turn::kAllTiles);
  }

 private:
  void RunTile(const Block& block, int64_t tile, const Turn& turn) {
    Scorer<S>& scorer = source_.scorer();
    scorer.prefetcher().Add(all_dvalues_.TileOf(block, tile));
    scorer.prefetcher().Add(all_dkeys_.TileOf(block, tile));
    const int64_t keys = scorer.seen_keys();
    dkeys_.SetZero(0, keys);
    dvalues_.SetZero(0, keys);
    source_.ForEachPanel(
        [&](const ScorePanel<S>& panel, int64_t lane, int64_t key) {
          const Matrix<S> weights = {panel.scores, kPanelQueries};
          const Matrix<S>& grads = source_.score_grads();
          scorer.MultiplyPairs(
              panel, PairsIn::kLeft,
              {panel.keys, panel.lanes, args_.value_depth, weights.AsIs(),
               source_.grads().From(lane), dvalues_.From(key), true});
          scorer.MultiplyPairs(
              panel, PairsIn::kLeft,
              {panel.keys, panel.lanes, args_.depth, grads.AsIs(),
               scorer.queries().From(lane), dkeys_.From(key), true});
          scorer.MultiplyPairs(panel, PairsIn::kRight,
                               {args_.depth, panel.keys, panel.lanes,
                                scorer.keys().From(key).Transposed(), grads,
                                dqueries_.Panel(lane), true});
        });

    turn.WaitFor(tile + 1);
    for (int64_t k = 0; k < keys; ++k) {
      const int64_t row = context_.KeyRow(block, scorer.KeyAt(k));
      all_dkeys_.Add(row, dkeys_.Row(k));
      all_dvalues_.Add(row, dvalues_.Row(k));
    }
    turn.Pass(tile + 1);
  }

  const Context<S>& context_;
  const AttentionArgs& args_;
  const KeySums<S>& all_dkeys_;
  const KeySums<S>& all_dvalues_;
  ScoreGrads<S> source_;
  BlockVectors<S> dqueries_;
  Buffer<S> dkeys_;
  Buffer<S> dvalues_;
};

}  // namespace

template <typename S>
void AttendBackward(const AttentionArgs& args, const Workers& workers) {
  const Context<S> context(args, workers);
  const Blocks& blocks = context.blocks;
  const Means<S> means(context);
  const KeySums<S> dkey(context, args.dkey, args.depth);
  const KeySums<S> dvalue(context, args.dvalue, args.value_depth);
  std::pmr::vector<std::atomic<int64_t>> progress(blocks.count(),
                                                  workers.memory);
  // A few series advance side by side. With two for each thread a block seldom
  // waits for its turn, and their keys still stay in the cache.
  const int64_t abreast = int64_t{2} * workers.threads;
  ParallelTasks(
      workers, blocks.count(), 2 * context.BlockCost(), [&](TaskQueue& tasks) {
        Differentiator<S> differentiator(context, means, dkey, dvalue);
        while (const auto task = tasks.Next()) {
          const Blocks::Run run = blocks.RunOf(*task);
          const int64_t index = *task - run.first_block;
          const int64_t first = index / (abreast * run.per_series) * abreast;
          const int64_t width = std::min(abreast, run.series - first);
          const int64_t rest = index - first * run.per_series;
          const Turn turn(rest < width ? nullptr : &progress[*task - width],
                          &progress[*task]);
          differentiator.Run(
              blocks.At(run.first_series + first + rest % width, rest / width),
              turn);
        }
      });
  dkey.Finish();
  dvalue.Finish();
}

template void AttendBackward<float>(const AttentionArgs&, const Workers&);
template void AttendBackward<double>(const AttentionArgs&, const Workers&);

}  // namespace tf_where::cpu
