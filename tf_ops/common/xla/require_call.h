// What Require passes to its handler.

#ifndef TF_OPS_COMMON_XLA_REQUIRE_CALL_H_
#define TF_OPS_COMMON_XLA_REQUIRE_CALL_H_

namespace tf_where {

// Operands: the condition, then arrays of int64 to show. Parameters: the size
// of each array, then the characters of the message.
inline constexpr char kRequireHandler[] = "tf_where_require";

}  // namespace tf_where

#endif  // TF_OPS_COMMON_XLA_REQUIRE_CALL_H_
