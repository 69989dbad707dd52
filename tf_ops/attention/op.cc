// These definitions are stored in users' models. An op may only gain attrs that
// have defaults.

#include "tensorflow/core/framework/op.h"

#include "tf_ops/attention/cpu/attention.h"
#include "tf_ops/attention/shapes.h"
#include "tf_ops/common/op/cpu_device.h"
#include "tf_ops/common/op/inference.h"

namespace tf_where {
namespace {

template <AttentionPass kPass>
absl::Status AttentionShape(InferenceContext* c) {
  AttentionSpec spec;
  TF_RETURN_IF_ERROR(spec.Read(c, kPass));
  AttentionSpec::Shapes inputs(c->num_inputs());
  for (int i = 0; i < c->num_inputs(); ++i) {
    TF_RETURN_IF_ERROR(ToPartialShape(c->input(i), &inputs[i]));
  }
  AttentionSpec::Shapes outputs;
  TF_RETURN_IF_ERROR(spec.Infer(inputs, &outputs));
  for (int i = 0; i < c->num_outputs(); ++i) {
    TF_RETURN_IF_ERROR(SetOutputShape(c, i, outputs[i]));
  }
  return absl::OkStatus();
}

template <AttentionPass kPass>
class AttentionKernel : public OpKernel {
 public:
  explicit AttentionKernel(OpKernelConstruction* ctx) : OpKernel(ctx) {
    OP_REQUIRES_OK(ctx, spec_.Read(ctx, kPass));
  }

  void Compute(OpKernelContext* ctx) override { OP_REQUIRES_OK(ctx, Run(ctx)); }

 private:
  absl::Status Run(OpKernelContext* ctx) const {
    AttentionSpec::Shapes shapes;
    std::vector<const void*> inputs;
    for (int i = 0; i < ctx->num_inputs(); ++i) {
      shapes.emplace_back(ctx->input(i).shape());
      inputs.push_back(ctx->input(i).data());
    }
    AttentionSpec::Shapes output_shapes;
    TF_RETURN_IF_ERROR(spec_.Infer(shapes, &output_shapes));
    std::vector<void*> outputs;
    for (int i = 0; i < ctx->num_outputs(); ++i) {
      Tensor* output = nullptr;
      TF_RETURN_IF_ERROR(AllocateOutput(
          ctx, i, TensorShape(output_shapes[i].dim_sizes()), &output));
      outputs.push_back(output->data());
    }
    const KeepDenormals keep;
    return StatusOfAttention(cpu::Attend(
        {spec_.Parameters(shapes).data(), inputs.data(), outputs.data()},
        CpuDevice(ctx).workers()));
  }

  AttentionSpec spec_;
};

constexpr char kSharedDoc[] = R"doc(
query: Has the shape [batch, T, heads, depth].
key: Has the shape [batch, S, kv_heads, depth], where kv_heads divides heads.
value: Has the shape [batch, S, kv_heads, value_depth].
scale: A scalar, which multiplies each dot product.
seeds: For dropout, of the shape [n, 2]. Each pair serves the next batch / n rows.
bias: None or one, which is added to the scores. It has rank 4, and broadcasts
  to [batch, heads, T, S].
masks: Any number, shaped as a bias is. A query sees a key where all are true.
segment_ids: None, or two of the shapes [batch, T] and [batch, S]. A query sees
  the keys of its own id. One more may follow, or stand alone: offsets of the
  shape [batch]. Query i stands at the position offset + i, or else at i.
T: The dtype of the values. Half types are computed in float32.
num_biases: 0 or 1.
num_masks: The length of `masks`.
num_segment_ids: 0 or 2; 1 or 3 with offsets.
left: A query at position p sees no key before p - left. Negative is no limit.
right: It sees none after p + right. Negative is no limit; 0 is causal.
dropout_rate: The share of the weights that is dropped.
soft_cap: Unless it is 0, a scaled dot product x becomes
  soft_cap * tanh(x / soft_cap), before the bias.
ragged: Whether each batch row holds the flat values of n sequences. If so,
  `segment_ids` are the row splits of the queries and of the keys, each of the
  shape [batch, n + 1], and any offsets are [batch, n]. Positions count within a
  sequence, each is a row for the seeds, and there is no bias or mask.
)doc";

constexpr char kGradientInputsDoc[] =
    R"doc(output: The first result of the attention.
statistics: Its second.
grad: The gradient for `output`.
)doc";

}  // namespace

#define TF_WHERE_DEFINE_ATTENTION(name, pass)         \
  TF_WHERE_REGISTER_CPU(name, AttentionKernel<pass>); \
  REGISTER_OP(name)                                   \
      .Input("query: T")                              \
      .Input("key: T")                                \
      .Input("value: T")                              \
      .Input("scale: double")                         \
      .Input("seeds: int64")                          \
      .Input("bias: num_biases * T")                  \
      .Input("masks: num_masks * bool")               \
      .Input("segment_ids: num_segment_ids * int64")  \
      .Attr("T: {half, bfloat16, float, double}")     \
      .Attr("num_biases: int >= 0")                   \
      .Attr("num_masks: int >= 0")                    \
      .Attr("num_segment_ids: int >= 0")              \
      .Attr("left: int = -1")                         \
      .Attr("right: int = -1")                        \
      .Attr("dropout_rate: float = 0")                \
      .Attr("soft_cap: float = 0")                    \
      .Attr("ragged: bool = false")                   \
      .SetShapeFn(AttentionShape<pass>)

#define TF_WHERE_DEFINE_ATTENTION_GRAD(name, pass) \
  TF_WHERE_DEFINE_ATTENTION(name, pass)            \
      .Input("output: T")                          \
      .Input("statistics: double")                 \
      .Input("grad: T")

TF_WHERE_DEFINE_ATTENTION("TfWhere>MaskedAttention", AttentionPass::kForward)
    .Output("output: T")
    .Output("statistics: double")
    .Doc(absl::StrCat(
        "Attention that computes only the scores that are visible.\n",
        kSharedDoc,
        R"doc(output: Has the shape [batch, T, heads, value_depth]. A query that sees nothing
  gives zeros.
statistics: For the gradients, of the shape [batch, T, heads, 2]: each query's
  greatest score, and the sum of e^(score - greatest). Both are 0 for a query
  that sees nothing. It has no gradient.
)doc"));

TF_WHERE_DEFINE_ATTENTION_GRAD("TfWhere>MaskedAttentionGrad",
                               AttentionPass::kGradient)
    .Output("dquery: T")
    .Output("dkey: T")
    .Output("dvalue: T")
    .Doc(absl::StrCat(
        "The gradients of TfWhere>MaskedAttention, but for the bias.\n",
        kSharedDoc, kGradientInputsDoc,
        R"doc(dquery: The gradient for `query`.
dkey: The gradient for `key`.
dvalue: The gradient for `value`.
)doc"));

TF_WHERE_DEFINE_ATTENTION_GRAD("TfWhere>MaskedAttentionBiasGrad",
                               AttentionPass::kBiasGradient)
    .Output("dbias: T")
    .Doc(absl::StrCat("The gradient of TfWhere>MaskedAttention for its bias.\n",
                      kSharedDoc, kGradientInputsDoc,
                      "dbias: Has the shape of the bias.\n"));

}  // namespace tf_where
