#include "tf_ops/reductions/cpu/reduce.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "tf_ops/common/cpu/scratch.h"
#include "tf_ops/reductions/cpu/folder.h"
#include "tf_ops/reductions/cpu/formula.h"
#include "tf_ops/reductions/cpu/row_runner.h"
#include "tf_ops/reductions/cpu/stage.h"

namespace tf_where::cpu {
namespace {

// The summaries of `kPadding` lanes.
template <typename S>
struct alignas(kCacheLine) SummaryBlock {
  S numbers[kSummaryFields * kPadding];
};

// Takes groups through the steps of a formula, on one thread.
template <typename S>
class Worker {
 public:
  Worker(const Problem& problem, const Formula<S>& formula)
      : stage_(problem),
        folder_(problem),
        folds_(Folder<S>::Serves(problem)),
        layout_(problem.layout),
        args_(problem.args),
        formula_(formula),
        parameters_{args_.reduction, 0, nullptr,
                    layout_.tiles_per_group() == 1} {
    if (!args_.is_gradient && !GivesPositions(args_.reduction)) {
      problem.loops.stage({args_.other, nullptr, 1}, &parameters_.fill);
    }
  }

  int64_t SummaryBlocks(const Tile& first) {
    const Panel<S>& panel = stage_.Shape(first);
    return panel.has_rows ? panel.slices : CeilDiv(panel.slices, kPadding);
  }

  // Of the tiles from `begin` to `end`, in the group that starts with `first`.
  void Summarize(const Tile& first, int64_t begin, int64_t end, S* summaries) {
    if (formula_.summarize == nullptr) return;
    if (folds_) return Fold(first, begin, end, summaries);
    for (int64_t i = begin; i < end; ++i) {
      panel_ = &stage_.Load(layout_.TileOf(first, i));
      if (i > begin && !panel_->has_rows && panel_->steps == 0) continue;
      formula_.summarize(*panel_, args_.reduction, i > begin, summaries);
    }
  }

  void Merge(const Tile& first, const S* later, S* summaries) {
    const Panel<S>& panel = stage_.Shape(first);
    formula_.merge(panel.has_rows, panel.slices, later, summaries);
  }

  void Finish(const Tile& first, const S* summaries) {
    const Panel<S>& panel = stage_.Shape(first);
    formula_.finish(panel.has_rows, panel.slices, parameters_, summaries,
                    stage_.slice_results());
    stage_.StoreSlices(first);
  }

  void Write(const Tile& first, int64_t begin, int64_t end,
             const S* summaries) {
    if (!IsSoftmax(args_.reduction)) {
      parameters_.slice_grads = stage_.LoadSliceGrads(first);
    }
    if (folds_) {
      formula_.write(folder_.Start(first), parameters_, summaries);
      folder_.Round();
      for (int64_t i = begin; i < end; ++i)
        folder_.Spread(layout_.TileOf(first, i));
      return;
    }
    const bool is_loaded =
        parameters_.is_whole && formula_.summarize != nullptr;
    const S blank =
        args_.reduction == Reduction::kLogSoftmax ? parameters_.fill : 0;
    for (int64_t i = begin; i < end; ++i) {
      const Tile tile = layout_.TileOf(first, i);
      formula_.write(is_loaded ? *panel_ : stage_.Load(tile), parameters_,
                     summaries);
      stage_.StoreElements(tile, blank);
    }
  }

 private:
  // A running value of a column takes in about this many rows before it joins
  // the summary. More would add to its rounding error, and fewer to the time.
  static constexpr int64_t kFoldedRows = 128;

  void Fold(const Tile& first, int64_t begin, int64_t end, S* summaries) {
    for (int64_t i = begin; i < end;) {
      const Panel<S>& panel = folder_.Start(first);
      const bool merges = i > begin;
      const int64_t tiles =
          panel.has_rows ? 1
                         : std::max<int64_t>(1, kFoldedRows / first.box.along);
      for (const int64_t last = std::min(end, i + tiles); i < last; ++i) {
        folder_.Fold(layout_.TileOf(first, i));
      }
      formula_.summarize(panel, args_.reduction, merges, summaries);
    }
  }

  Stage<S> stage_;
  Folder<S> folder_;
  const bool folds_;
  const Layout& layout_;
  const ReduceArgs& args_;
  const Formula<S>& formula_;
  Parameters<S> parameters_;
  const Panel<S>* panel_ = nullptr;  // The last that was summarized.
};

// How much work a group is, as bytes moved. Exponentials count as more.
int64_t GroupCost(const Problem& problem) {
  const Layout& layout = problem.layout;
  const bool is_heavy = problem.args.writes_elements() ||
                        problem.args.reduction == Reduction::kLogSumExp;
  return layout.tiles_per_group() * layout.largest_tile().size() *
         SumWidthOf(problem.args.type) * (is_heavy ? 4 : 1);
}

template <typename S>
void ReduceWholeGroups(const Problem& problem, const Formula<S>& formula,
                       const Workers& workers) {
  const Layout& layout = problem.layout;
  const int64_t tiles = layout.tiles_per_group();
  ParallelFor(workers, layout.groups(), GroupCost(problem),
              [&](int64_t begin, int64_t end) {
                Worker<S> worker(problem, formula);
                alignas(kCacheLine) S summaries[kSummaryFields * kMaxColumns];
                const auto run = [&](const Tile& first) {
                  worker.Summarize(first, 0, tiles, summaries);
                  if (formula.write == nullptr)
                    return worker.Finish(first, summaries);
                  worker.Write(first, 0, tiles, summaries);
                };
                RowRunner<S> rows(problem);
                const bool has_short_cut = rows.Serves();
                for (int64_t group = begin; group < end; ++group) {
                  Tile tile = layout.FirstTile(group);
                  if (!has_short_cut) {
                    run(tile);
                    continue;
                  }
                  for (int64_t left = std::exchange(tile.box.across, 1);
                       left > 0; --left) {
                    if (!rows.Run(tile.offset, tile.first_slice)) run(tile);
                    tile.offset += layout.whole().along;
                    ++tile.first_slice;
                  }
                }
              });
}

template <typename S>
void ReduceInChunks(const Problem& problem, const Formula<S>& formula,
                    const Workers& workers) {
  const Layout& layout = problem.layout;
  const int64_t chunks = layout.chunks_per_group();
  const int64_t tiles = layout.tiles_per_group();
  Worker<S> merger(problem, formula);
  const int64_t blocks = merger.SummaryBlocks(layout.FirstTile(0));
  const Scratch<SummaryBlock<S>> scratch(layout.groups() * chunks * blocks,
                                         workers.memory);
  const auto summaries = [&](int64_t group, int64_t chunk) {
    return reinterpret_cast<S*>(&scratch[(group * chunks + chunk) * blocks]);
  };
  // Calls `fn(worker, group, chunk, first tile, end tile)` for each chunk.
  const auto for_each_chunk = [&](const auto& fn) {
    ParallelFor(workers, layout.groups() * chunks, GroupCost(problem) / chunks,
                [&](int64_t begin, int64_t end) {
                  Worker<S> worker(problem, formula);
                  for (int64_t i = begin; i < end; ++i) {
                    const int64_t chunk = i % chunks;
                    fn(worker, i / chunks, chunk, tiles * chunk / chunks,
                       tiles * (chunk + 1) / chunks);
                  }
                });
  };

  if (formula.summarize != nullptr) {
    for_each_chunk([&](Worker<S>& worker, int64_t group, int64_t chunk,
                       int64_t begin, int64_t end) {
      worker.Summarize(layout.FirstTile(group), begin, end,
                       summaries(group, chunk));
    });
    for (int64_t group = 0; group < layout.groups(); ++group) {
      const Tile first = layout.FirstTile(group);
      for (int64_t chunk = 1; chunk < chunks; ++chunk) {
        merger.Merge(first, summaries(group, chunk), summaries(group, 0));
      }
      if (formula.write == nullptr) merger.Finish(first, summaries(group, 0));
    }
  }
  if (formula.write == nullptr) return;
  for_each_chunk([&](Worker<S>& worker, int64_t group, int64_t /*chunk*/,
                     int64_t begin, int64_t end) {
    worker.Write(layout.FirstTile(group), begin, end, summaries(group, 0));
  });
}

template <typename S>
void ReduceAs(const ReduceArgs& args, const Workers& workers) {
  const Formula<S> formula = ChooseFormula<S>(args.reduction, args.is_gradient);
  const Problem problem(args, formula.reads_values);
  if (args.writes_elements()) {
    PreferHugePages(args.out, args.plan.size * problem.width);
  }
  // Enough rows for a few threads gain more from the short cut than from
  // chunks.
  constexpr int64_t kEnoughRows = 16;
  const Layout& layout = problem.layout;
  if (layout.chunks_per_group() == 1 ||
      (layout.groups() >= kEnoughRows && RowRunner<S>(problem).Serves())) {
    ReduceWholeGroups(problem, formula, workers);
  } else {
    ReduceInChunks(problem, formula, workers);
  }
}

void FillEmptySlices(const ReduceArgs& args) {
  if (args.writes_elements()) return;
  const int width = WidthOf(args.type);
  for (uint64_t i = 0; i < args.slices; ++i) {
    if (GivesPositions(args.reduction)) {
      static_cast<int64_t*>(args.out)[i] = -1;
    } else {
      std::memcpy(static_cast<uint8_t*>(args.out) + i * width, args.other,
                  width);
    }
  }
}

}  // namespace

void Reduce(const ReduceArgs& args, const Workers& workers) {
  if (args.is_empty) {
    FillEmptySlices(args);
  } else if (args.type == FloatType::kFloat64) {
    ReduceAs<double>(args, workers);
  } else {
    ReduceAs<float>(args, workers);
  }
}

}  // namespace tf_where::cpu
