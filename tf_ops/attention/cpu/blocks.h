// How the scores are cut up. A task takes a block of queries past tiles of
// keys, and the arithmetic works on one panel of the block at a time.

#ifndef TF_OPS_ATTENTION_CPU_BLOCKS_H_
#define TF_OPS_ATTENTION_CPU_BLOCKS_H_

#include <algorithm>
#include <cstdint>

#include "tf_ops/attention/args.h"
#include "tf_ops/common/integers.h"

namespace tf_where::cpu {

// The keys that a query sees in a tile are the bits of one word.
inline constexpr int64_t kTileKeys = 64;
// Hidden keys are skipped for each panel, so a narrow one wastes little at the
// edge of a mask. This is two of the widest vectors, which a product needs.
inline constexpr int64_t kPanelQueries = 32;
// A block shares the cost of packing each tile. Its buffers for the gradient
// still fit the second-level cache.
inline constexpr int64_t kBlockQueries = 4 * kPanelQueries;

// Up to this many queries, lanes would be mostly empty, and each score is a dot
// product along the depth.
inline constexpr int64_t kFewQueries = 4;

// Queries of one batch row that share their keys: consecutive positions of one
// head or, in decoding, consecutive heads at one position.
struct Block {
  int64_t head_of(int64_t lane) const {
    return head + (spans_heads ? lane : 0);
  }
  int64_t query_of(int64_t lane) const {
    return query + (spans_heads ? 0 : lane);
  }

  // Of a lane, in a tensor of the shape [batch, queries, heads].
  int64_t RowOf(int64_t lane, const AttentionPlan& plan) const {
    return (batch * plan.sides[kQueries] + query_of(lane)) *
               plan.sides[kHeads] +
           head_of(lane);
  }
  // Of the first lane and a key, in a bias or a mask; and from lane to lane.
  int64_t OffsetIn(const Broadcast& tensor, int64_t key) const {
    const int64_t* strides = tensor.strides;
    return batch * strides[kBatch] + head * strides[kHeads] +
           query * strides[kQueries] + key * strides[kKeys];
  }
  int64_t StrideIn(const Broadcast& tensor) const {
    return tensor.strides[spans_heads ? kHeads : kQueries];
  }

  int64_t batch;
  int64_t kv_head;
  int64_t head;
  int64_t query;
  int64_t lanes;
  bool spans_heads;
};

// All blocks. Those of one batch row and key head are a series.
class Blocks {
 public:
  explicit Blocks(const AttentionPlan& plan)
      : plan_(plan),
        spans_heads_(plan.sides[kQueries] == 1),
        length_(spans_heads_ ? plan.group() : plan.sides[kQueries]),
        heads_(spans_heads_ ? 1 : plan.group()) {
    while (lanes_ > kPanelQueries && count() < kEnoughTasks) lanes_ /= 2;
  }

  // With fewer, the threads of a large machine would not all have work.
  static constexpr int64_t kEnoughTasks = 16;

  int64_t series() const { return plan_.sides[kBatch] * plan_.kv_heads; }
  int64_t per_series() const { return heads_ * CeilDiv(length_, lanes_); }
  int64_t count() const { return series() * per_series(); }
  int64_t lanes() const { return std::min(lanes_, length_); }

  // A series starts with its last queries, which have the most work under a
  // causal mask. So the threads end together.
  Block At(int64_t series, int64_t index) const {
    const int64_t kv_head = series % plan_.kv_heads;
    const int64_t first = (per_series() - 1 - index) / heads_ * lanes_;
    return {series / plan_.kv_heads,
            kv_head,
            kv_head * plan_.group() + (spans_heads_ ? first : index % heads_),
            spans_heads_ ? 0 : first,
            std::min(lanes_, length_ - first),
            spans_heads_};
  }
  Block At(int64_t index) const {
    return At(index / per_series(), index % per_series());
  }

 private:
  const AttentionPlan& plan_;
  bool spans_heads_;
  int64_t length_;
  int64_t heads_;
  int64_t lanes_ = kBlockQueries;
};

}  // namespace tf_where::cpu

#endif  // TF_OPS_ATTENTION_CPU_BLOCKS_H_
