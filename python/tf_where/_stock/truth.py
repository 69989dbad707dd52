"""The truth test on stock ops."""

import tensorflow as tf

from tf_where import _dtypes


def is_nonzero(x: tf.Tensor) -> tf.Tensor:
    """NumPy's truth of each number."""
    if x.dtype.is_complex:
        return tf.logical_or(is_nonzero(tf.math.real(x)), is_nonzero(tf.math.imag(x)))
    if x.dtype in _dtypes.REAL:
        # A comparison would call denormals zero. The lowest integer is the pattern of -0.0.
        bits = tf.bitcast(tf.stop_gradient(x), _dtypes.SIGNED_BY_SIZE[x.dtype.size])
        return tf.logical_and(tf.not_equal(bits, 0), tf.not_equal(bits, bits.dtype.min))
    if x.dtype in _dtypes.FLOAT8:
        x = tf.cast(x, tf.float32)
    elif x.dtype.is_quantized:
        x = tf.bitcast(x, _dtypes.SIGNED_BY_SIZE[x.dtype.size])
    return tf.cast(x, tf.bool)
