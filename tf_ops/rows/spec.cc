#include "tf_ops/rows/spec.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tf_ops/common/op/dtypes.h"
#include "tf_ops/common/op/sizes.h"

namespace tf_where {
namespace {

using tensorflow::PartialTensorShape;

// In the places of RowInput and RowOutput. k is the depth of a row of the
// inputs, n the width of a row of a dense layer's result, and e the experts.
struct Signature {
  const char* function;
  std::vector<RowTensor> inputs;
  std::vector<RowTensor> outputs;
};

Signature SignatureOf(const RowPlan& plan) {
  const RowTensor inputs = {"inputs", "*k"};
  const RowTensor where = {"where", "?", "num_masks"};
  const RowTensor kernel = {"kernel", plan.transposes_kernel ? "nk" : "kn"};
  const RowTensor bias = {"bias", "n", "num_biases"};
  const RowTensor slopes = {"slopes", "*n", "num_slopes"};
  const RowTensor scale = {"scale", "k", "num_scales"};
  const RowTensor offset = {"offset", "k", "num_offsets"};
  const RowTensor labels = {"labels", "*"};
  const RowTensor dinputs = {"dinputs", "*k", "num_dinputs"};
  const RowTensor dkernel = {"dkernel", kernel.labels, "num_dkernels"};
  const RowTensor dbias = {"dbias", "n", bias.count};
  const RowTensor kernels = {"kernels", plan.transposes_kernel ? "enk" : "ekn"};
  const RowTensor biases = {"biases", "en", bias.count};
  const RowTensor routes = {"routes", "*"};
  switch (plan.pass) {
    case RowPass::kRoutedDense:
      return {"routed_dense",
              {inputs, where, kernels, biases, routes},
              {{"result", "*n"}, slopes}};
    case RowPass::kRoutedDenseGrad:
      return {"routed_dense",
              {inputs, where, kernels, biases, routes, {"grad", "*n"}, slopes},
              {dinputs,
               {"dkernels", kernels.labels, dkernel.count},
               {"dbiases", "en", bias.count}}};
    case RowPass::kQuantizedDense:
      return {"quantized dense",
              {inputs,
               where,
               {"kernel", "~"},
               bias,
               {"scales", "~"},
               {"zeros", "~", "num_groupings"},
               {"groups", "~", "num_groupings"}},
              {{"result", "*n"}}};
    case RowPass::kDense:
      return {
          "dense", {inputs, where, kernel, bias}, {{"result", "*n"}, slopes}};
    case RowPass::kDenseGrad:
      return {"dense",
              {inputs, where, kernel, bias, {"grad", "*n"}, slopes},
              {dinputs, dkernel, dbias}};
    case RowPass::kCrossEntropy:
      return {"linear_cross_entropy",
              {inputs, where, kernel, bias, labels},
              {{"result", "*"}, {"predictions", "*"}, {"statistics", "*2"}}};
    case RowPass::kCrossEntropyGrad:
      return {"linear_cross_entropy",
              {inputs,
               where,
               kernel,
               bias,
               labels,
               {"grad", "*"},
               {"statistics", "*2", "num_statistics"}},
              {dinputs,
               dkernel,
               dbias,
               {"result", "*", "num_results"},
               {"predictions", "*", "num_results"}}};
    case RowPass::kNorm:
      return {"norm", {inputs, where, scale, offset}, {{"result", "*k"}}};
    case RowPass::kNormGrad:
      return {"norm",
              {inputs, where, scale, offset, {"grad", "*k"}},
              {{"dinputs", "*k"},
               {"dscale", "k", scale.count},
               {"doffset", "k", offset.count}}};
    default:
      return {"dropout", {inputs, where, {"seed", "2"}}, {{"result", "*k"}}};
  }
}

// The sizes of the labels, as far as the inputs so far show them.
class Sizes {
 public:
  explicit Sizes(int64_t width) { letters_['n'] = width; }

  // False if the shape does not fit.
  bool Add(const RowTensor& tensor, const PartialTensorShape& shape) {
    if (shape.unknown_rank() || tensor.is_quantized()) return true;
    const auto known = shape.dim_sizes();
    std::vector<int64_t> dims(known.begin(), known.end());
    if (tensor.is_mask()) return AddMask(dims);
    const absl::string_view last = tensor.last();
    if (tensor.has_rows() ? dims.size() < last.size()
                          : dims.size() != last.size())
      return false;
    for (auto label = last.rbegin(); label != last.rend(); ++label) {
      if (!Merge(dims.back(), letters_[*label])) return false;
      dims.pop_back();
    }
    if (!tensor.has_rows()) return true;
    if (!rows_) rows_ = dims;
    return std::equal(dims.begin(), dims.end(), rows_->begin(), rows_->end(),
                      Merge);
  }

  int64_t depth() const { return letters_.at('k'); }
  int64_t width() const { return letters_.at('n'); }

  // Nothing if the rank is not known.
  std::optional<std::vector<int64_t>> Of(const RowTensor& tensor) const {
    auto dims = tensor.has_rows() ? rows_ : std::vector<int64_t>();
    if (!dims) return dims;
    for (const char label : tensor.last()) dims->push_back(letters_.at(label));
    return dims;
  }

 private:
  static bool Merge(int64_t size, int64_t& known) {
    if (known < 0) known = size;
    return size < 0 || size == known;
  }

  bool AddMask(std::vector<int64_t> dims) const {
    if (!rows_ || dims.empty()) return true;
    if (dims.size() == rows_->size() + 1 && std::abs(dims.back()) == 1)
      dims.pop_back();
    return std::equal(dims.begin(), dims.end(), rows_->begin(), rows_->end(),
                      [](int64_t own, int64_t rows) {
                        return std::abs(own) == 1 || rows < 0 || own == rows;
                      });
  }

  std::optional<std::vector<int64_t>> rows_;
  std::map<char, int64_t> letters_ = {{'k', -1}, {'e', -1}, {'2', 2}};
};

}  // namespace

absl::Status RowSpec::ReadTensors(const GetAttr& get) {
  if (pass() == RowPass::kDense || pass() == RowPass::kDenseGrad ||
      pass() >= RowPass::kQuantizedDense)
    TF_RETURN_IF_ERROR(get("transpose_kernel", &plan_.transposes_kernel));
  const Signature signature = SignatureOf(plan_);
  function_ = signature.function;
  const auto keep_present = [&](const std::vector<RowTensor>& all,
                                std::vector<RowTensor>* present,
                                uint8_t* bits) {
    for (size_t place = 0; place < all.size(); ++place) {
      int64_t count = 1;
      if (all[place].count != nullptr)
        TF_RETURN_IF_ERROR(get(all[place].count, &count));
      if (count > 1) {
        return absl::InvalidArgumentError(absl::StrCat(
            function_, ": the op has one ", all[place].name, " or none."));
      }
      if (count != 1) continue;
      present->push_back(all[place]);
      *bits |= 1 << place;
    }
    return absl::OkStatus();
  };
  TF_RETURN_IF_ERROR(
      keep_present(signature.inputs, &inputs_, &plan_.used_inputs));
  TF_RETURN_IF_ERROR(
      keep_present(signature.outputs, &outputs_, &plan_.used_outputs));
  return ReadOptions(get);
}

absl::Status RowSpec::Require(bool holds, absl::string_view remedy) const {
  return holds ? absl::OkStatus()
               : absl::InvalidArgumentError(
                     absl::StrCat(function_, ": ", remedy));
}

absl::Status RowSpec::ReadLossOptions(const GetAttr& get) {
  tensorflow::DataType wide;
  float smoothing = 0;
  float cap = 0;
  TF_RETURN_IF_ERROR(get("W", &wide));
  TF_RETURN_IF_ERROR(get("label_smoothing", &smoothing));
  TF_RETURN_IF_ERROR(get("soft_cap", &cap));
  plan_.smoothing = smoothing;
  plan_.soft_cap = cap;
  TF_RETURN_IF_ERROR(Require(smoothing >= 0 && smoothing <= 1,
                             "pass a label_smoothing from 0 to 1."));
  TF_RETURN_IF_ERROR(Require(cap >= 0 && std::isfinite(cap),
                             "pass a finite soft_cap of at least 0."));
  TF_RETURN_IF_ERROR(
      Require(!plan_.Has(kStatistics) || plan_.used_outputs >> kLateResult == 0,
              "a gradient that is given statistics has no results."));
  return Require(tensorflow::DataTypeSize(wide) == SumWidthOf(plan_.type),
                 "pass float32 as W, or float64 if inputs is.");
}

absl::Status RowSpec::ReadQuantization(const GetAttr& get) {
  Quantization& q = plan_.quantization;
  tensorflow::DataType codes;
  int64_t packed_axis = 0;
  int64_t group_axis = 0;
  float epsilon = 0;
  TF_RETURN_IF_ERROR(get("K", &codes));
  TF_RETURN_IF_ERROR(get("units", &units_));
  TF_RETURN_IF_ERROR(get("packed_axis", &packed_axis));
  TF_RETURN_IF_ERROR(get("group_axis", &group_axis));
  TF_RETURN_IF_ERROR(get("rounds_inputs", &q.rounds_inputs));
  TF_RETURN_IF_ERROR(get("epsilon", &epsilon));
  TF_RETURN_IF_ERROR(Require(packed_axis >= -1 && packed_axis <= 1,
                             "pass a packed_axis of -1, 0 or 1."));
  q.pairs = static_cast<Pairs>(packed_axis + 1);
  q.is_signed = codes == tensorflow::DT_INT8;
  q.groups_columns = group_axis == 1;
  plan_.epsilon = epsilon;
  return Require(group_axis == 0 || group_axis == 1,
                 "pass a group_axis of 0 or 1.");
}

absl::Status RowSpec::CheckQuantized(const Shapes& inputs,
                                     int64_t depth) const {
  const auto shape = [&](RowInput place) -> const PartialTensorShape& {
    return inputs[plan_.IndexOf(place)];
  };
  const auto misfit = [&](RowInput place, const std::string& wanted) {
    return absl::InvalidArgumentError(absl::StrCat(
        function_, ": ", inputs_[plan_.IndexOf(place)].name, " has shape ",
        shape(place).DebugString(), ", but a depth of ", depth, " and ", units_,
        " units need ", wanted,
        ". Quantize the layer again, or load weights that fit it."));
  };
  const auto check = [&](RowInput place, const std::vector<int64_t>& sizes) {
    PartialTensorShape wanted;
    TF_RETURN_IF_ERROR(
        PartialTensorShape::BuildPartialTensorShape(sizes, &wanted));
    return shape(place).IsCompatibleWith(wanted)
               ? absl::OkStatus()
               : misfit(place, wanted.DebugString());
  };
  const Quantization& q = plan_.quantization;
  const int64_t rows = plan_.transposes_kernel ? units_ : depth;
  const int64_t columns = plan_.transposes_kernel ? depth : units_;
  const auto packed = [&](int64_t size, Pairs pairs) {
    return q.pairs == pairs && size > 0 ? size - size / 2 : size;
  };
  TF_RETURN_IF_ERROR(check(kWeights, {packed(rows, Pairs::kOfRows),
                                      packed(columns, Pairs::kOfColumns)}));
  const int64_t channels = q.groups_columns ? rows : columns;
  if (!plan_.Has(kGroups)) {
    const int64_t count = shape(kScales).num_elements();
    return count < 0 || channels < 0 || count == channels
               ? absl::OkStatus()
               : misfit(kScales, absl::StrCat(channels, " elements"));
  }
  const int64_t groups = shape(kScales).dims() == 2
                             ? shape(kScales).dim_size(q.groups_columns ? 1 : 0)
                             : -1;
  for (const RowInput place : {kScales, kZeros}) {
    TF_RETURN_IF_ERROR(q.groups_columns ? check(place, {channels, groups})
                                        : check(place, {groups, channels}));
  }
  return check(kGroups, {q.groups_columns ? columns : rows});
}

absl::Status RowSpec::ReadOptions(const GetAttr& get) {
  tensorflow::DataType dtype;
  TF_RETURN_IF_ERROR(get("T", &dtype));
  plan_.type = FloatTypeOf(dtype);
  if (plan_.is_cross_entropy()) return ReadLossOptions(get);
  if (pass() == RowPass::kDropout) {
    float rate = 0;
    TF_RETURN_IF_ERROR(get("rate", &rate));
    TF_RETURN_IF_ERROR(Require(rate >= 0 && rate < 1,
                               "pass a rate of at least 0, and less than 1."));
    plan_.drop_below = std::llround(std::ldexp(static_cast<double>(rate), 32));
    return absl::OkStatus();
  }
  if (pass() == RowPass::kNorm || pass() == RowPass::kNormGrad) {
    float epsilon = 0;
    TF_RETURN_IF_ERROR(get("centers", &plan_.centers));
    TF_RETURN_IF_ERROR(get("epsilon", &epsilon));
    TF_RETURN_IF_ERROR(get("W", &dtype));
    plan_.epsilon = epsilon;
    TF_RETURN_IF_ERROR(Require(epsilon >= 0, "pass an epsilon of at least 0."));
    return Require(
        !(plan_.Has(kWeights) || plan_.Has(kShifts)) ||
            tensorflow::DataTypeSize(dtype) == SumWidthOf(plan_.type),
        "pass scale and offset as float32, or as float64 if inputs is.");
  }
  if (pass() == RowPass::kQuantizedDense)
    TF_RETURN_IF_ERROR(ReadQuantization(get));
  // In the order of Activation.
  constexpr absl::string_view kNames[] = {
      "", "relu", "gelu", "gelu_approximate", "silu", "tanh", "sigmoid"};
  std::string name;
  TF_RETURN_IF_ERROR(get("activation", &name));
  const auto* found = std::find(std::begin(kNames), std::end(kNames), name);
  TF_RETURN_IF_ERROR(
      Require(found != std::end(kNames),
              absl::StrCat("activation is '", name, "'. Pass one of '",
                           absl::StrJoin(kNames, "', '"), "'.")));
  plan_.activation = static_cast<Activation>(found - kNames);
  const bool is_forward =
      pass() != RowPass::kDenseGrad && pass() != RowPass::kRoutedDenseGrad;
  return Require(is_forward || name.empty() ||
                     plan_.Has(plan_.is_routed() ? kRoutedSlopes : kSlopes),
                 "the gradient of an activation needs its slopes.");
}

absl::Status RowSpec::Refuse(const Shapes& inputs, int input) const {
  const RowTensor& tensor = inputs_[input];
  const char* width = plan_.is_cross_entropy() ? "classes" : "units";
  std::vector<std::string> wanted;
  for (const char label : tensor.labels) {
    wanted.emplace_back(label == '*'   ? "..."
                        : label == 'k' ? "depth"
                        : label == 'n' ? width
                        : label == 'e' ? "experts"
                                       : "2");
  }
  return absl::InvalidArgumentError(absl::StrCat(
      function_, ": ", tensor.name, " has shape ", inputs[input].DebugString(),
      input == 0 ? ""
                 : absl::StrCat(", which does not fit inputs of shape ",
                                inputs[0].DebugString()),
      tensor.is_mask()
          ? ". Pass an entry for each row: with the rank of inputs less one, "
            "or with a last dimension of 1."
      : tensor.labels == "*"
          ? ". Pass it with the shape of inputs, less the last dimension."
          : absl::StrCat(". Pass it as [", absl::StrJoin(wanted, ", "), "].")));
}

absl::Status RowSpec::Infer(const Shapes& inputs, Shapes* outputs) const {
  Sizes sizes(units_);
  for (int i = 0; i < static_cast<int>(inputs.size()); ++i) {
    if (!sizes.Add(inputs_[i], inputs[i])) return Refuse(inputs, i);
  }
  TF_RETURN_IF_ERROR(Require(!plan_.is_cross_entropy() || sizes.width() != 0,
                             "kernel has no classes. Pass one or more."));
  if (pass() == RowPass::kQuantizedDense)
    TF_RETURN_IF_ERROR(CheckQuantized(inputs, sizes.depth()));
  outputs->assign(outputs_.size(), {});
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (const auto dims = sizes.Of(outputs_[i]))
      TF_RETURN_IF_ERROR(BuildResultShape(function_, *dims, &(*outputs)[i]));
  }
  return absl::OkStatus();
}

RowPlan RowSpec::PlanFor(const Shapes& inputs) const {
  RowPlan plan = plan_;
  const int last = inputs[0].dims() - 1;
  plan.depth = inputs[0].dim_size(last);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const size_t at = inputs_[i].labels.find('n');
    if (at != absl::string_view::npos && !inputs_[i].has_rows())
      plan.width = inputs[i].dim_size(static_cast<int>(at));
  }
  if (plan.is_routed())
    plan.experts = inputs[plan.IndexOf(kWeights)].dim_size(0);
  if (pass() == RowPass::kQuantizedDense) {
    Quantization& q = plan.quantization;
    plan.width = units_;
    q.groups =
        plan.Has(kGroups)
            ? inputs[plan.IndexOf(kScales)].dim_size(q.groups_columns ? 1 : 0)
            : 1;
  }
  // Rows with no elements need no work, and there may be any number of them,
  // unless each has a route.
  const auto sizes = inputs[0].dim_sizes();
  const bool is_empty = std::count(sizes.begin(), sizes.end() - 1, 0) > 0;
  plan.rows =
      is_empty || (plan.depth == 0 && plan.width == 0 && !plan.is_routed()) ? 0
                                                                            : 1;
  for (int d = 0; d < last; ++d) plan.rows *= sizes[d];
  return plan;
}

}  // namespace tf_where
