// How large results are written.

#ifndef TF_OPS_CPU_STORES_H_
#define TF_OPS_CPU_STORES_H_

#include <cstdint>

namespace tf_where::cpu {

inline constexpr int kCacheLine = 64;

enum class Stores : uint8_t {
  kCached,
  // Non-temporal: the old contents of the result are not read into the cache
  // first. A thread calls FinishStores before others read what it wrote.
  kStreamed,
};

// The better way for a kernel that reads and writes `traffic_bytes` in all,
// and writes in runs of `run_bytes`.
Stores ChooseStores(int64_t traffic_bytes, int64_t run_bytes);

void FinishStores(Stores stores);

}  // namespace tf_where::cpu

#endif  // TF_OPS_CPU_STORES_H_
