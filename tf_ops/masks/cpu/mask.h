#ifndef TF_OPS_MASKS_CPU_MASK_H_
#define TF_OPS_MASKS_CPU_MASK_H_

#include <cstdint>

#include "tf_ops/common/cpu/parallel.h"
#include "tf_ops/common/row_splits.h"
#include "tf_ops/masks/args.h"
#include "tf_ops/masks/cpu/rows.h"

namespace tf_where::cpu {

// These two ignore `size`, which may depend on the counts.
int64_t MaskScratchBytes(const MaskArgs& args);
void CountMask(const MaskArgs& args, const Workers& workers);

// For each split, the true entries before it. A split that falls or lies past
// `length`, as XLA's padding may, is clamped.
void CountBeforeSplits(const uint8_t* mask, int64_t length,
                       const RowSplits& splits, int64_t* counts);

// The rest run after CountMask, and need a result that is not empty.

// From dense to packed.
void PackRows(const MaskArgs& args, const MoveArgs& move, const RowLoops& loops,
              const Workers& workers);

// From packed to dense.
void UnpackRows(const MaskArgs& args, const MoveArgs& move,
                const RowLoops& loops, const Workers& workers);

// From packed to dense, for one mask with no outer dimension. `move.fill` is a
// whole dense array, and may be `move.to`. With `repeats`, there is one packed
// row, for every true entry.
void UpdateRows(const MaskArgs& args, const MoveArgs& move, bool repeats,
                const Workers& workers);

// `args` describes rows of one int64 per dimension.
void WriteCoordinates(const MaskArgs& args, const CoordinateArgs& coordinates,
                      const Workers& workers);

}  // namespace tf_where::cpu

#endif  // TF_OPS_MASKS_CPU_MASK_H_
