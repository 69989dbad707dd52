// This definition is stored in users' models. An op may only gain attrs that
// have defaults.

#include "tensorflow/core/framework/op.h"
#include "tf_ops/common/op/cpu_device.h"
#include "tf_ops/common/op/inference.h"
#include "tf_ops/masks/cpu/mask.h"

namespace tf_where {
namespace {

class SplitsKernel : public OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(OpKernelContext* ctx) override {
    const Tensor& mask = ctx->input(0);
    const Tensor& given = ctx->input(1);
    const RowSplits splits{IntegersOf(given), given.NumElements() - 1};
    OP_REQUIRES(
        ctx,
        mask.dims() == 1 && given.dims() == 1 &&
            splits.Cover(mask.NumElements()),
        absl::InvalidArgumentError(absl::StrCat("tf_where: ", kBadRowSplits)));
    Tensor* out = nullptr;
    OP_REQUIRES_OK(ctx, AllocateOutput(ctx, 0, given.shape(), &out));
    cpu::CountBeforeSplits(BytesOf(mask), mask.NumElements(), splits,
                           IntegersOf(*out));
  }
};

}  // namespace

REGISTER_OP("TfWhere>RaggedMaskSplits")
    .Input("mask: bool")
    .Input("row_splits: int64")
    .Output("output: int64")
    .SetShapeFn([](InferenceContext* c) {
      ShapeHandle vector;
      TF_RETURN_IF_ERROR(c->WithRank(c->input(0), 1, &vector));
      TF_RETURN_IF_ERROR(c->WithRank(c->input(1), 1, &vector));
      c->set_output(0, vector);
      return absl::OkStatus();
    })
    .Doc(R"doc(
The row splits of what a ragged mask selects.

mask: Its flat values, a vector.
row_splits: Where each row starts in `mask`, and where the last one ends.
output: For each of those, how many entries before it are true.
)doc");

TF_WHERE_REGISTER_CPU("TfWhere>RaggedMaskSplits", SplitsKernel);

}  // namespace tf_where
