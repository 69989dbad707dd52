// unique for any rows: groups them by their hashes, and then sorts only the
// distinct ones. No result depends on the hashes.

#ifndef TF_OPS_UNIQUE_CPU_BY_HASHING_H_
#define TF_OPS_UNIQUE_CPU_BY_HASHING_H_

#include "tf_ops/common/cpu/parallel.h"
#include "tf_ops/unique/cpu/matrix.h"

namespace tf_where::cpu {

void SolveByHashing(const UniqueMatrix& matrix, int64_t row_bytes,
                    const Workers& workers);

}  // namespace tf_where::cpu

#endif  // TF_OPS_UNIQUE_CPU_BY_HASHING_H_
