// What each op of this family takes and gives. Its shape function, its kernel
// and its XLA lowering all follow from that.

#ifndef TF_OPS_ROWS_SPEC_H_
#define TF_OPS_ROWS_SPEC_H_

#include <cstdint>
#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "tensorflow/core/framework/tensor_shape.h"
#include "tf_ops/rows/args.h"

namespace tf_where {

// In the order of RowPass.
inline constexpr const char* kRowOps[] = {"TfWhere>Dense",
                                          "TfWhere>DenseGrad",
                                          "TfWhere>Norm",
                                          "TfWhere>NormGrad",
                                          "TfWhere>Dropout",
                                          "TfWhere>QuantizedDense",
                                          "TfWhere>RoutedDense",
                                          "TfWhere>RoutedDenseGrad",
                                          "TfWhere>LinearCrossEntropy",
                                          "TfWhere>LinearCrossEntropyGrad"};

// An input or an output.
struct RowTensor {
  bool is_mask() const { return labels == "?"; }
  bool is_quantized() const { return labels == "~"; }
  bool has_rows() const { return labels.front() == '*'; }
  // The labels of the dimensions after those of the rows.
  absl::string_view last() const { return labels.substr(has_rows() ? 1 : 0); }

  const char* name;
  // `*` stands for the dimensions of the rows, and a letter for one more.
  // Dimensions of one label have one size. `?` is a mask of the rows, and `~`
  // a part of a quantized kernel, whose shapes have rules of their own.
  absl::string_view labels;
  const char* count = nullptr;  // The attr that is 0 if the tensor is absent.
};

class RowSpec {
 public:
  using Shapes = std::vector<tensorflow::PartialTensorShape>;

  // From the context of a shape function, or that of a kernel's constructor.
  template <typename Context>
  absl::Status Read(Context* context, RowPass pass) {
    plan_.pass = pass;
    return ReadTensors([context](const char* name, Destination destination) {
      return std::visit(
          [&](auto* value) { return context->GetAttr(name, value); },
          destination);
    });
  }

  RowPass pass() const { return plan_.pass; }
  const char* function() const { return function_; }
  bool is_routed() const { return plan_.is_routed(); }
  // That of a quantized layer, for which it is an attr. Otherwise -1.
  int64_t units() const { return units_; }
  bool has_mask() const { return plan_.Has(kChoices); }
  // Those that are present.
  const std::vector<RowTensor>& inputs() const { return inputs_; }
  const std::vector<RowTensor>& outputs() const { return outputs_; }

  // Checks the inputs as far as they are known, and gives the outputs' shapes.
  absl::Status Infer(const Shapes& inputs, Shapes* outputs) const;

  // For known shapes that have passed `Infer`.
  RowPlan PlanFor(const Shapes& inputs) const;

 private:
  using Destination = std::variant<int64_t*, bool*, float*, std::string*,
                                   tensorflow::DataType*>;
  using GetAttr = std::function<absl::Status(const char*, Destination)>;

  absl::Status ReadTensors(const GetAttr& get);
  absl::Status ReadOptions(const GetAttr& get);
  absl::Status ReadLossOptions(const GetAttr& get);
  absl::Status ReadQuantization(const GetAttr& get);
  absl::Status CheckQuantized(const Shapes& inputs, int64_t depth) const;
  absl::Status Require(bool holds, absl::string_view remedy) const;
  absl::Status Refuse(const Shapes& inputs, int input) const;

  RowPlan plan_;
  int64_t units_ = -1;
  const char* function_ = "";
  std::vector<RowTensor> inputs_;
  std::vector<RowTensor> outputs_;
};

}  // namespace tf_where

#endif  // TF_OPS_ROWS_SPEC_H_
