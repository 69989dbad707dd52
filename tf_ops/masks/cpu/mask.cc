#include "tf_ops/masks/cpu/mask.h"

#include <algorithm>

#include "tf_ops/common/cpu/stores.h"
#include "tf_ops/common/integers.h"
#include "tf_ops/masks/cpu/shards.h"

namespace tf_where::cpu {
namespace {

// The part of a shard that has packed rows below `limit`.
MaskRun RunOf(const MaskArgs& args, const Shard& shard, int64_t limit) {
  return {
      args.mask + shard.batch * args.length + shard.begin, shard.length,
      std::min(shard.packed_end, limit) - std::min(shard.packed_begin, limit),
      args.row_bytes()};
}

int64_t DenseOffset(const MaskArgs& args, const Shard& shard) {
  return (shard.slab * args.length + shard.begin) * args.row_bytes();
}

int64_t PackedOffset(const MaskArgs& args, const Shard& shard, int64_t row) {
  return (shard.slab * args.size + std::min(row, args.size)) * args.row_bytes();
}

// A mask up to this long is too short to pay for a call on each slab.
constexpr int64_t kShortMask = 256;
constexpr int64_t kRepeatedMask = 4096;

// With neither padding nor a cut, neighbouring slabs are one longer slab under
// the mask repeated. Calls `fn(run, dense_offset, packed_offset)` on such runs,
// or returns false if that does not apply.
template <typename Fn>
bool ForEachRepeat(const MaskArgs& args, int64_t limit, const Workers& workers,
                   const Fn& fn) {
  if (args.batch > 1 || args.outer == 1 || args.length > kShortMask ||
      limit != args.size || args.counts[0] != args.size) {
    return false;
  }
  const int64_t row = args.row_bytes();
  const int64_t repeats = std::min(
      args.outer, CeilDiv(kRepeatedMask / args.length, CeilDiv(row, 64)));
  uint8_t mask[kRepeatedMask];
  for (int64_t i = 0; i < repeats; ++i) {
    std::copy_n(args.mask, args.length, mask + i * args.length);
  }
  const auto run = [&](int64_t begin, int64_t end) {
    for (int64_t slab = begin; slab < end; slab += repeats) {
      const int64_t slabs = std::min(repeats, end - slab);
      fn(MaskRun{mask, slabs * args.length, slabs * args.size, row},
         slab * args.length * row, slab * args.size * row);
    }
  };
  ParallelFor(workers, args.outer, (args.length + args.size) * row, run);
  return true;
}

}  // namespace

int64_t MaskScratchBytes(const MaskArgs& args) {
  return MaskShards(args).scratch_bytes();
}

void CountMask(const MaskArgs& args, const Workers& workers) {
  MaskShards(args).Count(workers);
}

void CountBeforeSplits(const uint8_t* mask, int64_t length,
                       const RowSplits& splits, int64_t* counts) {
  for (int64_t i = 0, begin = 0, count = 0; i <= splits.rows; ++i) {
    const int64_t end = std::clamp(splits.starts[i], begin, length);
    counts[i] = count += CountTrue(mask + begin, end - begin);
    begin = end;
  }
}

void PackRows(const MaskArgs& args, const MoveArgs& move, const RowLoops& loops,
              const Workers& workers) {
  const auto* dense = static_cast<const uint8_t*>(move.from);
  auto* packed = static_cast<uint8_t*>(move.to);
  PreferHugePages(packed,
                  args.batch * args.outer * args.size * args.row_bytes());
  const auto pack = [&](const MaskRun& run, int64_t from, int64_t to) {
    loops.pack(run, dense + from, packed + to);
  };
  if (ForEachRepeat(args, args.size, workers, pack)) return;
  MaskShards(args).ForEach(workers, [&](const Shard& shard) {
    pack(RunOf(args, shard, args.size), DenseOffset(args, shard),
         PackedOffset(args, shard, shard.packed_begin));
    if (shard.padding_begin == shard.padding_end) return;
    loops.fill(move.fill,
               packed + PackedOffset(args, shard, shard.padding_begin),
               (shard.padding_end - shard.padding_begin) * args.row_bytes());
  });
}

void UnpackRows(const MaskArgs& args, const MoveArgs& move,
                const RowLoops& loops, const Workers& workers) {
  const auto* packed = static_cast<const uint8_t*>(move.from);
  auto* dense = static_cast<uint8_t*>(move.to);
  PreferHugePages(dense,
                  args.batch * args.outer * args.length * args.row_bytes());
  const auto limit = [&](int64_t batch) {
    if (move.valid == nullptr) return args.size;
    return std::clamp<int64_t>(move.valid[batch], 0, args.size);
  };
  const auto unpack = [&](const MaskRun& run, int64_t to, int64_t from) {
    loops.unpack(run, packed + from, move.fill, dense + to);
  };
  if (ForEachRepeat(args, limit(0), workers, unpack)) return;
  MaskShards(args).ForEach(workers, [&](const Shard& shard) {
    unpack(RunOf(args, shard, limit(shard.batch)), DenseOffset(args, shard),
           PackedOffset(args, shard, shard.packed_begin));
  });
}

void UpdateRows(const MaskArgs& args, const MoveArgs& move, bool repeats,
                const Workers& workers) {
  const UpdateLoop update = ChooseUpdateLoop(args.row_bytes());
  PreferHugePages(move.to, args.length * args.row_bytes());
  MaskShards(args).ForEach(workers, [&](const Shard& shard) {
    const int64_t first = repeats ? 0 : shard.packed_begin;
    const int64_t at = DenseOffset(args, shard);
    update(RunOf(args, shard, args.counts[0]),
           static_cast<const uint8_t*>(move.from) + first * args.row_bytes(),
           repeats, static_cast<const uint8_t*>(move.fill) + at,
           static_cast<uint8_t*>(move.to) + at);
  });
}

}  // namespace tf_where::cpu
