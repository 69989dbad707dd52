#include "tf_ops/common/cpu/stores.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "hwy/cache_control.h"

namespace tf_where::cpu {
namespace {

// A server reports the cache of its whole socket, of which one process seldom
// keeps more than this.
constexpr int64_t kMaxCacheBytes = int64_t{32} << 20;
// A run that ends inside a cache line writes that line the cached way. From
// this length on, such lines are too few to matter.
constexpr int64_t kLongRunBytes = 2048;

constexpr int64_t kHugePageBytes = int64_t{2} << 20;

int64_t BytesToHugePage(const void* address) {
  return static_cast<int64_t>(-reinterpret_cast<uintptr_t>(address) %
                              kHugePageBytes);
}

int64_t CacheBytes() {
#ifdef _SC_LEVEL3_CACHE_SIZE
  const int64_t reported = sysconf(_SC_LEVEL3_CACHE_SIZE);
  if (reported > 0) return std::min(reported, kMaxCacheBytes);
#endif
  return kMaxCacheBytes;
}

}  // namespace

Stores ChooseStores(int64_t read_bytes, int64_t written_bytes,
                    int64_t run_bytes) {
  static const int64_t cache_bytes = CacheBytes();
  const bool whole_lines =
      run_bytes % kCacheLine == 0 || run_bytes >= kLongRunBytes;
  // Results count twice, because the last one is often still in use.
  const int64_t footprint = read_bytes + 2 * written_bytes;
  return footprint >= cache_bytes && whole_lines ? Stores::kStreamed
                                                 : Stores::kCached;
}

void FinishStores(Stores stores) {
  if (stores == Stores::kStreamed) hwy::FlushStream();
}

void PreferHugePages(void* result, int64_t bytes) {
  if (bytes < 2 * kHugePageBytes) return;
  const int64_t head = BytesToHugePage(result);
  // Only advice, so a failure changes nothing.
  madvise(static_cast<char*>(result) + head,
          (bytes - head) / kHugePageBytes * kHugePageBytes, MADV_HUGEPAGE);
}

void* MapPages(int64_t bytes) {
  // It maps too much, and keeps the part that starts on a huge page.
  void* mapped = mmap(nullptr, bytes + kHugePageBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  const int64_t head = BytesToHugePage(mapped);
  char* pages = static_cast<char*>(mapped) + head;
  if (head > 0) munmap(mapped, head);
  munmap(pages + bytes, kHugePageBytes - head);
  madvise(pages, bytes, MADV_HUGEPAGE);
  return pages;
}

void UnmapPages(void* pages, int64_t bytes) { munmap(pages, bytes); }

}  // namespace tf_where::cpu
