#ifndef TF_OPS_COMMON_BROADCAST_PLAN_H_
#define TF_OPS_COMMON_BROADCAST_PLAN_H_

#include <array>
#include <cstdint>

namespace tf_where {

// The operands of a select, as indices into a plan's strides.
inline constexpr int kCondition = 0;
inline constexpr int kX = 1;
inline constexpr int kY = 2;
inline constexpr int kOperands = 3;

// How three dense, row-major operands map onto a dense result that is not
// empty. Neighbouring dimensions that broadcast alike are one dimension here.
// A new plan describes a single element.
struct BroadcastPlan {
  // Every extent is 2 or more and their product fits int64, so this holds
  // tensors of any rank.
  static constexpr int kMaxRank = 64;

  // Whether a dimension broadcasts as the innermost one does. `varies` is false
  // for an operand that is broadcast along it.
  bool Continues(const std::array<bool, kOperands>& varies) const {
    for (int i = 0; i < kOperands; ++i) {
      if (varies[i] != Varies(i, rank - 1)) return false;
    }
    return true;
  }

  // Adds an innermost dimension.
  void Append(int64_t extent, const std::array<bool, kOperands>& varies,
              bool may_merge = true) {
    if (extent == 1) return;
    if (!(may_merge && Continues(varies)) && size > 1) extents[rank++] = 1;
    extents[rank - 1] *= extent;
    size *= extent;
    for (int i = 0; i < kOperands; ++i) {
      if (!varies[i]) continue;
      for (int d = 0; d < rank - 1; ++d) strides[i][d] *= extent;
      strides[i][rank - 1] = 1;
      sizes[i] *= extent;
    }
  }

  int64_t inner_extent() const { return extents[rank - 1]; }
  bool Varies(int operand, int dim) const { return strides[operand][dim] != 0; }
  bool IsBroadcast(int operand) const { return sizes[operand] != size; }

  int rank = 1;
  int64_t size = 1;                      // Elements of the result.
  int64_t sizes[kOperands] = {1, 1, 1};  // Elements of each operand.
  int64_t extents[kMaxRank] = {1};
  int64_t strides[kOperands][kMaxRank] = {};  // In elements; 0 broadcasts.
};

}  // namespace tf_where

#endif  // TF_OPS_COMMON_BROADCAST_PLAN_H_
