// A result that is not broadcast is a masked copy of `grad`. One that is
// broadcast is summed in three stages:
//
// 1. Blocks that feed the same elements are added lane by lane, in L1.
// 2. The broadcast dimensions inside the block are folded away.
// 3. If those blocks were cut into chunks, the chunks' sums are added up.
//
// The masked copy rides along with the other result's sum, so `grad` is read
// once unless both results are sums.

#include "tf_ops/select/cpu/select_grad.h"

#include <algorithm>
#include <cstring>

#include "tf_ops/common/cpu/blend.h"
#include "tf_ops/common/cpu/stores.h"
#include "tf_ops/common/integers.h"
#include "tf_ops/select/cpu/block_reader.h"
#include "tf_ops/select/cpu/sums.h"
#include "tf_ops/select/cpu/tiling.h"

namespace tf_where::cpu {
namespace {

// A block of `grad` and its sums stay in the L1 cache.
constexpr int64_t kMaxSumBytes = 8192;
// The longest chain of additions in stage 1, which bounds the rounding error.
constexpr int64_t kMaxChunkBlocks = 512;
// With fewer independent sums than this, chunks are made short for the threads:
// about kChunkSize elements each.
constexpr int64_t kEnoughTasks = 128;
constexpr int64_t kChunkSize = int64_t{1} << 16;
// A chunk adds at least this many terms into each sum that it stores. That
// bounds the scratch memory.
constexpr int64_t kMinChunkTerms = 128;

Tiling ChooseTiling(const SelectGradArgs& args) {
  return Tiling::Choose(args.plan, WidthOf(args.type),
                        kMaxSumBytes / SumWidthOf(args.type));
}

// How many elements of `operand` a block of `steps` steps feeds.
int64_t SumsInBlock(const BroadcastPlan& plan, const Tiling& tiling,
                    int operand, int64_t steps) {
  int64_t count = plan.Varies(operand, tiling.dim) ? steps : 1;
  for (int d = tiling.dim + 1; d < plan.rank; ++d) {
    if (plan.Varies(operand, d)) count *= plan.extents[d];
  }
  return count;
}

// Into how many chunks the blocks that feed the same elements are cut.
int64_t CountChunks(const BroadcastPlan& plan, const Tiling& tiling,
                    const BlockGrid& grid, int operand) {
  int64_t blocks = kMaxChunkBlocks;
  if (grid.count() / grid.repeats() < kEnoughTasks) {
    const int64_t size = tiling.block_size();
    const int64_t terms =
        size / SumsInBlock(plan, tiling, operand, tiling.steps);
    blocks = std::min(
        blocks, std::max(kChunkSize / size, CeilDiv(kMinChunkTerms, terms)));
  }
  return std::max<int64_t>(1, grid.repeats() / blocks);
}

// Writes the results that are not broadcast, a block at a time.
class MaskedCopies {
 public:
  MaskedCopies(const SelectGradArgs& args, const Tiling& tiling,
               bool constant_condition)
      : width_(WidthOf(args.type)),
        grad_(static_cast<const uint8_t*>(args.grad)) {
    const int results = (args.Copies(kX) ? 1 : 0) + (args.Copies(kY) ? 1 : 0);
    bytes_per_element_ = 1 + (1 + results) * width_;
    stores_ = ChooseStores(args.plan.size * (1 + width_),
                           args.plan.size * results * width_,
                           tiling.block_size() * width_);
    for (const int operand : {kX, kY}) {
      if (!args.Copies(operand)) continue;
      auto* out = static_cast<uint8_t*>(args.result(operand));
      PreferHugePages(out, args.plan.size * width_);
      const BlendFn blend = ChooseBlend(
          width_, {constant_condition, operand == kY, operand == kX},
          out == grad_ ? Stores::kCached : stores_);
      copies_[count_++] = {blend, operand, out};
    }
    // The copy that overwrites `grad` goes last.
    if (count_ == 2 && copies_[0].out == grad_) {
      std::swap(copies_[0], copies_[1]);
    }
  }

  // The traffic of a pass over `grad` that makes these copies.
  int64_t bytes_per_element() const { return bytes_per_element_; }

  void Write(const uint8_t* condition, const BlockCursor& block) const {
    static constexpr uint8_t kZero[sizeof(double)] = {};
    const int64_t at = block.result_offset() * width_;
    for (int i = 0; i < count_; ++i) {
      const Copy& copy = copies_[i];
      copy.blend(condition, copy.operand == kX ? grad_ + at : kZero,
                 copy.operand == kX ? kZero : grad_ + at, copy.out + at,
                 block.size(), nullptr);
    }
  }

  void Finish() const { FinishStores(stores_); }

 private:
  struct Copy {
    BlendFn blend;
    int operand;
    uint8_t* out;
  };

  int width_;
  const uint8_t* grad_;
  int64_t bytes_per_element_;
  Stores stores_;
  int count_ = 0;
  Copy copies_[2] = {};
};

class Gradient {
 public:
  Gradient(const SelectGradArgs& args, const Workers& workers)
      : args_(args),
        plan_(args.plan),
        workers_(workers),
        width_(WidthOf(args.type)),
        tiling_(ChooseTiling(args)),
        condition_(plan_, tiling_, kCondition, args.condition, 1),
        copies_(args, tiling_, condition_.is_constant()),
        loops_(ChooseSumLoops(args.type)) {}

  void CopyOnly() const {
    const BlockGrid grid(plan_, tiling_);
    const auto run = [&](int64_t begin, int64_t end) {
      BlockReader conditions(condition_);
      BlockCursor block(grid, begin);
      for (int64_t b = begin; b < end; ++b, block.Next()) {
        copies_.Write(conditions.Read(block.offset(kCondition)), block);
      }
      copies_.Finish();
    };
    ParallelFor(workers_, grid.count(), BlockBytes(), run);
  }

  // S is the type of the sums.
  template <typename S>
  void SumAndCopy(int operand, S* chunk_sums) const {
    const BlockGrid grid(plan_, tiling_, operand);
    const int64_t chunks = CountChunks(plan_, tiling_, grid, operand);
    const int64_t chunk_blocks = grid.repeats() / chunks;
    const int64_t longer_chunks = grid.repeats() % chunks;

    // A task is one chunk. Consecutive tasks take consecutive blocks.
    const auto run = [&](int64_t begin, int64_t end) {
      alignas(kCacheLine) S sums[kMaxSumBytes / sizeof(S)];
      BlockReader conditions(condition_);
      int64_t chunk = begin % chunks;
      BlockCursor block(grid, begin / chunks * grid.repeats() +
                                  chunk * chunk_blocks +
                                  std::min(chunk, longer_chunks));
      for (int64_t task = begin; task < end; ++task) {
        const int64_t at = block.offset(operand);
        const int64_t steps =
            plan_.Varies(operand, tiling_.dim) ? block.steps() : tiling_.steps;
        std::memset(sums, 0, steps * tiling_.step_size * sizeof(S));
        const int64_t blocks = chunk_blocks + (chunk < longer_chunks ? 1 : 0);
        for (int64_t b = 0; b < blocks; ++b, block.Next()) {
          const uint8_t* condition = conditions.Read(block.offset(kCondition));
          AddBlock(operand, condition, block, sums);
          copies_.Write(condition, block);
        }
        const int64_t count = Fold(operand, steps, sums);
        if (chunks == 1) {
          loops_.round(sums, ResultAt(operand, at), count);
        } else {
          std::copy_n(sums, count,
                      chunk_sums + chunk * plan_.sizes[operand] + at);
        }
        if (++chunk == chunks) chunk = 0;
      }
      copies_.Finish();
    };
    ParallelFor(workers_, grid.count() / grid.repeats() * chunks,
                chunk_blocks * BlockBytes(), run);
    if (chunks > 1) AddChunks(operand, chunk_sums, chunks);
  }

 private:
  int64_t BlockBytes() const {
    return tiling_.block_size() * copies_.bytes_per_element();
  }

  uint8_t* ResultAt(int operand, int64_t offset) const {
    return static_cast<uint8_t*>(args_.result(operand)) + offset * width_;
  }

  void AddBlock(int operand, const uint8_t* condition, const BlockCursor& block,
                void* sums) const {
    const bool wanted = operand == kX;
    const uint8_t* grad = static_cast<const uint8_t*>(args_.grad) +
                          block.result_offset() * width_;
    if (!condition_.is_constant()) {
      loops_.add_where(condition, wanted, grad, sums, block.size());
    } else if ((*condition != 0) == wanted) {
      loops_.add(grad, sums, block.size());
    }
  }

  // Folds a block's sums to the elements of `operand`, and returns how many.
  int64_t Fold(int operand, int64_t steps, void* sums) const {
    int64_t outer = 1;
    int64_t inner = tiling_.step_size;
    for (int d = tiling_.dim; d < plan_.rank; ++d) {
      const int64_t extent = d == tiling_.dim ? steps : plan_.extents[d];
      if (d != tiling_.dim) inner /= extent;
      if (plan_.Varies(operand, d)) {
        outer *= extent;
      } else {
        loops_.fold(sums, outer, extent, inner);
      }
    }
    return outer;
  }

  // Adds in double, because there may be very many chunks.
  template <typename S>
  void AddChunks(int operand, const S* chunk_sums, int64_t chunks) const {
    const int64_t size = plan_.sizes[operand];
    const auto run = [&](int64_t begin, int64_t end) {
      constexpr int64_t kPiece = 512;
      double totals[kPiece];
      S sums[kPiece];
      for (int64_t at = begin; at < end; at += kPiece) {
        const int64_t count = std::min(kPiece, end - at);
        std::fill_n(totals, count, 0.0);
        for (int64_t chunk = 0; chunk < chunks; ++chunk) {
          const S* terms = chunk_sums + chunk * size + at;
          for (int64_t i = 0; i < count; ++i) totals[i] += terms[i];
        }
        for (int64_t i = 0; i < count; ++i) sums[i] = static_cast<S>(totals[i]);
        loops_.round(sums, ResultAt(operand, at), count);
      }
    };
    ParallelFor(workers_, size, chunks * int64_t{sizeof(S)}, run);
  }

  const SelectGradArgs& args_;
  const BroadcastPlan& plan_;
  const Workers& workers_;
  const int width_;
  const Tiling tiling_;
  const BlockLayout condition_;
  const MaskedCopies copies_;
  const SumLoops loops_;
};

}  // namespace

int64_t SelectGradScratchBytes(const SelectGradArgs& args) {
  int64_t sums = 0;
  for (const int operand : {kX, kY}) {
    if (!args.Sums(operand)) continue;
    const Tiling tiling = ChooseTiling(args);
    const BlockGrid grid(args.plan, tiling, operand);
    const int64_t chunks = CountChunks(args.plan, tiling, grid, operand);
    if (chunks > 1) sums = std::max(sums, chunks * args.plan.sizes[operand]);
  }
  return sums * SumWidthOf(args.type);
}

void SelectGrad(const SelectGradArgs& args, void* scratch,
                const Workers& workers) {
  if (args.dx == nullptr && args.dy == nullptr) return;
  const Gradient gradient(args, workers);
  if (!args.Sums(kX) && !args.Sums(kY)) gradient.CopyOnly();
  for (const int operand : {kX, kY}) {
    if (!args.Sums(operand)) continue;
    if (args.type == FloatType::kFloat64) {
      gradient.SumAndCopy(operand, static_cast<double*>(scratch));
    } else {
      gradient.SumAndCopy(operand, static_cast<float*>(scratch));
    }
  }
}

}  // namespace tf_where::cpu
