// Under XLA, each op is a call of its CPU kernel.

#include <map>
#include <vector>

#include "tf_ops/attention/shapes.h"
#include "tf_ops/attention/xla_call.h"
#include "tf_ops/common/xla/ffi.h"
#include "tf_ops/common/xla/lowering.h"

namespace tf_where {
namespace {

using xla::XlaOp;

// The operands of the call, at static shapes, and whether their run-time sizes
// agree.
class Operands {
 public:
  explicit Operands(xla::XlaBuilder* builder)
      : builder_(builder), fits_(xla::ConstantR0(builder, true)) {}

  // The first input that has a label sets its size.
  Dims DimsFor(absl::string_view labels) {
    Dims dims;
    for (const char label : labels) dims.push_back(sizes_[label]);
    return dims;
  }

  void Add(XlaOp array, absl::string_view labels) {
    const Dims own = DimsOf(array);
    for (size_t d = 0; d < own.size(); ++d) {
      const Dim& shared = sizes_.emplace(labels[d], own[d]).first->second;
      if (shared.is_dynamic() || own[d].is_dynamic()) {
        fits_ =
            fits_ & xla::Eq(shared.SizeIn(builder_), own[d].SizeIn(builder_));
      }
    }
    const Dims dims = DimsFor(labels);
    Push(FitToBounds(array, dims), BoundsOf(dims));
  }

  // Returns the dimensions of the scores along which it varies.
  Dims AddBroadcast(XlaOp array, absl::string_view labels) {
    const Dims own = DimsOf(array);
    Dims dims = DimsFor(labels);
    for (size_t d = 0; d < own.size(); ++d) {
      if (own[d].is_one()) dims[d] = Dim();
    }
    AddAlong(array, dims);
    return dims;
  }

  // Adds a mask for each dynamic dimension, which hides what lies past its
  // size.
  int HidePadding(absl::string_view labels) {
    const Dims all = DimsFor(labels);
    int count = 0;
    for (size_t d = 0; d < all.size(); ++d) {
      if (!all[d].is_dynamic()) continue;
      Dims dims(all.size());
      dims[d] = all[d];
      AddAlong(xla::ConstantR0(builder_, true), dims);
      ++count;
    }
    return count;
  }

  const AttentionSpec::Shapes& shapes() const { return shapes_; }
  std::vector<XlaOp> All() const {
    std::vector<XlaOp> all = {fits_};
    all.insert(all.end(), arrays_.begin(), arrays_.end());
    return all;
  }

 private:
  void AddAlong(XlaOp array, const Dims& dims) {
    const StaticOperand operand = ToStaticOperand(array, dims);
    fits_ = fits_ & operand.fits;
    Push(operand.values, operand.bounds);
  }

  void Push(XlaOp array, const std::vector<int64_t>& bounds) {
    arrays_.push_back(array);
    shapes_.emplace_back(bounds);
  }

  xla::XlaBuilder* builder_;
  XlaOp fits_;
  std::map<char, Dim> sizes_ = {{'2', Dim{2, {}}}};
  std::vector<XlaOp> arrays_;
  AttentionSpec::Shapes shapes_;
};

template <AttentionPass kPass>
class AttentionLowering : public Lowering {
 public:
  explicit AttentionLowering(OpKernelConstruction* ctx) : Lowering(ctx) {
    OP_REQUIRES_OK(ctx, spec_.Read(ctx, kPass));
  }

  void Compile(XlaOpKernelContext* ctx) override {
    OP_REQUIRES_OK(ctx, Run(ctx));
  }

 private:
  absl::Status Check(XlaOpKernelContext* ctx) const {
    AttentionSpec::Shapes inputs;
    for (int i = 0; i < ctx->num_inputs(); ++i)
      inputs.push_back(PartialShapeOf(DimsOf(ctx->Input(i))));
    AttentionSpec::Shapes outputs;
    TF_RETURN_IF_ERROR(spec_.Infer(inputs, &outputs));
    for (const int i : {kQuery, kKey, kValue}) {
      if (inputs[i].dim_size(2) >= 0 && inputs[i].dim_size(3) >= 0) continue;
      return absl::InvalidArgumentError(
          "dot_product_attention: under XLA, the heads and the depth may not "
          "depend on the data. Give them a static size.");
    }
    for (int i = kFirstBroadcast; spec_.is_ragged() && i < ctx->num_inputs();
         ++i) {
      if (inputs[i].dims() != 2 || inputs[i].IsFullyDefined()) continue;
      return absl::InvalidArgumentError(
          "dot_product_attention: under XLA, the number of ragged rows may not "
          "depend on the data. Leave the unwanted rows in, and empty them.");
    }
    return absl::OkStatus();
  }

  absl::Status Run(XlaOpKernelContext* ctx) const {
    TF_RETURN_IF_ERROR(Check(ctx));
    Operands operands(ctx->builder());
    Dims bias;
    int more_masks = 0;
    for (int i = 0; i < ctx->num_inputs(); ++i) {
      if (!spec_.Broadcasts(i)) {
        operands.Add(ctx->Input(i), spec_.InputLabels(i));
      } else {
        const Dims dims = operands.AddBroadcast(ctx->Input(i), kScoreLabels);
        if (i == kFirstBroadcast) bias = dims;
      }
      if (i + 1 == spec_.end_of_masks() && !spec_.is_ragged())
        more_masks = operands.HidePadding(kScoreLabels);
    }
    const std::vector<int64_t> parameters =
        spec_.Parameters(operands.shapes(), more_masks);
    const int64_t batch = operands.shapes()[kQuery].dim_size(0);
    const int64_t seeds = operands.shapes()[kSeeds].dim_size(0);
    if (spec_.has_dropout() && batch > 0 &&
        (seeds == 0 || batch % seeds != 0)) {
      return absl::InvalidArgumentError(
          "dot_product_attention: the number of seeds does not divide the "
          "batch.");
    }

    constexpr bool kIsBias = kPass == AttentionPass::kBiasGradient;
    std::vector<Dims> outputs;
    std::vector<ResultSpec> specs;
    for (const char* labels : spec_.OutputLabels()) {
      outputs.push_back(kIsBias ? bias : operands.DimsFor(labels));
      specs.push_back(
          {ctx->output_xla_type(specs.size()), BoundsOf(outputs.back())});
    }
    const std::vector<XlaOp> results =
        CallHandler(kAttentionHandler, operands.All(), specs, parameters);
    for (size_t i = 0; i < results.size(); ++i) {
      ctx->SetOutput(i, kIsBias
                            ? SumToShape(results[i], bias,
                                         DimsOf(ctx->Input(kFirstBroadcast)))
                            : WithSizes(results[i], outputs[i]));
    }
    return absl::OkStatus();
  }

  AttentionSpec spec_;
};

const XlaLowering<AttentionLowering<AttentionPass::kForward>> kForward(
    kAttentionOp, Target::kCpuOnly);
const XlaLowering<AttentionLowering<AttentionPass::kGradient>> kGradient(
    kAttentionGradOp, Target::kCpuOnly);
const XlaLowering<AttentionLowering<AttentionPass::kBiasGradient>>
    kBiasGradient(kAttentionBiasGradOp, Target::kCpuOnly);

}  // namespace
}  // namespace tf_where
