#ifndef TF_OPS_REDUCTIONS_CPU_MASK_READER_H_
#define TF_OPS_REDUCTIONS_CPU_MASK_READER_H_

#include <cstdint>

#include "tf_ops/common/broadcast_plan.h"
#include "tf_ops/common/divisor.h"
#include "tf_ops/reductions/cpu/strided_index.h"

namespace tf_where::cpu {

// The mask of some consecutive elements.
struct MaskPiece {
  int64_t size;
  // Nothing outside [first, last) is selected.
  int64_t first;
  int64_t last;
  const uint8_t* bytes;  // Those from `first` on; null if all are true.
};

// Reads a mask by the input's flat index, without broadcasting it in memory.
class MaskReader {
 public:
  // A run of the mask that is shorter than this costs less to copy than to
  // visit by itself.
  static constexpr int64_t kShortRun = 32;

  MaskReader(const BroadcastPlan& plan, const uint8_t* mask);

  // A piece of 1 to `limit` elements. It may be written out to `buffer`, which
  // has room for `limit + kShortRun` bytes.
  MaskPiece Read(int64_t begin, int64_t limit, uint8_t* buffer) const;

  // Whether each row of this length is one piece, which needs no buffer.
  bool HasWholeRows(int64_t length) const { return run_.value() % length == 0; }

 private:
  void WriteOut(int64_t run, int64_t size, uint8_t* buffer) const;

  const uint8_t* mask_;
  // Along a run, the mask is either an array or one value.
  Divisor<uint64_t> run_;
  bool run_varies_;
  // How many runs follow each other in the next dimension, which is of the
  // other kind.
  Divisor<uint64_t> runs_;
  StridedIndex starts_;
};

}  // namespace tf_where::cpu

#endif  // TF_OPS_REDUCTIONS_CPU_MASK_READER_H_
