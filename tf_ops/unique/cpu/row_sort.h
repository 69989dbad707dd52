#ifndef TF_OPS_UNIQUE_CPU_ROW_SORT_H_
#define TF_OPS_UNIQUE_CPU_ROW_SORT_H_

#include <cstdint>

#include "tf_ops/common/cpu/parallel.h"
#include "tf_ops/common/cpu/scratch.h"
#include "tf_ops/unique/cpu/key_sort.h"
#include "tf_ops/unique/cpu/rows.h"

namespace tf_where::cpu {

// The ids below `count`, in the order of the rows `row_of[id]`. Equal rows keep
// the order of their ids.
Scratch<Keyed> SortRows(const Rows& rows, const int64_t* row_of, int64_t count,
                        const Workers& workers);

}  // namespace tf_where::cpu

#endif  // TF_OPS_UNIQUE_CPU_ROW_SORT_H_
