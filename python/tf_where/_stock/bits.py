"""Keeps the NaN payloads of bfloat16 where XLA would move it as float32."""

from collections.abc import Callable

import tensorflow as tf

from tf_where import _tf_private

_XLA_WIDENS_BFLOAT16 = tuple(map(int, tf.__version__.split(".")[:2])) < (2, 22)


@tf.custom_gradient
def _with_gradient_of(
    plain: tf.Tensor, exact: tf.Tensor
) -> tuple[tf.Tensor, Callable[[tf.Tensor], tuple[tf.Tensor, None]]]:
    return tf.identity(exact), lambda grad: (grad, None)


def move_exactly(move: Callable[..., tf.Tensor], *values: tf.Tensor) -> tf.Tensor:
    """`move(*values)`, for a function that only moves their elements."""
    plain = move(*values)
    if not (
        _XLA_WIDENS_BFLOAT16 and plain.dtype == tf.bfloat16 and _tf_private.is_tracing_for_xla()
    ):
        return plain
    bits = move(*(tf.bitcast(tf.stop_gradient(each), tf.int16) for each in values))
    return _with_gradient_of(plain, tf.bitcast(bits, tf.bfloat16))
