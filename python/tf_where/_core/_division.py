"""Division of int64 for a graph that may be converted to TFLite, which divides only int32."""

import tensorflow as tf

from tf_where._core import _tf_private
from tf_where._core._types import Size

# An estimate in float32 settles at least 21 bits of a quotient, so three settle all 63.
_ESTIMATES = 3


def floor_divide(dividends: tf.Tensor, divisors: Size, most: int | None = None) -> tf.Tensor:
    """`dividends // divisors`, for positive divisors and quotients within 2**62 of zero.

    `most` is a limit on the magnitude of both, if one is known.
    """
    if most is not None and most <= tf.int32.max:
        return tf.cast(tf.cast(dividends, tf.int32) // tf.cast(divisors, tf.int32), tf.int64)
    if tf.executing_eagerly() or _tf_private.is_tracing_for_xla():
        return dividends // divisors
    # What is left is a multiple of the divisor, so the last estimate rounds to the exact integer.
    multiples = dividends - dividends % divisors
    quotients = tf.constant(0, tf.int64)
    for _ in range(_ESTIMATES):
        left = tf.cast(multiples - quotients * divisors, tf.float32)
        quotients += tf.cast(tf.round(left / tf.cast(divisors, tf.float32)), tf.int64)
    return quotients


def doubled_for_each(truths: tf.Tensor) -> tf.Tensor:
    """2 to the number of true entries, as an int32 that may be a divisor.

    XLA turns `a // 2**n` into `a * 2**-n`, which for integers is 0.
    """
    return tf.reduce_prod(tf.where(truths, 2, 1))
