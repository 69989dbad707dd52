#ifndef TF_OPS_REDUCTIONS_CPU_PROBLEM_H_
#define TF_OPS_REDUCTIONS_CPU_PROBLEM_H_

#include <cstdint>

#include "tf_ops/common/cpu/blend.h"
#include "tf_ops/common/cpu/stores.h"
#include "tf_ops/common/cpu/transpose.h"
#include "tf_ops/common/integers.h"
#include "tf_ops/reductions/args.h"
#include "tf_ops/reductions/cpu/layout.h"
#include "tf_ops/reductions/cpu/mask_reader.h"
#include "tf_ops/reductions/cpu/staging.h"

namespace tf_where::cpu {

// Whether the time is that of the memory: a sum or an extreme, or the gradient
// of a sum.
inline bool IsCheap(const ReduceArgs& args) {
  return args.reduction <=
         (args.is_gradient ? Reduction::kMean : Reduction::kMin);
}

// What the threads of one call share.
struct Problem {
  Problem(const ReduceArgs& args, bool reads_values)
      : args(args), reads_values(reads_values) {}

  const uint8_t* At(const void* tensor, int64_t offset) const {
    return static_cast<const uint8_t*>(tensor) + offset * width;
  }
  uint8_t* OutAt(int64_t offset) const {
    return static_cast<uint8_t*>(args.out) + offset * width;
  }

  // Calls `fn(first, run)` for the parts of consecutive elements in which the
  // mask may select some. `buffer` is for `MaskReader::Read`.
  template <typename Fn>
  void ForEachRun(int64_t offset, int64_t size, uint8_t* buffer,
                  const Fn& fn) const {
    for (int64_t at = 0; at < size;) {
      const MaskPiece piece = mask.Read(offset + at, size - at, buffer);
      const int64_t first = at + piece.first;
      at += piece.size;
      if (piece.first == piece.last) continue;
      fn(first, Run{At(args.input, offset + first), piece.bytes,
                    piece.last - piece.first, ahead, mask_ahead});
    }
  }

  // Writes values of the result's dtype to it.
  void Copy(const uint8_t* values, int64_t offset, int64_t size) const {
    static constexpr uint8_t kTrue = 1;
    copy(&kTrue, values, values, OutAt(offset), size, nullptr);
  }

  const ReduceArgs& args;
  const bool reads_values;
  const int64_t width = WidthOf(args.type);
  const bool has_element_grads = args.is_gradient && IsSoftmax(args.reduction);
  const Layout layout{args.plan, IsCheap(args)};
  const MaskReader mask{args.plan, args.mask};
  const StagingLoops loops = ChooseStagingLoops(args.type);
  const int64_t ahead = ChooseAhead();
  const int64_t mask_ahead = args.plan.IsBroadcast(kCondition) ? 0 : ahead;
  const TransposeFn transpose = ChooseTranspose(SumWidthOf(args.type));
  const Stores stores = ChooseResultStores();
  const BlendFn copy =
      ChooseBlend(WidthOf(args.type), {true, false, true}, stores);

 private:
  // Whole rows on, where the mask is likely to select the same stretch.
  int64_t ChooseAhead() const {
    const int64_t wanted = kPrefetchBytes / width;
    const Box& tile = layout.largest_tile();
    if (layout.kind() == Layout::Kind::kColumns) {
      return CeilDiv(wanted, tile.inner) * layout.whole().inner;
    }
    const bool has_short_rows =
        layout.kind() == Layout::Kind::kRows && tile.along <= 2 * wanted;
    return has_short_rows ? RoundUp(wanted, tile.along) : wanted;
  }

  Stores ChooseResultStores() const {
    // In place, each line of the result has just been read into the cache.
    const bool is_cached =
        (args.out == args.input && reads_values) || args.out == args.other;
    if (is_cached || !args.writes_elements()) return Stores::kCached;
    const int64_t bytes = args.plan.size * width;
    const Box& tile = layout.largest_tile();
    int64_t run = tile.size();
    if (layout.kind() == Layout::Kind::kRows) run = tile.along;
    if (layout.kind() == Layout::Kind::kColumns) run = tile.inner;
    return ChooseStores(
        bytes * ((reads_values ? 1 : 0) + (has_element_grads ? 1 : 0)), bytes,
        run * width);
  }
};

}  // namespace tf_where::cpu

#endif  // TF_OPS_REDUCTIONS_CPU_PROBLEM_H_
