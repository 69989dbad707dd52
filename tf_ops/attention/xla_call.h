// What the lowering of attention passes to its handler.

#ifndef TF_OPS_ATTENTION_XLA_CALL_H_
#define TF_OPS_ATTENTION_XLA_CALL_H_

namespace tf_where {

// Operands: whether the run-time sizes fit, then the op's inputs. The results
// are the op's. The parameters are those of AttentionArgs.
inline constexpr char kAttentionHandler[] = "tf_where_attention";

}  // namespace tf_where

#endif  // TF_OPS_ATTENTION_XLA_CALL_H_
