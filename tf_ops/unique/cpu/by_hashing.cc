#include "tf_ops/unique/cpu/by_hashing.h"

#include <algorithm>
#include <atomic>

#include "tf_ops/common/cpu/scratch.h"
#include "tf_ops/unique/cpu/hash.h"
#include "tf_ops/unique/cpu/partition.h"
#include "tf_ops/unique/cpu/row_sort.h"
#include "tf_ops/unique/cpu/word_groups.h"

namespace tf_where::cpu {
namespace {

// Hashing a short row takes about as long as moving this many bytes.
constexpr int64_t kHashBytes = 16;

class Solver {
 public:
  Solver(const UniqueMatrix& matrix, int64_t row_bytes, const Workers& workers)
      : matrix_(matrix),
        row_bytes_(row_bytes),
        workers_(workers),
        scratch_(0, workers.memory) {}

  void Solve() {
    // Two different rows with one hash are so rare that it simply starts over.
    Hasher hasher = Hasher::OfThisProcess();
    for (Group(hasher); !is_exact() && !GroupsAreEqual(); Group(hasher)) {
      hasher = hasher.Reseeded();
    }
    if (!can_write_in_place()) out_ = matrix_.groups_for(count_);
    if (matrix_.sorted) {
      WriteSorted();
    } else if (found_.firsts != out_.indices) {
      WriteUnsorted();
    }
  }

 private:
  bool is_exact() const {
    return matrix_.rows.has_one_key() && !matrix_.nans_differ;
  }
  bool can_write_in_place() const { return is_exact() && !matrix_.sorted; }

  bool GroupCloseKeys() {
    constexpr int64_t kSample = 64;
    uint64_t* keys = matrix_.words();
    const int64_t sample = std::min(kSample, matrix_.length);
    matrix_.rows.FirstKeys(0, sample, keys);
    if (!MayBeClose(keys, sample, matrix_.length)) return false;
    matrix_.rows.FirstKeys(sample, matrix_.length, keys);
    return TryToNumberCloseKeys(
        keys, matrix_.length, [&](int64_t count) { return Place(count); },
        workers_);
  }

  void Group(const Hasher& hasher) {
    if (is_exact() && GroupCloseKeys()) return;
    uint64_t* hashes = matrix_.words();
    const auto hash = [&](int64_t begin, int64_t end) {
      matrix_.rows.Hash(begin, end, hasher, hashes);
      for (int64_t row = begin; matrix_.nans_differ && row < end; ++row) {
        if (matrix_.rows.HasNan(row)) hashes[row] = hasher.OfRowNumber(row);
      }
    };
    ParallelFor(workers_, matrix_.length, row_bytes_ + kHashBytes, hash);
    NumberGroups(
        hashes, matrix_.length, [&](int64_t count) { return Place(count); },
        workers_);
  }

  Occurrences Place(int64_t count) {
    count_ = count;
    if (can_write_in_place()) {
      out_ = matrix_.groups_for(count);
      if (count <= out_.size) return found_ = {out_.indices, out_.counts};
    }
    scratch_ = Scratch<int64_t>(2 * count, workers_.memory);
    return found_ = {scratch_.data(), scratch_.data() + count};
  }

  // Compares each row with the first of its group.
  bool GroupsAreEqual() const {
    constexpr int64_t kBlock = 64;  // Rows whose cache misses overlap.
    if (count_ == matrix_.length) return true;
    std::atomic<bool> are_equal = true;
    const auto compare = [&](int64_t begin, int64_t end) {
      for (; begin < end; begin += kBlock) {
        const int64_t count = std::min(kBlock, end - begin);
        int64_t firsts[kBlock];
        for (int64_t i = 0; i < count; ++i) {
          firsts[i] = found_.firsts[matrix_.inverse[begin + i]];
        }
        if (!matrix_.rows.AreEqual(begin, firsts, count)) are_equal = false;
      }
    };
    ParallelFor(workers_, matrix_.length, 2 * row_bytes_ + kCacheLine, compare);
    return are_equal;
  }

  template <typename Fn>
  void RenumberInverse(Fn renumber) const {
    ParallelFor(workers_, matrix_.length, 3 * sizeof(int64_t),
                [&](int64_t begin, int64_t end) {
                  std::transform(matrix_.inverse + begin, matrix_.inverse + end,
                                 matrix_.inverse + begin, renumber);
                });
  }

  void WriteUnsorted() const {
    ParallelFor(workers_, std::min(count_, out_.size), 4 * sizeof(int64_t),
                [&](int64_t begin, int64_t end) {
                  std::copy(found_.firsts + begin, found_.firsts + end,
                            out_.indices + begin);
                  std::copy(found_.counts + begin, found_.counts + end,
                            out_.counts + begin);
                });
    if (count_ <= out_.size) return;
    RenumberInverse(
        [size = out_.size](int64_t id) { return id < size ? id : -1; });
  }

  void WriteSorted() const {
    const Scratch<Keyed> order =
        SortRows(matrix_.rows, found_.firsts, count_, workers_);
    // Each count, once it is read, makes room for its group's rank.
    int64_t* ranks = found_.counts;
    const auto write = [&](int64_t begin, int64_t end) {
      for (int64_t rank = begin; rank < end; ++rank) {
        const int64_t ahead = order[std::min(rank + kLookAhead, end - 1)].id;
        __builtin_prefetch(found_.firsts + ahead);
        __builtin_prefetch(found_.counts + ahead);
        const int64_t id = order[rank].id;
        if (rank < out_.size) {
          out_.indices[rank] = found_.firsts[id];
          out_.counts[rank] = found_.counts[id];
        }
        ranks[id] = rank < out_.size ? rank : -1;
      }
    };
    ParallelFor(workers_, count_, int64_t{2} * kCacheLine, write);
    RenumberInverse([ranks](int64_t id) { return ranks[id]; });
  }

  const UniqueMatrix& matrix_;
  const int64_t row_bytes_;
  const Workers& workers_;
  int64_t count_ = 0;
  Scratch<int64_t> scratch_;
  Occurrences found_;  // In `scratch_`, or in `out_`.
  UniqueGroups out_;
};

}  // namespace

void SolveByHashing(const UniqueMatrix& matrix, int64_t row_bytes,
                    const Workers& workers) {
  Solver(matrix, row_bytes, workers).Solve();
}

}  // namespace tf_where::cpu
