// The OpKernels of the mask ops, for any device. They need the counts on the
// host only when a shape depends on them.

#ifndef TF_OPS_MASKS_KERNEL_H_
#define TF_OPS_MASKS_KERNEL_H_

#include <optional>
#include <vector>

#include "tf_ops/common/op/dtypes.h"
#include "tf_ops/masks/devices.h"
#include "tf_ops/masks/shapes.h"

namespace tf_where {

template <typename Device, MaskOp kOp>
class MaskKernelBase : public OpKernel {
 public:
  explicit MaskKernelBase(OpKernelConstruction* ctx) : OpKernel(ctx) {
    OP_REQUIRES_OK(ctx, attrs_.Read(kOp, ctx));
    OP_REQUIRES_OK(ctx, CheckDtype(type_string(), "the first input",
                                   input_type(0), /*takes_strings=*/true));
  }

 protected:
  // Counts into `counts`, and completes `args` but for the size.
  static absl::Status Count(OpKernelContext* ctx, const Device& device,
                            const Tensor& mask, const Tensor& counts,
                            MaskArgs& args, Tensor* scratch) {
    if (counts.NumElements() == 0) return absl::OkStatus();
    TF_RETURN_IF_ERROR(
        AllocateScratch(ctx, ScratchBytes(device, args), scratch));
    args.mask = BytesOf(mask);
    args.counts = static_cast<int64_t*>(counts.data());
    args.scratch = scratch->data();
    return CountMask(device, args);
  }

  MaskAttrs attrs_;
};

// boolean_mask, argwhere and nonzero.
template <typename Device, MaskOp kOp>
class PackKernel : public MaskKernelBase<Device, kOp> {
 public:
  using MaskKernelBase<Device, kOp>::MaskKernelBase;

  void Compute(OpKernelContext* ctx) override { OP_REQUIRES_OK(ctx, Run(ctx)); }

 private:
  static constexpr int kMask = kOp == MaskOp::kMask ? 1 : 0;

  absl::Status Run(OpKernelContext* ctx) const {
    const MaskAttrs& attrs = this->attrs_;
    const Tensor& dense = ctx->input(0);
    const Tensor& mask = ctx->input(kMask);
    const Tensor& size = ctx->input(kMask + 1);
    const Tensor& fill = ctx->input(kMask + 2);
    const int results = ctx->num_outputs() - 1;
    TF_RETURN_IF_ERROR(CheckArgument(attrs, "size", size.shape()));
    TF_RETURN_IF_ERROR(CheckArgument(attrs, "fill_value", fill.shape()));
    MaskShapes shapes;
    const auto infer = [&](int64_t rows) {
      return kOp == MaskOp::kMask ? InferPacked(attrs, dense.shape(),
                                                mask.shape(), rows, &shapes)
                                  : InferCoordinates(attrs, mask.shape(),
                                                     results, rows, &shapes);
    };
    int64_t rows = attrs.padded ? *static_cast<const int64_t*>(size.data()) : 0;
    TF_RETURN_IF_ERROR(infer(rows));

    const Device device(ctx);
    MaskArgs args = FoldMask(attrs, dense.shape().dim_sizes(), shapes.axis,
                             mask.dims(), StorageWidth(fill.dtype()));
    Tensor* counts = nullptr;
    Tensor scratch;
    TF_RETURN_IF_ERROR(AllocateOutput(ctx, results, shapes.counts, &counts));
    TF_RETURN_IF_ERROR(this->Count(ctx, device, mask, *counts, args, &scratch));
    if (!attrs.padded) {
      TF_RETURN_IF_ERROR(device.ReadBack(*counts, &rows));
      TF_RETURN_IF_ERROR(infer(rows));
    }
    args.size = rows;

    std::vector<int64_t*> starts;
    Tensor* out = nullptr;
    for (int i = 0; i < results; ++i) {
      TF_RETURN_IF_ERROR(AllocateOutput(ctx, i, shapes.packed, &out));
      starts.push_back(static_cast<int64_t*>(out->data()));
    }
    if (out->NumElements() == 0) return absl::OkStatus();
    if (kOp == MaskOp::kMask) {
      return PackRows(device, args, {dense.data(), out->data(), fill.data()},
                      dense.dtype());
    }
    const auto dims = mask.shape().dim_sizes();
    return WriteCoordinates(
        device, args,
        CoordinateArgs::Of({dims.begin() + shapes.axis, dims.end()}, starts,
                           static_cast<const int64_t*>(fill.data())));
  }
};

template <typename Device>
class UnpackKernel : public MaskKernelBase<Device, MaskOp::kUnmask> {
 public:
  using MaskKernelBase<Device, MaskOp::kUnmask>::MaskKernelBase;

  void Compute(OpKernelContext* ctx) override { OP_REQUIRES_OK(ctx, Run(ctx)); }

 private:
  // Fails unless every mask of the batch has `rows` true entries.
  static absl::Status CheckCounts(OpKernelContext* ctx, const Device& device,
                                  const Tensor& counts, int64_t rows) {
    tensorflow::AllocatorAttributes host_memory;
    host_memory.set_on_host(true);
    Tensor copy;
    TF_RETURN_IF_ERROR(
        ctx->allocate_temp(counts.dtype(), counts.shape(), &copy, host_memory));
    auto* on_host = static_cast<int64_t*>(copy.data());
    TF_RETURN_IF_ERROR(device.ReadBack(counts, on_host));
    for (int64_t i = 0; i < copy.NumElements(); ++i) {
      if (on_host[i] != rows)
        return RowCountError(MaskOp::kUnmask, rows, on_host[i]);
    }
    return absl::OkStatus();
  }

  absl::Status Run(OpKernelContext* ctx) const {
    const MaskAttrs& attrs = this->attrs_;
    const Tensor& packed = ctx->input(0);
    const Tensor& mask = ctx->input(1);
    const Tensor& valid = ctx->input(2);
    const Tensor& fill = ctx->input(3);
    MaskShapes shapes;
    TF_RETURN_IF_ERROR(
        InferDense(attrs, packed.shape(), mask.shape(), &shapes));
    TF_RETURN_IF_ERROR(CheckArgument(attrs, "fill_value", fill.shape()));
    if (attrs.padded) {
      TF_RETURN_IF_ERROR(
          CheckArgument(attrs, "count", valid.shape(), shapes.counts));
    }
    Tensor* out = nullptr;
    TF_RETURN_IF_ERROR(AllocateOutput(ctx, 0, shapes.dense, &out));

    const Device device(ctx);
    MaskArgs args = FoldMask(attrs, out->shape().dim_sizes(), shapes.axis,
                             mask.dims(), StorageWidth(fill.dtype()));
    args.size = packed.dim_size(shapes.axis);
    Tensor counts;
    Tensor scratch;
    TF_RETURN_IF_ERROR(ctx->allocate_temp(tensorflow::DT_INT64,
                                          TensorShape({args.batch}), &counts));
    TF_RETURN_IF_ERROR(this->Count(ctx, device, mask, counts, args, &scratch));
    if (!attrs.padded && args.batch > 0) {
      TF_RETURN_IF_ERROR(CheckCounts(ctx, device, counts, args.size));
    }
    if (out->NumElements() == 0) return absl::OkStatus();
    return UnpackRows(
        device, args,
        {packed.data(), out->data(), fill.data(),
         attrs.padded ? static_cast<const int64_t*>(valid.data()) : nullptr},
        packed.dtype());
  }
};

}  // namespace tf_where

#endif  // TF_OPS_MASKS_KERNEL_H_
