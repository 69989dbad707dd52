// What the lowerings of unique and of graph order pass to their handlers.

#ifndef TF_OPS_XLA_ORDER_CALL_H_
#define TF_OPS_XLA_ORDER_CALL_H_

namespace tf_where {

// Operands: the matrices, and how many of their rows are not padding.
// Results: as the op's.
// Parameters: the first seven fields of UniqueArgs, then the size.
inline constexpr char kUniqueHandler[] = "tf_where_unique";

// The operand and the results are the op's. Parameters: the batch, the nodes.
inline constexpr char kGraphHandler[] = "tf_where_topological_sort";

}  // namespace tf_where

#endif  // TF_OPS_XLA_ORDER_CALL_H_
