// How the scores are cut up. A task takes a block of queries past tiles of
// keys, and the arithmetic works on one panel of the block at a time.

#ifndef TF_OPS_ATTENTION_CPU_BLOCKS_H_
#define TF_OPS_ATTENTION_CPU_BLOCKS_H_

#include <algorithm>
#include <cstdint>
#include <memory_resource>
#include <vector>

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

// Queries of one sequence that share their keys: consecutive positions of one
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
    return (sequence.first_query + query_of(lane)) * plan.sides[kHeads] +
           head_of(lane);
  }
  // Of the first lane and a key, in a bias or a mask; and from lane to lane.
  int64_t OffsetIn(const Broadcast& tensor, int64_t key) const {
    const int64_t* strides = tensor.strides;
    return sequence.index * strides[kBatch] + head * strides[kHeads] +
           query * strides[kQueries] + key * strides[kKeys];
  }
  int64_t StrideIn(const Broadcast& tensor) const {
    return tensor.strides[spans_heads ? kHeads : kQueries];
  }

  Sequence sequence;
  int64_t kv_head;
  int64_t head;
  int64_t query;
  int64_t lanes;
  bool spans_heads;
};

// All blocks. Those of one sequence and key head are a series.
class Blocks {
 public:
  // Consecutive series that have one length: all, or those of a ragged row.
  struct Run {
    int64_t first_block;
    int64_t first_series;
    int64_t series;
    int64_t per_series;
  };

  // With fewer, the threads of a large machine would not all have work.
  static constexpr int64_t kEnoughTasks = 16;

  Blocks(const AttentionArgs& args, std::pmr::memory_resource* memory)
      : args_(args),
        series_(args.kv_heads * (args.is_ragged ? 1 : args.sides[kBatch])),
        firsts_(1 + (args.is_ragged ? args.sequences() : 1), memory) {
    Count();
    while (lanes_ > kPanelQueries && count() < kEnoughTasks) {
      lanes_ /= 2;
      Count();
    }
  }

  int64_t count() const { return firsts_.back(); }
  int64_t lanes() const { return std::min(lanes_, longest_); }
  // The keys of a block's sequence, on average.
  int64_t mean_keys() const { return mean_keys_; }

  Run RunOf(int64_t block) const {
    const int64_t run =
        std::upper_bound(firsts_.begin(), firsts_.end(), block) -
        firsts_.begin() - 1;
    return {firsts_[run], run * series_, series_,
            (firsts_[run + 1] - firsts_[run]) / series_};
  }

  // A series starts with its last queries, which have the most work under a
  // causal mask. So the threads end together.
  Block At(int64_t series, int64_t index) const {
    const Sequence sequence = args_.SequenceAt(series / args_.kv_heads);
    const auto [spans_heads, length, heads] = CutOf(sequence);
    const int64_t kv_head = series % args_.kv_heads;
    const int64_t first =
        (CeilDiv(length, lanes_) - 1 - index / heads) * lanes_;
    return {sequence,
            kv_head,
            kv_head * args_.group() + (spans_heads ? first : index % heads),
            spans_heads ? 0 : first,
            std::min(lanes_, length - first),
            spans_heads};
  }
  Block At(int64_t block) const {
    const Run run = RunOf(block);
    const int64_t index = block - run.first_block;
    return At(run.first_series + index / run.per_series,
              index % run.per_series);
  }

 private:
  // A series has `length` lanes for each of `heads`.
  struct Cut {
    bool spans_heads;
    int64_t length;
    int64_t heads;
  };

  Cut CutOf(const Sequence& sequence) const {
    if (sequence.queries == 1) return {true, args_.group(), 1};
    return {false, sequence.queries, args_.group()};
  }

  void Count() {
    double keys = 0;
    for (size_t run = 0; run + 1 < firsts_.size(); ++run) {
      const Sequence sequence = args_.SequenceAt(static_cast<int64_t>(run));
      const Cut cut = CutOf(sequence);
      const int64_t blocks = series_ * cut.heads * CeilDiv(cut.length, lanes_);
      firsts_[run + 1] = firsts_[run] + blocks;
      longest_ = std::max(longest_, cut.length);
      keys += static_cast<double>(blocks) * static_cast<double>(sequence.keys);
    }
    mean_keys_ = static_cast<int64_t>(keys / static_cast<double>(count()));
  }

  const AttentionArgs& args_;
  int64_t series_;                    // In each run.
  std::pmr::vector<int64_t> firsts_;  // Of each run's blocks, and their end.
  int64_t lanes_ = kBlockQueries;
  int64_t longest_ = 0;
  int64_t mean_keys_ = 0;
};

}  // namespace tf_where::cpu

#endif  // TF_OPS_ATTENTION_CPU_BLOCKS_H_
