#include "tf_ops/cpu/stores.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "hwy/cache_control.h"

namespace tf_where::cpu {
namespace {

// A server reports the cache of its whole socket, of which one process seldom
// keeps more than this.
constexpr int64_t kMaxCacheBytes = int64_t{32} << 20;
// A run that ends inside a cache line writes that line the cached way. From
// this length on, such lines are too few to matter.
constexpr int64_t kLongRunBytes = 2048;

int64_t CacheBytes() {
  if (getenv("TUNE_CACHE")) return atol(getenv("TUNE_CACHE"));
#ifdef _SC_LEVEL3_CACHE_SIZE
  const int64_t reported = sysconf(_SC_LEVEL3_CACHE_SIZE);
  if (reported > 0) return std::min(reported, kMaxCacheBytes);
#endif
  return kMaxCacheBytes;
}

}  // namespace

Stores ChooseStores(int64_t traffic_bytes, int64_t run_bytes) {
  static const int64_t cache_bytes = CacheBytes();
  const bool whole_lines =
      run_bytes % kCacheLine == 0 || run_bytes >= kLongRunBytes;
  return traffic_bytes > cache_bytes && whole_lines ? Stores::kStreamed
                                                    : Stores::kCached;
}

void FinishStores(Stores stores) {
  if (stores == Stores::kStreamed) hwy::FlushStream();
}

}  // namespace tf_where::cpu
