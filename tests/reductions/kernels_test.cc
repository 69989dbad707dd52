// The threaded kernels against plain loops, in buffers that end where the data
// does.

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "tests/native/harness.h"
#include "tf_ops/reductions/cpu/ragged.h"
#include "tf_ops/reductions/cpu/reduce.h"

namespace tf_where::testing {
namespace {

// The offset of each element in the mask, or among the slices.
std::vector<int64_t> OffsetsIn(const BroadcastPlan& plan, int operand) {
  std::vector<int64_t> offsets(plan.size);
  for (int64_t i = 0; i < plan.size; ++i) {
    int64_t rest = i;
    for (int d = plan.rank - 1; d >= 0; rest /= plan.extents[d--]) {
      offsets[i] += rest % plan.extents[d] * plan.strides[operand][d];
    }
  }
  return offsets;
}

ReduceArgs RandomArgs(Case& c, Reduction reduction) {
  ReduceArgs args;
  args.reduction = reduction;
  args.is_gradient = !GivesPositions(reduction) && c.Below(2) == 0;
  const int64_t rank = 1 + c.Below(5);
  const int64_t axis = c.Below(rank);
  for (int64_t d = 0; d < rank; ++d) {
    const int64_t extent = c.Side();
    if (args.plan.size * extent > c.max_size() / 4) continue;
    args.Append({extent, c.Below(3) != 0,
                 GivesPositions(reduction) ? d == axis : c.Below(2) == 0});
  }
  return args;
}

int64_t OutBytes(const ReduceArgs& args) {
  const int64_t count =
      args.writes_elements() ? args.plan.size : args.plan.sizes[kY];
  return count * (GivesPositions(args.reduction) ? 8 : WidthOf(args.type));
}

// Sums, maxima and their gradients, which are exact on small integers.
template <typename S>
void CheckValues(Case& c) {
  ReduceArgs args = RandomArgs(c, c.OneOf({Reduction::kSum, Reduction::kMax}));
  args.type = sizeof(S) == 8 ? FloatType::kFloat64 : FloatType::kFloat32;
  const BroadcastPlan& plan = args.plan;
  const int64_t width = sizeof(S);
  const Buffer mask = c.Mask(plan.sizes[kCondition], c.PercentTrue());
  const Buffer input = c.Output(plan.size * width, width);
  const Buffer other =
      c.Output((args.is_gradient ? plan.sizes[kY] : 1) * width, width);
  std::fill_n(other.as<S>(), other.size() / width, S{7});
  const std::vector<int64_t> in_mask = OffsetsIn(plan, kCondition);
  const std::vector<int64_t> slice_of = OffsetsIn(plan, kY);
  const bool is_sum = args.reduction == Reduction::kSum;
  std::vector<S> results(plan.sizes[kY]);
  std::vector<S> counts(plan.sizes[kY]);  // Of the selected, or of the ties.
  for (int64_t i = 0; i < plan.size; ++i) {
    if (mask.data()[in_mask[i]] == 0) continue;  // It stays a NaN.
    const S value = input.as<S>()[i] = static_cast<S>(c.Below(9) - 4);
    S& result = results[slice_of[i]];
    S& count = counts[slice_of[i]];
    if (is_sum) {
      result += value;
    } else if (count == 0 || value > result) {
      result = value;
      count = 0;
    }
    if (is_sum || value == result) ++count;
  }

  const Buffer out = c.Output(OutBytes(args), width);
  args.input = input.data();
  args.mask = mask.data();
  args.other = other.data();
  args.out = out.data();
  cpu::Reduce(args, c.workers());
  for (int64_t i = 0; i < out.size() / width; ++i) {
    const int64_t slice = args.is_gradient ? slice_of[i] : i;
    S wanted = counts[slice] == 0 ? 7 : results[slice];
    if (args.is_gradient) {
      const S value = input.as<S>()[i];
      wanted = is_sum ? 7 : 7 / std::max<S>(counts[slice], 1);
      if (std::isnan(value) || (!is_sum && value != results[slice])) wanted = 0;
    }
    c.Expect(out.as<S>()[i] == wanted, "a sum, a maximum or its gradient");
  }
}

// Every function and dtype: threads and working in place change no bit. The
// values are checked against NumPy, through the ops.
void CheckThreadsAndAliases(Case& c) {
  ReduceArgs args = RandomArgs(c, static_cast<Reduction>(c.Below(11)));
  args.type = static_cast<FloatType>(c.Below(4));
  const int64_t width = WidthOf(args.type);
  const BroadcastPlan& plan = args.plan;
  const Buffer mask = c.Mask(plan.sizes[kCondition], c.PercentTrue());
  const int64_t grads = IsSoftmax(args.reduction) ? plan.size : plan.sizes[kY];
  const Buffer input = c.RandomBytes(plan.size * width, width);
  const Buffer other =
      c.RandomBytes((args.is_gradient ? grads : 1) * width, width);
  for (const Buffer* values : {&input, &other}) {
    // The highest byte keeps the magnitude near 1.
    for (int64_t i = width - 1; i < values->size(); i += width) {
      values->data()[i] = (values->data()[i] & 0x80) | 0x3f;
    }
  }
  const int64_t alignment = GivesPositions(args.reduction) ? 8 : width;
  const Buffer alone = c.Output(OutBytes(args), alignment);
  const Buffer shared = c.Output(OutBytes(args), alignment);
  args.input = input.data();
  args.mask = mask.data();
  args.other = other.data();
  args.out = alone.data();
  cpu::Reduce(args, {});
  const Buffer& out =
      args.writes_elements() && c.Below(2) == 0 ? input : shared;
  args.out = out.data();
  cpu::Reduce(args, c.workers());
  c.Expect(out == alone, "a reduction on several threads");
}

// Against the dense kernel on each row.
void CheckRows(Case& c) {
  ReduceArgs args;
  args.reduction = static_cast<Reduction>(c.Below(11));
  args.is_gradient = !GivesPositions(args.reduction) && c.Below(2) == 0;
  args.type = FloatType::kFloat64;
  const ReduceDimension inner{c.OneOf({1, 1, 3, 40, 300}), c.Below(2) == 0,
                              false};
  const int64_t longest = c.OneOf({2, 20, 400, 5000});
  std::vector<int64_t> starts = {0};
  for (int64_t left = c.Side(); left > 0; --left) {
    const int64_t end = starts.back() + c.Below(longest);
    if (end * inner.extent <= c.max_size() / 8) starts.push_back(end);
  }
  const RowSplits splits{starts.data(),
                         static_cast<int64_t>(starts.size()) - 1};
  const ReduceDimension flat{starts.back(), c.Below(3) != 0, true};
  const int64_t entries = inner.mask_varies ? inner.extent : 1;
  const Buffer mask =
      c.Mask((flat.mask_varies ? flat.extent : 1) * entries, c.PercentTrue());
  const auto numbers = [&](int64_t count, int64_t least = -4) {
    Buffer buffer = c.Output(count * 8, 8);
    std::generate_n(buffer.as<double>(), count,
                    [&] { return static_cast<double>(least + c.Below(9)); });
    return buffer;
  };
  const bool is_softmax = IsSoftmax(args.reduction);
  // The gradient of a softmax starts from its result, which is positive.
  const bool takes_weights =
      args.is_gradient && args.reduction == Reduction::kSoftmax;
  const Buffer input =
      numbers(flat.extent * inner.extent, takes_weights ? 1 : -4);
  const Buffer other = numbers(
      args.is_gradient ? (is_softmax ? flat.extent : splits.rows) * inner.extent
                       : 1);
  const int64_t size =
      (args.writes_elements() ? flat.extent : splits.rows) * inner.extent;
  const Buffer wanted = numbers(size);
  for (int64_t row = 0; row < splits.rows; ++row) {
    ReduceArgs one = args;
    one.Append({splits.LengthOf(row), flat.mask_varies, true});
    one.Append(inner);
    const int64_t of_tokens = starts[row] * inner.extent;
    const int64_t of_rows = row * inner.extent;
    one.input = input.as<double>() + of_tokens;
    one.mask = mask.data() + (flat.mask_varies ? starts[row] * entries : 0);
    one.other = other.as<double>() +
                (args.is_gradient ? (is_softmax ? of_tokens : of_rows) : 0);
    one.out =
        wanted.as<double>() + (args.writes_elements() ? of_tokens : of_rows);
    cpu::Reduce(one, {});
  }

  const Buffer separate = numbers(size);
  const Buffer& out =
      args.writes_elements() && c.Below(2) == 0 ? input : separate;
  args.input = input.data();
  args.mask = mask.data();
  args.other = other.data();
  args.out = out.data();
  cpu::ReduceRows(args, {flat, inner}, splits, c.workers());
  if (GivesPositions(args.reduction)) {
    return c.Expect(out == wanted, "a position in a ragged row");
  }
  for (int64_t i = 0; i < size; ++i) {
    c.Expect(std::abs(out.as<double>()[i] - wanted.as<double>()[i]) < 1e-9,
             "a reduction of a ragged row");
  }
}

const Checks kChecks = {CheckValues<float>, CheckValues<double>,
                        CheckThreadsAndAliases, CheckRows};

}  // namespace
}  // namespace tf_where::testing
