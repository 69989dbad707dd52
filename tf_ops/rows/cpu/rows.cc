#include "tf_ops/rows/cpu/rows.h"

#include <algorithm>

namespace tf_where::cpu {
namespace {

template <typename S>
void RunAs(const RowArgs& args, const Workers& workers) {
  // In the order of RowPass.
  constexpr void (*kPasses[])(const RowArgs&, const Workers&) = {
      Dense<S>,        DenseGrad<S>,       Norm<S>,        NormGrad<S>,
      Dropout<S>,      QuantizedDense,     RoutedDense<S>, RoutedDenseGrad<S>,
      CrossEntropy<S>, CrossEntropyGrad<S>};
  kPasses[static_cast<int>(args.pass)](args, workers);
}

std::optional<std::string> CheckLabels(const RowArgs& args) {
  const auto* labels = static_cast<const int64_t*>(args.In(kLabels));
  const auto* where = static_cast<const uint8_t*>(args.In(kChoices));
  for (int64_t row = 0; row < args.rows; ++row) {
    const bool is_class = labels[row] >= 0 && labels[row] < args.width;
    if (is_class || (where != nullptr && where[row] == 0)) continue;
    return "linear_cross_entropy: labels holds " + std::to_string(labels[row]) +
           ", but kernel has " + std::to_string(args.width) +
           " classes. Leave that row out with where=.";
  }
  return std::nullopt;
}

std::optional<std::string> CheckRoutes(const RowArgs& args) {
  const auto* routes = static_cast<const int64_t*>(args.In(kRoutes));
  const auto* where = static_cast<const uint8_t*>(args.In(kChoices));
  for (int64_t row = 0; row < args.rows; ++row) {
    if (routes[row] < args.experts || (where != nullptr && where[row] == 0))
      continue;
    return "routed_dense: routes holds " + std::to_string(routes[row]) +
           ", but kernels has " + std::to_string(args.experts) +
           " experts. A negative route leaves its row out.";
  }
  return std::nullopt;
}

std::optional<std::string> CheckGroups(const RowArgs& args) {
  const auto* groups = static_cast<const float*>(args.In(kGroups));
  const int64_t size = args.rows == 0 ? 0 : args.grouped_size();
  // Rounding may raise this, but then no float lies between it and the count.
  const auto count = static_cast<float>(args.quantization.groups);
  const auto is_wrong = [&](float group) {
    return !(group >= 0) | !(group < count);
  };
  if (std::count_if(groups, groups + size, is_wrong) == 0) return std::nullopt;
  return "quantized dense: g_idx holds " +
         std::to_string(*std::find_if(groups, groups + size, is_wrong)) +
         ", but the scales have " + std::to_string(args.quantization.groups) +
         " groups. Quantize the layer again, or load weights that fit it.";
}

}  // namespace

std::optional<std::string> RunOnRows(const RowArgs& args,
                                     const Workers& workers) {
  if (args.is_cross_entropy()) {
    if (auto error = CheckLabels(args)) return error;
  }
  if (args.is_routed()) {
    if (auto error = CheckRoutes(args)) return error;
  }
  if (args.pass == RowPass::kQuantizedDense && args.Has(kGroups)) {
    if (auto error = CheckGroups(args)) return error;
  }
  (args.type == FloatType::kFloat64 ? RunAs<double> : RunAs<float>)(args,
                                                                    workers);
  return std::nullopt;
}

}  // namespace tf_where::cpu
