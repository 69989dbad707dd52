// The run-time side of ffi.h.

#ifndef TF_OPS_COMMON_XLA_HANDLER_H_
#define TF_OPS_COMMON_XLA_HANDLER_H_

#include <cstdint>
#include <functional>
#include <new>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "tf_ops/common/cpu/parallel.h"
#include "tf_ops/common/op/allocator_memory.h"
#include "tf_ops/common/op/denormals.h"
#include "xla/ffi/api/ffi.h"

namespace xla::ffi {
// Declared in xla/ffi/ffi.h, which cannot be included beside api/ffi.h.
const XLA_FFI_Api* GetXlaFfiApi();
}  // namespace xla::ffi

namespace tf_where {

struct HandlerCall {
  int64_t* Integers(int result) const {
    return static_cast<int64_t*>(results[result]);
  }

  std::vector<const void*> operands;
  std::vector<void*> results;
  std::vector<int64_t> parameters;
  cpu::Workers workers;
};

// Define a constant of this type, with the name that CallHandler is given.
template <absl::Status (*kRun)(const HandlerCall&)>
class Handler {
 public:
  explicit Handler(const char* name) {
    xla::ffi::Ffi::RegisterStaticHandler(xla::ffi::GetXlaFfiApi(), name, "Host",
                                         &Entry);
  }

 private:
  static XLA_FFI_Error* Entry(XLA_FFI_CallFrame* frame) {
    namespace ffi = xla::ffi;
    static auto* handler = ffi::Ffi::Bind()
                               .Ctx<ffi::ThreadPool>()
                               .RemainingArgs()
                               .RemainingRets()
                               .Attr<ffi::Span<const int64_t>>("parameters")
                               .To(Run)
                               .release();
    return handler->Call(frame);
  }

  static xla::ffi::Error Run(xla::ffi::ThreadPool pool,
                             xla::ffi::RemainingArgs operands,
                             xla::ffi::RemainingRets results,
                             xla::ffi::Span<const int64_t> parameters) {
    namespace ffi = xla::ffi;
    HandlerCall call;
    for (size_t i = 0; i < operands.size(); ++i) {
      call.operands.push_back(operands.get<ffi::AnyBuffer>(i)->untyped_data());
    }
    for (size_t i = 0; i < results.size(); ++i) {
      call.results.push_back((*results.get<ffi::AnyBuffer>(i))->untyped_data());
    }
    call.parameters.assign(parameters.begin(), parameters.end());
    AllocatorMemory memory(tsl::cpu_allocator());
    call.workers = {static_cast<int>(pool.num_threads()),
                    [&pool](std::function<void()> work) {
                      pool.Schedule([work = std::move(work)] {
                        const KeepDenormals keep;
                        work();
                      });
                    },
                    &memory};
    // XLA's own ops want every thread of this pool.
    call.workers.may_linger = false;
    const KeepDenormals keep;
    try {
      const absl::Status status = kRun(call);
      if (status.ok()) return ffi::Error::Success();
      return ffi::Error::InvalidArgument(std::string(status.message()));
    } catch (const std::bad_alloc&) {
      return {ffi::ErrorCode::kResourceExhausted, "tf_where: out of memory"};
    }
  }
};

}  // namespace tf_where

#endif  // TF_OPS_COMMON_XLA_HANDLER_H_
