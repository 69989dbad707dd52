#ifndef TF_OPS_CPU_KEY_SORT_H_
#define TF_OPS_CPU_KEY_SORT_H_

#include <cstdint>

namespace tf_where::cpu {

struct Keyed {
  uint64_t key;
  int64_t id;
};

// Sorts by key, in linear time. Equal keys end up in any order.
void SortByKey(Keyed* entries, int64_t count);

}  // namespace tf_where::cpu

#endif  // TF_OPS_CPU_KEY_SORT_H_
