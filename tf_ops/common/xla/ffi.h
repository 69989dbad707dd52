// Calls the CPU kernels from compiled code.
//
// Operands and results cross as flat arrays, so that no layout can differ.
// Their extents go along as a list of integers.

#ifndef TF_OPS_COMMON_XLA_FFI_H_
#define TF_OPS_COMMON_XLA_FFI_H_

#include <cstdint>
#include <vector>

#include "xla/hlo/builder/xla_builder.h"

namespace tf_where {

struct ResultSpec {
  xla::PrimitiveType type;
  std::vector<int64_t> dims;
};

// `operands` have static shapes. XLA drops a call whose results are unused,
// unless it `has_side_effect`.
std::vector<xla::XlaOp> CallHandler(const char* name,
                                    const std::vector<xla::XlaOp>& operands,
                                    const std::vector<ResultSpec>& results,
                                    const std::vector<int64_t>& parameters,
                                    bool has_side_effect = false);

}  // namespace tf_where

#endif  // TF_OPS_COMMON_XLA_FFI_H_
