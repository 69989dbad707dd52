#ifndef TF_OPS_UNIQUE_CPU_MATRIX_H_
#define TF_OPS_UNIQUE_CPU_MATRIX_H_

#include <cstdint>
#include <functional>

#include "tf_ops/unique/args.h"
#include "tf_ops/unique/cpu/rows.h"

namespace tf_where::cpu {

// One matrix of a batch.
struct UniqueMatrix {
  // Until it is written, the inverse is scratch with a word for each row.
  uint64_t* words() const { return reinterpret_cast<uint64_t*>(inverse); }

  const Rows& rows;
  int64_t length;
  bool sorted;
  bool nans_differ;
  int64_t* inverse;
  // Call it once, with the count. Only `indices` and `counts` are to be
  // written, and only below both the count and the size.
  std::function<UniqueGroups(int64_t count)> groups_for;
};

}  // namespace tf_where::cpu

#endif  // TF_OPS_UNIQUE_CPU_MATRIX_H_
