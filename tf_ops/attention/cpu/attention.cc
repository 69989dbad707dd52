#include "tf_ops/attention/cpu/attention.h"

#include <algorithm>
#include <initializer_list>

namespace tf_where::cpu {
namespace {

void SetZero(void* tensor, std::initializer_list<int64_t> factors) {
  uint64_t bytes = 1;  // Beside a 0, the others may have any product.
  for (const int64_t factor : factors) bytes *= static_cast<uint64_t>(factor);
  if (tensor != nullptr) std::fill_n(static_cast<uint8_t*>(tensor), bytes, 0);
}

void SetResultsZero(const AttentionArgs& args) {
  const int64_t batch = args.sides[kBatch];
  const int64_t heads = args.sides[kHeads];
  const int64_t queries = args.sides[kQueries];
  const int64_t keys = args.sides[kKeys];
  const int64_t width = WidthOf(args.float_type());
  if (args.Is(AttentionPass::kForward)) {
    SetZero(args.output, {batch, queries, heads, args.value_depth, width});
    SetZero(args.statistics, {batch, queries, heads, 2, sizeof(double)});
  }
  SetZero(args.dquery, {batch, queries, heads, args.depth, width});
  SetZero(args.dkey, {batch, keys, args.kv_heads, args.depth, width});
  SetZero(args.dvalue, {batch, keys, args.kv_heads, args.value_depth, width});
  if (args.dbias != nullptr) SetZero(args.dbias, {args.bias[0].size, width});
}

template <typename S>
void AttendAs(const AttentionArgs& args, const Workers& workers) {
  if (args.Is(AttentionPass::kForward)) return AttendForward<S>(args, workers);
  if (args.Is(AttentionPass::kGradient))
    return AttendBackward<S>(args, workers);
  AttendBackwardToBias<S>(args, workers);
}

}  // namespace

bool Attend(const AttentionArgs& args, const Workers& workers) {
  bool has_tails = false;
  bool has_queries = !args.is_ragged;
  for (int64_t b = 0; args.is_ragged && b < args.sides[kBatch]; ++b) {
    for (const ScoreDim side : {kQueries, kKeys}) {
      const RowSplits splits = args.SplitsOf(side, b);
      const int64_t end = splits.starts[splits.rows];
      if (end > args.sides[side] || !splits.Cover(end)) return false;
      has_tails = has_tails || end < args.sides[side];
      has_queries = has_queries || (side == kQueries && end > 0);
    }
  }
  const bool is_empty = !has_queries || args.value_depth == 0 ||
                        std::count(args.sides, args.sides + kScoreDims, 0) > 0;
  // A softmax does not change if all of its scores move by the same amount.
  const bool has_no_effect =
      args.Is(AttentionPass::kBiasGradient) && args.bias[0].strides[kKeys] == 0;
  if (is_empty || has_no_effect || has_tails) SetResultsZero(args);
  if (is_empty || has_no_effect) return true;
  if (args.float_type() == FloatType::kFloat64) {
    AttendAs<double>(args, workers);
  } else {
    AttendAs<float>(args, workers);
  }
  return true;
}

}  // namespace tf_where::cpu
