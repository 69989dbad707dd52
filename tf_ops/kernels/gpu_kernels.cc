// Registers every GPU kernel.
//
// TensorFlow keeps shapes and int32 tensors in host memory, even on a GPU. So
// shape inputs stay there, and int32 values run on the CPU's functors.

#include <vector>

#include "tf_ops/kernels/cpu_device.h"
#include "tf_ops/kernels/gpu_device.h"
#include "tf_ops/kernels/mask_kernels.h"
#include "tf_ops/kernels/select_kernels.h"
#include "tf_ops/kernels/truth_kernels.h"

namespace tf_where {
namespace {

using tensorflow::DEVICE_GPU;

std::vector<tensorflow::DataType> DeviceMemoryTypes() {
  std::vector<tensorflow::DataType> types;
  for (const tensorflow::DataType type : kNumberTypes) {
    if (type != tensorflow::DT_INT32) types.push_back(type);
  }
  return types;
}

}  // namespace

REGISTER_KERNEL_BUILDER(Name("TfWhere>IsNonzero")
                            .Device(DEVICE_GPU)
                            .TypeConstraint("T", DeviceMemoryTypes()),
                        IsNonzeroKernel<GpuDevice>);
REGISTER_KERNEL_BUILDER(Name("TfWhere>IsNonzero")
                            .Device(DEVICE_GPU)
                            .TypeConstraint<int32_t>("T")
                            .HostMemory("x")
                            .HostMemory("is_nonzero"),
                        IsNonzeroKernel<CpuDevice>);

#define TF_WHERE_REGISTER_SELECT(op, alignment)                             \
  REGISTER_KERNEL_BUILDER(                                                  \
      Name(op).Device(DEVICE_GPU).TypeConstraint("T", DeviceMemoryTypes()), \
      SelectKernel<GpuDevice, alignment>);                                  \
  REGISTER_KERNEL_BUILDER(Name(op)                                          \
                              .Device(DEVICE_GPU)                           \
                              .TypeConstraint<int32_t>("T")                 \
                              .HostMemory("condition")                      \
                              .HostMemory("x")                              \
                              .HostMemory("y")                              \
                              .HostMemory("output"),                        \
                          SelectKernel<CpuDevice, alignment>);              \
  REGISTER_KERNEL_BUILDER(Name(op "Grad")                                   \
                              .Device(DEVICE_GPU)                           \
                              .HostMemory("x_shape")                        \
                              .HostMemory("y_shape"),                       \
                          SelectGradKernel<GpuDevice, alignment>)

TF_WHERE_REGISTER_SELECT("TfWhere>SelectV2", Alignment::kTrailing);
TF_WHERE_REGISTER_SELECT("TfWhere>BatchSelect", Alignment::kLeading);

REGISTER_KERNEL_BUILDER(
    Name("TfWhere>Argwhere").Device(DEVICE_GPU).HostMemory("size"),
    PackKernel<GpuDevice, MaskOp::kArgwhere>);
REGISTER_KERNEL_BUILDER(
    Name("TfWhere>Nonzero").Device(DEVICE_GPU).HostMemory("size"),
    PackKernel<GpuDevice, MaskOp::kNonzero>);

REGISTER_KERNEL_BUILDER(Name("TfWhere>BooleanMask")
                            .Device(DEVICE_GPU)
                            .TypeConstraint("T", DeviceMemoryTypes())
                            .HostMemory("size"),
                        PackKernel<GpuDevice, MaskOp::kMask>);
REGISTER_KERNEL_BUILDER(Name("TfWhere>BooleanMask")
                            .Device(DEVICE_GPU)
                            .TypeConstraint<int32_t>("T")
                            .HostMemory("tensor")
                            .HostMemory("mask")
                            .HostMemory("size")
                            .HostMemory("fill_value")
                            .HostMemory("values")
                            .HostMemory("count"),
                        PackKernel<CpuDevice, MaskOp::kMask>);

REGISTER_KERNEL_BUILDER(Name("TfWhere>BooleanUnmask")
                            .Device(DEVICE_GPU)
                            .TypeConstraint("T", DeviceMemoryTypes()),
                        UnpackKernel<GpuDevice>);
REGISTER_KERNEL_BUILDER(Name("TfWhere>BooleanUnmask")
                            .Device(DEVICE_GPU)
                            .TypeConstraint<int32_t>("T")
                            .HostMemory("values")
                            .HostMemory("mask")
                            .HostMemory("count")
                            .HostMemory("fill_value")
                            .HostMemory("tensor"),
                        UnpackKernel<CpuDevice>);

}  // namespace tf_where
