// What the lowerings of the mask ops pass to their handlers.
//
// Operands: whether the dynamic sizes agree, the mask, the fill value, then the
// array to move, and last the valid rows for unpacking or updating. The fill
// value of an update is the whole tensor.
// Results: the counts, then the array or the columns.
// Parameters: the fields of MaskArgs, then the extents for coordinates, or for
// unpacking whether the valid rows must equal the counts.

#ifndef TF_OPS_MASKS_XLA_CALL_H_
#define TF_OPS_MASKS_XLA_CALL_H_

#include <cstdint>
#include <vector>

#include "tf_ops/masks/args.h"

namespace tf_where {

inline constexpr char kPackHandler[] = "tf_where_boolean_mask";
inline constexpr char kUnpackHandler[] = "tf_where_boolean_unmask";
inline constexpr char kUpdateHandler[] = "tf_where_boolean_update";
inline constexpr char kCoordinatesHandler[] = "tf_where_coordinates";
// This one has the op's own inputs and output, and their two lengths.
inline constexpr char kSplitsHandler[] = "tf_where_ragged_mask_splits";

inline constexpr int kMaskParameters = 6;

inline std::vector<int64_t> ToParameters(const MaskArgs& a) {
  return {a.batch, a.outer, a.length, a.inner, a.size, a.width};
}

inline MaskArgs FromParameters(const std::vector<int64_t>& p) {
  return {p[0], p[1], p[2], p[3], p[4], static_cast<int>(p[5])};
}

}  // namespace tf_where

#endif  // TF_OPS_MASKS_XLA_CALL_H_
