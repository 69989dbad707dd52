// Reuses the memory of large results.
//
// TensorFlow's plain allocator is malloc, which hands a large block back to the
// system. The next step then waits for the system to map and zero it again, and
// that takes longer than a masked softmax of it.

#ifndef TF_OPS_COMMON_OP_RECYCLER_H_
#define TF_OPS_COMMON_OP_RECYCLER_H_

#include <algorithm>
#include <cstddef>
#include <deque>
#include <mutex>
#include <string>
#include <unordered_map>
#include <utility>

#include "tf_ops/common/op/buffers.h"
#include "xla/tsl/framework/allocator.h"

namespace tf_where {

class Recycler final : public tsl::Allocator {
 public:
  // Smaller blocks stay with malloc by themselves.
  static constexpr size_t kMinBytes = size_t{1} << 20;
  // The most that is kept while no result uses it.
  static constexpr size_t kMaxIdleBytes = size_t{128} << 20;

  static Recycler* Get() {
    static auto* recycler = new Recycler;
    return recycler;
  }

  std::string Name() override { return "tf_where_recycler"; }

  void* AllocateRaw(size_t alignment, size_t bytes) override {
    const std::scoped_lock lock(mutex_);
    const auto fit =
        std::find_if(idle_.rbegin(), idle_.rend(),
                     [&](const Block& b) { return b.bytes == bytes; });
    void* data = nullptr;
    if (fit != idle_.rend()) {
      data = fit->data;
      idle_bytes_ -= bytes;
      idle_.erase(std::next(fit).base());
    } else {
      // Idle blocks make room, so sizes that never repeat pile nothing up.
      ShrinkTo(idle_bytes_ - std::min(idle_bytes_, bytes));
      data = tsl::cpu_allocator_base()->AllocateRaw(alignment, bytes);
    }
    if (data != nullptr) in_use_[data] = bytes;
    return data;
  }

  void DeallocateRaw(void* data) override {
    const std::scoped_lock lock(mutex_);
    const size_t bytes = in_use_.extract(data).mapped();
    idle_.push_back({data, bytes});
    idle_bytes_ += bytes;
    ShrinkTo(kMaxIdleBytes);
  }

 private:
  struct Block {
    void* data;
    size_t bytes;
  };

  void ShrinkTo(size_t bytes) {
    for (; idle_bytes_ > bytes; idle_.pop_front()) {
      tsl::cpu_allocator_base()->DeallocateRaw(idle_.front().data);
      idle_bytes_ -= idle_.front().bytes;
    }
  }

  std::mutex mutex_;
  std::unordered_map<void*, size_t> in_use_;
  std::deque<Block> idle_;  // The oldest first.
  size_t idle_bytes_ = 0;
};

// `allocate_output`, for a result on the CPU that may be large.
inline absl::Status AllocateRecycled(OpKernelContext* ctx, int output,
                                     const TensorShape& shape,
                                     Tensor** result) {
  const tensorflow::DataType dtype = ctx->expected_output_dtype(output);
  const size_t bytes = shape.num_elements() * tensorflow::DataTypeSize(dtype);
  // Any other allocator keeps its memory, pins it or counts it.
  if (bytes < Recycler::kMinBytes || bytes > Recycler::kMaxIdleBytes ||
      ctx->track_allocations() ||
      ctx->get_allocator(ctx->output_alloc_attr(output))->Name() != "cpu") {
    return ctx->allocate_output(output, shape, result);
  }
  Tensor tensor(Recycler::Get(), dtype, shape);
  if (!tensor.IsInitialized())
    return ctx->allocate_output(output, shape, result);
  ctx->set_output(output, std::move(tensor));
  *result = ctx->mutable_output(output);
  return absl::OkStatus();
}

}  // namespace tf_where

#endif  // TF_OPS_COMMON_OP_RECYCLER_H_
