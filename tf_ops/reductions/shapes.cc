#include "tf_ops/reductions/shapes.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tf_ops/common/op/sizes.h"

namespace tf_where {
namespace {

using tensorflow::PartialTensorShape;

// In the order of the enum.
constexpr const char* kNames[] = {"sum",      "mean",    "max",        "min",
                                  "variance", "std",     "logsumexp",  "argmax",
                                  "argmin",   "softmax", "log_softmax"};

// Whether `where` can broadcast to the dimensions of `input` from `first` on.
bool Fits(const PartialTensorShape& where, const PartialTensorShape& input,
          int first) {
  if (where.dims() > input.dims()) return false;
  for (int d = 0; d < where.dims(); ++d) {
    const int64_t own = where.dim_size(d);
    const int64_t wanted = input.dim_size(first + d);
    if (own != 1 && own != wanted && own >= 0 && wanted >= 0) return false;
  }
  return true;
}

absl::Status CheckMask(const ReduceSpec& spec, const ReduceShapes& shapes) {
  if (shapes.where.unknown_rank() || shapes.input.unknown_rank()) {
    return absl::OkStatus();
  }
  const int missing = shapes.input.dims() - shapes.where.dims();
  if (Fits(shapes.where, shapes.input, missing)) return absl::OkStatus();
  const std::string remedy =
      Fits(shapes.where, shapes.input, 0)
          ? absl::StrCat(
                "To line it up with the first dimensions, pass mask[..., ",
                absl::StrJoin(std::vector<const char*>(missing, "None"), ", "),
                "].")
          : "It lines up with the last dimensions, and each of its sizes must "
            "be the same or 1.";
  return absl::InvalidArgumentError(absl::StrCat(
      spec.function(), ": where has shape ", shapes.where.DebugString(),
      ", which does not broadcast to the input, of shape ",
      shapes.input.DebugString(), ". ", remedy));
}

absl::Status FindReduced(const ReduceSpec& spec, absl::Span<const int64_t> axes,
                         const PartialTensorShape& input,
                         std::vector<bool>* is_reduced) {
  const int rank = input.dims();
  is_reduced->assign(rank, false);
  const auto refuse = [&](absl::string_view remedy) {
    return absl::InvalidArgumentError(absl::StrCat(
        spec.function(), ": axis is [", absl::StrJoin(axes, ", "),
        "], and the input has shape ", input.DebugString(), ". ", remedy));
  };
  if (GivesPositions(spec.reduction) && axes.size() != 1) {
    return refuse("Pass one axis.");
  }
  for (const int64_t axis : axes) {
    if (axis < -rank || axis >= rank)
      return refuse("Pass dimensions that it has.");
    const int64_t d = axis < 0 ? axis + rank : axis;
    if ((*is_reduced)[d]) return refuse("Name each dimension once.");
    (*is_reduced)[d] = true;
  }
  return absl::OkStatus();
}

// The dimensions of a ragged op's result: the rows take the tokens' place.
absl::Status FindRows(const ReduceSpec& spec, const ReduceShapes& shapes,
                      std::vector<int64_t>* dims) {
  const PartialTensorShape& splits = shapes.splits;
  if (shapes.input.dims() == 0 ||
      !splits.IsCompatibleWith(PartialTensorShape({-1})) ||
      splits.num_elements() == 0) {
    return absl::InvalidArgumentError(
        absl::StrCat(spec.function(), ": the values have shape ",
                     shapes.input.DebugString(), ", and the row splits ",
                     splits.DebugString(), ". Pass those of a ragged tensor."));
  }
  dims->push_back(std::max<int64_t>(splits.num_elements() - 1, -1));
  for (int d = 1; d < shapes.input.dims(); ++d) {
    dims->push_back(shapes.input.dim_size(d));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ReduceSpec::SetReduction(const std::string& name) {
  const auto* found = std::find(std::begin(kNames), std::end(kNames), name);
  if (found == std::end(kNames)) {
    return absl::InvalidArgumentError(
        absl::StrCat("tf_where: no reduction is named '", name, "'."));
  }
  reduction = static_cast<Reduction>(found - kNames);
  return absl::OkStatus();
}

std::string ReduceSpec::function() const {
  const bool is_bare = GivesPositions(reduction) || IsSoftmax(reduction);
  return absl::StrCat(is_bare ? "" : "reduce_",
                      kNames[static_cast<int>(reduction)]);
}

absl::Status InferReduce(const ReduceSpec& spec, const ReduceShapes& shapes,
                         PartialTensorShape* output,
                         std::vector<bool>* is_reduced) {
  TF_RETURN_IF_ERROR(CheckMask(spec, shapes));
  const PartialTensorShape& input = shapes.input;
  PartialTensorShape result;
  if ((shapes.axes || spec.is_ragged) && !input.unknown_rank()) {
    std::vector<int64_t> dims;
    if (spec.is_ragged) {
      TF_RETURN_IF_ERROR(FindRows(spec, shapes, &dims));
      TF_RETURN_IF_ERROR(FindReduced(spec, {0}, input, is_reduced));
    } else {
      TF_RETURN_IF_ERROR(FindReduced(spec, *shapes.axes, input, is_reduced));
      for (int d = 0; d < input.dims(); ++d) {
        if (!(*is_reduced)[d]) {
          dims.push_back(input.dim_size(d));
        } else if (spec.keepdims) {
          dims.push_back(1);
        }
      }
    }
    if (!IsSoftmax(spec.reduction)) {
      TF_RETURN_IF_ERROR(
          BuildResultShape(spec.function().c_str(), dims, &result));
    }
  } else if (spec.keepdims && !input.unknown_rank()) {
    result = PartialTensorShape(std::vector<int64_t>(input.dims(), -1));
  }
  if (IsSoftmax(spec.reduction)) result = input;

  *output = spec.is_gradient ? input : result;
  const PartialTensorShape wanted =
      spec.is_gradient ? result
                       : PartialTensorShape(absl::Span<const int64_t>());
  if (shapes.other.IsCompatibleWith(wanted)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      spec.function(), ": ", spec.is_gradient ? "grad" : "fill_value",
      " has shape ", shapes.other.DebugString(), ". Pass one of shape ",
      wanted.DebugString(), "."));
}

}  // namespace tf_where
