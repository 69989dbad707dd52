#ifndef TF_OPS_COMMON_CPU_TRANSPOSE_H_
#define TF_OPS_COMMON_CPU_TRANSPOSE_H_

#include <cstdint>

namespace tf_where::cpu {

// out[j * out_pitch + i] = in[i * in_pitch + j], for i < rows and j < columns.
// It works in blocks of 16 bytes, so it may read that far past the end of a row
// and write that far past the end of the last. Rows may lie end to end.
using TransposeFn = void (*)(const void* in, int64_t rows, int64_t columns,
                             int64_t in_pitch, void* out, int64_t out_pitch);

// The loop for values of 2, 4 or 8 bytes.
TransposeFn ChooseTranspose(int width);

}  // namespace tf_where::cpu

#endif  // TF_OPS_COMMON_CPU_TRANSPOSE_H_
