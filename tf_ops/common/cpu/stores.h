// How kernels move data that is larger than the cache.

#ifndef TF_OPS_COMMON_CPU_STORES_H_
#define TF_OPS_COMMON_CPU_STORES_H_

#include <cstdint>

namespace tf_where::cpu {

inline constexpr int kCacheLine = 64;
// About what the memory delivers while one load waits for it.
inline constexpr int64_t kPrefetchBytes = 2048;

enum class Stores : uint8_t {
  kCached,
  // Non-temporal: the old contents of the result are not read into the cache
  // first. A thread calls FinishStores before others read what it wrote.
  kStreamed,
};

// The better way for a kernel that writes in runs of `run_bytes`.
Stores ChooseStores(int64_t read_bytes, int64_t written_bytes,
                    int64_t run_bytes);

void FinishStores(Stores stores);

// Call before the first write to a result. A large one often has no memory
// behind it yet, and faulting that in 4 KiB at a time takes several times as
// long as a select does.
void PreferHugePages(void* result, int64_t bytes);

// Memory of its own from the system, in huge pages where they fit. Null if
// there is none. `bytes` is a multiple of the page size.
void* MapPages(int64_t bytes);
void UnmapPages(void* pages, int64_t bytes);

// The nearest cache that a prefetch fills, by the compiler's number for it.
enum class Cache : uint8_t { kSecond = 2, kFirst = 3 };

// The hardware's own prefetcher stops at each page. This looks further on,
// where there need be no data.
template <Cache kCache = Cache::kFirst>
[[gnu::always_inline]] inline void PrefetchAhead(
    const void* address, int64_t bytes = kPrefetchBytes) {
  const uintptr_t ahead = reinterpret_cast<uintptr_t>(address) + bytes;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0,
                     static_cast<int>(kCache));
}

}  // namespace tf_where::cpu

#endif  // TF_OPS_COMMON_CPU_STORES_H_
