#ifndef TF_OPS_CPU_SCRATCH_H_
#define TF_OPS_CPU_SCRATCH_H_

#include <cstdint>
#include <memory>

#include "tf_ops/cpu/stores.h"

namespace tf_where::cpu {

// An array that is not initialized, so only what is used takes memory.
template <typename T>
class Scratch {
 public:
  explicit Scratch(int64_t size) : data_(new T[size]) {
    PreferHugePages(data_.get(), size * int64_t{sizeof(T)});
  }

  T* data() const { return data_.get(); }
  T& operator[](int64_t i) const { return data_[i]; }

 private:
  std::unique_ptr<T[]> data_;
};

}  // namespace tf_where::cpu

#endif  // TF_OPS_CPU_SCRATCH_H_
