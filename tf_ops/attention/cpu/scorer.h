// Takes a block of queries past tiles of keys, and gives the scores that the
// masks allow. Every pass starts from these.

#ifndef TF_OPS_ATTENTION_CPU_SCORER_H_
#define TF_OPS_ATTENTION_CPU_SCORER_H_

#include <algorithm>
#include <cstdint>
#include <optional>

#include "tf_ops/attention/cpu/context.h"
#include "tf_ops/attention/cpu/pairs.h"
#include "tf_ops/common/cpu/seeds.h"

namespace tf_where::cpu {

template <typename S>
class Scorer {
 public:
  explicit Scorer(const Context<S>& context)
      : context_(context),
        args_(context.args),
        queries_(context, args_.depth),
        packed_keys_(context, kTileKeys, args_.depth),
        packed_values_(context, kTileKeys, args_.value_depth),
        scores_(context, kTileKeys, kPanelQueries),
        slopes_(context, args_.cap_bits != 0 ? kTileKeys : 0, kPanelQueries),
        bias_rows_(context, args_.biases * kPanelQueries, kTileKeys),
        bias_(context, args_.biases * kTileKeys, kPanelQueries) {}

  void Start(const Block& block) {
    block_ = block;
    has_queries_ = false;
    is_block_bounded_ = true;
    prefetcher_.Clear();
    std::fill(visible_ + block.lanes,
              visible_ + RoundUp(block.lanes, kPanelQueries), 0);
  }

  // Packs the keys of a tile that the block sees, and their values. No other is
  // read, so a NaN in it reaches nothing. False if there are none.
  bool LoadTile(int64_t tile) {
    seen_ = context_.visibility.Find(block_, tile, visible_);
    if (seen_ == 0) return false;
    if (!has_queries_) LoadQueries();
    first_key_ = tile * kTileKeys;
    count_ = 0;
    is_tile_bounded_.reset();
    const uint64_t seed = args_.drop_below > 0 ? Seed(0) : 0;
    for (uint64_t rest = seen_; rest != 0; rest &= rest - 1, ++count_) {
      places_[count_] = static_cast<uint8_t>(__builtin_ctzll(rest));
      if (args_.drop_below > 0) key_seeds_[count_] = Draw(seed, KeyAt(count_));
    }
    keys_ = Pack(args_.key, args_.depth, packed_keys_);
    values_ = Pack(args_.value, args_.value_depth, packed_values_);
    // If the tile's last key is seen, the next tile is likely to be.
    if (seen_ >> (kTileKeys - 1) != 0) {
      Expect(tile + 1, args_.value, args_.value_depth);
      Expect(tile + 1, args_.key, args_.depth);
    }
    return true;
  }

  void Multiply(const Product<S>& product) {
    context_.loops.multiply(product, prefetcher_);
  }
  // Adds a product over the pairs of a panel.
  void MultiplyPairs(const ScorePanel<S>& panel, PairsIn pairs,
                     const Product<S>& product) {
    if (is_careful_) return AddVisibleTerms(panel, pairs, product);
    Multiply(product);
  }
  // Whether a zero weight would not keep a hidden pair of this panel out.
  bool is_careful() const { return is_careful_; }
  // Says that the block's own numbers may not be finite.
  void SetUnbounded() { is_block_bounded_ = false; }
  Prefetcher& prefetcher() { return prefetcher_; }

  // Calls `fn(panel, its first lane in the block, its first packed key)` for
  // each panel that sees any of the tile.
  template <typename Fn>
  void ForEachPanel(const Fn& fn) {
    for (int64_t lane = 0; lane < block_.lanes; lane += kPanelQueries) {
      const uint64_t* visible = visible_ + lane;
      int64_t lanes = std::min(kPanelQueries, block_.lanes - lane);
      while (lanes > 0 && visible[lanes - 1] == 0) --lanes;
      if (lanes == 0) continue;
      // What follows works on whole vectors.
      const int64_t padded = RoundUp(lanes, context_.loops.lanes);
      uint64_t any = 0;
      uint64_t all = seen_;
      const int64_t queries = std::min(padded, block_.lanes - lane);
      for (int64_t i = 0; i < queries; ++i) {
        any |= visible[i];
        all &= visible[i];
      }
      const uint64_t before = (any & -any) - 1;
      const uint64_t span =
          seen_ & ~before & ~uint64_t{0} >> __builtin_clzll(any);
      const int64_t key = __builtin_popcountll(seen_ & before);
      const ScorePanel<S> panel = {
          scores_.data,
          __builtin_popcountll(span),
          lanes,
          places_ + key,
          all == span && queries == padded ? nullptr : visible,
          args_.biases > 0 ? LoadBias(lane, lanes) : nullptr,
          args_.drop_below > 0 ? lane_seeds_ + lane : nullptr,
          key_seeds_ + key,
          static_cast<uint32_t>(args_.drop_below)};
      is_careful_ = all != span && !(is_block_bounded_ && IsTileBounded());
      Score(panel, lane, key);
      fn(panel, lane, key);
    }
  }

  // Scaled, and zero for a query that is known to see nothing.
  const Matrix<S>& queries() const { return queries_.rows; }
  const Matrix<S>& keys() const { return keys_; }
  const Matrix<S>& values() const { return values_; }
  // Those of the soft cap, for the last panel.
  const S* slopes() const { return slopes_.data; }
  int64_t seen_keys() const { return count_; }
  int64_t KeyAt(int64_t packed) const { return first_key_ + places_[packed]; }
  // Whether a score is a dot product. A gradient needs the same rounding.
  bool has_few_queries() const { return block_.lanes <= kFewQueries; }

 private:
  // Of this sequence: stream 0 is for its keys, and one follows for each head.
  uint64_t Seed(int64_t stream) const {
    const int64_t share = args_.sequences() / args_.seeds;
    const int64_t* pair = args_.seed + block_.sequence.index / share * 2;
    return Mix(
        Mix(Mix(Mix(0, pair[0]), pair[1]), block_.sequence.index % share),
        stream);
  }

  // Only a gradient multiplies the keys by the pairs.
  bool IsTileBounded() {
    if (!is_tile_bounded_) {
      const auto is_bounded = context_.loops.is_bounded;
      is_tile_bounded_ = is_bounded(values_, count_, args_.value_depth) &&
                         (args_.Is(AttentionPass::kForward) ||
                          is_bounded(keys_, count_, args_.depth));
    }
    return *is_tile_bounded_;
  }

  // The rows of the seen keys.
  Matrix<S> Pack(const void* tensor, int64_t size,
                 const Matrix<S>& packed) const {
    // A few queries read each row so seldom that a copy does not pay.
    if (has_few_queries() && context_.width == sizeof(S) &&
        size % context_.loops.lanes == 0 &&
        places_[count_ - 1] - places_[0] == count_ - 1) {
      return {reinterpret_cast<S*>(context_.RowIn(
                  tensor, context_.KeyRow(block_, KeyAt(0)), size)),
              args_.kv_heads * size};
    }
    for (int64_t k = 0; k < count_; ++k) {
      context_.Widen(tensor, context_.KeyRow(block_, KeyAt(k)), args_.kv_heads,
                     size, 1, packed.Row(k));
    }
    return packed;
  }

  void Expect(int64_t tile, const void* tensor, int64_t size) {
    Prefetcher::Rows rows =
        context_.TileOf(block_, tile, tensor, size * context_.width);
    if (context_.visits_heads_in_turn) {
      // Between them, the heads fetch the tile in the order of the memory.
      rows.first += block_.kv_head * (rows.count - 1) * rows.bytes;
      rows.stride = rows.bytes;
    }
    prefetcher_.Add(rows);
  }

  void LoadQueries() {
    has_queries_ = true;
    for (int64_t i = 0; i < block_.lanes; ++i) {
      const int64_t row = block_.RowOf(i, args_);
      if (!args_.Is(AttentionPass::kForward) &&
          args_.statistics[2 * row + 1] == 0) {
        queries_.rows.SetZero(i, 1);
      } else {
        context_.Widen(args_.query, row, args_.sides[kHeads], args_.depth,
                       static_cast<S>(args_.scale), queries_.rows.Row(i));
      }
      if (args_.drop_below > 0) {
        lane_seeds_[i] = Draw(Seed(1 + block_.head_of(i)), block_.query_of(i));
      }
    }
    if (!has_few_queries()) queries_.RowsToPanels(block_.lanes);
  }

  const S* LoadBias(int64_t lane, int64_t lanes) {
    const Broadcast& bias = args_.bias[0];
    const int64_t size = std::min(kTileKeys, args_.sides[kKeys] - first_key_);
    const int64_t offset = block_.OffsetIn(bias, first_key_);
    const bool varies = bias.strides[kKeys] != 0;
    for (int64_t i = 0; i < lanes; ++i) {
      S* row = bias_rows_.Row(i);
      context_.loops.widen(
          context_.RowIn(bias.data, offset + (lane + i) * block_.StrideIn(bias),
                         1),
          varies ? size : 1, 1, row);
      if (!varies) std::fill_n(row + 1, size - 1, row[0]);
    }
    context_.transpose(bias_rows_.data, lanes, size, bias_rows_.pitch,
                       bias_.data, kPanelQueries);
    return bias_.data;
  }

  void Score(const ScorePanel<S>& panel, int64_t lane, int64_t key) {
    const AttentionLoops<S>& loops = context_.loops;
    if (has_few_queries()) {
      for (int64_t i = 0; i < panel.lanes; ++i) {
        loops.dots(keys_.From(key), panel.keys, queries_.rows.Row(i),
                   args_.depth, scores_.data + i, kPanelQueries, prefetcher_);
      }
    } else {
      Multiply({panel.keys, args_.depth, panel.lanes, keys_.From(key).AsIs(),
                queries_.Panel(lane), scores_, false});
    }
    if (args_.cap_bits != 0)
      loops.cap(panel, static_cast<S>(args_.soft_cap()), slopes_.data);
    if (panel.visible != nullptr || panel.bias != nullptr) loops.hide(panel);
  }

  const Context<S>& context_;
  const AttentionArgs& args_;
  BlockVectors<S> queries_;
  Buffer<S> packed_keys_;
  Buffer<S> packed_values_;
  Buffer<S> scores_;
  Buffer<S> slopes_;
  Buffer<S> bias_rows_;
  Buffer<S> bias_;

  Prefetcher prefetcher_;
  Block block_ = {};
  bool has_queries_ = false;
  bool is_block_bounded_ = true;
  bool is_careful_ = false;
  uint64_t visible_[kBlockQueries] = {};
  uint32_t lane_seeds_[kBlockQueries] = {};

  // The loaded tile.
  int64_t first_key_ = 0;
  Matrix<S> keys_ = {};
  Matrix<S> values_ = {};
  std::optional<bool> is_tile_bounded_;
  uint64_t seen_ = 0;
  int64_t count_ = 0;
  uint8_t places_[kTileKeys] = {};
  uint32_t key_seeds_[kTileKeys] = {};
};

}  // namespace tf_where::cpu

#endif  // TF_OPS_ATTENTION_CPU_SCORER_H_
