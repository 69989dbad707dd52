// Each block of the result is blended in the cache, from the last case to the
// first. So every operand is read once, and the result is written once.

#include "tf_ops/select/cpu/select_first.h"

#include <algorithm>
#include <array>
#include <deque>

#include "tf_ops/common/cpu/blend.h"
#include "tf_ops/common/cpu/stores.h"
#include "tf_ops/select/cpu/block_reader.h"

namespace tf_where::cpu {
namespace {

// While one operand's block is blended, its next one is being prefetched. So
// all operands load at once.
constexpr int64_t kMaxBlockBytes = kPrefetchBytes;

// What the threads share of one case.
struct Step {
  Step(const SelectFirstArgs::Case& each, const Tiling& tiling, int width,
       bool follows_constant, Stores stores)
      : grid(each.plan, tiling),
        condition(each.plan, tiling, kCondition, each.condition, 1),
        choice(each.plan, tiling, kX, each.choice, width),
        blend(ChooseBlend(
            width,
            {condition.is_constant(), choice.is_constant(), follows_constant},
            stores)) {}

  BlockGrid grid;
  BlockLayout condition;
  BlockLayout choice;
  BlendFn blend;
};

// One thread's place in a case.
struct StepReader {
  StepReader(const Step& step, int64_t first_block)
      : blend(step.blend),
        block(step.grid, first_block),
        conditions(step.condition),
        choices(step.choice) {}

  BlendFn blend;
  BlockCursor block;
  BlockReader conditions;
  BlockReader choices;
};

}  // namespace

void SelectFirstArgs::Append(int64_t extent, const std::vector<bool>& varies) {
  const size_t count = cases.size();
  const auto of_case = [&](size_t i) -> std::array<bool, kOperands> {
    return {varies[i], varies[count + i], varies.back()};
  };
  bool merges = true;
  for (size_t i = 0; i < count; ++i) {
    merges = merges && cases[i].plan.Continues(of_case(i));
  }
  for (size_t i = 0; i < count; ++i) {
    cases[i].plan.Append(extent, of_case(i), merges);
  }
}

void SelectFirst(const SelectFirstArgs& args, const Workers& workers) {
  const int width = args.width;
  const BroadcastPlan& plan = args.cases.back().plan;
  const Tiling tiling = Tiling::Choose(plan, width, kMaxBlockBytes / width);
  const BlockLayout otherwise(plan, tiling, kY, args.otherwise, width);

  const int64_t written = plan.size * width;
  int64_t read = plan.sizes[kY] * width;
  for (const SelectFirstArgs::Case& each : args.cases) {
    read += each.plan.sizes[kCondition] + each.plan.sizes[kX] * width;
  }
  PreferHugePages(args.out, written);
  const Stores stores =
      ChooseStores(read, written, tiling.block_size() * width);

  std::deque<Step> steps;  // The last case first.
  for (auto each = args.cases.rbegin(); each != args.cases.rend(); ++each) {
    const bool writes_result = each + 1 == args.cases.rend();
    steps.emplace_back(*each, tiling, width,
                       steps.empty() && otherwise.is_constant(),
                       writes_result ? stores : Stores::kCached);
  }

  const auto run = [&](int64_t begin, int64_t end) {
    std::deque<StepReader> readers;
    for (const Step& step : steps) readers.emplace_back(step, begin);
    BlockReader defaults(otherwise);
    alignas(kCacheLine) uint8_t blended[kMaxBlockBytes];
    for (int64_t b = begin; b < end; ++b) {
      const uint8_t* rest = defaults.Read(readers.front().block.offset(kY));
      for (StepReader& each : readers) {
        uint8_t* out = &each != &readers.back()
                           ? blended
                           : static_cast<uint8_t*>(args.out) +
                                 each.block.result_offset() * width;
        each.blend(each.conditions.Read(each.block.offset(kCondition)),
                   each.choices.Read(each.block.offset(kX)), rest, out,
                   each.block.size(), nullptr);
        each.block.Next();
        rest = blended;
      }
    }
    FinishStores(stores);
  };
  const int64_t blocks = steps.front().grid.count();
  ParallelFor(workers, blocks, (read + written) / blocks, run);
}

}  // namespace tf_where::cpu
