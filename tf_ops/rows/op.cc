// These definitions are stored in users' models. An op may only gain attrs that
// have defaults.

#include "tensorflow/core/framework/op.h"

#include <algorithm>
#include <array>
#include <memory>
#include <memory_resource>
#include <vector>

#include "tf_ops/common/op/cpu_device.h"
#include "tf_ops/common/op/inference.h"
#include "tf_ops/rows/cpu/rows.h"
#include "tf_ops/rows/spec.h"

namespace tf_where {
namespace {

template <RowPass kPass>
absl::Status RowShape(InferenceContext* c) {
  RowSpec spec;
  TF_RETURN_IF_ERROR(spec.Read(c, kPass));
  RowSpec::Shapes inputs(c->num_inputs());
  for (int i = 0; i < c->num_inputs(); ++i) {
    TF_RETURN_IF_ERROR(ToPartialShape(c->input(i), &inputs[i]));
  }
  RowSpec::Shapes outputs;
  TF_RETURN_IF_ERROR(spec.Infer(inputs, &outputs));
  for (int i = 0; i < c->num_outputs(); ++i) {
    TF_RETURN_IF_ERROR(SetOutputShape(c, i, outputs[i]));
  }
  return absl::OkStatus();
}

// Repeats the entries of a mask that broadcasts, until each row has one.
void Expand(const Tensor& mask, const TensorShape& inputs,
            std::pmr::vector<uint8_t>& entries) {
  entries.assign(BytesOf(mask), BytesOf(mask) + mask.NumElements());
  int64_t run = 1;  // Of the dimensions that are done.
  for (int d = inputs.dims() - 2; d >= 0; run *= inputs.dim_size(d--)) {
    if (mask.dims() > 0 && mask.dim_size(d) != 1) continue;
    const int64_t repeats = inputs.dim_size(d);
    const int64_t runs = static_cast<int64_t>(entries.size()) / run;
    entries.resize(runs * repeats * run);
    for (int64_t i = runs * repeats - 1; i > 0; --i)
      std::copy_n(&entries[i / repeats * run], run, &entries[i * run]);
  }
}

template <RowPass kPass>
class RowKernel : public OpKernel {
 public:
  explicit RowKernel(OpKernelConstruction* ctx) : OpKernel(ctx) {
    OP_REQUIRES_OK(ctx, spec_.Read(ctx, kPass));
  }

  void Compute(OpKernelContext* ctx) override { OP_REQUIRES_OK(ctx, Run(ctx)); }

  // A kernel shares its own work among the threads. So an executor gains
  // nothing by waking one for it, as it would for the products of query, key
  // and value.
  bool IsExpensive() override { return false; }

 private:
  // All that follows from the shapes of the inputs.
  struct Planned {
    std::vector<TensorShape> inputs;
    std::vector<TensorShape> outputs;
    RowPlan plan;
  };

  // Inference takes as long as a small product, and shapes seldom change.
  absl::Status Plan(OpKernelContext* ctx,
                    std::shared_ptr<const Planned>& found) {
    found = std::atomic_load(&last_);
    for (int i = 0; found && i < ctx->num_inputs(); ++i) {
      if (ctx->input(i).shape() != found->inputs[i]) found = nullptr;
    }
    if (found) return absl::OkStatus();
    Planned planned;
    RowSpec::Shapes inputs;
    for (int i = 0; i < ctx->num_inputs(); ++i)
      inputs.emplace_back(planned.inputs.emplace_back(ctx->input(i).shape()));
    RowSpec::Shapes outputs;
    TF_RETURN_IF_ERROR(spec_.Infer(inputs, &outputs));
    for (const auto& each : outputs)
      planned.outputs.emplace_back(each.dim_sizes());
    planned.plan = spec_.PlanFor(inputs);
    found = std::make_shared<const Planned>(std::move(planned));
    std::atomic_store(&last_, found);
    return absl::OkStatus();
  }

  absl::Status Run(OpKernelContext* ctx) {
    constexpr int kMostTensors = 8;  // A plan has a bit for each.
    std::shared_ptr<const Planned> planned;
    TF_RETURN_IF_ERROR(Plan(ctx, planned));
    const RowPlan& plan = planned->plan;
    std::array<const void*, kMostTensors> inputs = {};
    for (int i = 0; i < ctx->num_inputs(); ++i)
      inputs[i] = ctx->input(i).data();
    std::array<void*, kMostTensors> outputs = {};
    for (int i = 0; i < ctx->num_outputs(); ++i) {
      // A graph knows which of the optional outputs it reads.
      if (spec_.outputs()[i].count != nullptr && !ctx->output_required(i))
        continue;
      Tensor* output = nullptr;
      TF_RETURN_IF_ERROR(AllocateOutput(ctx, i, planned->outputs[i], &output));
      outputs[i] = output->data();
    }
    const CpuDevice device(ctx);
    std::pmr::vector<uint8_t> expanded(device.workers().memory);
    if (spec_.has_mask() && ctx->input(kChoices).NumElements() < plan.rows) {
      Expand(ctx->input(kChoices), ctx->input(kInputs).shape(), expanded);
      inputs[kChoices] = expanded.data();
    }
    const KeepDenormals keep;
    const auto error =
        cpu::RunOnRows({plan, inputs.data(), outputs.data()}, device.workers());
    return error ? absl::InvalidArgumentError(*error) : absl::OkStatus();
  }

  RowSpec spec_;
  std::shared_ptr<const Planned> last_;
};

constexpr char kSharedDoc[] = R"doc(

A row that `where` does not select is never read, and its results are 0. A list
among the inputs or the outputs has one tensor or none.

inputs: Has the shape [..., depth].
where: A scalar, or an entry for each row. It broadcasts to [...] or [..., 1],
  and has the rank of that. Without it, all rows are selected.
T: The dtype of the values. Half types are computed in float32.
num_masks: The length of `where`.
)doc";

constexpr char kDenseDoc[] = R"doc(kernel: Has the shape [depth, units].
bias: Has the shape [units].
slopes: The derivative of the activation at each element of the result, and in
  float16 2^15 times that. It has no gradient.
num_biases: The length of `bias`.
num_slopes: The length of `slopes`.
activation: One of relu, gelu, gelu_approximate, silu, tanh and sigmoid, or empty.
transpose_kernel: Whether `kernel` has the shape [units, depth] instead.
)doc";

constexpr char kRoutedDoc[] =
    R"doc(kernels: Has the shape [experts, depth, units].
biases: Has the shape [experts, units].
routes: Has the shape [...]: the expert of each row. A negative one selects none.
slopes: As in TfWhere>Dense.
num_biases: The length of `biases`.
num_slopes: The length of `slopes`.
activation: As in TfWhere>Dense.
transpose_kernel: Whether `kernels` has the shape [experts, units, depth] instead.
)doc";

constexpr char kQuantizedDoc[] =
    R"doc(kernel: Codes of the shape [depth, units], before any are packed.
bias: Has the shape [units].
scales: With groups, a weight is (code - zero) * scale, and this has the shape of
  the codes with the groups along `group_axis`. Without, a weight is code / scale,
  and this has one element for each index of the other axis.
zeros: Has the shape of `scales`.
groups: The group of each index along `group_axis`.
result: Has the shape [..., units].
K: The dtype of the codes and the zeros. Codes of 4 bits have its sign.
num_biases: The length of `bias`.
num_groupings: The length of `zeros` and of `groups`.
units: The last size of the result.
activation: As in TfWhere>Dense.
transpose_kernel: Whether the codes have the shape [units, depth] instead.
packed_axis: Along this axis of `kernel`, a byte holds two codes, the first in its
  low bits. -1 for none.
group_axis: The axis of `kernel` along which codes share a scale.
rounds_inputs: Whether each row is multiplied by 127 / (its greatest magnitude +
  epsilon) and rounded, and its results divided by that factor.
epsilon: See `rounds_inputs`.
straight_through: Whether the gradient passes the rounding as if there were none,
  and leaves out `scales`. If not, it is that of the formula as it stands.
)doc";

constexpr char kNormDoc[] =
    R"doc(scale: Has the shape [depth], and multiplies each normalized row.
offset: Has the same shape, and is then added.
W: The dtype of those two: float64 if T is, and otherwise float32.
num_scales: The length of `scale`.
num_offsets: The length of `offset`.
centers: Whether the mean is subtracted first: a layer norm, and not an RMS norm.
epsilon: It is added to the mean square, under the root.
)doc";

constexpr char kCrossEntropyDoc[] =
    R"doc(kernel: Has the shape [depth, classes].
bias: Has the shape [classes].
labels: Has the shape [...]. That of a selected row must be one of the classes.
result: The cross-entropy of each row.
predictions: For each row, the first class with the greatest logit.
statistics: Has the shape [..., 2]: a row's greatest logit, and the logarithm of
  the sum of the exponentials after that is subtracted. It has no gradient.
W: The dtype of the losses: float64 if T is, and otherwise float32.
num_biases: The length of `bias`.
transpose_kernel: Whether `kernel` has the shape [classes, depth] instead.
label_smoothing: The share of the target that is spread over all classes.
soft_cap: Unless it is 0, logits become soft_cap * tanh(logits / soft_cap).
)doc";

constexpr char kProductGradientsDoc[] =
    R"doc(dkernel: The gradient for `kernel`.
dbias: The gradient for `bias`.
num_dinputs: The length of `dinputs`.
num_dkernels: The length of `dkernel`.
)doc";

constexpr char kGradientDoc[] = R"doc(grad: The gradient for the result.
dinputs: The gradient for `inputs`.
)doc";

}  // namespace

#define TF_WHERE_DEFINE_ON_ROWS(name, pass)       \
  TF_WHERE_REGISTER_CPU(name, RowKernel<pass>);   \
  REGISTER_OP(name)                               \
      .Input("inputs: T")                         \
      .Input("where: num_masks * bool")           \
      .Attr("T: {half, bfloat16, float, double}") \
      .Attr("num_masks: int >= 0")                \
      .SetShapeFn(RowShape<pass>)

#define TF_WHERE_DEFINE_PRODUCT(name, pass) \
  TF_WHERE_DEFINE_ON_ROWS(name, pass)       \
      .Input("kernel: T")                   \
      .Input("bias: num_biases * T")        \
      .Attr("num_biases: int >= 0")

// No defaults: a SavedModel strips them, and its loader then counts none.
#define TF_WHERE_PRODUCT_GRADIENTS()       \
  Output("dinputs: num_dinputs * T")       \
      .Output("dkernel: num_dkernels * T") \
      .Output("dbias: num_biases * T")     \
      .Attr("num_dinputs: int >= 0")       \
      .Attr("num_dkernels: int >= 0")

#define TF_WHERE_DEFINE_CROSS_ENTROPY(name, pass) \
  TF_WHERE_DEFINE_PRODUCT(name, pass)             \
      .Input("labels: int64")                     \
      .Attr("W: {float, double}")                 \
      .Attr("transpose_kernel: bool = false")     \
      .Attr("label_smoothing: float = 0")         \
      .Attr("soft_cap: float = 0")

#define TF_WHERE_DEFINE_DENSE(name, pass) \
  TF_WHERE_DEFINE_PRODUCT(name, pass)     \
      .Attr("num_slopes: int >= 0 = 0")   \
      .Attr("activation: string = ''")    \
      .Attr("transpose_kernel: bool = false")

#define TF_WHERE_DEFINE_ROUTED(name, pass) \
  TF_WHERE_DEFINE_ON_ROWS(name, pass)      \
      .Input("kernels: T")                 \
      .Input("biases: num_biases * T")     \
      .Input("routes: int64")              \
      .Attr("num_biases: int >= 0")        \
      .Attr("num_slopes: int >= 0")        \
      .Attr("activation: string = ''")     \
      .Attr("transpose_kernel: bool = false")

#define TF_WHERE_DEFINE_NORM(name, pass)     \
  TF_WHERE_DEFINE_ON_ROWS(name, pass)        \
      .Input("scale: num_scales * W")        \
      .Input("offset: num_offsets * W")      \
      .Attr("W: {float, double} = DT_FLOAT") \
      .Attr("num_scales: int >= 0")          \
      .Attr("num_offsets: int >= 0")         \
      .Attr("centers: bool = true")          \
      .Attr("epsilon: float = 0.001")

TF_WHERE_DEFINE_DENSE("TfWhere>Dense", RowPass::kDense)
    .Output("result: T")
    .Output("slopes: num_slopes * T")
    .Doc(absl::StrCat(
        "activation(inputs @ kernel + bias), for the selected rows.",
        kSharedDoc, kDenseDoc, "result: Has the shape [..., units].\n"));

TF_WHERE_DEFINE_DENSE("TfWhere>DenseGrad", RowPass::kDenseGrad)
    .Input("grad: T")
    .Input("slopes: num_slopes * T")
    .TF_WHERE_PRODUCT_GRADIENTS()
    .Doc(absl::StrCat("The gradients of TfWhere>Dense.", kSharedDoc, kDenseDoc,
                      kGradientDoc, kProductGradientsDoc));

TF_WHERE_DEFINE_ROUTED("TfWhere>RoutedDense", RowPass::kRoutedDense)
    .Output("result: T")
    .Output("slopes: num_slopes * T")
    .Doc(absl::StrCat(
        "activation(row @ kernels[route] + biases[route]), for each row.",
        kSharedDoc, kRoutedDoc, "result: Has the shape [..., units].\n"));

TF_WHERE_DEFINE_ROUTED("TfWhere>RoutedDenseGrad", RowPass::kRoutedDenseGrad)
    .Input("grad: T")
    .Input("slopes: num_slopes * T")
    .Output("dinputs: num_dinputs * T")
    .Output("dkernels: num_dkernels * T")
    .Output("dbiases: num_biases * T")
    .Attr("num_dinputs: int >= 0")
    .Attr("num_dkernels: int >= 0")
    .Doc(absl::StrCat("The gradients of TfWhere>RoutedDense.", kSharedDoc,
                      kRoutedDoc, kGradientDoc,
                      R"doc(dkernels: The gradient for `kernels`.
dbiases: The gradient for `biases`.
num_dinputs: The length of `dinputs`.
num_dkernels: The length of `dkernels`.
)doc"));

TF_WHERE_REGISTER_CPU("TfWhere>QuantizedDense",
                      RowKernel<RowPass::kQuantizedDense>);
REGISTER_OP("TfWhere>QuantizedDense")
    .Input("inputs: T")
    .Input("where: num_masks * bool")
    .Input("kernel: K")
    .Input("bias: num_biases * T")
    .Input("scales: float")
    .Input("zeros: num_groupings * K")
    .Input("groups: num_groupings * float")
    .Output("result: T")
    .Attr("T: {half, bfloat16, float}")
    .Attr("K: {int8, uint8}")
    .Attr("num_masks: int >= 0")
    .Attr("num_biases: int >= 0")
    .Attr("num_groupings: int >= 0")
    .Attr("units: int >= 0")
    .Attr("activation: string = ''")
    .Attr("transpose_kernel: bool = false")
    .Attr("packed_axis: int = -1")
    .Attr("group_axis: int = 0")
    .Attr("rounds_inputs: bool = false")
    .Attr("epsilon: float = 0")
    .Attr("straight_through: bool = true")
    .SetShapeFn(RowShape<RowPass::kQuantizedDense>)
    .Doc(absl::StrCat(
        "TfWhere>Dense, with a kernel as Keras's quantization stores it.",
        kSharedDoc, kQuantizedDoc));

TF_WHERE_DEFINE_CROSS_ENTROPY("TfWhere>LinearCrossEntropy",
                              RowPass::kCrossEntropy)
    .Output("result: W")
    .Output("predictions: int64")
    .Output("statistics: W")
    .Doc(absl::StrCat("The softmax cross-entropy of inputs @ kernel + bias, "
                      "for the selected rows.",
                      kSharedDoc, kCrossEntropyDoc));

TF_WHERE_DEFINE_CROSS_ENTROPY("TfWhere>LinearCrossEntropyGrad",
                              RowPass::kCrossEntropyGrad)
    .Input("grad: W")
    .Input("statistics: num_statistics * W")
    .TF_WHERE_PRODUCT_GRADIENTS()
    .Output("result: num_results * W")
    .Output("predictions: num_results * int64")
    .Attr("num_statistics: int >= 0")
    .Attr("num_results: int >= 0")
    .Doc(absl::StrCat("The gradients of TfWhere>LinearCrossEntropy.",
                      kSharedDoc, kCrossEntropyDoc, kGradientDoc,
                      kProductGradientsDoc,
                      R"doc(num_statistics: The length of `statistics`.
num_results: The length of `result` and of `predictions`. With no statistics,
  the op does the work of the forward one too, and can stand in for it.
)doc"));

TF_WHERE_DEFINE_NORM("TfWhere>Norm", RowPass::kNorm)
    .Output("result: T")
    .Doc(absl::StrCat("The layer norm or the RMS norm of each selected row.",
                      kSharedDoc, kNormDoc,
                      "result: Has the shape of `inputs`.\n"));

TF_WHERE_DEFINE_NORM("TfWhere>NormGrad", RowPass::kNormGrad)
    .Input("grad: T")
    .Output("dinputs: T")
    .Output("dscale: num_scales * W")
    .Output("doffset: num_offsets * W")
    .Doc(absl::StrCat("The gradients of TfWhere>Norm.", kSharedDoc, kNormDoc,
                      kGradientDoc,
                      R"doc(dscale: The gradient for `scale`.
doffset: The gradient for `offset`.
)doc"));

TF_WHERE_DEFINE_ON_ROWS("TfWhere>Dropout", RowPass::kDropout)
    .Input("seed: int64")
    .Output("result: T")
    .Attr("rate: float")
    .Doc(absl::StrCat(
        "Dropout on the selected rows. It is its own gradient.", kSharedDoc,
        R"doc(seed: Two integers. They and the positions alone decide what is dropped.
result: Has the shape of `inputs`.
rate: The share that is dropped. The rest grows by 1 / (1 - rate).
)doc"));

}  // namespace tf_where
