// One thread's buffers, and the moves between them and the tensors.

#ifndef TF_OPS_REDUCTIONS_CPU_STAGE_H_
#define TF_OPS_REDUCTIONS_CPU_STAGE_H_

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "tf_ops/reductions/cpu/panel.h"
#include "tf_ops/reductions/cpu/problem.h"

namespace tf_where::cpu {

template <typename S>
class Stage {
 public:
  // The arrays are not initialized, since a small call uses little of them.
  explicit Stage(const Problem& problem) : problem_(problem) {}
  ~Stage() { FinishStores(problem_.stores); }

  // The panel for a tile, with no values yet.
  const Panel<S>& Shape(const Tile& tile) {
    const Box& box = tile.box;
    panel_.has_rows = kind_ == Kind::kRows || kind_ == Kind::kInterleavedRows;
    panel_.slices = kind_ == Kind::kShortSlices
                        ? box.inner * RoundUp(box.across, kPadding)
                        : box.slices();
    panel_.pitch =
        RoundUp(panel_.has_rows ? box.along : panel_.slices, kPadding);
    panel_.origin = tile.origin;
    return panel_;
  }

  const Panel<S>& Load(const Tile& tile) {
    Shape(tile);
    NoteUpcoming(tile);
    if (kind_ == Kind::kRows) {
      LoadRows(tile);
    } else if (kind_ == Kind::kColumns) {
      LoadColumns(tile);
    } else {
      LoadTransposed(tile);
    }
    return panel_;
  }

  // Copies out the results of the loaded tile's elements. Those that are not in
  // the panel get `blank`.
  void StoreElements(const Tile& tile, S blank) {
    const Box& box = tile.box;
    const int64_t pitch = panel_.pitch;
    if (kind_ == Kind::kRows) {
      for (int64_t i = 0; i < box.across; ++i) {
        S* row = out_ + i * pitch;
        Fill(row, 0, spans_[i].first, blank);
        Fill(row, spans_[i].last, pitch, blank);
        StoreRun(row, tile.offset + i * box.along, box.along);
      }
    } else if (kind_ == Kind::kColumns) {
      if (panel_.steps < box.along) Fill(temporary_, 0, pitch, blank);
      for (int64_t i = 0, step = 0; i < box.along; ++i) {
        const bool is_in = step < panel_.steps && places_[step] == i;
        StoreRun(is_in ? out_ + step++ * pitch : temporary_,
                 tile.offset + i * problem_.layout.whole().inner, box.inner);
      }
    } else {
      const auto [rows, columns] = MatrixOf(box);
      problem_.transpose(out_, columns, rows, RoundUp(rows, kPadding),
                         temporary_, columns);
      StoreRun(temporary_, tile.offset, box.size());
    }
  }

  // The gradients of a tile's slices, in the panel's order.
  const S* LoadSliceGrads(const Tile& tile) {
    const Box& box = tile.box;
    const bool transposes = AreSlicesTransposed(box);
    S* loaded = transposes ? temporary_ : slice_values_;
    problem_.loops.stage({problem_.At(problem_.args.other, tile.first_slice),
                          nullptr, box.slices()},
                         loaded);
    if (transposes) {
      problem_.transpose(loaded, box.across, box.inner, box.inner,
                         slice_values_, RoundUp(box.across, kPadding));
    }
    return slice_values_;
  }

  // Where the results of slices go, in the panel's order, for `StoreSlices`.
  void* slice_results() { return out_; }

  void StoreSlices(const Tile& tile) {
    const Box& box = tile.box;
    const bool are_positions = GivesPositions(problem_.args.reduction);
    const S* results = out_;
    if (AreSlicesTransposed(box)) {
      ChooseTranspose(are_positions ? sizeof(int64_t) : sizeof(S))(
          out_, box.inner, box.across, RoundUp(box.across, kPadding),
          temporary_, box.inner);
      results = temporary_;
    }
    if (are_positions) {
      std::memcpy(static_cast<int64_t*>(problem_.args.out) + tile.first_slice,
                  results, box.slices() * sizeof(int64_t));
    } else {
      problem_.loops.round(results, problem_.OutAt(tile.first_slice),
                           box.slices());
    }
  }

 private:
  using Kind = Layout::Kind;
  // A transposition may spill. The length also keeps the arrays from sharing
  // their offset in a page, which would make loads wait for unrelated stores.
  static constexpr int64_t kCapacity = kTileElements + 9 * kPadding;

  static void Mark(S* values, int64_t first, int64_t last) {
    if (first >= last) return;
    std::memset(values + first, kUnselectedByte, (last - first) * sizeof(S));
  }

  void NoteUpcoming(const Tile& tile) {
    const ReduceArgs& args = problem_.args;
    const int64_t next =
        std::min(tile.offset + tile.box.size(), args.plan.size - 1);
    const bool follows = tile.box.inner == problem_.layout.whole().inner;
    // Where there is nothing to fetch, the panel itself stands in.
    const auto* idle = reinterpret_cast<const uint8_t*>(values_);
    panel_.upcoming = {
        follows ? problem_.At(args.input, next) : idle,
        follows && problem_.mask_ahead > 0 ? args.mask + next : idle,
        problem_.width};
  }

  bool AreSlicesTransposed(const Box& box) const {
    return kind_ == Kind::kShortSlices && box.inner > 1;
  }
  // The rows and columns of a tile that is to be transposed.
  std::pair<int64_t, int64_t> MatrixOf(const Box& box) const {
    if (kind_ == Kind::kInterleavedRows) return {box.along, box.inner};
    return {box.across, box.along * box.inner};
  }

  // Stages consecutive elements, but for those at either end that the mask
  // rejects. It returns the rest, which it pads to whole vectors.
  Span LoadRun(int64_t offset, int64_t size, S* values, S* grads) {
    const StagingLoops& loops = problem_.loops;
    Span span;
    problem_.ForEachRun(
        offset, size, mask_, [&](int64_t first, const Run& run) {
          if (span.is_empty())
            span.first = span.last = first - first % kPadding;
          Mark(values, span.last, first);
          (problem_.reads_values ? loops.stage : loops.stage_mask)(
              run, values + first);
          if (problem_.has_element_grads) {
            loops.stage({problem_.At(problem_.args.other, offset + first),
                         nullptr, run.size, run.ahead},
                        grads + first);
          }
          span.last = first + run.size;
        });
    Mark(values, span.last, RoundUp(span.last, kPadding));
    return {span.first, RoundUp(span.last, kPadding)};
  }

  void LoadRows(const Tile& tile) {
    for (int64_t i = 0; i < tile.box.across; ++i) {
      spans_[i] =
          LoadRun(tile.offset + i * tile.box.along, tile.box.along,
                  values_ + i * panel_.pitch, grads_ + i * panel_.pitch);
    }
  }

  void LoadColumns(const Tile& tile) {
    panel_.steps = 0;
    for (int64_t i = 0; i < tile.box.along; ++i) {
      const int64_t at = panel_.steps * panel_.pitch;
      const Span span = LoadRun(tile.offset + i * problem_.layout.whole().inner,
                                tile.box.inner, values_ + at, grads_ + at);
      if (span.is_empty()) continue;
      Mark(values_ + at, 0, span.first);
      Mark(values_ + at, span.last, panel_.pitch);
      places_[panel_.steps++] = static_cast<int16_t>(i);
    }
  }

  void LoadTransposed(const Tile& tile) {
    const Box& box = tile.box;
    const auto [rows, columns] = MatrixOf(box);
    const int64_t padded = RoundUp(rows, kPadding);
    const Span span = LoadRun(tile.offset, box.size(), temporary_, out_);
    Mark(temporary_, 0, span.first);
    Mark(temporary_, span.last, padded * columns);
    problem_.transpose(temporary_, padded, columns, columns, values_, padded);
    if (problem_.has_element_grads) {
      problem_.transpose(out_, padded, columns, columns, grads_, padded);
    }
    if (panel_.has_rows) {
      std::fill_n(spans_, box.inner, Span{0, padded});
      return;
    }
    panel_.steps = box.along;
    for (int64_t i = 0; i < box.along; ++i)
      places_[i] = static_cast<int16_t>(i);
  }

  void StoreRun(const S* results, int64_t offset, int64_t size) {
    if (problem_.stores == Stores::kCached) {
      problem_.loops.round(results, problem_.OutAt(offset), size);
      return;
    }
    const auto* bytes = reinterpret_cast<const uint8_t*>(results);
    if (problem_.width < int64_t{sizeof(S)}) {
      problem_.loops.round(results, grads_, size);
      bytes = reinterpret_cast<const uint8_t*>(grads_);
    }
    problem_.Copy(bytes, offset, size);
  }

  alignas(kCacheLine) S values_[kCapacity];
  alignas(kCacheLine) S grads_[kCapacity];
  alignas(kCacheLine) S out_[kCapacity];
  alignas(kCacheLine) S temporary_[kCapacity];
  alignas(kCacheLine) S slice_values_[kMaxColumns + kPadding];
  Span spans_[kMaxRows];
  const Problem& problem_;
  Panel<S> panel_ = {false,   false, 0,       0,      spans_, 0,
                     places_, 0,     values_, grads_, out_,   {}};
  int16_t places_[kTileElements / kPadding];
  uint8_t mask_[kTileElements + MaskReader::kShortRun];
  const Kind kind_ = problem_.layout.kind();
};

}  // namespace tf_where::cpu

#endif  // TF_OPS_REDUCTIONS_CPU_STAGE_H_
