#ifndef TF_OPS_CUDA_TRUTH_H_
#define TF_OPS_CUDA_TRUTH_H_

#include "tf_ops/core/truth_args.h"
#include "tf_ops/cuda/stream.h"

namespace tf_where::cuda {

Error Truth(const TruthArgs& args, const Stream& stream);

}  // namespace tf_where::cuda

#endif  // TF_OPS_CUDA_TRUTH_H_
