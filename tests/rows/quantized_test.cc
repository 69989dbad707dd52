// The quantized dense layer against plain loops, in every layout, and in
// buffers that end where the data does.

#include <algorithm>
#include <cmath>
#include <vector>

#include "tests/native/harness.h"
#include "tf_ops/common/cpu/simd.h"
#include "tf_ops/common/integers.h"
#include "tf_ops/rows/cpu/rows.h"

namespace tf_where::testing {
namespace {

// Codes take all their values. Scales are powers of two, and each row of the
// inputs has integers up to 127, so that rounding leaves it as it is.
class QuantizedTrial {
 public:
  explicit QuantizedTrial(Case& c) : c_(c) {
    Quantization& q = plan_.quantization;
    plan_.pass = RowPass::kQuantizedDense;
    plan_.transposes_kernel = c.Below(2) == 0;
    has_integers_ = c.Below(3) == 0;
    q.pairs = has_integers_ ? Pairs::kNone : static_cast<Pairs>(c.Below(3));
    q.is_signed = has_integers_ || c.Below(2) == 0;
    q.rounds_inputs = has_integers_ || c.Below(4) == 0;
    q.groups_columns =
        plan_.transposes_kernel == (has_integers_ || c.Below(4) != 0);
    const auto side = [&] {
      return c.OneOf<int64_t>({c.Below(70), 32 * (1 + c.Below(20)), c.Side()});
    };
    do {
      plan_.rows = c.OneOf<int64_t>({1, c.Below(14), c.Below(70)});
      plan_.depth = side();
      plan_.width = side();
    } while ((plan_.rows + 2) * (plan_.depth + 4) * (plan_.width + 4) >
             c.max_size() * (is_emulated ? 1 : 4));
    const bool flips = plan_.transposes_kernel;
    height_ = flips ? plan_.width : plan_.depth;
    columns_ = flips ? plan_.depth : plan_.width;
    pitch_ = q.pairs == Pairs::kOfColumns ? CeilDiv(columns_, 2) : columns_;
    codes_ = c.RandomBytes(
        pitch_ * (q.pairs == Pairs::kOfRows ? CeilDiv(height_, 2) : height_),
        1);
    // Sums of neighbours would saturate in 16 bits.
    is_extreme_ = has_integers_ && c.Below(3) == 0;
    if (is_extreme_)
      std::fill_n(codes_.data(), codes_.size(), c.OneOf({0x7F, 0x80}));
    ChooseGroups();
  }

  void Check() {
    const Buffer mask = c_.Mask(plan_.rows, c_.OneOf({50, 100}));
    const Buffer x = Floats(plan_.rows * plan_.depth, [&](int64_t i) {
      if (mask.data()[i / plan_.depth] == 0) return NAN;
      const bool is_greatest = is_extreme_ || i % plan_.depth == 0;
      return static_cast<float>(is_greatest ? 127 : c_.Below(255) - 127);
    });
    const Buffer bias =
        Floats(plan_.width, [&](int64_t) { return c_.Below(9); });
    const void* inputs[] = {x.data(),      mask.data(),    codes_.data(),
                            bias.data(),   scales_.data(), zeros_.data(),
                            groups_.data()};
    plan_.used_inputs = has_groups_ ? 0x7F : 0x1F;
    plan_.used_outputs = 1;
    const auto run = [&](const cpu::Workers& workers) {
      Buffer result = c_.Output(4 * plan_.rows * plan_.width, 4);
      void* outputs[] = {result.data()};
      c_.Expect(!cpu::RunOnRows({plan_, inputs, outputs}, workers), "an error");
      return result;
    };
    const Buffer result = run({});
    c_.Expect(result == run(c_.workers()), "a quantized product, with threads");
    std::vector<double> weights(plan_.depth);
    for (int64_t j = 0; j < plan_.width; ++j) {
      for (int64_t k = 0; k < plan_.depth; ++k) weights[k] = Weight(k, j);
      for (int64_t i = 0; i < plan_.rows; ++i) {
        const float found = result.as<float>()[i * plan_.width + j];
        if (mask.data()[i] == 0) {
          c_.Expect(found == 0, "an unselected row");
        } else {
          Compare(found, x.as<float>() + i * plan_.depth, weights,
                  bias.as<float>()[j]);
        }
      }
    }
  }

 private:
  template <typename Make>
  Buffer Floats(int64_t size, const Make& make) {
    Buffer buffer = c_.Output(4 * size, 4);
    for (int64_t i = 0; i < size; ++i)
      buffer.as<float>()[i] = static_cast<float>(make(i));
    return buffer;
  }

  void ChooseGroups() {
    const int64_t size = plan_.grouped_size();
    has_groups_ = !has_integers_ && c_.Below(4) != 0;
    const int64_t run =
        c_.OneOf<int64_t>({1 + c_.Below(40), 32, 128, size + 1});
    const int64_t count = has_groups_ ? size / run + 1 : 1;
    const bool is_shuffled = c_.Below(4) == 0;
    plan_.quantization.groups = count;
    groups_ = Floats(size, [&](int64_t i) {
      return is_shuffled ? c_.Below(count) : i / run % count;
    });
    const int64_t channels = plan_.depth + plan_.width - size;
    scales_ = Floats(count * channels,
                     [&](int64_t) { return c_.OneOf({0.5, 1.0, 2.0}); });
    zeros_ = c_.RandomBytes(count * channels, 1);
  }

  double Weight(int64_t k, int64_t j) const {
    const Quantization& q = plan_.quantization;
    const int64_t row = plan_.transposes_kernel ? j : k;
    const int64_t column = k + j - row;
    const int64_t down = q.pairs == Pairs::kOfRows ? 2 : 1;
    const int64_t across = q.pairs == Pairs::kOfColumns ? 2 : 1;
    const auto value = [&](int bits, int range) {
      return q.is_signed && bits >= range / 2 ? bits - range : bits;
    };
    const int range = q.pairs == Pairs::kNone ? 256 : 16;
    const int byte = codes_.data()[row / down * pitch_ + column / across];
    const int code =
        value((byte >> 4 * (row % down + column % across)) % range, range);
    const auto group = static_cast<int64_t>(
        groups_.as<float>()[q.groups_columns ? column : row]);
    const int64_t at =
        q.groups_columns ? row * q.groups + group : group * columns_ + column;
    const double scale = scales_.as<float>()[at];
    return has_groups_ ? (code - value(zeros_.data()[at], 256)) * scale
                       : code / scale;
  }

  void Compare(float found, const float* x, const std::vector<double>& weights,
               float bias) const {
    double sum = 0;
    double size = 0;
    for (int64_t k = 0; k < plan_.depth; ++k) {
      sum += x[k] * weights[k];
      size += std::abs(x[k] * weights[k]);
    }
    const float wanted = static_cast<float>(sum) + bias;
    c_.Expect(std::abs(found - wanted) <= (has_integers_ ? 0 : 1e-6 * size),
              "a quantized product");
  }

  Case& c_;
  RowPlan plan_;
  bool has_integers_;
  bool has_groups_ = false;
  bool is_extreme_;
  // Of the stored matrix.
  int64_t height_;
  int64_t columns_;
  int64_t pitch_;
  Buffer codes_{0, 0};
  Buffer scales_{0, 0};
  Buffer zeros_{0, 0};
  Buffer groups_{0, 0};
};

void CheckQuantized(Case& c) {
  for (const bool allows : {false, true}) {
    cpu::AllowDotProducts(allows);
    QuantizedTrial(c).Check();
  }
}

const Checks kChecks = {CheckQuantized};

}  // namespace
}  // namespace tf_where::testing
