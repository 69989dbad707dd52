"""Matrix products on stock ops, which keep half operands where that pays and sum in float32."""

from typing import Any

import tensorflow as tf

from tf_where._core import _dtypes, _tf_private


def wide_dtype(dtype: tf.DType) -> tf.DType:
    """The one in which sums of a float type are kept."""
    return tf.float32 if dtype in _dtypes.HALF else dtype


def widened(tensor: tf.Tensor) -> tf.Tensor:
    """In its `wide_dtype`."""
    return tf.cast(tensor, wide_dtype(tensor.dtype))


def may_run_on_a_gpu() -> bool:
    """Whether new ops may be placed on one."""
    scoped, call_site, in_use = _tf_private.device_types()
    return "GPU" in in_use and (scoped or call_site or "GPU") == "GPU"


def operand_dtype(dtype: tf.DType) -> tf.DType:
    """The dtype in which values of `dtype` enter a product here.

    Only XLA has a product of halves with a float32 result. Outside it, a GPU rounds the sum to the
    operands' dtype, where float16 could overflow, and a CPU is fastest in float32.
    """
    if dtype not in _dtypes.HALF or _tf_private.is_tracing_for_xla():
        return dtype
    return dtype if dtype == tf.bfloat16 and may_run_on_a_gpu() else tf.float32


def as_operand(tensor: tf.Tensor) -> tf.Tensor:
    """In its `operand_dtype`."""
    return tf.cast(tensor, operand_dtype(tensor.dtype))


def product(
    a: tf.Tensor,
    b: tf.Tensor,
    transpose_a: bool = False,
    transpose_b: bool = False,
    *,
    may_round: bool = False,
) -> tf.Tensor:
    """`a @ b` in the wide dtype, for operands with equal batch dimensions.

    If only one operand has a half type, the other is rounded to it. With `may_round`, the float32
    sums may be rounded to bfloat16 operands' dtype, which halves the bytes that a GPU writes.
    """
    dtype = a.dtype if a.dtype in _dtypes.HALF else b.dtype
    rounds = may_round and dtype == tf.bfloat16
    if rounds or dtype not in _dtypes.HALF or not _tf_private.is_tracing_for_xla():
        return widened(tf.matmul(tf.cast(a, dtype), tf.cast(b, dtype), transpose_a, transpose_b))
    # TensorFlow cannot batch the op below, and has no gradient of it for forward mode to follow.
    if _tf_private.is_tracing_for_vectorized_map() or _tf_private.have_tangents([a, b]):
        return tf.matmul(widened(a), widened(b), transpose_a, transpose_b)

    @tf.custom_gradient
    def forward(a: tf.Tensor, b: tf.Tensor) -> Any:
        def backward(grad: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            g, ta, tb = tf.cast(grad, dtype), transpose_a, transpose_b
            return (
                tf.matmul(b, g, tb, True) if ta else tf.matmul(g, b, False, not tb),
                tf.matmul(g, a, True, ta) if tb else tf.matmul(a, g, not ta, False),
            )

        options = {"Tout": tf.float32, "adj_x": transpose_a, "adj_y": transpose_b}
        return tf.raw_ops.BatchMatMulV3(x=a, y=b, **options), backward

    return forward(tf.cast(a, dtype), tf.cast(b, dtype))
