// Registers XLA lowerings, whenever the library is loaded.
//
// REGISTER_XLA_OP alone makes kernels only for ops that are known before
// TensorFlow runs its first op. So the kernels are registered directly, and
// XLA's own registry is told only which inputs are compile-time constants.

#ifndef TF_OPS_XLA_REGISTRATION_H_
#define TF_OPS_XLA_REGISTRATION_H_

#include <initializer_list>

#include "tensorflow/compiler/tf2xla/xla_op_kernel.h"
#include "tensorflow/compiler/tf2xla/xla_op_registry.h"
#include "tensorflow/core/framework/kernel_def_builder.h"

namespace tf_where {

using tensorflow::OpKernelConstruction;
using tensorflow::XlaOpKernel;
using tensorflow::XlaOpKernelContext;

// Define a constant of this type. The op has a dtype attr named T.
template <typename Kernel>
struct XlaLowering {
  explicit XlaLowering(const char* op,
                       std::initializer_list<const char*> constants = {}) {
    const auto create = [](OpKernelConstruction* ctx) -> tensorflow::OpKernel* {
      return new Kernel(ctx);
    };
    const auto add_kernel = [&](const char* device, const auto& types) {
      tensorflow::kernel_factory::OpKernelRegistrar(
          tensorflow::KernelDefBuilder(op)
              .Device(device)
              .TypeConstraint("T", absl::MakeConstSpan(types))
              .Build(),
          op, create);
    };
    add_kernel(tensorflow::DEVICE_CPU_XLA_JIT, tensorflow::kCpuAllTypes);
    add_kernel(tensorflow::DEVICE_GPU_XLA_JIT, tensorflow::kGpuAllTypes);

    auto entry = tensorflow::XlaOpRegistrationBuilder::Name(op);
    entry.Device("TF_WHERE_NO_DEVICE");  // So that it adds no second kernel.
    for (const char* input : constants) entry.CompileTimeConstantInput(input);
    tensorflow::XlaOpRegistrar(entry.Build(create));
  }
};

}  // namespace tf_where

#endif  // TF_OPS_XLA_REGISTRATION_H_
