#include "tf_ops/cuda/launch.h"
#include "tf_ops/cuda/stream.h"

namespace tf_where::cuda {

Error SetZero(void* data, int64_t bytes, const Stream& stream) {
  return bytes == 0 ? nullptr : FillWithZeros(data, bytes, stream);
}

}  // namespace tf_where::cuda
