#ifndef TF_OPS_REDUCTIONS_CPU_STRIDED_INDEX_H_
#define TF_OPS_REDUCTIONS_CPU_STRIDED_INDEX_H_

#include <cstdint>
#include <vector>

#include "tf_ops/common/divisor.h"

namespace tf_where::cpu {

// Maps an index that counts through some dimensions to an offset in memory.
class StridedIndex {
 public:
  // Adds an outermost dimension.
  void Prepend(int64_t extent, int64_t stride) {
    dims_.push_back({Divisor<uint64_t>(extent), stride});
    size_ *= extent;
  }

  int64_t size() const { return size_; }

  int64_t operator[](uint64_t index) const {
    int64_t offset = 0;
    for (const Dim& dim : dims_) {
      const uint64_t rest = dim.extent.Quotient(index);
      offset +=
          static_cast<int64_t>(index - rest * dim.extent.value()) * dim.stride;
      index = rest;
    }
    return offset;
  }

 private:
  struct Dim {
    Divisor<uint64_t> extent;
    int64_t stride;
  };

  std::vector<Dim> dims_;  // The innermost first.
  int64_t size_ = 1;
};

}  // namespace tf_where::cpu

#endif  // TF_OPS_REDUCTIONS_CPU_STRIDED_INDEX_H_
