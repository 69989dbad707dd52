// A task owns a patch of the result.
//
// With many rows, it packs a block of b that stays in the second-level cache.
// Each strip of a then stays in the first level and meets all of the block. A
// strip is copied only if its rows are not neighbours, or need widening, so a
// selection of rows costs next to nothing. With few rows, reading b is all the
// work, so b is read once, where it lies.

#include "tf_ops/rows/cpu/matmul.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "tf_ops/common/cpu/convert.h"
#include "tf_ops/common/cpu/scratch.h"
#include "tf_ops/rows/cpu/activation.h"
#include "tf_ops/rows/cpu/matmul_loops.h"

namespace tf_where::cpu {
namespace {

// A block of b leaves room in a second-level cache of 512 KiB for the strips
// that pass through. It is at most this high, so that a strip fits the first.
constexpr int64_t kBlockBytes = int64_t{288} << 10;
constexpr int64_t kBlockInner = 384;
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
static_assert(kFewRows <= kStripRows && kFewRows < kLeastRows);

// The sums of such a patch stay in the cache, and each stream is long.
constexpr int64_t kStreamColumns = 4096;

// A part of a chore is short beside the time that a thread takes to wake.
constexpr int64_t kChoreBytes = int64_t{128} << 10;

constexpr Upcoming kNothing = {};

// Whether b is read where it lies. Those loops add up short blocks, which would
// round a very long sum too often.
bool IsFew(const Matmul& m) {
  constexpr int64_t kLongestSum = 32768;
  return m.rows <= kFewRows && m.inner <= kLongestSum;
}

// The height of the blocks, which share the inner dimension evenly.
int64_t StepFor(const Matmul& m) {
  return CeilDiv(m.inner, std::max<int64_t>(1, CeilDiv(m.inner, kBlockInner)));
}

// Half of each row of b is much slower to read than half of its rows. So where
// b is streamed, tasks share its rows, and their sums are added at the end.
int64_t SlabsFor(const Matmul& m) {
  constexpr int64_t kMostTasks = 16;
  constexpr int64_t kLeastInner = 64;
  constexpr int64_t kLeastElements = 48 << 10;
  if (!IsFew(m) || m.transposes_b || m.b.picks != nullptr || m.rows == 0)
    return 1;
  const int64_t most = std::min(
      {kMostTasks / std::max<int64_t>(1, CeilDiv(m.columns, kStreamColumns)),
       m.inner / kLeastInner, m.inner * m.columns / kLeastElements});
  int64_t slabs = 1;
  while (2 * slabs <= most) slabs *= 2;
  return slabs;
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
Cuts CutsFor(const Matmul& m, int64_t tile_columns, int64_t threads) {
  const bool is_few = IsFew(m);
  // A block that is low may be wide.
  const int64_t block_columns =
      kBlockBytes / int64_t{sizeof(S)} / std::max(StepFor(m), kBlockInner / 4);
  const int64_t widest = is_few ? kStreamColumns : block_columns;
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

// The buffers of one thread, and its work on a patch.
template <typename S>
class Multiplier {
 public:
  Multiplier(const Matmul& m, const MatmulLoops<S>& loops, const Cuts& cuts,
             const Workers& workers)
      : m_(m),
        loops_(loops),
        is_few_(IsFew(m)),
        step_(StepFor(m)),
        keeps_sums_(is_few_ || step_ < m.inner),
        strip_{nullptr, PitchFor<S>(is_few_ ? m.inner : step_)},
        sums_{nullptr, PitchFor<S>(cuts.columns)},
        panels_{nullptr, RoundUp(step_, 4) * loops.tile_columns + kLine},
        sizes_{(is_few_ ? m.rows : kStripRows) * strip_.pitch,
               (keeps_sums_ && !is_few_ ? cuts.rows : kStripRows) * sums_.pitch,
               (is_few_ ? 1 : cuts.columns / loops.tile_columns) *
                   panels_.distance},
        memory_(sizes_[0] + sizes_[1] + sizes_[2] + 2 * sums_.pitch + kLine,
                workers.memory) {
    S* next = memory_.data();
    const uintptr_t to_next_line =
        -reinterpret_cast<uintptr_t>(next) % kCacheLine / sizeof(S);
    next += to_next_line;
    const auto take = [&](int64_t size) {
      return std::exchange(next, next + size);
    };
    strip_.data = take(sizes_[0]);
    sums_.data = take(sizes_[1]);
    panels_.data = take(sizes_[2]);
    bias_ = take(sums_.pitch);
    slopes_ = take(sums_.pitch);
    if (!is_few_) return;
    std::fill_n(strip_.data, sizes_[0], S{0});
    for (int64_t i = 0; i < m.rows; ++i)
      widen_a_(m.a.At(i), m.inner, 1, strip_.Row(i));
  }

  void Run(int64_t row, int64_t rows, int64_t column, int64_t columns) {
    Start(column, columns);
    if (!is_few_) return RunBlocks(row, row + rows);
    if (m_.transposes_b) {
      loops_.dots({rows,
                   m_.inner,
                   columns,
                   strip_.AsIs(),
                   {m_.b.At(column), m_.b.pitch},
                   sums_,
                   false});
    } else {
      RunStreams(0, 1);
    }
    Finish(0, rows, 0, columns, sums_);
  }

  // Writes one slab's share of a patch. `shares` has rows for each slab.
  void RunSlab(int64_t slab, int64_t slabs, int64_t column, int64_t columns,
               const Matrix<S>& shares) {
    Start(column, columns);
    RunStreams(slab, slabs);
    for (int64_t i = 0; i < m_.rows; ++i)
      std::copy_n(sums_.Row(i), columns,
                  shares.Row(slab * m_.rows + i) + column);
  }

  void AddSlabs(int64_t slabs, int64_t column, int64_t columns,
                const Matrix<S>& shares) {
    Start(column, columns);
    for (int64_t i = 0; i < slabs * m_.rows; ++i)
      loops_.add(shares.Row(i) + column, columns, sums_.Row(i % m_.rows));
    Finish(0, m_.rows, 0, columns, sums_);
  }

 private:
  static constexpr int64_t kLine = kCacheLine / sizeof(S);

  void Start(int64_t column, int64_t columns) {
    column_ = column;
    columns_ = columns;
    if (m_.bias != nullptr) {
      std::fill_n(bias_, sums_.pitch, S{0});
      for_c_.widen(Rows{m_.bias, m_.c.type, 0}.At(0, column), columns, 1,
                   bias_);
    }
    if (is_few_)
      std::fill_n(sums_.data, RoundUp(m_.rows, 4) * sums_.pitch, S{0});
  }

  void RunBlocks(int64_t first, int64_t end) {
    const int64_t width = loops_.tile_columns;
    int64_t k = 0;
    do {
      const int64_t inner = std::min(step_, m_.inner - k);
      (m_.transposes_b ? loops_.pack_transposed : loops_.pack)(
          m_.b, k, inner, column_, columns_, panels_);
      ahead_ = BlockAfter(k + inner, end - first);
      for (int64_t row = first; row < end;) {
        const int64_t rows = loops_.strip_height(end - row);
        // Whole panels are summed in the result, if that is laid out to allow
        // it.
        const Matrix<S> result = InPlace(m_.c, row, rows, column_);
        const int64_t direct =
            result.data == nullptr ? 0 : columns_ / width * width;
        const Matrix<S> sums = sums_.From(keeps_sums_ ? row - first : 0);
        const Strided<S> strip = Strip(row, rows, k, inner);
        const Upcoming upcoming =
            UpcomingFor(row + rows, std::min(end, row + 2 * rows), k, inner);
        loops_.multiply({rows,
                         inner,
                         direct,
                         strip,
                         {panels_.data, width},
                         result,
                         k > 0 || m_.adds},
                        panels_.distance, upcoming, ahead_);
        if (direct < columns_) {
          loops_.multiply(
              {rows,
               inner,
               columns_ - direct,
               strip,
               {panels_.data + direct / width * panels_.distance, width},
               sums,
               k > 0},
              panels_.distance, direct == 0 ? upcoming : kNothing, ahead_);
        }
        if (k + inner == m_.inner) {
          Finish(row, rows, 0, direct, result);
          Finish(row, rows, direct, columns_ - direct, sums);
        }
        row += rows;
      }
      k += inner;
    } while (k < m_.inner);
  }

  // The block from `k` on, or else the first of the patch to the right.
  Lookahead BlockAfter(int64_t k, int64_t rows) const {
    const int64_t column = k < m_.inner ? column_ : column_ + columns_;
    const int64_t columns = std::min(columns_, m_.columns - column);
    const int64_t tiles =
        rows / loops_.tile_rows * (columns_ / loops_.tile_columns);
    if (rows > kLookaheadRows || m_.b.picks != nullptr || tiles == 0 ||
        columns == 0 || m_.inner == 0)
      return {};
    k = k < m_.inner ? k : 0;
    const int64_t inner = std::min(step_, m_.inner - k);
    const int64_t bytes = WidthOf(m_.b.type);
    const bool flips = m_.transposes_b;
    Lookahead ahead = {flips ? m_.b.At(column, k) : m_.b.At(k, column)};
    ahead.pitch = m_.b.pitch * bytes;
    ahead.end = (flips ? columns : inner) * ahead.pitch;
    ahead.width = (flips ? inner : columns) * bytes;
    // The last tiles may be low, and take no steps.
    ahead.step =
        std::min<int64_t>(kCacheLine, CeilDiv(5 * columns * bytes, 4 * tiles));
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

  Strided<S> Strip(int64_t row, int64_t rows, int64_t k, int64_t inner) const {
    if (const Matrix<S> own = InPlace(m_.a, row, rows, k); own.data != nullptr)
      return own.AsIs();
    for (int64_t i = 0; i < rows; ++i)
      widen_a_(m_.a.At(row + i, k), inner, 1, strip_.Row(i));
    return strip_.AsIs();
  }

  // What the next strip reads and writes.
  Upcoming UpcomingFor(int64_t begin, int64_t end, int64_t k,
                       int64_t inner) const {
    Upcoming upcoming;
    for (int64_t i = begin; i < end; ++i) {
      upcoming.Add(m_.a.At(i, k), inner * WidthOf(m_.a.type));
      const bool is_last = k + inner == m_.inner;
      if (is_last || InPlace(m_.c, begin, end - begin, 0).data != nullptr)
        upcoming.Add(m_.c.At(i, column_), columns_ * WidthOf(m_.c.type));
      if (is_last && m_.slopes != nullptr)
        upcoming.Add(SlopesAt(i, column_), columns_ * WidthOf(m_.c.type));
    }
    return upcoming;
  }

  // A stream reads whole vectors, and so perhaps the start of the next row. The
  // last rows are packed for that reason, in every patch alike, and so are
  // chosen rows.
  void RunStreams(int64_t slab, int64_t slabs) {
    const int64_t padded = RoundUp(columns_, loops_.lanes);
    const int64_t safe =
        m_.inner -
        CeilDiv(RoundUp(m_.columns, loops_.lanes) - m_.columns, m_.b.pitch);
    const int64_t first = m_.b.picks != nullptr || safe < 0
                              ? 0
                              : safe / kStreamRows * kStreamRows;
    const auto edge = [&](int64_t i) {
      return first / kStreamRows * i / slabs * kStreamRows;
    };
    loops_.stream({m_.rows,
                   edge(slab + 1) - edge(slab),
                   padded,
                   {strip_.data + edge(slab), strip_.pitch, 1},
                   {m_.b.At(edge(slab), column_), m_.b.pitch},
                   sums_,
                   true});
    if (slab + 1 < slabs) return;
    const int64_t width = loops_.tile_columns;
    for (int64_t j = 0; j < columns_; j += width) {
      for (int64_t k = first; k < m_.inner; k += step_) {
        const int64_t inner = std::min(step_, m_.inner - k);
        const int64_t columns = std::min(width, columns_ - j);
        loops_.pack(m_.b, k, inner, column_ + j, columns, panels_);
        loops_.multiply({m_.rows,
                         inner,
                         columns,
                         {strip_.data + k, strip_.pitch, 1},
                         {panels_.data, width},
                         {sums_.data + j, sums_.pitch},
                         true},
                        0, kNothing, ahead_);
      }
    }
  }

  uint8_t* SlopesAt(int64_t row, int64_t column) const {
    return Rows{m_.slopes, m_.c.type, m_.c.pitch, m_.c.picks}.At(row, column);
  }

  // Adds the bias to `size` columns of the patch from `first` on, applies the
  // activation, and stores what is not in its place yet.
  void Finish(int64_t row, int64_t rows, int64_t first, int64_t size,
              const Matrix<S>& sums) const {
    const bool is_bare = m_.bias == nullptr && m_.slopes == nullptr &&
                         m_.activation == Activation::kNone;
    for (int64_t i = 0; i < rows && size > 0; ++i) {
      void* result = m_.c.At(row + i, column_ + first);
      void* slopes =
          m_.slopes == nullptr ? nullptr : SlopesAt(row + i, column_ + first);
      const bool is_placed = result == sums.Row(i);
      if (!is_bare) {
        activate_(
            sums.Row(i), size, m_.bias == nullptr ? nullptr : bias_ + first,
            is_placed || slopes == nullptr ? static_cast<S*>(slopes) : slopes_);
      }
      if (is_placed) continue;
      if (m_.adds) {
        const auto* before = static_cast<const S*>(result);
        loops_.add(before, size, sums.Row(i));
      }
      for_c_.round(sums.Row(i), size, 1, result);
      if (slopes == nullptr) continue;
      if (const S scale = SlopeScale(m_.c.type); scale != 1) {
        for (int64_t j = 0; j < size; ++j) slopes_[j] *= scale;
      }
      for_c_.round(slopes_, size, 1, slopes);
    }
  }

  const Matmul& m_;
  const MatmulLoops<S>& loops_;
  const decltype(Conversions<S>::widen) widen_a_ =
      ChooseConversions<S>(m_.a.type).widen;
  const Conversions<S> for_c_ = ChooseConversions<S>(m_.c.type);
  const ActivateFn<S> activate_ = ChooseActivation<S>(m_.activation);
  bool is_few_;
  int64_t step_;     // Along the inner dimension.
  bool keeps_sums_;  // Of the whole patch, and not only of one strip.
  Matrix<S> strip_;
  Matrix<S> sums_;
  Panels<S> panels_;
  int64_t sizes_[3];
  Scratch<S> memory_;
  S* bias_ = nullptr;
  S* slopes_ = nullptr;
  Lookahead ahead_;
  // The patch.
  int64_t column_ = 0;
  int64_t columns_ = 0;
};

}  // namespace

template <typename S>
void Multiply(const Matmul& m, const Workers& workers, const Chore& chore) {
  const MatmulLoops<S> loops = ChooseMatmulLoops<S>(m.b.type);
  const int64_t width = loops.tile_columns;
  const bool is_empty = m.rows == 0 || m.columns == 0;
  // In the bytes that could be moved in that time, where reading b counts too.
  // A thread that wakes late delays a whole patch, so this is on the low side.
  const int64_t cost =
      is_empty ? 0 : (m.rows + 6) * (m.inner + 16) * m.columns / 4;
  const int64_t slabs = SlabsFor(m);
  const int64_t threads = CeilDiv(ThreadsFor(workers, cost), slabs);
  const Cuts cuts = is_empty ? Cuts{} : CutsFor<S>(m, width, threads);
  const int64_t products = cuts.count() * slabs;
  const int64_t parts = CeilDiv(chore.bytes, kChoreBytes);
  const int64_t count = products + parts;
  if (count == 0) return;
  const int64_t tiles = CeilDiv(m.columns, width);
  const auto edge = [&](int64_t i) {
    return std::min(m.columns, i * tiles / cuts.across * width);
  };
  std::optional<Scratch<S>> memory;
  Matrix<S> shares = {nullptr, PitchFor<S>(m.columns)};
  if (slabs > 1)
    shares.data =
        memory.emplace(slabs * m.rows * shares.pitch, workers.memory).data();
  ParallelTasks(
      workers, count, (cost + chore.bytes) / count, [&](TaskQueue& tasks) {
        std::optional<Multiplier<S>> multiplier;
        while (const auto task = tasks.Next()) {
          if (*task >= products) {
            chore.run(*task - products, parts);
            continue;
          }
          if (!multiplier) multiplier.emplace(m, loops, cuts, workers);
          const int64_t down = *task / cuts.across;
          const int64_t column = edge(*task % cuts.across);
          const int64_t columns = edge(*task % cuts.across + 1) - column;
          if (slabs > 1) {
            multiplier->RunSlab(down, slabs, column, columns, shares);
          } else {
            const int64_t row = down * cuts.rows;
            multiplier->Run(row, std::min(cuts.rows, m.rows - row), column,
                            columns);
          }
        }
      });
  if (slabs == 1) return;
  Multiplier<S> last(m, loops, cuts, workers);
  for (int64_t i = 0; i < cuts.across; ++i)
    last.AddSlabs(slabs, edge(i), edge(i + 1) - edge(i), shares);
}

template void Multiply<float>(const Matmul&, const Workers&, const Chore&);
template void Multiply<double>(const Matmul&, const Workers&, const Chore&);

}  // namespace tf_where::cpu
