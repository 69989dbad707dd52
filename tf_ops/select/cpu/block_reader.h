// Presents a broadcast operand, block by block, as one value or as a plain
// array. That leaves the inner loops with no broadcasting of their own.

#ifndef TF_OPS_SELECT_CPU_BLOCK_READER_H_
#define TF_OPS_SELECT_CPU_BLOCK_READER_H_

#include <cstdint>
#include <optional>

#include "tf_ops/common/broadcast_plan.h"
#include "tf_ops/select/cpu/shuffle.h"
#include "tf_ops/select/cpu/tiling.h"

namespace tf_where::cpu {

// How an operand lies within any one block. Threads share it.
class BlockLayout {
 public:
  BlockLayout(const BroadcastPlan& plan, const Tiling& tiling, int operand,
              const void* data, int width);

  // Whether a block reads a single value.
  bool is_constant() const { return span_bytes_ == width_; }

  // Whether a block is a plain array.
  bool is_contiguous() const { return !is_constant() && shuffle_.empty(); }

  // Where the block that starts at `offset` elements of the operand lies.
  const uint8_t* At(int64_t offset) const { return data_ + offset * width_; }

 private:
  friend class BlockReader;

  const uint8_t* data_;
  int64_t width_;
  int64_t data_bytes_;
  int64_t span_bytes_;    // How much of the operand a full block reads.
  ShuffleTable shuffle_;  // Empty if the block is constant or contiguous.
};

// One thread's view of an operand.
class BlockReader {
 public:
  // The largest block that may need expanding. Three of them and their tables
  // stay in the L1 cache.
  static constexpr int kMaxBytes = 4096;

  explicit BlockReader(const BlockLayout& layout) : layout_(layout) {}

  // The values of the block that starts at `offset` elements of the operand.
  const uint8_t* Read(int64_t offset) {
    if (layout_.shuffle_.empty()) return layout_.At(offset);
    // A short operand that repeats, such as a colour, is expanded only once.
    if (expanded_offset_ != offset) Expand(offset);
    return expanded_;
  }

 private:
  void Expand(int64_t offset);

  const BlockLayout& layout_;
  std::optional<int64_t> expanded_offset_;
  alignas(64) uint8_t expanded_[kMaxBytes];
};

}  // namespace tf_where::cpu

#endif  // TF_OPS_SELECT_CPU_BLOCK_READER_H_
