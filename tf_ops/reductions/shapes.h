// The ops of this family, and their shape rules, for shape functions, kernels
// and XLA alike.

#ifndef TF_OPS_REDUCTIONS_SHAPES_H_
#define TF_OPS_REDUCTIONS_SHAPES_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "tensorflow/core/framework/tensor_shape.h"
#include "tf_ops/reductions/args.h"

namespace tf_where {

inline constexpr char kReduceOp[] = "TfWhere>MaskedReduce";
inline constexpr char kReduceGradOp[] = "TfWhere>MaskedReduceGrad";
inline constexpr char kArgReduceOp[] = "TfWhere>MaskedArgReduce";
inline constexpr char kRaggedReduceOp[] = "TfWhere>RaggedReduce";
inline constexpr char kRaggedReduceGradOp[] = "TfWhere>RaggedReduceGrad";
inline constexpr char kRaggedArgReduceOp[] = "TfWhere>RaggedArgReduce";

// The inputs of each op. That of positions lacks the last. A ragged op has its
// row splits in place of the axes.
enum ReduceInput : uint8_t { kInput, kWhere, kAxes, kOther };

// What an op's attrs say.
struct ReduceSpec {
  // From the context of a shape function, or that of a kernel's constructor.
  template <typename Context>
  absl::Status Read(Context* context, bool is_gradient_op, bool is_ragged_op) {
    is_gradient = is_gradient_op;
    is_ragged = is_ragged_op;
    std::string name;
    TF_RETURN_IF_ERROR(context->GetAttr("reduction", &name));
    if (!is_ragged) TF_RETURN_IF_ERROR(context->GetAttr("keepdims", &keepdims));
    TF_RETURN_IF_ERROR(context->GetAttr("T", &dtype));
    return SetReduction(name);
  }
  absl::Status SetReduction(const std::string& name);

  bool has_other() const { return !GivesPositions(reduction); }
  // The public function, for errors.
  std::string function() const;

  Reduction reduction = Reduction::kSum;
  bool is_gradient = false;
  bool is_ragged = false;
  bool keepdims = false;
  tensorflow::DataType dtype = tensorflow::DT_FLOAT;
};

struct ReduceShapes {
  tensorflow::PartialTensorShape input;
  tensorflow::PartialTensorShape where;
  tensorflow::PartialTensorShape other;
  std::optional<absl::Span<const int64_t>> axes;
  tensorflow::PartialTensorShape splits;
};

// Checks the inputs as far as they are known, and gives the output's shape. If
// the rank and the axes are known, it also says which dimensions are reduced.
absl::Status InferReduce(const ReduceSpec& spec, const ReduceShapes& shapes,
                         tensorflow::PartialTensorShape* output,
                         std::vector<bool>* is_reduced);

}  // namespace tf_where

#endif  // TF_OPS_REDUCTIONS_SHAPES_H_
