#include "tf_ops/select/cpu/select.h"

#include <algorithm>

#include "tf_ops/common/cpu/blend.h"
#include "tf_ops/common/cpu/stores.h"
#include "tf_ops/common/integers.h"
#include "tf_ops/select/cpu/block_reader.h"

namespace tf_where::cpu {
namespace {

// Long rows are cut into pieces of this size, so that threads can share them.
constexpr int64_t kMaxBlockBytes = int64_t{32} << 10;
// Inputs of this size do not stay in the L2 cache.
constexpr int64_t kUncachedBytes = int64_t{1} << 20;
// Rows from a cache line up to this size are too long to gain from expanding
// the operands, and too short for a call each. Several make one block.
constexpr int64_t kMediumRowBytes = 2048;
constexpr int64_t kLeastBlockBytes = 512;
constexpr int64_t kRowsBlockBytes = 8192;

bool HasMediumRows(const SelectArgs& args) {
  const BroadcastPlan& plan = args.plan;
  const int64_t row = plan.inner_extent() * args.width;
  return plan.rank > 1 && row >= kCacheLine && row < kMediumRowBytes &&
         row * plan.extents[plan.rank - 2] >= kLeastBlockBytes;
}

void SelectMediumRows(const SelectArgs& args, const Workers& workers) {
  const BroadcastPlan& plan = args.plan;
  const int width = args.width;
  const int dim = plan.rank - 2;
  const int64_t size = plan.inner_extent();
  const Tiling tiling = {
      dim, std::min(plan.extents[dim], kRowsBlockBytes / (size * width)), size};
  const BlockGrid grid(plan, tiling);
  const auto is_constant = [&](int operand) {
    return !plan.Varies(operand, dim + 1);
  };
  const BlendRowsFn blend = ChooseBlendRows(
      width, {is_constant(kCondition), is_constant(kX), is_constant(kY)});
  const int64_t read =
      plan.sizes[kCondition] + (plan.sizes[kX] + plan.sizes[kY]) * width;
  const int64_t written = plan.size * width;
  PreferHugePages(args.out, written);
  const bool streams =
      args.out != args.x && args.out != args.y &&
      ChooseStores(read, written, tiling.block_size() * width) ==
          Stores::kStreamed;
  const BlendFn copy =
      ChooseBlend(width, {true, false, false}, Stores::kStreamed);

  const auto run = [&](int64_t begin, int64_t end) {
    static constexpr uint8_t kTrue = 1;
    alignas(kCacheLine) uint8_t buffer[kRowsBlockBytes];
    const void* data[] = {args.condition, args.x, args.y};
    BlockCursor block(grid, begin);
    for (int64_t b = begin; b < end; ++b, block.Next()) {
      uint8_t* out =
          static_cast<uint8_t*>(args.out) + block.result_offset() * width;
      BlendRows rows = {{}, {}, streams ? buffer : out, block.steps(), size};
      for (int i = 0; i < kOperands; ++i) {
        const int64_t bytes = i == kCondition ? 1 : width;
        rows.inputs[i] =
            static_cast<const uint8_t*>(data[i]) + block.offset(i) * bytes;
        rows.strides[i] = plan.strides[i][dim] * bytes;
      }
      blend(rows);
      if (streams) copy(&kTrue, buffer, buffer, out, block.size(), nullptr);
    }
    if (streams) FinishStores(Stores::kStreamed);
  };
  ParallelFor(workers, grid.count(), (read + written) / grid.count(), run);
}

}  // namespace

void Select(const SelectArgs& args, const Workers& workers) {
  if (HasMediumRows(args)) return SelectMediumRows(args, workers);
  const BroadcastPlan& plan = args.plan;
  const int width = args.width;
  const Tiling tiling = Tiling::Choose(plan, width, kMaxBlockBytes / width);
  const BlockGrid grid(plan, tiling);
  const BlockLayout condition(plan, tiling, kCondition, args.condition, 1);
  const BlockLayout x(plan, tiling, kX, args.x, width);
  const BlockLayout y(plan, tiling, kY, args.y, width);

  // A block with one condition reads x or y, and not both.
  const int64_t values = plan.sizes[kX] + plan.sizes[kY];
  const int64_t read = plan.sizes[kCondition] +
                       (condition.is_constant() ? values / 2 : values) * width;
  const int64_t written = plan.size * width;
  PreferHugePages(args.out, written);
  // In place, the result's cache lines have just been read.
  const bool in_place = args.out == args.x || args.out == args.y;
  const Stores stores =
      in_place ? Stores::kCached
               : ChooseStores(read, written, tiling.block_size() * width);
  const BlendFn blend = ChooseBlend(
      width, {condition.is_constant(), x.is_constant(), y.is_constant()},
      stores);

  // No prefetcher can guess from which operand a later row will come.
  const bool looks_ahead = condition.is_constant() && read >= kUncachedBytes;
  const int64_t lead = CeilDiv(2 * kPrefetchBytes, tiling.block_size() * width);
  const auto source_of = [&](const BlockCursor& block) -> const uint8_t* {
    const bool is_x = *condition.At(block.offset(kCondition)) != 0;
    const BlockLayout& source = is_x ? x : y;
    return source.is_contiguous() ? source.At(block.offset(is_x ? kX : kY))
                                  : nullptr;
  };

  const auto run = [&](int64_t begin, int64_t end) {
    BlockReader conditions(condition);
    BlockReader xs(x);
    BlockReader ys(y);
    auto* out = static_cast<uint8_t*>(args.out);
    BlockCursor block(grid, begin);
    BlockCursor later(grid, std::min(begin + lead, end - 1));
    for (int64_t b = begin; b < end; ++b, block.Next()) {
      const uint8_t* upcoming = nullptr;
      if (looks_ahead && b + lead < end) {
        upcoming = source_of(later);
        later.Next();
      }
      blend(conditions.Read(block.offset(kCondition)),
            xs.Read(block.offset(kX)), ys.Read(block.offset(kY)),
            out + block.result_offset() * width, block.size(), upcoming);
    }
    FinishStores(stores);
  };
  ParallelFor(workers, grid.count(), (read + written) / grid.count(), run);
}

}  // namespace tf_where::cpu
