#ifndef TF_OPS_COMMON_OP_ALLOCATOR_MEMORY_H_
#define TF_OPS_COMMON_OP_ALLOCATOR_MEMORY_H_

#include <algorithm>
#include <cstddef>
#include <memory_resource>
#include <new>

#include "tf_ops/common/op/recycler.h"
#include "xla/tsl/framework/allocator.h"

namespace tf_where {

// Lends one of TensorFlow's allocators to the kernels that know no TensorFlow,
// so that their large scratch counts against its limit and shows in its
// statistics.
class AllocatorMemory : public std::pmr::memory_resource {
 public:
  explicit AllocatorMemory(tsl::Allocator* allocator) : allocator_(allocator) {}

 private:
  // An aligned allocation takes about as long as a small kernel. So blocks up
  // to this size are pooled, and are likely to be in the cache too.
  static constexpr size_t kPooledBytes = size_t{64} << 10;
  static constexpr size_t kAlignment = tsl::Allocator::kAllocatorAlignment;

  static std::pmr::memory_resource& Pool() {
    static auto& pool = *new std::pmr::synchronized_pool_resource(
        {0, kPooledBytes}, std::pmr::new_delete_resource());
    return pool;
  }

  // A block of such a size is aligned to it.
  static size_t PowerOfTwo(size_t bytes) {
    return size_t{1} << BitWidth(std::max(bytes, kAlignment) - 1);
  }

  void* do_allocate(size_t bytes, size_t alignment) override {
    alignment = std::max(alignment, kAlignment);
    if (bytes <= kPooledBytes)
      return Pool().allocate(PowerOfTwo(bytes), alignment);
    void* memory =
        Recycler::InPlaceOf(allocator_, bytes)->AllocateRaw(alignment, bytes);
    if (memory == nullptr) throw std::bad_alloc();
    return memory;
  }

  void do_deallocate(void* memory, size_t bytes, size_t alignment) override {
    if (bytes <= kPooledBytes)
      return Pool().deallocate(memory, PowerOfTwo(bytes),
                               std::max(alignment, kAlignment));
    Recycler::InPlaceOf(allocator_, bytes)->DeallocateRaw(memory);
  }

  bool do_is_equal(const memory_resource& other) const noexcept override {
    return this == &other;
  }

  tsl::Allocator* allocator_;
};

}  // namespace tf_where

#endif  // TF_OPS_COMMON_OP_ALLOCATOR_MEMORY_H_
