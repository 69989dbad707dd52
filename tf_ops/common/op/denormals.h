#ifndef TF_OPS_COMMON_OP_DENORMALS_H_
#define TF_OPS_COMMON_OP_DENORMALS_H_

#include "tensorflow/core/platform/denormal.h"

namespace tf_where {

// Some of TensorFlow's threads flush denormals, and a sum must not depend on
// the thread that it ran on.
using KeepDenormals = tensorflow::port::ScopedDontFlushDenormal;

}  // namespace tf_where

#endif  // TF_OPS_COMMON_OP_DENORMALS_H_
