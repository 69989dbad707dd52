#ifndef TF_OPS_KERNELS_TRUTH_KERNELS_H_
#define TF_OPS_KERNELS_TRUTH_KERNELS_H_

#include "tf_ops/kernels/buffers.h"
#include "tf_ops/ops/dtypes.h"
#include "tf_ops/ops/truth_bits.h"

namespace tf_where {

template <typename Device>
class IsNonzeroKernel : public OpKernel {
 public:
  explicit IsNonzeroKernel(OpKernelConstruction* ctx) : OpKernel(ctx) {
    OP_REQUIRES_OK(ctx, CheckDtype(type_string(), "x", input_type(0),
                                   /*takes_strings=*/false));
  }

  void Compute(OpKernelContext* ctx) override {
    const Tensor& x = ctx->input(0);
    Tensor* out = nullptr;
    OP_REQUIRES_OK(ctx, ctx->allocate_output(0, x.shape(), &out));
    if (x.NumElements() == 0) return;
    OP_REQUIRES_OK(ctx,
                   Device(ctx).Truth({TruthTestOf(x.dtype()), x.NumElements(),
                                      x.data(), BytesOf(*out)}));
  }
};

}  // namespace tf_where

#endif  // TF_OPS_KERNELS_TRUTH_KERNELS_H_
