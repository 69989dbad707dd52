// A thread makes the result 16 bytes at a time. Each operand gives its part of
// such a pack in the best way that its shape and its alignment allow.

#include <cstdint>

#include "tf_ops/common/cuda/launch.h"
#include "tf_ops/common/cuda/pack.h"
#include "tf_ops/common/integers.h"
#include "tf_ops/select/cuda/indexer.h"
#include "tf_ops/select/cuda/select.h"

namespace tf_where::cuda {
namespace {

enum class Access : uint8_t {
  kZero,    // There is no operand.
  kSplat,   // One value for the whole pack.
  kVector,  // One aligned load.
  kGather,  // A load per element.
};

enum class Path : uint8_t {
  kPacks,   // No operand is gathered.
  kRows,    // Also, a pack has one condition, so only one input is read.
  kMatrix,  // Two dimensions, such as pixels and their channels. Results are
            // aligned.
  kGather,  // Anything.
};

struct Layout {
  Access access[kOperands];
  bool aligned_results;
};

template <typename T, typename Index, Path kPath>
struct SelectKernel {
  static constexpr int kLanes = kPackBytes / sizeof(T);
  // Packs per thread. Their loads are all in flight before the first store.
  // A gather needs more registers for each.
  static constexpr int kPacks =
      kPath == Path::kGather   ? (sizeof(T) >= 4 ? 2 : 1)
      : kPath == Path::kMatrix ? (sizeof(T) >= 4 ? 4 : 2)
                               : 4;

  using Values = Pack<T, kLanes>;
  using Truths = Pack<uint8_t, kLanes>;
  using Where = Offsets<Index, kOperands>;

  struct Inputs {
    Truths condition;
    Values x;
    Values y;
  };

  TF_WHERE_HD void Run(Thread thread) const {
    const Index whole = size / kLanes * kLanes;
    Index first[kPacks];
    TF_WHERE_UNROLL
    for (int p = 0; p < kPacks; ++p) {
      first[p] =
          ((Index{thread.block} * kPacks + p) * kBlockThreads + thread.index) *
          kLanes;
    }
    Where where[kPacks];
    if constexpr (kPath == Path::kMatrix) {
      TF_WHERE_UNROLL
      for (int p = 0; p < kPacks; ++p) where[p] = InMatrix(first[p]);
    } else {
      indexer.Locate(first, where);
    }

    Inputs inputs[kPacks] = {};
    TF_WHERE_UNROLL
    for (int p = 0; p < kPacks; ++p) {
      if (first[p] >= whole) continue;
      Load(kCondition, condition, where[p], inputs[p].condition);
    }
    TF_WHERE_UNROLL
    for (int p = 0; p < kPacks; ++p) {
      if (first[p] >= whole) continue;
      const bool takes_x = inputs[p].condition[0] != 0;
      if (kPath != Path::kRows || takes_x) Load(kX, x, where[p], inputs[p].x);
      if (kPath != Path::kRows || !takes_x) Load(kY, y, where[p], inputs[p].y);
      if constexpr (kPath == Path::kGather)
        Gather(first[p], where[p], inputs[p]);
      if constexpr (kPath == Path::kMatrix) {
        GatherInMatrix(kCondition, condition, first[p], inputs[p].condition);
        GatherInMatrix(kX, x, first[p], inputs[p].x);
        GatherInMatrix(kY, y, first[p], inputs[p].y);
      }
    }
    TF_WHERE_UNROLL
    for (int p = 0; p < kPacks; ++p) {
      if (first[p] >= whole) continue;
      Inputs& in = inputs[p];
      if (layout.access[kCondition] == Access::kSplat) in.condition.Spread();
      if (layout.access[kX] == Access::kSplat) in.x.Spread();
      if (layout.access[kY] == Access::kSplat) in.y.Spread();
      Store(in.condition, in.x, in.y, out + first[p]);
      if (kPath != Path::kRows && complement != nullptr) {
        Store(in.condition, in.y, in.x, complement + first[p]);
      }
    }
    if (thread.block == 0 && thread.index < size - whole) {
      SelectOne(whole + thread.index);
    }
  }

  template <typename U>
  TF_WHERE_HD void Load(int operand, const U* data, const Where& where,
                        Pack<U, kLanes>& pack) const {
    if (layout.access[operand] == Access::kVector) {
      pack = Pack<U, kLanes>::Load(data + where.of[operand]);
    } else if (layout.access[operand] == Access::kSplat) {
      pack = Pack<U, kLanes>::First(data[where.of[operand]]);
    }
  }

  TF_WHERE_HD Where InMatrix(Index index) const {
    const Index row = indexer.dims[0].extent.Quotient(index);
    const Index column = index - row * indexer.dims[0].extent.value();
    Where where;
    TF_WHERE_UNROLL
    for (int a = 0; a < kOperands; ++a) {
      where.of[a] = row * indexer.dims[1].strides[a] +
                    column * indexer.dims[0].strides[a];
    }
    return where;
  }

  // Each lane finds its own place, so no branch depends on where a row ends.
  template <typename U>
  TF_WHERE_HD void GatherInMatrix(int operand, const U* data, Index first,
                                  Pack<U, kLanes>& pack) const {
    if (layout.access[operand] != Access::kGather) return;
    TF_WHERE_UNROLL
    for (int lane = 0; lane < kLanes; ++lane)
      pack.Set(lane, data[InMatrix(first + lane).of[operand]]);
  }

  // Steps along the two innermost dimensions, and locates anew past them.
  TF_WHERE_HD void Gather(Index first, Where where, Inputs& in) const {
    const auto& inner = indexer.dims[0];
    const auto& next = indexer.dims[1];
    const Index row = inner.extent.Quotient(first);
    Index column = first - row * inner.extent.value();
    Index line = row - next.extent.Quotient(row) * next.extent.value();
    TF_WHERE_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      if (layout.access[kCondition] == Access::kGather) {
        in.condition.Set(lane, condition[where.of[kCondition]]);
      }
      if (layout.access[kX] == Access::kGather) in.x.Set(lane, x[where.of[kX]]);
      if (layout.access[kY] == Access::kGather) in.y.Set(lane, y[where.of[kY]]);
      if (lane == kLanes - 1) break;
      const bool wraps = ++column == inner.extent.value();
      TF_WHERE_UNROLL
      for (int a = 0; a < kOperands; ++a) {
        where.of[a] += wraps ? next.strides[a] - (column - 1) * inner.strides[a]
                             : inner.strides[a];
      }
      if (!wraps) continue;
      column = 0;
      if (++line == next.extent.value()) {
        line = 0;
        where = indexer.Locate(first + lane + 1);
      }
    }
  }

  TF_WHERE_HD void Store(const Truths& truths, const Values& if_true,
                         const Values& if_false, T* to) const {
    Values values;
    TF_WHERE_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      const bool is_true = truths[kPath == Path::kRows ? 0 : lane] != 0;
      values.Set(lane, is_true ? if_true[lane] : if_false[lane]);
    }
    if (kPath != Path::kGather || layout.aligned_results) {
      values.Store(to);
    } else {
      TF_WHERE_UNROLL
      for (int lane = 0; lane < kLanes; ++lane) to[lane] = values[lane];
    }
  }

  // For the elements after the last whole pack.
  TF_WHERE_HD void SelectOne(Index index) const {
    const Where where = indexer.Locate(index);
    const bool is_true = condition[where.of[kCondition]] != 0;
    const T a = x == nullptr ? T{0} : x[where.of[kX]];
    const T b = y == nullptr ? T{0} : y[where.of[kY]];
    out[index] = is_true ? a : b;
    if (complement != nullptr) complement[index] = is_true ? b : a;
  }

  const uint8_t* condition;
  const T* x;
  const T* y;
  T* out;
  T* complement;
  Index size;
  Layout layout;
  Indexer<Index, kOperands> indexer;
};

Access ChooseAccess(const BroadcastPlan& plan, int operand, const void* data,
                    int width, int lanes) {
  if (data == nullptr) return Access::kZero;
  // Over how many elements of the result it is contiguous, or else constant.
  const bool varies = plan.Varies(operand, plan.rank - 1);
  int64_t run = 1;
  for (int d = plan.rank - 1; d >= 0 && plan.Varies(operand, d) == varies;
       --d) {
    run *= plan.extents[d];
  }
  if (run % lanes != 0 && run != plan.size) return Access::kGather;
  if (!varies) return Access::kSplat;
  return IsAligned(data, int64_t{width} * lanes) ? Access::kVector
                                                 : Access::kGather;
}

template <typename T, typename Index, Path kPath>
Error LaunchPath(const SelectArgs& args, void* complement, const Layout& layout,
                 const Stream& stream) {
  using Kernel = SelectKernel<T, Index, kPath>;
  const BroadcastPlan& plan = args.plan;
  Kernel kernel = {args.condition,
                   static_cast<const T*>(args.x),
                   static_cast<const T*>(args.y),
                   static_cast<T*>(args.out),
                   static_cast<T*>(complement),
                   static_cast<Index>(plan.size),
                   layout,
                   {}};
  for (int d = plan.rank - 1; d >= 0; --d) {
    kernel.indexer.AddOuter(plan.extents[d],
                            {plan.strides[kCondition][d], plan.strides[kX][d],
                             plan.strides[kY][d]});
  }
  constexpr int kPerBlock = kBlockThreads * Kernel::kPacks * Kernel::kLanes;
  return Launch(kernel, CeilDiv(plan.size, kPerBlock), stream);
}

template <typename T>
Error SelectWords(const SelectArgs& args, void* complement,
                  const Stream& stream) {
  constexpr int kLanes = kPackBytes / sizeof(T);
  const Layout layout = {
      {ChooseAccess(args.plan, kCondition, args.condition, 1, kLanes),
       ChooseAccess(args.plan, kX, args.x, sizeof(T), kLanes),
       ChooseAccess(args.plan, kY, args.y, sizeof(T), kLanes)},
      IsAligned(args.out, kPackBytes) && IsAligned(complement, kPackBytes)};
  bool gathers = !layout.aligned_results;
  for (const Access access : layout.access)
    gathers |= access == Access::kGather;
  const bool is_matrix =
      gathers && layout.aligned_results && args.plan.rank == 2;
  const bool rows =
      layout.access[kCondition] == Access::kSplat && complement == nullptr;
  return WithIndexType(args.plan.size, stream, [&](auto index) {
    using Index = decltype(index);
    const auto launch = is_matrix ? LaunchPath<T, Index, Path::kMatrix>
                        : gathers ? LaunchPath<T, Index, Path::kGather>
                        : rows    ? LaunchPath<T, Index, Path::kRows>
                                  : LaunchPath<T, Index, Path::kPacks>;
    return launch(args, complement, layout, stream);
  });
}

}  // namespace

Error Select(const SelectArgs& args, const Stream& stream, void* complement) {
  // A value that is too wide for a word, or not aligned as one, is two halves.
  SelectArgs words = args;
  while (words.width > 8 || !IsAligned(args.x, words.width) ||
         !IsAligned(args.y, words.width) || !IsAligned(args.out, words.width) ||
         !IsAligned(complement, words.width)) {
    words.width /= 2;
    words.plan.Append(2, {false, true, true});
  }
  if (words.plan.rank > kMaxDims) return kTooLarge;
  return WithWidth(words.width, [&](auto width) {
    return SelectWords<Word<decltype(width)::value>>(words, complement, stream);
  });
}

}  // namespace tf_where::cuda
