// The OpKernels of select, for either device. They check and allocate, and then
// call the overload for their device.

#ifndef TF_OPS_SELECT_KERNEL_H_
#define TF_OPS_SELECT_KERNEL_H_

#include "absl/strings/str_cat.h"
#include "tensorflow/core/framework/tensor_util.h"
#include "tf_ops/common/op/cpu_device.h"
#include "tf_ops/common/op/dtypes.h"
#include "tf_ops/common/op/gpu_device.h"
#include "tf_ops/select/args.h"
#include "tf_ops/select/cpu/select.h"
#include "tf_ops/select/cpu/select_grad.h"
#include "tf_ops/select/cuda/select.h"
#include "tf_ops/select/cuda/select_grad.h"
#include "tf_ops/select/shapes.h"

namespace tf_where {

inline absl::Status RunSelect(const CpuDevice& device, const SelectArgs& args,
                              tensorflow::DataType dtype) {
  if (dtype == tensorflow::DT_STRING) {
    cpu::SelectObjects<tensorflow::tstring>(args, device.workers());
  } else {
    cpu::Select(args, device.workers());
  }
  return absl::OkStatus();
}

inline absl::Status RunSelect(const GpuDevice& device, const SelectArgs& args,
                              tensorflow::DataType /*dtype*/) {
  return device.ToStatus(cuda::Select(args, device.stream()));
}

inline absl::Status RunSelectGrad(OpKernelContext* ctx, const CpuDevice& device,
                                  const SelectGradArgs& args) {
  Tensor scratch;
  TF_RETURN_IF_ERROR(
      AllocateScratch(ctx, cpu::SelectGradScratchBytes(args), &scratch));
  const KeepDenormals keep;
  cpu::SelectGrad(args, scratch.data(), device.workers());
  return absl::OkStatus();
}

inline absl::Status RunSelectGrad(OpKernelContext* ctx, const GpuDevice& device,
                                  const SelectGradArgs& args) {
  Tensor scratch;
  TF_RETURN_IF_ERROR(
      AllocateScratch(ctx, cuda::SelectGradScratchBytes(args), &scratch));
  return device.ToStatus(
      cuda::SelectGrad(args, scratch.data(), device.stream()));
}

template <typename Device, Alignment kAlignment>
class SelectKernel : public OpKernel {
 public:
  explicit SelectKernel(OpKernelConstruction* ctx) : OpKernel(ctx) {
    OP_REQUIRES_OK(ctx, CheckDtype(type_string(), "x", input_type(kX),
                                   /*takes_strings=*/true));
  }

  void Compute(OpKernelContext* ctx) override {
    const Tensor& condition = ctx->input(kCondition);
    const Tensor& x = ctx->input(kX);
    const Tensor& y = ctx->input(kY);
    SelectArgs args;
    TensorShape shape;
    OP_REQUIRES_OK(ctx, PlanSelect(kAlignment, condition.shape(), x.shape(),
                                   y.shape(), &shape, &args.plan));
    Tensor* out = nullptr;
    OP_REQUIRES_OK(ctx, ReuseOrAllocate(ctx, {kX, kY}, 0, shape, &out));
    if (shape.num_elements() == 0) return;
    args.width = tensorflow::DataTypeSize(x.dtype());
    args.condition = BytesOf(condition);
    args.x = x.data();
    args.y = y.data();
    args.out = out->data();
    OP_REQUIRES_OK(ctx, RunSelect(Device(ctx), args, x.dtype()));
  }
};

template <typename Device, Alignment kAlignment>
class SelectGradKernel : public OpKernel {
 public:
  explicit SelectGradKernel(OpKernelConstruction* ctx) : OpKernel(ctx) {
    OP_REQUIRES_OK(ctx, ctx->GetAttr("need_dx", &needed_[0]));
    OP_REQUIRES_OK(ctx, ctx->GetAttr("need_dy", &needed_[1]));
  }

  void Compute(OpKernelContext* ctx) override {
    const Tensor& condition = ctx->input(0);
    const Tensor& grad = ctx->input(kGrad);
    TensorShape shapes[2];
    OP_REQUIRES_OK(ctx, ReadShape(ctx->input(2), "x_shape", &shapes[0]));
    OP_REQUIRES_OK(ctx, ReadShape(ctx->input(3), "y_shape", &shapes[1]));
    SelectGradArgs args;
    TensorShape result;
    OP_REQUIRES_OK(ctx, PlanSelect(kAlignment, condition.shape(), shapes[0],
                                   shapes[1], &result, &args.plan));
    if (result != grad.shape()) {
      OP_REQUIRES_OK(ctx, CheckGradShape(kAlignment, result, grad.shape()));
    }

    const Device device(ctx);
    for (const int i : {0, 1}) {
      Tensor* out = nullptr;
      // A graph also knows which outputs nothing reads.
      if (!needed_[i] || !ctx->output_required(i)) {
        OP_REQUIRES_OK(ctx, ctx->allocate_output(i, TensorShape({0}), &out));
        continue;
      }
      OP_REQUIRES_OK(ctx, ReuseOrAllocate(ctx, {kGrad}, i, shapes[i], &out));
      (i == 0 ? args.dx : args.dy) = out->data();
      // An operand that is broadcast to nothing gets an empty sum.
      if (grad.NumElements() == 0) OP_REQUIRES_OK(ctx, device.SetZero(*out));
    }
    if (grad.NumElements() == 0) return;

    args.type = FloatTypeOf(grad.dtype());
    if (tensorflow::DataTypeIsComplex(grad.dtype())) {
      args.plan.Append(2, {false, true, true});
    }
    args.condition = BytesOf(condition);
    args.grad = grad.data();
    OP_REQUIRES_OK(ctx, RunSelectGrad(ctx, device, args));
  }

 private:
  static constexpr int kGrad = 1;

  absl::Status ReadShape(const Tensor& sizes, const char* argument,
                         TensorShape* shape) const {
    if (sizes.dims() == 1 && TensorShape::BuildTensorShape(
                                 {static_cast<const int64_t*>(sizes.data()),
                                  static_cast<size_t>(sizes.NumElements())},
                                 shape)
                                 .ok()) {
      return absl::OkStatus();
    }
    return absl::InvalidArgumentError(absl::StrCat(
        type_string(), ": ", argument, " is ",
        tensorflow::tensor::DeepCopy(sizes).DebugString(/*num_values=*/8),
        ". Pass a vector of sizes, as tf.shape returns."));
  }

  bool needed_[2] = {};
};

}  // namespace tf_where

#endif  // TF_OPS_SELECT_KERNEL_H_
