// Under XLA, each op is a call of its CPU kernel, at the bounds of its dynamic
// dimensions. Rows past a size are not selected, and other padding is zeroed.

#include <algorithm>
#include <cstring>
#include <map>
#include <vector>

#include "tf_ops/common/xla/ffi.h"
#include "tf_ops/common/xla/lowering.h"
#include "tf_ops/rows/spec.h"
#include "tf_ops/rows/xla_call.h"

namespace tf_where {
namespace {

using xla::XlaOp;

// The dimension that each label stands for. The first input that has it
// decides.
class RowDims {
 public:
  RowDims(XlaOpKernelContext* ctx, const RowSpec& spec)
      : rows_(DimsOf(ctx->Input(kInputs))) {
    rows_.pop_back();
    if (spec.units() >= 0) letters_.emplace('n', Dim{spec.units(), {}});
    for (int i = 0; i < ctx->num_inputs(); ++i) {
      if (spec.inputs()[i].is_quantized()) continue;
      const Dims own = DimsOf(ctx->Input(i));
      const absl::string_view last = spec.inputs()[i].last();
      for (size_t d = 0; d < last.size() && !spec.inputs()[i].is_mask(); ++d)
        letters_.emplace(last[d], own[own.size() - last.size() + d]);
    }
  }

  const Dims& rows() const { return rows_; }
  const Dim& depth() const { return letters_.at('k'); }
  const Dim& experts() const { return letters_.at('e'); }
  const Dim& width() const { return letters_.at('n'); }
  Dims Of(const RowTensor& tensor) const {
    Dims dims = tensor.has_rows() ? rows_ : Dims();
    for (const char label : tensor.last()) dims.push_back(letters_.at(label));
    return dims;
  }

 private:
  Dims rows_;
  std::map<char, Dim> letters_ = {{'2', Dim{2, {}}}};
};

template <RowPass kPass>
class RowLowering : public Lowering {
 public:
  explicit RowLowering(OpKernelConstruction* ctx) : Lowering(ctx) {
    OP_REQUIRES_OK(ctx, spec_.Read(ctx, kPass));
  }

  void Compile(XlaOpKernelContext* ctx) override {
    OP_REQUIRES_OK(ctx, Run(ctx));
  }

 private:
  void RequireFit(XlaOpKernelContext* ctx, XlaOp fits, const char* name) const {
    Require(ctx, fits,
            absl::StrCat(spec_.function(), ": at run time, the shape of ", name,
                         " does not fit that of inputs."));
  }

  // An input other than the mask, at its bounds.
  XlaOp Operand(XlaOpKernelContext* ctx, int input, const RowDims& all) const {
    const RowTensor& tensor = spec_.inputs()[input];
    const Dims own = DimsOf(ctx->Input(input));
    Dims dims = all.Of(tensor);
    for (size_t d = 0; d < own.size() && input != kInputs; ++d) {
      if (!own[d].is_dynamic() && !dims[d].is_dynamic()) continue;
      RequireFit(ctx,
                 xla::Eq(own[d].SizeIn(ctx->builder()),
                         dims[d].SizeIn(ctx->builder())),
                 tensor.name);
    }
    const XlaOp array = FitToBounds(ctx->Input(input), dims);
    for (size_t d = 0; d + tensor.last().size() < dims.size(); ++d)
      dims[d].size = {};
    return ZeroPadding(array, dims);
  }

  // An entry for each row, from a mask that may be absent.
  XlaOp Choices(XlaOpKernelContext* ctx, const RowDims& all) const {
    const XlaOp mask = spec_.has_mask() ? IsTrue(ctx->Input(kChoices))
                                        : xla::ConstantR0(ctx->builder(), true);
    const Dims own = DimsOf(mask);
    const Dims dims =
        own.size() > all.rows().size() ? With(all.rows(), Dim()) : all.rows();
    const StaticOperand operand = ToStaticOperand(mask, dims);
    if (IsAnyDynamic(own, 0) || (!own.empty() && IsAnyDynamic(dims, 0)))
      RequireFit(ctx, operand.fits, "where");
    return BroadcastToBounds(xla::Reshape(operand.values, operand.bounds), 0,
                             dims);
  }

  // A gradient has the bounds of its own input.
  Dims DimsOfOutput(XlaOpKernelContext* ctx, const RowTensor& output,
                    const RowDims& all) const {
    for (int i = 0; i < ctx->num_inputs(); ++i) {
      if (absl::StrCat("d", spec_.inputs()[i].name) == output.name)
        return DimsOf(ctx->Input(i));
    }
    return all.Of(output);
  }

  static bool IsAnyDynamic(const Dims& dims, size_t first) {
    return std::any_of(dims.begin() + std::min(first, dims.size()), dims.end(),
                       [](const Dim& dim) { return dim.is_dynamic(); });
  }

  absl::Status Run(XlaOpKernelContext* ctx) const {
    RowSpec::Shapes shapes;
    for (int i = 0; i < ctx->num_inputs(); ++i)
      shapes.push_back(PartialShapeOf(DimsOf(ctx->Input(i))));
    RowSpec::Shapes unused;
    TF_RETURN_IF_ERROR(spec_.Infer(shapes, &unused));
    const RowDims all(ctx, spec_);
    // Padding would enter a mean, or move the positions that dropout hashes.
    constexpr bool kIsNorm =
        kPass == RowPass::kNorm || kPass == RowPass::kNormGrad;
    if ((kIsNorm && all.depth().is_dynamic()) ||
        (kPass == RowPass::kDropout && IsAnyDynamic(all.rows(), 1))) {
      return absl::InvalidArgumentError(absl::StrCat(
          spec_.function(), ": under XLA, ", kIsNorm ? "the last" : "an inner",
          " size of inputs may not depend on the data. Give it a static "
          "size."));
    }
    if (kPass >= RowPass::kCrossEntropy && all.width().is_dynamic()) {
      return absl::InvalidArgumentError(
          "linear_cross_entropy: under XLA, the number of classes may not "
          "depend on the data. Give kernel a static size.");
    }
    if (spec_.is_routed() && all.experts().is_dynamic()) {
      return absl::InvalidArgumentError(
          "routed_dense: under XLA, the number of experts may not depend on "
          "the data. Give kernels a static size.");
    }

    std::vector<XlaOp> operands;
    for (int i = 0; i < ctx->num_inputs(); ++i) {
      if (spec_.inputs()[i].is_mask()) continue;
      if (spec_.inputs()[i].is_quantized()) {
        if (all.depth().is_dynamic() ||
            IsAnyDynamic(DimsOf(ctx->Input(i)), 0)) {
          return absl::InvalidArgumentError(
              "quantized dense: under XLA, only the number of rows may depend "
              "on the data. Give the other sizes a static value.");
        }
        operands.push_back(ctx->Input(i));
        continue;
      }
      operands.push_back(Operand(ctx, i, all));
      shapes[i] =
          tensorflow::PartialTensorShape(BoundsOf(all.Of(spec_.inputs()[i])));
    }
    RowPlan plan = spec_.PlanFor(shapes);
    if (spec_.has_mask() || IsAnyDynamic(all.rows(), 0)) {
      operands.insert(operands.begin() + kChoices, Choices(ctx, all));
      plan.used_inputs |= 1 << kChoices;
    }
    std::vector<ResultSpec> specs;
    for (const RowTensor& output : spec_.outputs())
      specs.push_back(
          {ctx->output_xla_type(specs.size()), BoundsOf(all.Of(output))});
    if (specs.empty()) return absl::OkStatus();
    std::vector<int64_t> parameters(kRowPlanIntegers);
    std::memcpy(parameters.data(), &plan, sizeof(plan));
    const std::vector<XlaOp> results =
        CallHandler(kRowsHandler, operands, specs, parameters);
    for (size_t i = 0; i < results.size(); ++i) {
      const Dims dims = DimsOfOutput(ctx, spec_.outputs()[i], all);
      ctx->SetOutput(i, WithSizes(FitToBounds(results[i], dims), dims));
    }
    return absl::OkStatus();
  }

  RowSpec spec_;
};

template <RowPass... kPasses>
bool LowerRowOps() {
  (XlaLowering<RowLowering<kPasses>>(kRowOps[static_cast<int>(kPasses)],
                                     Target::kCpuOnly),
   ...);
  return true;
}

const bool kRowOpsAreLowered =
    LowerRowOps<RowPass::kDense, RowPass::kDenseGrad, RowPass::kNorm,
                RowPass::kNormGrad, RowPass::kDropout, RowPass::kQuantizedDense,
                RowPass::kRoutedDense, RowPass::kRoutedDenseGrad,
                RowPass::kCrossEntropy, RowPass::kCrossEntropyGrad>();

}  // namespace
}  // namespace tf_where
