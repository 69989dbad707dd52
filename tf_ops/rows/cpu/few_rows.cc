// With few rows, reading b is all the work, so b is read once, where it lies. A
// task has some columns, and a slab of the inner dimension.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>

#include "tf_ops/common/cpu/convert.h"
#include "tf_ops/common/cpu/scratch.h"
#include "tf_ops/rows/cpu/finisher.h"
#include "tf_ops/rows/cpu/schedules.h"

namespace tf_where::cpu {
namespace {

// Half of each row of b is much slower to read than half of its rows. So where
// b is streamed, tasks share its rows, and their sums are added at the end.
int64_t SlabsFor(const Matmul& m) {
  constexpr int64_t kMostTasks = 16;
  constexpr int64_t kLeastElements = 48 << 10;
  // Each slab's sums move to another core. So a third slab needs more rows than
  // the second.
  constexpr int64_t kLeastInner = 64;
  constexpr int64_t kGoodInner = 256;
  if (m.transposes_b || m.b.picks != nullptr) return 1;
  const int64_t most = std::min(
      {kMostTasks / CeilDiv(m.columns, kStreamColumns), m.inner / kLeastInner,
       std::max<int64_t>(2, m.inner / kGoodInner),
       m.inner * m.columns / kLeastElements});
  int64_t slabs = 1;
  while (2 * slabs <= most) slabs *= 2;
  return slabs;
}

// How many columns a task has: a multiple of any tile's.
int64_t WidthFor(const Matmul& m, int64_t slabs, int64_t threads) {
  constexpr int64_t kStep = 64;
  // Dot products lose nothing in small parts, with which threads end together.
  const int64_t wanted =
      m.transposes_b && threads > 1 ? 4 * threads : CeilDiv(threads, slabs);
  const int64_t parts = std::max(wanted, CeilDiv(m.columns, kStreamColumns));
  return RoundUp(CeilDiv(m.columns, parts), kStep);
}

template <typename S>
class FewRowProduct {
 public:
  FewRowProduct(const Matmul& m, const MatmulLoops<S>& loops,
                const Workers& workers)
      : m_(m),
        loops_(loops),
        workers_(workers),
        slabs_(SlabsFor(m)),
        width_(WidthFor(m, slabs_, ThreadsFor(workers, CostOf(m)))),
        words_(CeilDiv(m.inner, loops.per_word)),
        a_{nullptr, PitchFor<S>(RoundUp(words_, kCodeStep))},
        shares_{nullptr, PitchFor<S>(m.columns)},
        memory_(m.rows * (a_.pitch + (slabs_ > 1 ? slabs_ : 0) * shares_.pitch),
                workers.memory) {
    a_.data = memory_.data();
    shares_.data = a_.Row(m.rows);
    const auto widen = ChooseConversions<S>(m.a.type).widen;
    for (int64_t i = 0; i < m.rows; ++i) {
      CopyWords(m.a, widen, i, 0, words_, a_.Row(i));
      std::fill(a_.Row(i) + words_, a_.Row(i + 1), S{0});
    }
  }

  // A stream of codes takes the zeros from its sums, so those must be finite.
  bool IsSafe() const {
    constexpr S kLargest = 1e30;
    if (m_.b.codes == nullptr || m_.integers != nullptr) return true;
    int others = 0;
    for (const S* at = a_.data; at < a_.Row(m_.rows); ++at)
      others |= std::abs(*at) <= kLargest ? 0 : 1;
    return others == 0;
  }

  void Run() const {
    const int64_t count = CeilDiv(m_.columns, width_) * slabs_;
    ParallelFor(workers_, count, CostOf(m_) / count + 1,
                [&](int64_t begin, int64_t end) { RunTasks(begin, end); });
    if (slabs_ == 1) return;
    for (int64_t i = m_.rows; i < slabs_ * m_.rows; ++i)
      loops_.add(shares_.Row(i), m_.columns, shares_.Row(i % m_.rows));
    Finisher<S> finisher(m_, loops_, m_.columns, workers_);
    finisher.Start(0, m_.columns);
    finisher.Finish(0, m_.rows, 0, m_.columns, shares_);
  }

 private:
  void RunTasks(int64_t begin, int64_t end) const {
    // Beside another thread's sums, these would keep losing their cache lines.
    const int64_t height = m_.rows <= 4 ? m_.rows : RoundUp(m_.rows, 4);
    const int64_t pitch = PitchFor<S>(width_);
    const Scratch<S> own(height * pitch, workers_.memory);
    const Matrix<S> sums = {own.data(), pitch};
    std::optional<Finisher<S>> finisher;
    if (slabs_ == 1) finisher.emplace(m_, loops_, width_, workers_);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t slab = task % slabs_;
      const int64_t column = task / slabs_ * width_;
      const int64_t columns = std::min(width_, m_.columns - column);
      std::fill_n(sums.data, height * pitch, S{0});
      Sum(slab,
          {{0, m_.inner, column, columns}, m_.rows, {a_.data, a_.pitch}, sums});
      if (finisher) {
        finisher->Start(column, columns);
        finisher->Finish(0, m_.rows, 0, columns, sums);
        continue;
      }
      for (int64_t i = 0; i < m_.rows; ++i) {
        std::copy_n(sums.Row(i), RoundUp(columns, kCacheLine / sizeof(S)),
                    shares_.Row(slab * m_.rows + i) + column);
      }
    }
  }

  void Sum(int64_t slab, const FewRows<S>& all) const {
    if (m_.transposes_b) return loops_.dots(m_.b, all);
    const int64_t streams = StreamedRows() / kStreamRows;
    const auto edge = [&](int64_t i) {
      return streams * i / slabs_ * kStreamRows;
    };
    FewRows<S> part = all;
    part.row = edge(slab);
    part.inner = edge(slab + 1) - part.row;
    loops_.stream(m_.b, part);
    if (slab + 1 == slabs_ && edge(slabs_) < m_.inner)
      AddPacked(all, edge(slabs_));
  }

  // A stream reads whole vectors, and so perhaps the start of the next row. The
  // last rows are packed for that reason, in every task alike, and so are
  // chosen rows.
  int64_t StreamedRows() const {
    const int64_t excess = m_.b.Bytes(RoundUp(m_.columns, loops_.stream_step)) -
                           m_.b.Bytes(m_.columns);
    const int64_t safe = m_.inner - CeilDiv(excess, m_.b.pitch);
    return m_.b.picks == nullptr ? std::max<int64_t>(safe, 0) : 0;
  }

  // Adds the product with the rows of b from `first` on.
  void AddPacked(const FewRows<S>& p, int64_t first) const {
    const int64_t width = loops_.tile_columns;
    const Scratch<S> panel(kBlockInner * width, workers_.memory);
    const Upcoming nothing = {};
    Lookahead none;
    for (int64_t j = 0; j < p.columns; j += width) {
      for (int64_t k = first; k < m_.inner; k += kBlockInner) {
        const Block block = {k, std::min(kBlockInner, m_.inner - k),
                             p.column + j, std::min(width, p.columns - j)};
        loops_.pack(m_.b, block, {panel.data(), 0});
        loops_.multiply({m_.rows,
                         CeilDiv(block.inner, loops_.per_word),
                         block.columns,
                         {a_.data + k / loops_.per_word, a_.pitch, 1},
                         {panel.data(), width},
                         {p.sums.data + j, p.sums.pitch},
                         true},
                        0, nothing, none);
      }
    }
  }

  const Matmul& m_;
  const MatmulLoops<S>& loops_;
  const Workers& workers_;
  int64_t slabs_;
  int64_t width_;
  int64_t words_;
  Matrix<S> a_;
  Matrix<S> shares_;  // The rows of each slab's sums, if there are several.
  Scratch<S> memory_;
};

}  // namespace

template <typename S>
bool MultiplyFewRows(const Matmul& m, const MatmulLoops<S>& loops,
                     const Workers& workers) {
  const FewRowProduct<S> product(m, loops, workers);
  if (!product.IsSafe()) return false;
  product.Run();
  return true;
}

template bool MultiplyFewRows(const Matmul&, const MatmulLoops<float>&,
                              const Workers&);
template bool MultiplyFewRows(const Matmul&, const MatmulLoops<double>&,
                              const Workers&);

}  // namespace tf_where::cpu
