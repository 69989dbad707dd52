// The loops that move values between a tensor's dtype and a panel.

#ifndef TF_OPS_REDUCTIONS_CPU_STAGING_H_
#define TF_OPS_REDUCTIONS_CPU_STAGING_H_

#include <cstdint>

#include "tf_ops/common/float_type.h"
#include "tf_ops/reductions/args.h"

namespace tf_where::cpu {

// Consecutive elements of a tensor.
struct Run {
  const void* values;
  const uint8_t* mask;  // Null selects all.
  int64_t size;
  // How many elements on lies what will be read soon, and is to be prefetched.
  int64_t ahead = 0;
  int64_t mask_ahead = 0;
};

// A panel has floats, or doubles for float64 values.
struct StagingLoops {
  // Widens values, and marks those that are not selected.
  void (*stage)(const Run& run, void* panel);
  // The same with zeros, for a formula that reads only the mask.
  void (*stage_mask)(const Run& run, void* panel);
  void (*round)(const void* panel, void* values, int64_t size);
};

StagingLoops ChooseStagingLoops(FloatType type);

// A sum or an extreme is faster than memory, so it does not stage its values.
// It folds them, as it reads them, into a running value and a weight for each
// lane. The weight of a sum is its count. That of an extreme is 0 for no value,
// NaN after a NaN, and else 1. A minimum is the maximum of negated values.
struct FoldingLoops {
  // Into one vector of each.
  void (*row)(const Run& run, void* values, void* weights);
  // Each element into its own lane.
  void (*columns)(const Run& run, void* values, void* weights);
  double start;  // The value before any.
};

// For a gradient, they only count.
FoldingLoops ChooseFoldingLoops(const ReduceArgs& args);

}  // namespace tf_where::cpu

#endif  // TF_OPS_REDUCTIONS_CPU_STAGING_H_
