#ifndef TF_OPS_COMMON_ROW_SPLITS_H_
#define TF_OPS_COMMON_ROW_SPLITS_H_

#include <algorithm>
#include <cstdint>

namespace tf_where {

// Cuts a list of values into rows, as in a ragged tensor.
struct RowSplits {
  // Whether they rise from 0 to the number of values.
  bool Cover(int64_t values) const {
    return rows >= 0 && starts[0] == 0 && starts[rows] == values &&
           std::is_sorted(starts, starts + rows + 1);
  }

  int64_t LengthOf(int64_t row) const { return starts[row + 1] - starts[row]; }

  const int64_t* starts = nullptr;  // And where the last row ends.
  int64_t rows = 0;
};

inline constexpr char kBadRowSplits[] =
    "the row splits must start at 0, never fall, and end at the number of "
    "values.";

}  // namespace tf_where

#endif  // TF_OPS_COMMON_ROW_SPLITS_H_
