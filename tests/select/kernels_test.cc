// The threaded CPU kernels against the CUDA kernels on the simulated grid.

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "tests/native/harness.h"
#include "tf_ops/select/cpu/select.h"
#include "tf_ops/select/cpu/select_first.h"
#include "tf_ops/select/cpu/select_grad.h"
#include "tf_ops/select/cpu/sums.h"
#include "tf_ops/select/cuda/select.h"
#include "tf_ops/select/cuda/select_grad.h"

namespace tf_where::testing {
namespace {

void CheckSelect(Case& c) {
  const BroadcastPlan plan = c.Plan(c.max_size());
  const int width = c.OneOf({1, 2, 4, 8, 16});
  const int alignment = width >= 8 ? width / 2 : width;  // As complex numbers.
  const Buffer condition = c.Mask(plan.sizes[kCondition]);
  const Buffer x = c.RandomBytes(plan.sizes[kX] * width, alignment);
  const Buffer y = c.RandomBytes(plan.sizes[kY] * width, alignment);
  const Buffer expected = c.Output(plan.size * width, alignment);
  const Buffer fresh = c.Output(plan.size * width, alignment);
  SelectArgs args = {plan,     width,    condition.data(),
                     x.data(), y.data(), expected.data()};
  cpu::Select(args, c.workers());
  const Buffer& out = !plan.IsBroadcast(kX) && c.Below(3) == 0 ? x : fresh;
  args.out = out.data();
  c.Expect(cuda::Select(args, RandomStream(c)) == nullptr && out == expected,
           "select");
}

// Against a loop that finds each element's place in each operand by division.
void CheckSelectFirst(Case& c) {
  const int64_t count = 1 + c.Below(4);
  cpu::SelectFirstArgs args;
  args.cases.resize(count);
  args.width = c.OneOf({1, 2, 4, 8, 16});
  std::vector<std::pair<int64_t, std::vector<bool>>> dims;
  int64_t size = 1;
  for (int64_t rank = c.Below(5); rank > 0; --rank) {
    const int64_t extent = c.Side();
    if (size * extent > c.max_size() / 4) continue;
    size *= extent;
    std::vector<bool> varies(2 * count + 1);
    for (auto&& each : varies) each = c.Below(4) != 0;
    varies[c.Below(2 * count + 1)] = true;
    args.Append(extent, varies);
    dims.emplace_back(extent, varies);
  }
  const auto place = [&](int64_t operand, int64_t element) {
    int64_t offset = 0;
    int64_t stride = 1;
    for (auto dim = dims.rbegin(); dim != dims.rend(); ++dim) {
      if (dim->second[operand]) {
        offset +=
            element % dim->first * std::exchange(stride, stride * dim->first);
      }
      element /= dim->first;
    }
    return offset;
  };
  std::vector<Buffer> operands;
  for (int64_t i = 0; i <= 2 * count; ++i) {
    const int64_t own = place(i, size - 1) + 1;
    operands.push_back(i < count ? c.Mask(own, 30)
                                 : c.RandomBytes(own * args.width, args.width));
  }
  for (int64_t i = 0; i < count; ++i) {
    args.cases[i].condition = operands[i].data();
    args.cases[i].choice = operands[count + i].data();
  }
  const Buffer out = c.Output(size * args.width, args.width);
  args.otherwise = operands.back().data();
  args.out = out.data();
  cpu::SelectFirst(args, c.workers());
  for (int64_t element = 0; element < size; ++element) {
    int64_t i = 0;
    while (i < count && operands[i].data()[place(i, element)] == 0) ++i;
    const uint8_t* expected =
        operands[count + i].data() + place(count + i, element) * args.width;
    c.Expect(std::equal(expected, expected + args.width,
                        out.data() + element * args.width),
             "the first choice");
  }
}

// Small integers, whose sums are exact in any order.
Buffer RandomGrad(Case& c, FloatType type, int64_t size) {
  const Buffer wide(size * SumWidthOf(type), 0);
  for (int64_t i = 0; i < size; ++i) {
    const auto value = static_cast<float>(c.Below(9) - 4);
    if (type == FloatType::kFloat64) {
      wide.as<double>()[i] = value;
    } else {
      wide.as<float>()[i] = value;
    }
  }
  Buffer grad = c.Output(size * WidthOf(type), WidthOf(type));
  cpu::ChooseSumLoops(type).round(wide.data(), grad.data(), size);
  return grad;
}

// NaNs of a half type may differ in their payload. Bochs 2.7 rounds float16
// ties away from zero, where hardware rounds them to even.
bool SameSums(FloatType type, const Buffer& a, const Buffer& b) {
  if (WidthOf(type) != 2) return a == b;
  const bool is_float16 = type == FloatType::kFloat16;
  const auto same = [=](int p, int q) {
    const int infinity = is_float16 ? 0x7c00 : 0x7f80;
    const bool is_nan = (p & 0x7fff) > infinity;
    if (is_nan != ((q & 0x7fff) > infinity)) return false;
    return is_nan || std::abs(p - q) <= (is_float16 && is_emulated ? 1 : 0);
  };
  const auto* first = a.as<uint16_t>();
  return std::equal(first, first + a.size() / 2, b.as<uint16_t>(), same);
}

void CheckGradient(Case& c) {
  BroadcastPlan plan = c.Plan(c.max_size());
  if (c.Below(5) == 0) plan.Append(2, {false, true, true});  // Complex.
  const auto type = static_cast<FloatType>(c.Below(4));
  const int width = WidthOf(type);
  const Buffer condition = c.Mask(plan.sizes[kCondition]);
  const Buffer grad = RandomGrad(c, type, plan.size);
  const int64_t skipped = c.Below(4);
  const auto result = [&](int operand) {
    return c.Output(plan.sizes[operand] * width, width);
  };
  const auto arguments = [&](const Buffer& dx, const Buffer& dy) {
    return SelectGradArgs{plan,
                          type,
                          condition.data(),
                          grad.data(),
                          skipped == kX ? nullptr : dx.data(),
                          skipped == kY ? nullptr : dy.data()};
  };

  const Buffer expected[] = {result(kX), result(kY)};
  const SelectGradArgs on_cpu = arguments(expected[0], expected[1]);
  cpu::SelectGrad(on_cpu, Buffer(cpu::SelectGradScratchBytes(on_cpu), 0).data(),
                  c.workers());

  const Buffer fresh[] = {result(kX), result(kY)};
  const Buffer& dx = on_cpu.Copies(kX) && c.Below(3) == 0 ? grad : fresh[0];
  const SelectGradArgs on_gpu = arguments(dx, fresh[1]);
  const Buffer scratch(cuda::SelectGradScratchBytes(on_gpu), 0);
  c.Expect(scratch.size() * 50 <= grad.size(), "the size of the scratch");
  c.Expect(
      cuda::SelectGrad(on_gpu, scratch.data(), RandomStream(c)) == nullptr &&
          SameSums(type, dx, expected[0]) &&
          SameSums(type, fresh[1], expected[1]),
      "the gradient");
}

// Sums of two terms have one order, so here the terms may be any bits.
void CheckHalfRounding(Case& c) {
  const FloatType type = c.OneOf({FloatType::kFloat16, FloatType::kBFloat16});
  const int64_t size = c.Side();
  BroadcastPlan plan;
  plan.Append(2, {true, false, true});
  plan.Append(size, {true, true, true});
  const Buffer condition = c.Mask(2 * size, 90);
  const Buffer grad = c.RandomBytes(4 * size, 2);
  const Buffer sums[] = {c.Output(2 * size, 2), c.Output(2 * size, 2)};
  SelectGradArgs args = {plan,        type,           condition.data(),
                         grad.data(), sums[0].data(), nullptr};
  cpu::SelectGrad(args, Buffer(cpu::SelectGradScratchBytes(args), 0).data(),
                  c.workers());
  args.dx = sums[1].data();
  const Buffer scratch(cuda::SelectGradScratchBytes(args), 0);
  const cuda::Error error = cuda::SelectGrad(args, scratch.data(), {});
  c.Expect(error == nullptr && SameSums(type, sums[0], sums[1]),
           "a rounded sum");
}

const Checks kChecks = {CheckSelect, CheckSelectFirst, CheckGradient,
                        CheckHalfRounding};

}  // namespace
}  // namespace tf_where::testing
