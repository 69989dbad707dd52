// The arguments of attention and of its gradients.

#ifndef TF_OPS_ATTENTION_ARGS_H_
#define TF_OPS_ATTENTION_ARGS_H_

#include <cstdint>
#include <cstring>
#include <vector>

#include "tf_ops/common/float_type.h"
#include "tf_ops/common/row_splits.h"

namespace tf_where {

enum class AttentionPass : uint8_t { kForward, kGradient, kBiasGradient };

// The dimensions of the scores, to which a bias or a mask broadcasts.
enum ScoreDim : uint8_t { kBatch, kHeads, kQueries, kKeys, kScoreDims };

// What is known before any value is. It has only integers, so that XLA can pass
// it to the kernel as a list.
struct AttentionPlan {
  int64_t group() const { return sides[kHeads] / kv_heads; }
  int64_t sequences() const { return sides[kBatch] * (is_ragged ? rows : 1); }
  // What bounds the scaled dot products, or 0.
  double soft_cap() const {
    double cap = 0;
    std::memcpy(&cap, &cap_bits, sizeof(cap));
    return cap;
  }
  void set_soft_cap(double cap) { std::memcpy(&cap_bits, &cap, sizeof(cap)); }

  int64_t pass = 0;  // An AttentionPass.
  int64_t type = 0;  // A FloatType.
  int64_t sides[kScoreDims] = {};
  int64_t kv_heads = 1;
  int64_t depth = 0;
  int64_t value_depth = 0;
  // The query at position p may see the keys from p - left to p + right.
  // Negative is no limit.
  int64_t left = -1;
  int64_t right = -1;
  // A weight is dropped if a uniform 32-bit number is below this.
  int64_t drop_below = 0;
  int64_t cap_bits = 0;  // Those of `soft_cap()`.
  int64_t seeds = 0;     // Each pair serves an equal share of the batch.
  int64_t biases = 0;    // 0 or 1.
  int64_t masks = 0;
  int64_t segment_ids = 0;  // 0 or 2.
  int64_t offsets = 0;      // 0 or 1.
  // If so, the segment ids are row splits, which cut the queries and the keys
  // of each batch row into `rows` sequences.
  int64_t is_ragged = 0;
  int64_t rows = 0;
};

inline constexpr int kPlanIntegers = sizeof(AttentionPlan) / sizeof(int64_t);

// A dense tensor that broadcasts to the scores.
struct Broadcast {
  // `varies` has a bit for each dimension along which it is not broadcast.
  Broadcast(const void* data, int64_t varies, const AttentionPlan& plan)
      : data(data) {
    for (int d = kScoreDims - 1; d >= 0; --d) {
      if ((varies >> d & 1) == 0) continue;
      strides[d] = size;
      size *= plan.sides[d];
    }
  }

  const void* data;
  int64_t strides[kScoreDims] = {};
  int64_t size = 1;
};

// Queries and the keys that they may see: a batch row, or a ragged row of one.
// The first of each is counted through the whole batch.
struct Sequence {
  int64_t index;
  int64_t first_query;
  int64_t queries;
  int64_t first_key;
  int64_t keys;
};

struct AttentionArgs : AttentionPlan {
  // `parameters` are the plan, then the `varies` of the bias and of each mask.
  // The buffers are in the order of the op's inputs and outputs.
  AttentionArgs(const int64_t* parameters, const void* const* inputs,
                void* const* outputs) {
    AttentionPlan& plan = *this;
    std::memcpy(static_cast<void*>(&plan), parameters, sizeof(plan));
    const int64_t* varies = parameters + kPlanIntegers;
    query = *inputs++;
    key = *inputs++;
    value = *inputs++;
    scale = *static_cast<const double*>(*inputs++);
    seed = static_cast<const int64_t*>(*inputs++);
    for (int64_t i = 0; i < biases + masks; ++i) {
      (i < biases ? bias : mask).emplace_back(*inputs++, varies[i], plan);
    }
    if (segment_ids > 0) {
      (is_ragged ? query_splits : query_ids) =
          static_cast<const int64_t*>(*inputs++);
      (is_ragged ? key_splits : key_ids) =
          static_cast<const int64_t*>(*inputs++);
    }
    if (offsets > 0) query_offsets = static_cast<const int64_t*>(*inputs++);
    if (Is(AttentionPass::kForward)) {
      output = outputs[0];
      statistics = static_cast<double*>(outputs[1]);
      return;
    }
    output = const_cast<void*>(*inputs++);
    statistics = static_cast<double*>(const_cast<void*>(*inputs++));
    grad = *inputs;
    if (Is(AttentionPass::kBiasGradient)) {
      dbias = outputs[0];
      return;
    }
    dquery = outputs[0];
    dkey = outputs[1];
    dvalue = outputs[2];
  }

  bool Is(AttentionPass which) const {
    return pass == static_cast<int64_t>(which);
  }
  FloatType float_type() const { return static_cast<FloatType>(type); }

  RowSplits SplitsOf(ScoreDim side, int64_t batch) const {
    return {(side == kQueries ? query_splits : key_splits) + batch * (rows + 1),
            rows};
  }
  Sequence SequenceAt(int64_t index) const {
    const int64_t queries = sides[kQueries];
    const int64_t keys = sides[kKeys];
    if (!is_ragged)
      return {index, index * queries, queries, index * keys, keys};
    const int64_t batch = index / rows;
    const int64_t row = index % rows;
    const RowSplits own = SplitsOf(kQueries, batch);
    const RowSplits other = SplitsOf(kKeys, batch);
    return {index, batch * queries + own.starts[row], own.LengthOf(row),
            batch * keys + other.starts[row], other.LengthOf(row)};
  }

  const void* query;  // [batch, queries, heads, depth]
  const void* key;    // [batch, keys, kv_heads, depth]
  const void* value;  // [batch, keys, kv_heads, value_depth]
  double scale;
  const int64_t* seed;
  std::vector<Broadcast> bias;
  std::vector<Broadcast> mask;
  const int64_t* query_ids = nullptr;     // [batch, queries]
  const int64_t* key_ids = nullptr;       // [batch, keys]
  const int64_t* query_splits = nullptr;  // [batch, rows + 1], as is the next.
  const int64_t* key_splits = nullptr;
  // For each sequence, the position of its first query. Without them it is 0.
  const int64_t* query_offsets = nullptr;

  // The forward pass writes these two, and the others read them.
  void* output;  // [batch, queries, heads, value_depth]
  // [batch, queries, heads, 2]: the greatest score, and the sum of
  // e^(score - greatest). Their logsumexp would lose the sum beside a huge
  // score.
  double* statistics;

  const void* grad = nullptr;
  void* dquery = nullptr;
  void* dkey = nullptr;
  void* dvalue = nullptr;
  void* dbias = nullptr;
};

}  // namespace tf_where

#endif  // TF_OPS_ATTENTION_ARGS_H_
