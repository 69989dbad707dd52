// A dense layer whose kernel is codes. With rounded inputs and a signed byte
// for each weight, the product is one of integers. All others decode to floats.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>

#include "tf_ops/common/cpu/convert.h"
#include "tf_ops/common/cpu/matrix.h"
#include "tf_ops/common/cpu/scratch.h"
#include "tf_ops/rows/cpu/dense.h"
#include "tf_ops/rows/cpu/matmul_loops.h"
#include "tf_ops/rows/cpu/rounding.h"
#include "tf_ops/rows/cpu/rows.h"

namespace tf_where::cpu {
namespace {

// The selected rows as Keras's AbsMaxQuantizer leaves them. It computes in the
// rows' own type, so each step here rounds to that. With one value to a word,
// they are floats, and are scaled back.
class RoundedRows {
 public:
  RoundedRows(const RowArgs& args, const Selection& selection, int64_t per_word,
              const Workers& workers)
      : args_(args),
        per_word_(per_word),
        padded_(RoundUp(args.depth, kRoundingStep)),
        pitch_(PitchFor<float>(padded_ / per_word)),
        words_(selection.count() * pitch_, workers.memory),
        scales_(selection.count(), workers.memory),
        totals_(selection.count(), workers.memory) {
    const Rows inputs = selection.Of(args.In(kInputs), args.depth);
    ParallelFor(workers, selection.count(), 8 * padded_,
                [&](int64_t begin, int64_t end) {
                  const Scratch<float> spare(2 * padded_, workers.memory);
                  std::fill_n(spare.data(), padded_, 0);
                  for (int64_t i = begin; i < end; ++i)
                    Round(i, inputs.At(i), spare.data());
                });
  }

  Rows rows() const { return {words_.data(), FloatType::kFloat32, pitch_}; }
  Integers integers() const {
    return {per_word_, scales_.data(), totals_.data()};
  }

 private:
  // `values * factor`, as the rows' type holds that. `spare` has room for them.
  void Narrow(float* values, int64_t size, float factor, float* spare) const {
    conversions_.round(values, size, factor, spare);
    conversions_.widen(spare, size, 1, values);
  }

  float Narrowed(float value) const {
    float spare = 0;
    if (is_half_) Narrow(&value, 1, 1, &spare);
    return value;
  }

  void Round(int64_t i, const void* row, float* spare) const {
    const auto* values = static_cast<const float*>(row);
    if (is_half_ || padded_ != args_.depth) {
      conversions_.widen(row, args_.depth, 1, spare);
      values = spare;
    }
    const float greatest = loops_.greatest(values, padded_);
    const float epsilon = Narrowed(static_cast<float>(args_.epsilon));
    const float scale = Narrowed(kLevels / Narrowed(greatest + epsilon));
    if (is_half_) Narrow(spare, args_.depth, scale, spare + padded_);
    float* words = &words_[i * pitch_];
    totals_[i] = loops_.round(values, padded_, is_half_ ? 1 : scale, words);
    scales_[i] = std::isfinite(greatest)
                     ? scale
                     : std::numeric_limits<float>::quiet_NaN();
    for (int64_t k = 0; per_word_ == 1 && k < padded_; ++k)
      words[k] /= scales_[i];
  }

  const RowArgs& args_;
  int64_t per_word_;
  int64_t padded_;
  int64_t pitch_;
  Scratch<float> words_;
  Scratch<float> scales_;
  Scratch<int32_t> totals_;
  const bool is_half_ = args_.type != FloatType::kFloat32;
  const Conversions<float> conversions_ = ChooseConversions<float>(args_.type);
  const RoundingLoops loops_ = ChooseRoundingLoops(per_word_);
};

// The length of the groups, if they follow each other in order. Otherwise 0.
// With no `group_of`, all are one group.
int64_t RunOf(const float* group_of, int64_t size) {
  const auto is_later = [](float group) { return group != 0; };
  const int64_t run =
      group_of == nullptr
          ? size
          : std::find_if(group_of, group_of + size, is_later) - group_of;
  if (run == size) return RoundUp(size + 1, kCodeStep);
  int others = run == 0 ? 1 : 0;
  for (int64_t first = run; others == 0 && first < size; first += run) {
    const auto group = static_cast<float>(first / run);  // NOLINT(bugprone-*)
    for (int64_t i = first; i < std::min(size, first + run); ++i)
      others |= group_of[i] != group ? 1 : 0;
  }
  return others == 0 ? run : 0;
}

}  // namespace

void QuantizedDense(const RowArgs& args, const Workers& workers) {
  if (args.rows == 0 || args.width == 0) return;
  const Selection selection(args, workers);
  const Quantization& q = args.quantization;
  const int64_t columns = args.transposes_kernel ? args.depth : args.width;
  const int64_t channels = args.depth + args.width - args.grouped_size();
  const auto* group_of = static_cast<const float*>(args.In(kGroups));
  const bool has_groups = args.Has(kGroups);
  Codes codes = {q,
                 static_cast<const float*>(args.In(kScales)),
                 static_cast<const uint8_t*>(args.In(kZeros)),
                 q.groups_columns ? q.groups : columns,
                 RunOf(group_of, args.grouped_size()),
                 group_of};
  Matmul product = {selection.count(),
                    args.depth,
                    args.width,
                    selection.Of(args.In(kInputs), args.depth),
                    {args.In(kWeights), columns, codes},
                    args.transposes_kernel,
                    selection.Of(args.Out(kResult), args.width),
                    args.In(kShifts),
                    args.activation};
  const bool has_integers = q.rounds_inputs && q.is_signed && !has_groups &&
                            q.pairs == Pairs::kNone &&
                            q.groups_columns == args.transposes_kernel;
  std::optional<RoundedRows> rounded;
  Integers integers = {};
  if (q.rounds_inputs) {
    rounded.emplace(args, selection, has_integers ? IntegersPerWord() : 1,
                    workers);
    product.a = rounded->rows();
    integers = rounded->integers();
    product.integers = has_integers ? &integers : nullptr;
  }
  std::optional<Scratch<float>> reciprocals;
  if (!has_groups && !has_integers) {
    float* scales = reciprocals.emplace(channels, workers.memory).data();
    for (int64_t i = 0; i < channels; ++i) scales[i] = 1 / codes.scales[i];
    codes.scales = scales;
  }
  Multiply<float>(product, workers,
                  Clearing(args, selection, args.width, args.Out(kResult)));
}

}  // namespace tf_where::cpu
