// The base of XLA lowerings, and their registration.
//
// REGISTER_XLA_OP alone makes kernels only for ops that are known before
// TensorFlow runs its first op. So the kernels are registered directly, and
// XLA's own registry is told only which inputs are compile-time constants.

#ifndef TF_OPS_COMMON_XLA_LOWERING_H_
#define TF_OPS_COMMON_XLA_LOWERING_H_

#include <initializer_list>
#include <string>
#include <vector>

#include "tensorflow/compiler/tf2xla/xla_op_kernel.h"
#include "tensorflow/compiler/tf2xla/xla_op_registry.h"
#include "tensorflow/core/framework/kernel_def_builder.h"
#include "tf_ops/common/xla/clustering.h"
#include "tf_ops/common/xla/dynamic_shapes.h"
#include "xla/hlo/builder/lib/constants.h"

namespace tf_where {

using tensorflow::OpKernelConstruction;
using tensorflow::XlaOpKernelContext;

// XLA's select reads only the lowest bit of a bool, but its conversion keeps
// the whole byte.
inline xla::XlaOp IsTrue(xla::XlaOp condition) {
  return xla::Gt(xla::ConvertElementType(condition, xla::U8),
                 xla::Zero(condition.builder(), xla::U8));
}

// Fails at run time unless the scalar `holds`. The error has the message and
// the first integers of each of `shown`. On a GPU it does nothing.
void Require(XlaOpKernelContext* ctx, xla::XlaOp holds,
             const std::string& message,
             const std::vector<xla::XlaOp>& shown = {});

// The base of each lowering.
class Lowering : public tensorflow::XlaOpKernel {
 public:
  using XlaOpKernel::XlaOpKernel;

  static constexpr bool kHasDtype = true;  // Whether the op has an attr T.

 protected:
  // Reads sizes, which must be constants or the sizes of dynamic dimensions.
  static absl::Status ReadSizes(XlaOpKernelContext* ctx, int input, Dims* dims);
  // The same for a scalar.
  static absl::Status ReadSize(XlaOpKernelContext* ctx, int input, Dim* dim);
};

enum class Target : uint8_t {
  kCpuAndGpu,  // Plain HLO.
  kCpuOnly,    // A call to a CPU kernel. Auto-clustering leaves it out.
};

// Define a constant of this type.
template <typename Kernel>
struct XlaLowering {
  XlaLowering(const char* op, Target target,
              std::initializer_list<const char*> constants = {}) {
    const auto create = [](OpKernelConstruction* ctx) -> tensorflow::OpKernel* {
      return new Kernel(ctx);
    };
    const auto add_kernel = [&](const char* device, const auto& types) {
      tensorflow::KernelDefBuilder builder(op);
      builder.Device(device);
      if (Kernel::kHasDtype)
        builder.TypeConstraint("T", absl::MakeConstSpan(types));
      tensorflow::kernel_factory::OpKernelRegistrar(builder.Build(), op,
                                                    create);
    };
    add_kernel(tensorflow::DEVICE_CPU_XLA_JIT, tensorflow::kCpuAllTypes);
    if (target == Target::kCpuAndGpu) {
      add_kernel(tensorflow::DEVICE_GPU_XLA_JIT, tensorflow::kGpuAllTypes);
    } else {
      KeepOutOfClusters(op);
    }

    auto entry = tensorflow::XlaOpRegistrationBuilder::Name(op);
    entry.Device("TF_WHERE_NO_DEVICE");  // So that it adds no second kernel.
    for (const char* input : constants) entry.CompileTimeConstantInput(input);
    tensorflow::XlaOpRegistrar(entry.Build(create));
  }
};

}  // namespace tf_where

#endif  // TF_OPS_COMMON_XLA_LOWERING_H_
