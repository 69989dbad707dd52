// The loops that move values between a tensor's dtype and a panel.

#ifndef TF_OPS_REDUCTIONS_CPU_STAGING_H_
#define TF_OPS_REDUCTIONS_CPU_STAGING_H_

#include <cstdint>

#include "tf_ops/common/float_type.h"

namespace tf_where::cpu {

// A panel has floats, or doubles for float64 values.
struct StagingLoops {
  // Widens values, and marks those whose byte of the mask is zero as
  // unselected. A null mask selects all.
  void (*stage)(const void* values, const uint8_t* mask, void* panel,
                int64_t size);
  // The same with zeros, for a formula that reads only the mask.
  void (*stage_mask)(const void* values, const uint8_t* mask, void* panel,
                     int64_t size);
  void (*round)(const void* panel, void* values, int64_t size);
};

StagingLoops ChooseStagingLoops(FloatType type);

}  // namespace tf_where::cpu

#endif  // TF_OPS_REDUCTIONS_CPU_STAGING_H_
