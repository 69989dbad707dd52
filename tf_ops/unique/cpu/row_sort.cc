// Sorts by the rows' first keys, then each run of ties by the next. So it reads
// each row only as far as it takes to tell it apart.

#include "tf_ops/unique/cpu/row_sort.h"

#include <vector>

namespace tf_where::cpu {
namespace {

// All threads sort a run of this length together. Shorter runs get one each.
constexpr int64_t kLongRun = int64_t{1} << 16;
// The key of a row costs a cache miss or two.
constexpr int64_t kKeyCostBytes = 128;

// Rows that are alike before `place`.
struct Ties {
  Keyed* entries;
  int64_t count;
  Rows::Place place;
};

// Sorts by one key, and calls `remaining(ties)` for what that leaves open.
template <typename Fn>
void SortByOneKey(const Rows& rows, const int64_t* row_of, const Ties& ties,
                  const Workers& workers, const Fn& remaining) {
  ParallelFor(
      workers, ties.count, kKeyCostBytes, [&](int64_t begin, int64_t end) {
        rows.SetKeys(ties.place, row_of, ties.entries + begin, end - begin);
      });
  SortByKey(ties.entries, ties.count, workers);
  for (int64_t end = 1; end < ties.count; ++end) {
    const int64_t begin = end - 1;
    const uint64_t key = ties.entries[begin].key;
    while (end < ties.count && ties.entries[end].key == key) ++end;
    if (end - begin == 1) continue;
    if (const auto next = rows.After(ties.place, key)) {
      remaining(Ties{ties.entries + begin, end - begin, *next});
    }
  }
}

Ties Pop(std::vector<Ties>& stack) {
  const Ties last = stack.back();
  stack.pop_back();
  return last;
}

}  // namespace

Scratch<Keyed> SortRows(const Rows& rows, const int64_t* row_of, int64_t count,
                        const Workers& workers) {
  Scratch<Keyed> order(count, workers.memory);
  ParallelFor(workers, count, sizeof(Keyed), [&](int64_t begin, int64_t end) {
    for (int64_t id = begin; id < end; ++id) order[id].id = id;
  });
  std::vector<Ties> long_runs = {{order.data(), count, {}}};
  std::vector<Ties> short_runs;
  int64_t in_short_runs = 0;
  while (!long_runs.empty()) {
    SortByOneKey(rows, row_of, Pop(long_runs), workers, [&](const Ties& ties) {
      if (ties.count >= kLongRun) return long_runs.push_back(ties);
      short_runs.push_back(ties);
      in_short_runs += ties.count;
    });
  }
  if (short_runs.empty()) return order;
  const Workers alone = workers.Alone();
  const auto runs = static_cast<int64_t>(short_runs.size());
  ParallelFor(workers, runs, in_short_runs / runs * kKeyCostBytes,
              [&](int64_t begin, int64_t end) {
                std::vector<Ties> pending(short_runs.begin() + begin,
                                          short_runs.begin() + end);
                while (!pending.empty()) {
                  SortByOneKey(
                      rows, row_of, Pop(pending), alone,
                      [&](const Ties& ties) { pending.push_back(ties); });
                }
              });
  return order;
}

}  // namespace tf_where::cpu
