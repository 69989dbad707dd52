// The threaded kernels against plain loops, in buffers that end where the data
// does.

#include <algorithm>
#include <cmath>
#include <vector>

#include "tests/native/harness.h"
#include "tf_ops/common/cpu/convert.h"
#include "tf_ops/common/cpu/simd.h"
#include "tf_ops/rows/cpu/rows.h"
#include "tf_ops/rows/cpu/selection.h"

namespace tf_where::testing {
namespace {

using Values = std::vector<double>;

// One random problem. Its values are small integers, so that products are
// exact.
template <typename S>
class RowTrial {
 public:
  RowTrial(Case& c, FloatType type) : c_(c), mask_(0, 0) {
    plan_.type = type;
    plan_.transposes_kernel = c.Below(2) == 0;
    plan_.centers = c.Below(2) == 0;
    plan_.epsilon = 1;
    plan_.drop_below = int64_t{1} << 31;
    const auto side = [&] {
      return c.OneOf<int64_t>({c.Below(14), c.Below(70), c.Side()});
    };
    do {
      plan_.rows = side();
      plan_.depth = side();
      plan_.width = side();
    } while ((plan_.rows + 4) * (plan_.depth + 4) * (plan_.width + 4) >
             c.max_size() * (is_emulated ? 1 : 4));
    mask_ = c.Mask(plan_.rows, c.PercentTrue());
  }

  void CheckDense() {
    const int64_t rows = plan_.rows;
    const int64_t depth = plan_.depth;
    const int64_t width = plan_.width;
    const Values x = Random(rows * depth);
    const Values kernel = Random(depth * width);
    const Values bias = Random(width);
    const Values grad = Random(rows * width);
    Values result(grad.size());
    Values slopes(grad.size());
    Values for_x(x.size());
    Values for_kernel(kernel.size());
    Values for_bias(bias.size());
    for (int64_t i = 0; i < rows * width; ++i) {
      if (!IsSelected(i / width)) continue;
      const int64_t row = i / width * depth;
      const auto at = [&](int64_t k) {
        return plan_.transposes_kernel ? i % width * depth + k
                                       : k * width + i % width;
      };
      double sum = bias[i % width];
      for (int64_t k = 0; k < depth; ++k) sum += x[row + k] * kernel[at(k)];
      if (sum <= 0) continue;
      result[i] = sum;
      slopes[i] = SlopeScale(plan_.type);
      for_bias[i % width] += grad[i];
      for (int64_t k = 0; k < depth; ++k) {
        for_x[row + k] += grad[i] * kernel[at(k)];
        for_kernel[at(k)] += grad[i] * x[row + k];
      }
    }
    plan_.activation = Activation::kRelu;
    Check(RowPass::kDense, {x, kernel, bias}, {result, slopes}, 0);
    Check(RowPass::kDenseGrad, {x, kernel, bias, grad, slopes},
          {for_x, for_kernel, for_bias}, 0);

    Values smooth(grad.size());
    plan_.activation = Activation::kGelu;
    for (int64_t i = 0; i < rows * width; ++i) {
      const double value = IsSelected(i / width) ? bias[i % width] : 0;
      smooth[i] = value * std::erfc(-value * M_SQRT1_2) / 2;
    }
    Check(RowPass::kDense, {x, Values(kernel.size()), bias}, {smooth}, 1e-2);
  }

  void CheckRoutedDense() {
    const int64_t rows = plan_.rows;
    const int64_t depth = plan_.depth;
    const int64_t width = plan_.width;
    plan_.experts = 1 + c_.Below(9);
    plan_.activation = Activation::kRelu;
    const Values x = Random(rows * depth);
    const Values kernels = Random(plan_.experts * depth * width);
    const Values biases = Random(plan_.experts * width);
    const Values grad = Random(rows * width);
    Buffer routes = c_.Output(rows * 8, 8);
    auto* route = reinterpret_cast<int64_t*>(routes.data());
    // The first experts get the most rows, and the last often get none.
    for (int64_t row = 0; row < rows; ++row)
      route[row] = c_.Below(2 + c_.Below(plan_.experts)) - 1;
    Values result(grad.size());
    std::vector<Values> wanted = {Values(x.size()), Values(kernels.size()),
                                  Values(biases.size())};
    for (int64_t i = 0; i < rows * width; ++i) {
      const int64_t e = route[i / width];
      if (e < 0 || !IsSelected(i / width)) continue;
      const int64_t row = i / width * depth;
      const auto at = [&](int64_t k) {
        return e * depth * width + (plan_.transposes_kernel
                                        ? i % width * depth + k
                                        : k * width + i % width);
      };
      double sum = biases[e * width + i % width];
      for (int64_t k = 0; k < depth; ++k) sum += x[row + k] * kernels[at(k)];
      if (sum <= 0) continue;
      result[i] = sum;
      wanted[2][e * width + i % width] += grad[i];
      for (int64_t k = 0; k < depth; ++k) {
        wanted[0][row + k] += grad[i] * kernels[at(k)];
        wanted[1][at(k)] += grad[i] * x[row + k];
      }
    }
    const FloatType type = plan_.type;
    const Buffer stored[] = {Store(x, type), Store(kernels, type),
                             Store(biases, type), Store(grad, type)};
    std::vector<const Buffer*> inputs = {&stored[0], &stored[1], &stored[2],
                                         &routes};
    const auto forward = Run(RowPass::kRoutedDense, inputs,
                             {stored[3].size(), stored[3].size()});
    ExpectNear(Load(forward[0], type), Load(Store(result, type), type), 0);
    inputs.insert(inputs.end(), {&stored[3], &forward[1]});
    const auto found =
        Run(RowPass::kRoutedDenseGrad, inputs,
            {stored[0].size(), stored[1].size(), stored[2].size()});
    for (int i = 0; i < 3; ++i)
      ExpectNear(Load(found[i], type), Load(Store(wanted[i], type), type), 0);
  }

  void CheckCrossEntropy() {
    const int64_t depth = plan_.depth;
    const int64_t width = plan_.width;
    if (width == 0) return;
    plan_.smoothing = 0.25;
    plan_.soft_cap = 4;
    const Values x = Random(plan_.rows * depth);
    const Values kernel = Random(depth * width);
    const Values bias = Random(width);
    Buffer labels = c_.Output(plan_.rows * 8, 8);
    auto* label = reinterpret_cast<int64_t*>(labels.data());
    Values losses(plan_.rows);
    for (int64_t row = 0; row < plan_.rows; ++row) {
      label[row] = IsSelected(row) ? c_.Below(width) : -100;
      double sum = 0;
      for (int64_t j = 0; j < width && IsSelected(row); ++j) {
        double logit = bias[j];
        for (int64_t k = 0; k < depth; ++k) {
          logit +=
              x[row * depth + k] *
              kernel[plan_.transposes_kernel ? j * depth + k : k * width + j];
        }
        logit = 4 * std::tanh(logit / 4);
        sum += std::exp(logit);
        losses[row] -= logit * (0.25 / static_cast<double>(width) +
                                (j == label[row] ? 0.75 : 0));
      }
      losses[row] += IsSelected(row) ? std::log(sum) : 0;
    }
    const Buffer stored[] = {Store(x, plan_.type), Store(kernel, plan_.type),
                             Store(bias, plan_.type),
                             Store(Random(plan_.rows), cpu::kTypeOf<S>)};
    std::vector<const Buffer*> inputs = {&stored[0], &stored[1], &stored[2],
                                         &labels};
    const int64_t bytes = stored[3].size();
    const auto forward =
        Run(RowPass::kCrossEntropy, inputs, {bytes, labels.size(), 2 * bytes});
    inputs.push_back(&stored[3]);
    std::vector<int64_t> sizes = {stored[0].size(), stored[1].size(),
                                  stored[2].size(), bytes, labels.size()};
    const auto alone = Run(RowPass::kCrossEntropyGrad, inputs, sizes);
    inputs.push_back(&forward[2]);
    sizes.resize(3);
    const auto after = Run(RowPass::kCrossEntropyGrad, inputs, sizes);
    ExpectNear(Load(forward[0], cpu::kTypeOf<S>), losses, 1e-4);
    ExpectNear(Load(alone[3], cpu::kTypeOf<S>), losses, 1e-4);
    c_.Expect(alone[4] == forward[1], "the predictions");
    for (int i = 0; i < 3; ++i)
      ExpectNear(Load(after[i], plan_.type), Load(alone[i], plan_.type), 2e-2);
  }

  void CheckNormAndDropout() {
    const int64_t depth = plan_.depth;
    const Values x = Random(plan_.rows * depth);
    const Values scale = Random(depth);
    const Values offset = Random(depth);
    const Values grad = Random(plan_.rows * depth);
    Values result(x.size());
    Values for_x(x.size());
    Values for_scale(depth);
    Values for_offset(depth);
    for (int64_t row = 0; row < plan_.rows; ++row) {
      if (!IsSelected(row)) continue;
      const int64_t first = row * depth;
      const auto mean_of = [&](const auto& term) {
        double sum = 0;
        for (int64_t k = 0; k < depth; ++k) sum += term(k);
        return sum / static_cast<double>(depth);
      };
      const auto own = [&](int64_t k) { return x[first + k]; };
      const double mean = plan_.centers ? mean_of(own) : 0;
      const double factor = 1 / std::sqrt(1 + mean_of([&](int64_t k) {
                                            return std::pow(own(k) - mean, 2);
                                          }));
      const auto standard = [&](int64_t k) { return (own(k) - mean) * factor; };
      const auto scaled = [&](int64_t k) { return grad[first + k] * scale[k]; };
      const double shift = plan_.centers ? mean_of(scaled) : 0;
      const double tilt =
          mean_of([&](int64_t k) { return scaled(k) * standard(k); });
      for (int64_t k = 0; k < depth; ++k) {
        result[first + k] = standard(k) * scale[k] + offset[k];
        for_x[first + k] = (scaled(k) - shift - standard(k) * tilt) * factor;
        for_scale[k] += grad[first + k] * standard(k);
        for_offset[k] += grad[first + k];
      }
    }
    Check(RowPass::kNorm, {x, scale, offset}, {result}, 1e-2);
    Check(RowPass::kNormGrad, {x, scale, offset, grad},
          {for_x, for_scale, for_offset}, 1e-2);

    const Buffer seed = c_.RandomBytes(16, 8);
    const Buffer ones = Store(Values(x.size(), 1), plan_.type);
    const Values kept = Load(
        Run(RowPass::kDropout, {&ones, &seed}, {ones.size()})[0], plan_.type);
    for (int64_t i = 0; i < plan_.rows * depth; ++i)
      c_.Expect(kept[i] == 0 || (kept[i] == 2 && IsSelected(i / depth)),
                "dropout");
  }

 private:
  bool IsSelected(int64_t row) const { return mask_.data()[row] != 0; }

  Values Random(int64_t size) {
    Values values(size);
    for (double& each : values) each = static_cast<double>(c_.Below(5) - 2);
    return values;
  }

  Buffer Store(const Values& values, FloatType type) {
    const std::vector<S> wide(values.begin(), values.end());
    const auto size = static_cast<int64_t>(wide.size());
    Buffer buffer = c_.Output(size * WidthOf(type), WidthOf(type));
    cpu::ChooseConversions<S>(type).round(wide.data(), size, 1, buffer.data());
    return buffer;
  }

  static Values Load(const Buffer& buffer, FloatType type) {
    std::vector<S> wide(buffer.size() / WidthOf(type));
    cpu::ChooseConversions<S>(type).widen(
        buffer.data(), static_cast<int64_t>(wide.size()), 1, wide.data());
    return {wide.begin(), wide.end()};
  }

  // On one thread and on several, which must give the same bits.
  std::vector<Buffer> Run(RowPass pass,
                          const std::vector<const Buffer*>& inputs,
                          const std::vector<int64_t>& output_bytes) {
    std::vector<const void*> in = {inputs[0]->data(), mask_.data()};
    for (size_t i = 1; i < inputs.size(); ++i) in.push_back(inputs[i]->data());
    plan_.pass = pass;
    plan_.used_inputs = (1 << in.size()) - 1;
    plan_.used_outputs = (1 << output_bytes.size()) - 1;
    const auto run = [&](const cpu::Workers& workers) {
      std::vector<Buffer> results;
      std::vector<void*> out(output_bytes.size());
      for (size_t i = 0; i < out.size(); ++i)
        out[i] = results.emplace_back(c_.Output(output_bytes[i], 8)).data();
      cpu::RunOnRows({plan_, in.data(), out.data()}, workers);
      return results;
    };
    std::vector<Buffer> results = run({});
    c_.Expect(results == run(c_.workers()), "a result on rows, with threads");
    return results;
  }

  void Check(RowPass pass, const std::vector<Values>& inputs,
             const std::vector<Values>& wanted, double tolerance) {
    // The weights of a norm, and their gradients, are wide.
    const auto type_at = [&](size_t i) {
      const bool is_norm = pass == RowPass::kNorm || pass == RowPass::kNormGrad;
      return is_norm && (i == 1 || i == 2) && sizeof(S) == 4
                 ? FloatType::kFloat32
                 : plan_.type;
    };
    std::vector<Buffer> stored;
    std::vector<const Buffer*> pointers(inputs.size());
    stored.reserve(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i)
      pointers[i] = &stored.emplace_back(Store(inputs[i], type_at(i)));
    std::vector<int64_t> bytes(wanted.size());
    for (size_t i = 0; i < wanted.size(); ++i)
      bytes[i] = static_cast<int64_t>(wanted[i].size()) * WidthOf(type_at(i));
    const std::vector<Buffer> results = Run(pass, pointers, bytes);
    for (size_t i = 0; i < wanted.size(); ++i) {
      ExpectNear(Load(results[i], type_at(i)),
                 Load(Store(wanted[i], type_at(i)), type_at(i)), tolerance);
    }
  }

  void ExpectNear(const Values& found, const Values& wanted, double tolerance) {
    for (size_t j = 0; j < found.size(); ++j) {
      c_.Expect(std::abs(found[j] - wanted[j]) <=
                    tolerance * (0.1 + std::abs(wanted[j])),
                "a result on rows");
    }
  }

  Case& c_;
  RowPlan plan_;
  Buffer mask_;
};

template <typename S>
void CheckRowsAs(Case& c, FloatType type) {
  RowTrial<S> trial(c, type);
  trial.CheckDense();
  trial.CheckRoutedDense();
  trial.CheckNormAndDropout();
  trial.CheckCrossEntropy();
}

void CheckRows(Case& c) {
  const auto type = static_cast<FloatType>(c.Below(4));
  cpu::AllowDotProducts(c.Below(4) != 0);
  if (type == FloatType::kFloat64) return CheckRowsAs<double>(c, type);
  CheckRowsAs<float>(c, type);
}

const Checks kChecks = {CheckRows};

}  // namespace
}  // namespace tf_where::testing
