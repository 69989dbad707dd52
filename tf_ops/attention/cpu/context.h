// What the threads of one call share, and the buffers that each has.

#ifndef TF_OPS_ATTENTION_CPU_CONTEXT_H_
#define TF_OPS_ATTENTION_CPU_CONTEXT_H_

#include <algorithm>
#include <cstdint>

#include "tf_ops/attention/args.h"
#include "tf_ops/attention/cpu/blocks.h"
#include "tf_ops/attention/cpu/loops.h"
#include "tf_ops/attention/cpu/visibility.h"
#include "tf_ops/common/cpu/parallel.h"
#include "tf_ops/common/cpu/scratch.h"
#include "tf_ops/common/cpu/seeds.h"
#include "tf_ops/common/cpu/transpose.h"

namespace tf_where::cpu {

template <typename S>
struct Context {
  Context(const AttentionArgs& args, const Workers& workers)
      : args(args), workers(workers) {}

  // A row of `size` values, in a tensor of the inputs' dtype.
  uint8_t* RowIn(const void* tensor, int64_t row, int64_t size) const {
    return static_cast<uint8_t*>(const_cast<void*>(tensor)) +
           row * size * width;
  }
  int64_t KeyRow(const Block& block, int64_t key) const {
    return (block.sequence.first_key + key) * args.kv_heads + block.kv_head;
  }

  // A block's rows in a tensor of the shape [batch, queries, heads, size].
  Prefetcher::Rows RowsOf(const Block& block, const void* tensor,
                          int64_t size) const {
    return {RowIn(tensor, block.RowOf(0, args), size), block.lanes,
            size * width,
            (block.spans_heads ? 1 : args.sides[kHeads]) * size * width};
  }
  // A tile's rows in a tensor of the shape [batch, keys, kv_heads, any].
  Prefetcher::Rows TileOf(const Block& block, int64_t tile, const void* tensor,
                          int64_t bytes) const {
    const int64_t count =
        std::min(kTileKeys, block.sequence.keys - tile * kTileKeys);
    if (count <= 0) return {};
    return {static_cast<const uint8_t*>(tensor) +
                KeyRow(block, tile * kTileKeys) * bytes,
            count, bytes, args.kv_heads * bytes};
  }

  // Widens a row, and prefetches the one a few `stride`s of rows on.
  void Widen(const void* tensor, int64_t row, int64_t stride, int64_t size,
             S factor, S* wide) const {
    constexpr int64_t kRowsAhead = 6;
    const uint8_t* from = RowIn(tensor, row, size);
    for (int64_t at = 0; at < size * width; at += kCacheLine) {
      PrefetchAhead(from + at, kRowsAhead * stride * size * width);
    }
    loops.widen(from, size, factor, wide);
  }

  // The work of a block that sees all of its window, in the bytes that could
  // be moved in that time.
  int64_t BlockCost() const {
    const bool has_window = args.left >= 0 && args.right >= 0;
    const int64_t keys = std::max<int64_t>(1, blocks.mean_keys());
    const int64_t seen = has_window
                             ? std::min(keys, args.left) +
                                   std::min(keys, args.right) + kBlockQueries
                             : keys;
    return std::min(keys, seen) * (args.depth + args.value_depth + 16) *
           (blocks.lanes() + 4);
  }

  const AttentionArgs& args;
  const Workers& workers;
  const int64_t width = WidthOf(args.float_type());
  const AttentionLoops<S> loops = ChooseAttentionLoops<S>(args.float_type());
  const TransposeFn transpose = ChooseTranspose(sizeof(S));
  const Blocks blocks{args, workers.memory};
  const Visibility visibility{args, workers.memory};
  // Decoding takes as long as reading the keys. So it takes all heads through
  // one tile before the next, which reads each page once.
  const bool visits_heads_in_turn =
      args.Is(AttentionPass::kForward) && !args.is_ragged &&
      args.sides[kQueries] <= kFewQueries &&
      blocks.count() > args.sides[kBatch] && args.sides[kKeys] > kTileKeys;
  const S boost = static_cast<S>(BoostFor(args.drop_below));
};

// A matrix that starts as zeros, so that its padding is.
template <typename S>
class Buffer : public Matrix<S> {
 public:
  Buffer(const Context<S>& context, int64_t rows, int64_t columns)
      : Matrix<S>{nullptr, PitchFor<S>(columns)},
        // A transposition may spill past the last row.
        memory_(rows * this->pitch + kLine, context.workers.memory) {
    this->data = memory_.data();
    std::fill_n(this->data, rows * this->pitch + kLine, S{0});
  }

  void SetZero(int64_t first, int64_t rows) const {
    std::fill_n(this->Row(first), rows * this->pitch, S{0});
  }

 private:
  static constexpr int64_t kLine = kCacheLine / sizeof(S);

  Scratch<S> memory_;
};

// A vector for each query of a block, both ways round: as rows, and in a matrix
// for each panel that has a lane for each query.
template <typename S>
class BlockVectors {
 public:
  BlockVectors(const Context<S>& context, int64_t size)
      : rows(context, RoundUp(context.blocks.lanes(), kPanelQueries), size),
        context_(context),
        size_(size),
        panels_(context, CeilDiv(context.blocks.lanes(), kPanelQueries) * size,
                kPanelQueries) {}

  Matrix<S> Panel(int64_t first_lane) const {
    return panels_.From(first_lane / kPanelQueries * size_);
  }

  void RowsToPanels(int64_t lanes) const {
    for (int64_t i = 0; i < lanes; i += kPanelQueries) {
      context_.transpose(rows.Row(i), std::min(kPanelQueries, lanes - i), size_,
                         rows.pitch, Panel(i).data, kPanelQueries);
    }
  }
  void PanelsToRows(int64_t lanes) const {
    for (int64_t i = 0; i < lanes && size_ > 0; i += kPanelQueries) {
      context_.transpose(Panel(i).data, size_,
                         std::min(kPanelQueries, lanes - i), kPanelQueries,
                         rows.Row(i), rows.pitch);
    }
  }
  void SetPanelsZero(int64_t lanes) const {
    panels_.SetZero(0, CeilDiv(lanes, kPanelQueries) * size_);
  }

  const Buffer<S> rows;

 private:
  const Context<S>& context_;
  int64_t size_;
  Buffer<S> panels_;
};

}  // namespace tf_where::cpu

#endif  // TF_OPS_ATTENTION_CPU_CONTEXT_H_
