// What lies between a decoder's projections and its attention, in one step.

#ifndef TF_OPS_ATTENTION_CPU_CACHE_WRITE_H_
#define TF_OPS_ATTENTION_CPU_CACHE_WRITE_H_

#include <cstdint>

#include "tf_ops/common/cpu/parallel.h"
#include "tf_ops/common/float_type.h"

namespace tf_where::cpu {

// Copies tokens of the shape [heads, depth] from one list to another, and may
// turn them as a rotary embedding does.
struct HeadCopy {
  FloatType type;
  int64_t heads;
  int64_t depth;
  const void* from;
  // Null, or for each token of `from` the `depth` factors of its own values and
  // of those with their halves swapped.
  const void* cos;
  const void* sin;
  void* to;
};

// Token i of the result is token `sources[i]`.
void GatherHeads(const HeadCopy& copy, const int32_t* sources, int64_t count,
                 const Workers& workers);

// Token i goes to `places[i]`. Of those with one place, the last stays.
void ScatterHeads(const HeadCopy& copy, const int32_t* places, int64_t count,
                  const Workers& workers);

}  // namespace tf_where::cpu

#endif  // TF_OPS_ATTENTION_CPU_CACHE_WRITE_H_
