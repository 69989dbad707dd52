#include "tf_ops/unique/cpu/unique.h"

#include <algorithm>
#include <cstring>
#include <memory>

#include "tf_ops/common/cpu/stores.h"
#include "tf_ops/common/integers.h"
#include "tf_ops/unique/cpu/by_hashing.h"
#include "tf_ops/unique/cpu/by_sorting.h"
#include "tf_ops/unique/cpu/partition.h"
#include "tf_ops/unique/cpu/rows.h"

namespace tf_where::cpu {
namespace {

// Grouping a row takes about as long as moving this many bytes.
constexpr int64_t kGroupingBytes = 128;

// `out` is that of this matrix alone.
void CopyValues(const UniqueArgs& args, int64_t matrix, const UniqueGroups& out,
                const Workers& workers) {
  const int64_t row = args.columns * args.width;
  if (out.values == nullptr || row == 0) return;
  const auto* from =
      static_cast<const char*>(args.data) + matrix * args.rows * row;
  auto* to = static_cast<char*>(out.values);
  const int64_t* indices = out.indices;
  const int64_t kept = std::min(args.count[matrix], out.size);
  PreferHugePages(to, out.size * row);
  ParallelFor(
      workers, kept, 2 * row + kCacheLine, [=](int64_t begin, int64_t end) {
        const auto copy = [=](auto bytes) {
          for (int64_t i = begin; i < end; ++i) {
            __builtin_prefetch(
                from + indices[std::min(i + kLookAhead, end - 1)] * bytes);
            std::memcpy(to + i * bytes, from + indices[i] * bytes, bytes);
          }
        };
        // With a constant width, the compiler inlines the memcpy.
        if (args.columns == 1) return WithWidth(args.width, copy);
        copy(row);
      });
  std::memset(to + kept * row, 0, (out.size - kept) * row);
}

void SolveOne(const UniqueArgs& args, int64_t index,
              const GroupsFor& groups_for, const Workers& workers) {
  const int64_t row_bytes = args.columns * args.width;
  const auto own_part = [=](int64_t* result, int64_t length) {
    PreferHugePages(result + index * length, length * int64_t{sizeof(int64_t)});
    return result + index * length;
  };
  UniqueGroups out;
  const auto own_groups = [&](int64_t count) {
    args.count[index] = count;
    const UniqueGroups all = groups_for(count);
    out = {all.size, own_part(all.indices, all.size),
           own_part(all.counts, all.size), nullptr};
    if (all.values != nullptr) {
      out.values =
          static_cast<char*>(all.values) + index * all.size * row_bytes;
    }
    out.Pad(count);
    return out;
  };
  // Rows with no columns are all alike, whatever their dtype.
  const std::unique_ptr<Rows> rows =
      args.ordering == Ordering::kString && args.columns > 0
          ? RowsOfStrings(args, index)
          : RowsOfNumbers(args, index, workers);
  const UniqueMatrix matrix = {*rows,
                               args.rows,
                               args.sorted,
                               !args.equal_nan && rows->may_have_nan(),
                               own_part(args.inverse, args.rows),
                               own_groups};
  if (PaysToSortFirst(matrix)) {
    SolveBySorting(matrix, workers);
  } else {
    SolveByHashing(matrix, row_bytes, workers);
  }
  CopyValues(args, index, out, workers);
}

}  // namespace

void Unique(const UniqueArgs& args, const GroupsFor& groups_for,
            const Workers& workers) {
  // With a matrix for every thread, each takes whole matrices. With fewer, all
  // threads work on one matrix at a time.
  const Workers alone = workers.Alone();
  const bool by_batch = args.batch >= workers.threads;
  ParallelFor(by_batch ? workers : alone, args.batch,
              args.rows * (kGroupingBytes + args.columns * args.width),
              [&](int64_t begin, int64_t end) {
                for (int64_t i = begin; i < end; ++i) {
                  SolveOne(args, i, groups_for, by_batch ? alone : workers);
                }
              });
}

}  // namespace tf_where::cpu
