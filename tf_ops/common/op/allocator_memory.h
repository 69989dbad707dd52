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
// so that their scratch counts against its limit and shows in its statistics.
class AllocatorMemory : public std::pmr::memory_resource {
 public:
  explicit AllocatorMemory(tsl::Allocator* allocator) : allocator_(allocator) {}

 private:
  void* do_allocate(size_t bytes, size_t alignment) override {
    // For no bytes, an allocator may return null, as it does when it fails.
    void* memory =
        Recycler::InPlaceOf(allocator_, bytes)
            ->AllocateRaw(
                std::max(alignment, tsl::Allocator::kAllocatorAlignment),
                std::max<size_t>(bytes, 1));
    if (memory == nullptr) throw std::bad_alloc();
    return memory;
  }

  void do_deallocate(void* memory, size_t bytes, size_t) override {
    Recycler::InPlaceOf(allocator_, bytes)->DeallocateRaw(memory);
  }

  bool do_is_equal(const memory_resource& other) const noexcept override {
    return this == &other;
  }

  tsl::Allocator* allocator_;
};

}  // namespace tf_where

#endif  // TF_OPS_COMMON_OP_ALLOCATOR_MEMORY_H_
