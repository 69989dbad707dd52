#ifndef TF_OPS_ROWS_CPU_SELECTION_H_
#define TF_OPS_ROWS_CPU_SELECTION_H_

#include <algorithm>
#include <cstdint>
#include <memory_resource>
#include <vector>

#include "tf_ops/common/cpu/parallel.h"
#include "tf_ops/rows/args.h"

namespace tf_where::cpu {

template <typename S>
inline constexpr FloatType kTypeOf =
    sizeof(S) == 8 ? FloatType::kFloat64 : FloatType::kFloat32;

// Some rows of a matrix, of any float type.
struct Rows {
  int64_t Pick(int64_t i) const { return picks == nullptr ? i : picks[i]; }
  uint8_t* At(int64_t i, int64_t column = 0) const {
    return static_cast<uint8_t*>(const_cast<void*>(data)) +
           (Pick(i) * pitch + column) * WidthOf(type);
  }
  // The part that starts there.
  Rows From(int64_t i, int64_t column = 0) const {
    if (picks == nullptr) return {At(i, column), type, pitch};
    return {Rows{data, type, pitch}.At(0, column), type, pitch, picks + i};
  }

  const void* data;
  FloatType type;
  int64_t pitch;
  const int64_t* picks = nullptr;  // Null for all rows.
};

// The rows that `where` selects.
class Selection {
 public:
  Selection(const RowArgs& args, const Workers& workers)
      : args_(args),
        workers_(workers),
        where_(static_cast<const uint8_t*>(args.In(kChoices))),
        picks_(workers.memory) {
    if (where_ == nullptr) {
      count_ = args.rows;
      return;
    }
    picks_.resize(args.rows);
    for (int64_t row = 0; row < args.rows; ++row) {
      picks_[count_] = row;
      count_ += where_[row] != 0 ? 1 : 0;
    }
  }

  int64_t count() const { return count_; }
  // The place of a selected row among all rows.
  int64_t Pick(int64_t i) const { return where_ == nullptr ? i : picks_[i]; }

  // Those of a tensor of the op's dtype, whose rows have `size` elements.
  Rows Of(const void* tensor, int64_t size) const {
    return {tensor, args_.type, size,
            count_ == args_.rows ? nullptr : picks_.data()};
  }

  // Writes zeros to the other rows of such a tensor, unless it is null.
  void ClearOthers(void* tensor, int64_t size) const {
    if (count_ == args_.rows) return;
    ParallelFor(workers_, args_.rows, size * WidthOf(args_.type),
                [&](int64_t begin, int64_t end) {
                  ClearOthers(tensor, size, begin, end);
                });
  }

  // The same within a range of rows, on this thread.
  void ClearOthers(void* tensor, int64_t size, int64_t begin,
                   int64_t end) const {
    const Rows all = {tensor, args_.type, size};
    for (int64_t row = begin; row < end && tensor != nullptr; ++row) {
      if (where_[row] == 0)
        std::fill_n(all.At(row), size * WidthOf(args_.type), 0);
    }
  }

 private:
  const RowArgs& args_;
  const Workers& workers_;
  const uint8_t* where_;
  std::pmr::vector<int64_t> picks_;
  int64_t count_ = 0;
};

}  // namespace tf_where::cpu

#endif  // TF_OPS_ROWS_CPU_SELECTION_H_
