// What the lowering of a reduction passes to its handler.

#ifndef TF_OPS_REDUCTIONS_XLA_CALL_H_
#define TF_OPS_REDUCTIONS_XLA_CALL_H_

namespace tf_where {

// Operands: whether the mask fits at run time, the input, the mask, and the
// op's last input if it has one. The result is the op's. Parameters: the
// reduction, whether it is a gradient and the float type, then the arguments of
// ReduceArgs::Append for each dimension.
inline constexpr char kReduceHandler[] = "tf_where_masked_reduce";
// The same, with three more operands at the end: the row splits, and the real
// numbers of those and of the values.
inline constexpr char kRaggedReduceHandler[] = "tf_where_ragged_reduce";

}  // namespace tf_where

#endif  // TF_OPS_REDUCTIONS_XLA_CALL_H_
