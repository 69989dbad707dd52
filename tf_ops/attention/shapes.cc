#include "tf_ops/attention/shapes.h"

#include <cmath>
#include <cstring>
#include <map>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tf_ops/common/op/dtypes.h"
#include "tf_ops/common/op/sizes.h"

namespace tf_where {
namespace {

using tensorflow::PartialTensorShape;

constexpr char kFunction[] = "dot_product_attention";

absl::Status Refuse(absl::string_view problem,
                    const AttentionSpec::Shapes& inputs) {
  const auto show = [](std::string* out, const PartialTensorShape& shape) {
    out->append(shape.DebugString());
  };
  return absl::InvalidArgumentError(absl::StrCat(
      kFunction, ": ", problem, ". The op's inputs have the shapes ",
      absl::StrJoin(inputs, ", ", show),
      ". Pass query as [batch, T, heads, depth], and key and value as "
      "[batch, S, kv_heads, depth]; not as [batch, heads, T, depth]. A bias or "
      "a mask broadcasts to [batch, heads, T, S]."));
}

}  // namespace

absl::Status StatusOfAttention(bool has_run) {
  if (has_run) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(kFunction, ": ", kBadRowSplits));
}

absl::Status AttentionSpec::Complete(tensorflow::DataType dtype, float rate,
                                     float cap) {
  plan_.type = static_cast<int64_t>(FloatTypeOf(dtype));
  if (!(rate >= 0 && rate < 1)) {
    return absl::InvalidArgumentError(
        absl::StrCat(kFunction, ": dropout_rate is ", rate,
                     ". Pass at least 0, and less than 1."));
  }
  plan_.drop_below = std::llround(std::ldexp(static_cast<double>(rate), 32));
  if (cap != 0 && !(cap > 0 && std::isnormal(cap))) {
    return absl::InvalidArgumentError(absl::StrCat(
        kFunction, ": soft_cap is ", cap, ". Pass a positive number."));
  }
  plan_.set_soft_cap(cap);
  const int64_t least_biases = pass() == AttentionPass::kBiasGradient ? 1 : 0;
  if (plan_.biases < least_biases || plan_.biases > 1 ||
      (plan_.segment_ids != 0 && plan_.segment_ids != 2)) {
    return absl::InvalidArgumentError(
        absl::StrCat(kFunction,
                     ": the op takes one bias or none, and up to three tensors "
                     "as segment_ids."
                     " The gradient of a bias needs one."));
  }
  if (is_ragged() &&
      (plan_.biases + plan_.masks > 0 || plan_.segment_ids == 0)) {
    return absl::InvalidArgumentError(absl::StrCat(
        kFunction, ": the ragged op takes row splits, and no bias or mask."));
  }
  return absl::OkStatus();
}

const char* AttentionSpec::InputLabels(int input) const {
  // k is the heads of the keys, v the depth of the values, and g the seeds.
  static constexpr const char* kFirst[] = {"bthd", "bskd", "bskv", "", "g2"};
  static constexpr const char* kIds[] = {"bt", "bs"};
  static constexpr const char* kLast[] = {"b", "bthv", "bth2", "bthv"};
  if (input < kFirstBroadcast) return kFirst[input];
  if (Broadcasts(input)) return kScoreLabels;
  const int rest = input - end_of_masks();
  // r is the row splits, and n the rows.
  if (is_ragged() && rest < 2 + plan_.offsets) return rest < 2 ? "br" : "bn";
  if (rest < plan_.segment_ids) return kIds[rest];
  return kLast[rest - plan_.segment_ids + 1 - plan_.offsets];
}

std::vector<const char*> AttentionSpec::OutputLabels() const {
  if (pass() == AttentionPass::kForward) return {"bthv", "bth2"};
  if (pass() == AttentionPass::kGradient) return {"bthd", "bskd", "bskv"};
  return {kScoreLabels};
}

absl::Status AttentionSpec::Infer(const Shapes& inputs, Shapes* outputs) const {
  std::map<char, int64_t> sizes = {{'2', 2}};
  for (int i = 0; i < static_cast<int>(inputs.size()); ++i) {
    if (inputs[i].unknown_rank()) continue;
    const absl::string_view labels = InputLabels(i);
    if (inputs[i].dims() != static_cast<int>(labels.size())) {
      return Refuse(
          absl::StrCat("input ", i, " does not have rank ", labels.size()),
          inputs);
    }
    for (int d = 0; d < inputs[i].dims(); ++d) {
      const int64_t size = inputs[i].dim_size(d);
      if (size < 0 || (size == 1 && Broadcasts(i))) continue;
      if (sizes.emplace(labels[d], size).first->second != size) {
        return Refuse(absl::StrCat("dimension ", d, " of input ", i,
                                   " does not fit the others"),
                      inputs);
      }
    }
  }
  const auto size_of = [&](char label) {
    return sizes.count(label) != 0 ? sizes[label] : -1;
  };
  const auto fails_to_divide = [&](char part, char whole) {
    return size_of(part) >= 0 && size_of(whole) > 0 &&
           (size_of(part) == 0 || size_of(whole) % size_of(part) != 0);
  };
  if (fails_to_divide('k', 'h'))
    return Refuse("kv_heads does not divide heads", inputs);
  if (size_of('r') == 0 || (size_of('r') > 0 && size_of('n') >= 0 &&
                            size_of('r') - 1 != size_of('n'))) {
    return Refuse("the row splits do not fit the rows", inputs);
  }
  if (has_dropout() && fails_to_divide('g', 'b')) {
    return Refuse("the number of seeds does not divide the batch", inputs);
  }

  outputs->clear();
  if (pass() == AttentionPass::kBiasGradient) {
    outputs->push_back(inputs[kFirstBroadcast]);
    return absl::OkStatus();
  }
  for (const absl::string_view labels : OutputLabels()) {
    std::vector<int64_t> dims;
    for (const char label : labels) dims.push_back(size_of(label));
    TF_RETURN_IF_ERROR(
        BuildResultShape(kFunction, dims, &outputs->emplace_back()));
  }
  return absl::OkStatus();
}

std::vector<int64_t> AttentionSpec::Parameters(const Shapes& inputs,
                                               int more_masks) const {
  AttentionPlan plan = plan_;
  plan.masks += more_masks;
  plan.sides[kBatch] = inputs[kQuery].dim_size(0);
  plan.sides[kQueries] = inputs[kQuery].dim_size(1);
  plan.sides[kHeads] = inputs[kQuery].dim_size(2);
  plan.sides[kKeys] = inputs[kKey].dim_size(1);
  plan.kv_heads = inputs[kKey].dim_size(2);
  plan.depth = inputs[kKey].dim_size(3);
  plan.value_depth = inputs[kValue].dim_size(3);
  plan.seeds = inputs[kSeeds].dim_size(0);
  if (is_ragged()) plan.rows = inputs[kFirstBroadcast].dim_size(1) - 1;
  std::vector<int64_t> parameters(kPlanIntegers);
  std::memcpy(parameters.data(), &plan, sizeof(plan));
  for (int i = kFirstBroadcast; i < end_of_masks() + more_masks; ++i) {
    int64_t& varies = parameters.emplace_back(0);
    for (int d = 0; d < kScoreDims; ++d)
      varies |= (inputs[i].dim_size(d) != 1 ? 1 : 0) << d;
  }
  return parameters;
}

}  // namespace tf_where
