// Reuses the memory of large results and of large scratch.
//
// TensorFlow's plain allocator is malloc, which hands a large block back to the
// system. The next step then waits for the system to map and zero it again, and
// that takes longer than a select or a masked softmax of it.

#ifndef TF_OPS_COMMON_OP_RECYCLER_H_
#define TF_OPS_COMMON_OP_RECYCLER_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <mutex>
#include <string>
#include <unordered_map>
#include <utility>

#include "tf_ops/common/cpu/stores.h"
#include "tf_ops/common/integers.h"
#include "xla/tsl/framework/allocator.h"

namespace tf_where {

class Recycler final : public tsl::Allocator {
 public:
  // The allocator for a block that would otherwise come from `usual`.
  static tsl::Allocator* InPlaceOf(tsl::Allocator* usual, size_t bytes) {
    static auto* recycler = new Recycler;
    // Any allocator but the plain one keeps its memory, pins it or counts it.
    const bool gains = bytes >= kMinBytes && bytes <= kMaxIdleBytes &&
                       usual->Name() == "cpu" &&
                       !usual->TracksAllocationSizes();
    return gains ? recycler : usual;
  }

  std::string Name() override { return "tf_where_recycler"; }

  // A page is more aligned than any tensor needs.
  void* AllocateRaw(size_t /*alignment*/, size_t bytes) override {
    // Lengths that depend on the data seldom repeat exactly. What is added is
    // at most an eighth, and is not used.
    const auto size = static_cast<int64_t>(bytes);
    bytes = RoundUp(size,
                    std::max(int64_t{1} << (BitWidth(size) - 4), kLargestPage));
    const std::scoped_lock lock(mutex_);
    // The block that was used last is the likeliest to be in the cache.
    const auto fit =
        std::find_if(idle_.rbegin(), idle_.rend(),
                     [&](const Block& b) { return b.bytes == bytes; });
    void* data = nullptr;
    if (fit != idle_.rend()) {
      data = fit->data;
      idle_bytes_ -= bytes;
      idle_.erase(std::next(fit).base());
    } else {
      data = cpu::MapPages(static_cast<int64_t>(bytes));
    }
    if (data != nullptr) in_use_[data] = bytes;
    return data;
  }

  void DeallocateRaw(void* data) override {
    const std::scoped_lock lock(mutex_);
    const size_t bytes = in_use_.extract(data).mapped();
    idle_.push_back({data, bytes});
    for (idle_bytes_ += bytes; idle_bytes_ > kMaxIdleBytes; idle_.pop_front()) {
      cpu::UnmapPages(idle_.front().data,
                      static_cast<int64_t>(idle_.front().bytes));
      idle_bytes_ -= idle_.front().bytes;
    }
  }

 private:
  // Of the ordinary pages of any CPU.
  static constexpr int64_t kLargestPage = int64_t{64} << 10;
  // Smaller blocks stay with malloc by themselves.
  static constexpr size_t kMinBytes = size_t{512} << 10;
  // The most that is kept while nothing uses it.
  static constexpr size_t kMaxIdleBytes = size_t{128} << 20;

  struct Block {
    void* data;
    size_t bytes;
  };

  std::mutex mutex_;
  std::unordered_map<void*, size_t> in_use_;
  std::deque<Block> idle_;  // The oldest first.
  size_t idle_bytes_ = 0;
};

}  // namespace tf_where

#endif  // TF_OPS_COMMON_OP_RECYCLER_H_
