// Stable sorts in linear time.

#ifndef TF_OPS_UNIQUE_CPU_KEY_SORT_H_
#define TF_OPS_UNIQUE_CPU_KEY_SORT_H_

#include <cstdint>

#include "tf_ops/common/cpu/parallel.h"
#include "tf_ops/common/cpu/scratch.h"

namespace tf_where::cpu {

struct Keyed {
  uint64_t key;
  int64_t id;
};

void SortByKey(Keyed* entries, int64_t count, const Workers& workers);

// The keys in order, each with its index as the id.
Scratch<Keyed> SortedWithIndices(const uint64_t* keys, int64_t count,
                                 const Workers& workers);

}  // namespace tf_where::cpu

#endif  // TF_OPS_UNIQUE_CPU_KEY_SORT_H_
