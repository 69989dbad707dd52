// unique for rows of one key, of which most are distinct. Hashing would then
// remove few rows before the sort, so all are sorted at once.

#ifndef TF_OPS_UNIQUE_CPU_BY_SORTING_H_
#define TF_OPS_UNIQUE_CPU_BY_SORTING_H_

#include "tf_ops/common/cpu/parallel.h"
#include "tf_ops/unique/cpu/matrix.h"

namespace tf_where::cpu {

bool PaysToSortFirst(const UniqueMatrix& matrix);

void SolveBySorting(const UniqueMatrix& matrix, const Workers& workers);

}  // namespace tf_where::cpu

#endif  // TF_OPS_UNIQUE_CPU_BY_SORTING_H_
