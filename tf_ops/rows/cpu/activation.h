#ifndef TF_OPS_ROWS_CPU_ACTIVATION_H_
#define TF_OPS_ROWS_CPU_ACTIVATION_H_

#include <cstdint>

#include "tf_ops/rows/args.h"

namespace tf_where::cpu {

// Adds the bias to `values` and applies the activation, in place. `slopes` gets
// its derivative. Either of those two may be null. All have room for whole
// vectors.
template <typename S>
using ActivateFn = void (*)(S* values, int64_t size, const S* bias, S* slopes);

template <typename S>
ActivateFn<S> ChooseActivation(Activation activation);

}  // namespace tf_where::cpu

#endif  // TF_OPS_ROWS_CPU_ACTIVATION_H_
