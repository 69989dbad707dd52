// The ops of attention, and their shape rules, for shape functions, kernels and
// XLA alike.

#ifndef TF_OPS_ATTENTION_SHAPES_H_
#define TF_OPS_ATTENTION_SHAPES_H_

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "tensorflow/core/framework/tensor_shape.h"
#include "tf_ops/attention/args.h"

namespace tf_where {

inline constexpr char kAttentionOp[] = "TfWhere>MaskedAttention";
inline constexpr char kAttentionGradOp[] = "TfWhere>MaskedAttentionGrad";
inline constexpr char kAttentionBiasGradOp[] =
    "TfWhere>MaskedAttentionBiasGrad";

// The first inputs of each op. Then come the bias, the masks, the segment
// ids and the offsets; and for a gradient, the two results and the gradient for
// the first.
enum AttentionInput : uint8_t {
  kQuery,
  kKey,
  kValue,
  kScale,
  kSeeds,
  kFirstBroadcast
};

// The labels of a bias or a mask.
inline constexpr char kScoreLabels[] = "bhts";

// For what `cpu::Attend` returns.
absl::Status StatusOfAttention(bool has_run);

// What an op's attrs say.
class AttentionSpec {
 public:
  using Shapes = std::vector<tensorflow::PartialTensorShape>;

  // From the context of a shape function, or that of a kernel's constructor.
  template <typename Context>
  absl::Status Read(Context* context, AttentionPass pass) {
    plan_.pass = static_cast<int64_t>(pass);
    tensorflow::DataType dtype;
    float rate = 0;
    float cap = 0;
    bool is_ragged = false;
    TF_RETURN_IF_ERROR(context->GetAttr("ragged", &is_ragged));
    plan_.is_ragged = is_ragged;
    TF_RETURN_IF_ERROR(context->GetAttr("T", &dtype));
    TF_RETURN_IF_ERROR(context->GetAttr("left", &plan_.left));
    TF_RETURN_IF_ERROR(context->GetAttr("right", &plan_.right));
    TF_RETURN_IF_ERROR(context->GetAttr("dropout_rate", &rate));
    TF_RETURN_IF_ERROR(context->GetAttr("soft_cap", &cap));
    TF_RETURN_IF_ERROR(context->GetAttr("num_biases", &plan_.biases));
    TF_RETURN_IF_ERROR(context->GetAttr("num_masks", &plan_.masks));
    TF_RETURN_IF_ERROR(context->GetAttr("num_segment_ids", &plan_.segment_ids));
    plan_.offsets = plan_.segment_ids % 2;
    plan_.segment_ids -= plan_.offsets;
    return Complete(dtype, rate, cap);
  }

  AttentionPass pass() const { return static_cast<AttentionPass>(plan_.pass); }
  // Whether an input is the bias or a mask.
  bool Broadcasts(int input) const {
    return input >= kFirstBroadcast &&
           input < kFirstBroadcast + plan_.biases + plan_.masks;
  }
  bool is_ragged() const { return plan_.is_ragged != 0; }
  bool has_dropout() const { return plan_.drop_below > 0; }
  int end_of_masks() const {
    return kFirstBroadcast + plan_.biases + plan_.masks;
  }

  // A letter for each dimension of an input or of an output. Dimensions of one
  // letter have one size, but those of a bias or a mask may also be 1.
  const char* InputLabels(int input) const;
  std::vector<const char*> OutputLabels() const;

  // Checks the inputs as far as they are known, and gives the outputs' shapes.
  absl::Status Infer(const Shapes& inputs, Shapes* outputs) const;

  // For known shapes that have passed `Infer`: the parameters of AttentionArgs.
  // With `more_masks`, as many inputs follow the op's own masks.
  std::vector<int64_t> Parameters(const Shapes& inputs,
                                  int more_masks = 0) const;

 private:
  absl::Status Complete(tensorflow::DataType dtype, float rate, float cap);

  AttentionPlan plan_;
};

}  // namespace tf_where

#endif  // TF_OPS_ATTENTION_SHAPES_H_
