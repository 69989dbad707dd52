// How kernels get at memory. They use Tensor::data(), because the typed
// accessors abort on a slice that is not aligned to 64 bytes.

#ifndef TF_OPS_COMMON_OP_BUFFERS_H_
#define TF_OPS_COMMON_OP_BUFFERS_H_

#include <cstdint>
#include <initializer_list>
#include <new>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tf_ops/common/op/recycler.h"

namespace tf_where {

using tensorflow::OpKernel;
using tensorflow::OpKernelConstruction;
using tensorflow::OpKernelContext;
using tensorflow::Tensor;
using tensorflow::TensorShape;

// Every kernel is registered inside this. TensorFlow catches no exception, so a
// failed allocation would otherwise end the process.
template <typename Kernel>
class CatchingBadAlloc final : public Kernel {
 public:
  using Kernel::Kernel;

  void Compute(OpKernelContext* ctx) override {
    try {
      Kernel::Compute(ctx);
    } catch (const std::bad_alloc&) {
      ctx->SetStatus(absl::ResourceExhaustedError(absl::StrCat(
          this->type_string(), ": out of memory. Use a smaller input.")));
    }
  }
};

inline uint8_t* BytesOf(const Tensor& tensor) {
  return static_cast<uint8_t*>(tensor.data());
}

inline int64_t* IntegersOf(const Tensor& tensor) {
  return static_cast<int64_t*>(tensor.data());
}

// Bytes per element in memory, strings included.
inline int StorageWidth(tensorflow::DataType dtype) {
  return dtype == tensorflow::DT_STRING ? sizeof(tensorflow::tstring)
                                        : tensorflow::DataTypeSize(dtype);
}

// `allocate_output`, which recycles the memory of a large result on the CPU.
inline absl::Status AllocateOutput(OpKernelContext* ctx, int output,
                                   const TensorShape& shape, Tensor** result) {
  const tensorflow::DataType dtype = ctx->expected_output_dtype(output);
  tsl::Allocator* usual = ctx->get_allocator(ctx->output_alloc_attr(output));
  tsl::Allocator* allocator =
      Recycler::InPlaceOf(usual, static_cast<size_t>(shape.num_elements()) *
                                     tensorflow::DataTypeSize(dtype));
  if (allocator != usual) {
    if (Tensor tensor(allocator, dtype, shape); tensor.IsInitialized()) {
      ctx->set_output(output, std::move(tensor));
      *result = ctx->mutable_output(output);
      return absl::OkStatus();
    }
  }
  return ctx->allocate_output(output, shape, result);
}

// For a shape that was inferred from known ones.
inline absl::Status AllocateOutput(OpKernelContext* ctx, int output,
                                   const tensorflow::PartialTensorShape& shape,
                                   Tensor** result) {
  TensorShape known;
  if (!shape.AsTensorShape(&known)) {
    return absl::InternalError("tf_where: a result's shape is unknown");
  }
  return AllocateOutput(ctx, output, known, result);
}

// Makes an output in the buffer of an input, if that has as many elements and
// no other user.
inline bool Reuse(OpKernelContext* ctx, int input, int output,
                  const TensorShape& shape, Tensor** result) {
  // Other kernels expect every output to be aligned.
  return ctx->input(input).IsAligned() &&
         ctx->forward_input_to_output_with_shape(input, output, shape, result);
}

inline absl::Status ReuseOrAllocate(OpKernelContext* ctx,
                                    std::initializer_list<int> reusable,
                                    int output, const TensorShape& shape,
                                    Tensor** result) {
  for (const int input : reusable) {
    if (Reuse(ctx, input, output, shape, result)) return absl::OkStatus();
  }
  return AllocateOutput(ctx, output, shape, result);
}

inline absl::Status AllocateScratch(OpKernelContext* ctx, int64_t bytes,
                                    Tensor* scratch) {
  if (bytes == 0) return absl::OkStatus();
  return ctx->allocate_temp(tensorflow::DT_UINT8, TensorShape({bytes}),
                            scratch);
}

}  // namespace tf_where

#endif  // TF_OPS_COMMON_OP_BUFFERS_H_
