// What the lowering of the ops on rows passes to its handler.

#ifndef TF_OPS_ROWS_XLA_CALL_H_
#define TF_OPS_ROWS_XLA_CALL_H_

#include <cstddef>
#include <cstdint>

#include "tf_ops/rows/args.h"

namespace tf_where {

// The operands and the results are those of RowArgs. The parameters are the
// bytes of its RowPlan.
inline constexpr char kRowsHandler[] = "tf_where_rows";
inline constexpr size_t kRowPlanIntegers = sizeof(RowPlan) / sizeof(int64_t);

}  // namespace tf_where

#endif  // TF_OPS_ROWS_XLA_CALL_H_
