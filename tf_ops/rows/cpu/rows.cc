#include "tf_ops/rows/cpu/rows.h"

namespace tf_where::cpu {
namespace {

template <typename S>
void RunAs(const RowArgs& args, const Workers& workers) {
  // In the order of RowPass.
  constexpr void (*kPasses[])(const RowArgs&, const Workers&) = {
      Dense<S>,           DenseGrad<S>,    Norm<S>,
      NormGrad<S>,        Dropout<S>,      RoutedDense<S>,
      RoutedDenseGrad<S>, CrossEntropy<S>, CrossEntropyGrad<S>};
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

}  // namespace

std::optional<std::string> RunOnRows(const RowArgs& args,
                                     const Workers& workers) {
  if (args.is_cross_entropy()) {
    if (auto error = CheckLabels(args)) return error;
  }
  if (args.is_routed()) {
    if (auto error = CheckRoutes(args)) return error;
  }
  (args.type == FloatType::kFloat64 ? RunAs<double> : RunAs<float>)(args,
                                                                    workers);
  return std::nullopt;
}

}  // namespace tf_where::cpu
