#ifndef TF_OPS_SELECT_CPU_SELECT_FIRST_H_
#define TF_OPS_SELECT_CPU_SELECT_FIRST_H_

#include <cstdint>
#include <vector>

#include "tf_ops/common/broadcast_plan.h"
#include "tf_ops/common/cpu/parallel.h"

namespace tf_where::cpu {

// The result comes from the choice of the first case whose condition holds.
struct SelectFirstArgs {
  struct Case {
    // Of the condition, the choice and the default. All cases' plans have the
    // same extents.
    BroadcastPlan plan;
    const uint8_t* condition = nullptr;
    const void* choice = nullptr;
  };

  // Adds an innermost dimension. `varies` has an entry for each condition, then
  // for each choice, and last for the default.
  void Append(int64_t extent, const std::vector<bool>& varies);

  std::vector<Case> cases;  // One or more.
  int width = 0;            // Bytes per value: 1, 2, 4, 8 or 16.
  const void* otherwise = nullptr;
  void* out = nullptr;
};

void SelectFirst(const SelectFirstArgs& args, const Workers& workers);

}  // namespace tf_where::cpu

#endif  // TF_OPS_SELECT_CPU_SELECT_FIRST_H_
