// The short cut for the cheapest functions, whose time is that of the memory.
// It folds values as it reads them, and spreads a sum's gradient as it writes.

#ifndef TF_OPS_REDUCTIONS_CPU_FOLDER_H_
#define TF_OPS_REDUCTIONS_CPU_FOLDER_H_

#include <cstdint>

#include "tf_ops/reductions/cpu/panel.h"
#include "tf_ops/reductions/cpu/problem.h"

namespace tf_where::cpu {

template <typename S>
class Folder {
 public:
  static bool Serves(const Problem& problem) {
    const Layout::Kind kind = problem.layout.kind();
    return IsCheap(problem.args) &&
           (kind == Layout::Kind::kRows || kind == Layout::Kind::kColumns);
  }

  explicit Folder(const Problem& problem) : problem_(problem) {}

  // A panel of one step, into which nothing is folded yet.
  const Panel<S>& Start(const Tile& tile) {
    panel_.slices = tile.box.slices();
    panel_.pitch = has_rows_ ? kPadding : RoundUp(panel_.slices, kPadding);
    size_ = has_rows_ ? panel_.slices * kPadding : panel_.pitch;
    if (has_rows_) std::fill_n(spans_, panel_.slices, Span{0, kPadding});
    Fill(values_, 0, size_, static_cast<S>(loops_.start));
    Fill(weights_, 0, size_, S{0});
    return panel_;
  }

  void Fold(const Tile& tile) {
    ForEachLine(tile, [&](int64_t line, int64_t offset, int64_t size) {
      problem_.ForEachRun(
          offset, size, mask_, [&](int64_t first, const Run& run) {
            const int64_t lane = has_rows_ ? line * kPadding : first;
            (has_rows_ ? loops_.row : loops_.columns)(run, values_ + lane,
                                                      weights_ + lane);
          });
    });
  }

  // Takes the panel's `out` as the value of each slice, for `Spread`.
  void Round() { problem_.loops.round(out_, weights_, size_); }

  // Gives selected elements the value of their slice, and the others zero.
  void Spread(const Tile& tile) {
    static constexpr uint8_t kTrue = 1;
    static constexpr uint8_t kZero[sizeof(S)] = {};
    ForEachLine(tile, [&](int64_t line, int64_t offset, int64_t size) {
      int64_t done = 0;
      const auto zero_up_to = [&](int64_t end) {
        if (done == end) return;
        whole_(kZero, kZero, kZero, problem_.OutAt(offset + done), end - done,
               nullptr);
      };
      problem_.ForEachRun(
          offset, size, mask_, [&](int64_t first, const Run& run) {
            zero_up_to(first);
            const uint8_t* values =
                problem_.At(weights_, has_rows_ ? line * kPadding : first);
            const bool is_whole = run.mask == nullptr;
            (is_whole ? whole_ : masked_)(is_whole ? &kTrue : run.mask, values,
                                          kZero, problem_.OutAt(offset + first),
                                          run.size, nullptr);
            done = first + run.size;
          });
      zero_up_to(size);
    });
  }

 private:
  // Calls `fn(index, offset, size)` for each run of consecutive elements.
  template <typename Fn>
  void ForEachLine(const Tile& tile, const Fn& fn) const {
    const Box& box = tile.box;
    const int64_t stride =
        has_rows_ ? box.along : problem_.layout.whole().inner;
    for (int64_t i = 0; i < (has_rows_ ? box.across : box.along); ++i) {
      fn(i, tile.offset + i * stride, has_rows_ ? box.along : box.inner);
    }
  }

  BlendFn BlendFor(bool is_whole) const {
    return ChooseBlend(WidthOf(problem_.args.type), {is_whole, has_rows_, true},
                       problem_.stores);
  }

  alignas(kCacheLine) S values_[kMaxColumns];
  alignas(kCacheLine) S weights_[kMaxColumns];
  alignas(kCacheLine) S out_[kMaxColumns];
  const Problem& problem_;
  const bool has_rows_ = problem_.layout.kind() == Layout::Kind::kRows;
  const FoldingLoops loops_ = ChooseFoldingLoops(problem_.args);
  const BlendFn whole_ = BlendFor(true);
  const BlendFn masked_ = BlendFor(false);
  Span spans_[kMaxRows];
  Panel<S> panel_ = {has_rows_, true, 0,       0,        spans_, 1,
                     nullptr,   0,    values_, weights_, out_,   {}};
  int64_t size_ = 0;
  uint8_t mask_[kTileElements + MaskReader::kShortRun];
};

}  // namespace tf_where::cpu

#endif  // TF_OPS_REDUCTIONS_CPU_FOLDER_H_
