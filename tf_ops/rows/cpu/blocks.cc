// A task owns a patch of the result. It packs a block of b that stays in the
// second-level cache. Each strip of a then stays in the first level and meets
// all of the block. A strip is copied only if its rows are not neighbours, or
// need widening, so a selection of rows costs next to nothing.

#include <algorithm>
#include <optional>

#include "tf_ops/common/cpu/convert.h"
#include "tf_ops/common/cpu/scratch.h"
#include "tf_ops/rows/cpu/finisher.h"
#include "tf_ops/rows/cpu/schedules.h"

namespace tf_where::cpu {
namespace {

// A block of b leaves room in a second-level cache of 512 KiB for the strips
// that pass through.
constexpr int64_t kBlockBytes = int64_t{288} << 10;
// With this many rows in a patch, packing takes about 1% of the time.
constexpr int64_t kPatchRows = 1024;
// Smaller patches are made only to give each thread one. Each packs its part of
// both operands, so they stay this large while there is a choice.
constexpr int64_t kGoodRows = 256;
constexpr int64_t kGoodColumns = 64;
constexpr int64_t kLeastRows = 16;
// Up to this many rows, waiting for a block of b would be a real part of its
// time.
constexpr int64_t kLookaheadRows = 256;
// The highest strip of any target.
constexpr int64_t kStripRows = 12;

constexpr Upcoming kNothing = {};

// Whether the tiles read b where it lies. With so few rows, packing would take
// from a tenth to a third of the time.
template <typename S>
bool ReadsInPlace(const Matmul& m, const MatmulLoops<S>& loops) {
  constexpr int64_t kInPlaceRows = 128;
  return m.rows <= kInPlaceRows && m.inner <= kLongestSum &&
         m.b.bits == 8 * sizeof(S) && !m.transposes_b && m.b.picks == nullptr &&
         m.columns >= loops.stream_step;
}

// The height of the blocks in words. They share the inner dimension evenly.
template <typename S>
int64_t StepFor(const Matmul& m, const MatmulLoops<S>& loops) {
  // The first block is not fetched ahead, so it should be a small part.
  constexpr int64_t kInPlaceInner = 64;
  const int64_t most = ReadsInPlace(m, loops) ? kInPlaceInner : kBlockInner;
  const int64_t words = CeilDiv(m.inner, loops.per_word);
  const int64_t step =
      CeilDiv(words, std::max<int64_t>(1, CeilDiv(words, most)));
  return m.b.codes == nullptr ? step : RoundUp(step, kCodeStep);
}

// How the result is cut into patches.
struct Cuts {
  int64_t count() const { return down * across; }

  int64_t rows;
  int64_t columns;
  int64_t down;
  int64_t across;
};

template <typename S>
Cuts CutsFor(const Matmul& m, const MatmulLoops<S>& loops, int64_t threads) {
  // A block that is low may be wide.
  const int64_t widest = kBlockBytes / int64_t{sizeof(S)} /
                         std::max(StepFor(m, loops), kBlockInner / 4);
  const int64_t tile_columns = loops.tile_columns;
  const int64_t tiles = CeilDiv(m.columns, tile_columns);
  int64_t down = CeilDiv(m.rows, kPatchRows);
  int64_t across = CeilDiv(m.columns, widest);
  // Threads end together if they have equal shares, or many patches each.
  while (threads > 1 && down * across < 4 * threads &&
         m.rows / (down + 1) >= kGoodRows)
    ++down;
  while (down * across % threads != 0 && down * across < 8 * threads) {
    const int64_t rows = m.rows / (down + 1);
    const int64_t columns = m.columns / (across + 1);
    if (rows >= (columns >= kGoodColumns ? kGoodRows : kLeastRows)) {
      ++down;
    } else if (columns >= tile_columns) {
      ++across;
    } else {
      break;
    }
  }
  const int64_t rows = CeilDiv(m.rows, down);
  return {rows, CeilDiv(tiles, across) * tile_columns, CeilDiv(m.rows, rows),
          std::min(across, tiles)};
}

// The buffers of one thread, and its work on a patch. Positions along the inner
// dimension are in words.
template <typename S>
class Multiplier {
 public:
  Multiplier(const Matmul& m, const MatmulLoops<S>& loops, const Cuts& cuts,
             const Workers& workers)
      : m_(m),
        loops_(loops),
        finisher_(m, loops, cuts.columns, workers),
        is_in_place_(ReadsInPlace(m, loops)),
        words_(CeilDiv(m.inner, loops.per_word)),
        step_(StepFor(m, loops)),
        keeps_sums_(step_ < words_),
        strip_{nullptr, PitchFor<S>(step_)},
        sums_{nullptr, PitchFor<S>(cuts.columns)},
        panels_{nullptr, RoundUp(step_, 4) * loops.tile_columns + kLine},
        sum_rows_(keeps_sums_ ? cuts.rows : kStripRows),
        memory_(kLine + kStripRows * strip_.pitch + sum_rows_ * sums_.pitch +
                    PanelsFor(cuts.columns) * panels_.distance,
                workers.memory) {
    const uintptr_t to_next_line =
        -reinterpret_cast<uintptr_t>(memory_.data()) % kCacheLine / sizeof(S);
    strip_.data = memory_.data() + to_next_line;
    sums_.data = strip_.Row(kStripRows);
    panels_.data = sums_.Row(sum_rows_);
  }

  void Run(int64_t first, int64_t end, int64_t column, int64_t columns) {
    column_ = column;
    columns_ = columns;
    finisher_.Start(column, columns);
    int64_t k = 0;
    do {
      const int64_t inner = std::min(step_, words_ - k);
      Prepare(k);
      ahead_ = BlockAfter(k + inner, end - first);
      for (int64_t row = first; row < end;) {
        const int64_t rows = loops_.strip_height(end - row);
        const Upcoming upcoming =
            UpcomingFor(row + rows, std::min(end, row + 2 * rows), k, inner);
        RunStrip(row, rows, k, inner, upcoming,
                 sums_.From(keeps_sums_ ? row - first : 0));
        row += rows;
      }
      k += inner;
    } while (k < words_);
  }

 private:
  static constexpr int64_t kLine = kCacheLine / sizeof(S);

  Block BlockAt(int64_t k, int64_t column, int64_t columns) const {
    const int64_t row = k * loops_.per_word;
    return {row, std::min(step_ * loops_.per_word, m_.inner - row), column,
            columns};
  }

  // Tiles read whole vectors, and so perhaps the start of the next row. After
  // the last row of b there is none.
  bool Packs(int64_t k, int64_t columns) const {
    return !is_in_place_ ||
           (k + step_ >= words_ && columns % loops_.stream_step != 0);
  }

  int64_t PanelsFor(int64_t columns) const {
    return Packs(words_, m_.columns) ? columns / loops_.tile_columns : 0;
  }

  // Makes the block at `k` the one that strips meet.
  void Prepare(int64_t k) {
    if (!Packs(k, columns_)) {
      block_ = {const_cast<S*>(m_.b.At<S>(k, column_)),
                m_.b.pitch / int64_t{sizeof(S)}};
      distance_ = loops_.tile_columns;
      return;
    }
    (m_.transposes_b ? loops_.pack_transposed : loops_.pack)(
        m_.b, BlockAt(k, column_, columns_), panels_);
    block_ = {panels_.data, loops_.tile_columns};
    distance_ = panels_.distance;
  }

  void RunStrip(int64_t row, int64_t rows, int64_t k, int64_t inner,
                const Upcoming& upcoming, const Matrix<S>& sums) {
    const Matrix<S> result = SumsInResult(row, rows);
    const int64_t panels =
        result.data == nullptr ? 0 : columns_ / loops_.tile_columns;
    const int64_t direct = panels * loops_.tile_columns;
    const Strided<S> strip = Strip(row, rows, k, inner);
    loops_.multiply(
        {rows, inner, direct, strip, block_, result, k > 0 || m_.adds},
        distance_, upcoming, ahead_);
    if (direct < columns_) {
      loops_.multiply({rows,
                       inner,
                       columns_ - direct,
                       strip,
                       {block_.data + panels * distance_, block_.pitch},
                       sums,
                       k > 0},
                      distance_, direct == 0 ? upcoming : kNothing, ahead_);
    }
    if (k + inner < words_) return;
    finisher_.Finish(row, rows, 0, direct, result);
    finisher_.Finish(row, rows, direct, columns_ - direct, sums);
  }

  // The block from `k` on, or else the first of the patch to the right.
  Lookahead BlockAfter(int64_t k, int64_t rows) const {
    const int64_t column = k < words_ ? column_ : column_ + columns_;
    const Block next = BlockAt(k < words_ ? k : 0, column,
                               std::min(columns_, m_.columns - column));
    const int64_t steps = CeilDiv(rows, loops_.tile_rows) * step_ *
                          (columns_ / loops_.tile_columns);
    if (rows > kLookaheadRows || m_.b.picks != nullptr || steps == 0 ||
        next.columns == 0 || next.inner == 0)
      return {};
    const Weights& b = m_.b;
    const bool flips = m_.transposes_b;
    const int64_t height = (flips ? next.columns : next.inner) >> b.row_shift;
    Lookahead ahead = {flips ? b.At(column, next.row) : b.At(next.row, column)};
    ahead.pitch = b.pitch;
    ahead.end = height * b.pitch;
    ahead.width = b.Bytes(flips ? next.inner : next.columns);
    // A little early, since each row's last step is a short one.
    ahead.step = std::min<int64_t>(
        kCacheLine, CeilDiv(5 * height * ahead.width, 4 * steps));
    return ahead;
  }

  // Some rows of an operand, or null unless a tile can use them where they lie.
  static Matrix<S> InPlace(const Rows& operand, int64_t row, int64_t rows,
                           int64_t column) {
    // At a multiple of this distance, rows crowd into few sets of the cache.
    constexpr int64_t kCrowded = 2048 / sizeof(S);
    const bool fits =
        WidthOf(operand.type) == sizeof(S) && operand.pitch % kCrowded != 0 &&
        operand.Pick(row + rows - 1) - operand.Pick(row) == rows - 1;
    return {fits ? reinterpret_cast<S*>(operand.At(row, column)) : nullptr,
            operand.pitch};
  }

  // Null unless whole panels are summed in the result.
  Matrix<S> SumsInResult(int64_t row, int64_t rows) const {
    // Another thread's patch is so near that each block would take its lines.
    const bool is_crowded = m_.rows <= kLookaheadRows;
    // The order of the additions would depend on where the strips begin.
    const bool would_vary = m_.adds && m_.c.picks != nullptr;
    if (keeps_sums_ && (is_crowded || would_vary)) return {};
    return InPlace(m_.c, row, rows, column_);
  }

  Strided<S> Strip(int64_t row, int64_t rows, int64_t k, int64_t inner) const {
    if (const Matrix<S> own = InPlace(m_.a, row, rows, k); own.data != nullptr)
      return own.AsIs();
    for (int64_t i = 0; i < rows; ++i)
      CopyWords(m_.a, widen_a_, row + i, k, inner, strip_.Row(i));
    return strip_.AsIs();
  }

  // What the next strip reads and writes.
  Upcoming UpcomingFor(int64_t begin, int64_t end, int64_t k,
                       int64_t inner) const {
    Upcoming upcoming;
    for (int64_t i = begin; i < end; ++i) {
      upcoming.Add(m_.a.At(i, k), inner * WidthOf(m_.a.type));
      const bool is_last = k + inner == words_;
      if (is_last || SumsInResult(begin, end - begin).data != nullptr)
        upcoming.Add(m_.c.At(i, column_), columns_ * WidthOf(m_.c.type));
      if (is_last && m_.slopes != nullptr)
        upcoming.Add(finisher_.SlopesAt(i, column_),
                     columns_ * WidthOf(m_.c.type));
    }
    return upcoming;
  }

  const Matmul& m_;
  const MatmulLoops<S>& loops_;
  const decltype(Conversions<S>::widen) widen_a_ =
      ChooseConversions<S>(m_.a.type).widen;
  Finisher<S> finisher_;
  bool is_in_place_;
  int64_t words_;
  int64_t step_;
  bool keeps_sums_;  // Of the whole patch, and not only of one strip.
  Matrix<S> strip_;
  Matrix<S> sums_;
  Panels<S> panels_;
  int64_t sum_rows_;
  Scratch<S> memory_;
  // The first panel of the current block, and how far off the next one is.
  Matrix<S> block_ = {};
  int64_t distance_ = 0;
  Lookahead ahead_;
  // The patch.
  int64_t column_ = 0;
  int64_t columns_ = 0;
};

}  // namespace

template <typename S>
void MultiplyByBlocks(const Matmul& m, const MatmulLoops<S>& loops,
                      const Workers& workers, const Chore& chore) {
  const int64_t cost = CostOf(m);
  const Cuts cuts = CutsFor(m, loops, ThreadsFor(workers, cost));
  const int64_t parts = CeilDiv(chore.bytes, kChoreBytes);
  const int64_t count = cuts.count() + parts;
  const int64_t tiles = CeilDiv(m.columns, loops.tile_columns);
  const auto edge = [&](int64_t i) {
    return std::min(m.columns, i * tiles / cuts.across * loops.tile_columns);
  };
  ParallelTasks(
      workers, count, (cost + chore.bytes) / count, [&](TaskQueue& tasks) {
        std::optional<Multiplier<S>> multiplier;
        while (const auto task = tasks.Next()) {
          if (*task >= cuts.count()) {
            chore.run(*task - cuts.count(), parts);
            continue;
          }
          if (!multiplier) multiplier.emplace(m, loops, cuts, workers);
          const int64_t row = *task / cuts.across * cuts.rows;
          const int64_t column = edge(*task % cuts.across);
          multiplier->Run(row, std::min(row + cuts.rows, m.rows), column,
                          edge(*task % cuts.across + 1) - column);
        }
      });
}

template void MultiplyByBlocks(const Matmul&, const MatmulLoops<float>&,
                               const Workers&, const Chore&);
template void MultiplyByBlocks(const Matmul&, const MatmulLoops<double>&,
                               const Workers&, const Chore&);

}  // namespace tf_where::cpu
