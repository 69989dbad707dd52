// What an OpKernel needs on the CPU: the threads and the memory of its device.

#ifndef TF_OPS_COMMON_OP_CPU_DEVICE_H_
#define TF_OPS_COMMON_OP_CPU_DEVICE_H_

#include <algorithm>
#include <functional>
#include <utility>

#include "tensorflow/core/platform/threadpool.h"
#include "tensorflow/core/util/work_sharder.h"
#include "tf_ops/common/cpu/parallel.h"
#include "tf_ops/common/op/allocator_memory.h"
#include "tf_ops/common/op/buffers.h"
#include "tf_ops/common/op/denormals.h"

namespace tf_where {

class CpuDevice {
 public:
  explicit CpuDevice(OpKernelContext* ctx) : memory_(ctx->get_allocator({})) {
    workers_.memory = &memory_;
    const auto* intra_op = ctx->device()->tensorflow_cpu_worker_threads();
    workers_.threads = std::min(intra_op->num_threads,
                                tensorflow::GetPerThreadMaxParallelism());
    workers_.schedule = [pool = intra_op->workers](std::function<void()> work) {
      pool->Schedule([work = std::move(work)] {
        const KeepDenormals keep;
        work();
      });
    };
  }

  CpuDevice(const CpuDevice&) = delete;

  const cpu::Workers& workers() const { return workers_; }

  absl::Status SetZero(const Tensor& tensor) const {
    std::fill_n(BytesOf(tensor), tensor.TotalBytes(), 0);
    return absl::OkStatus();
  }

  absl::Status ReadBack(const Tensor& counts, int64_t* on_host) const {
    std::copy_n(static_cast<const int64_t*>(counts.data()),
                counts.NumElements(), on_host);
    return absl::OkStatus();
  }

 private:
  AllocatorMemory memory_;
  cpu::Workers workers_;
};

// Registers a kernel for every dtype. It refuses those that it cannot take.
#define TF_WHERE_REGISTER_CPU(op, ...)                             \
  REGISTER_KERNEL_BUILDER(Name(op).Device(tensorflow::DEVICE_CPU), \
                          CatchingBadAlloc<__VA_ARGS__>)

}  // namespace tf_where

#endif  // TF_OPS_COMMON_OP_CPU_DEVICE_H_
