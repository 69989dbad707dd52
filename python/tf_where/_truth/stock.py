"""The truth test on stock ops."""

import tensorflow as tf

from tf_where._core import _bits, _dtypes, _tf_private

_COMPARISONS = {"Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual"}
_KEEP_PLAIN = {"LogicalAnd", "LogicalOr", "LogicalNot", "ExpandDims", "Reshape", "Identity"}
# Usual masks are a few ops from their comparisons. A deeper search could take exponential time.
_SEARCH_DEPTH = 6


def is_nonzero(x: tf.Tensor) -> tf.Tensor:
    """NumPy's truth of each number."""
    if x.dtype.is_complex:
        return tf.logical_or(is_nonzero(tf.math.real(x)), is_nonzero(tf.math.imag(x)))
    if x.dtype in _dtypes.REAL:
        # A comparison of floats would call denormals zero, and XLA makes one out of the plainer
        # tests of the bits. -0.0 has those of the lowest integer, which tf.abs leaves negative.
        bits = _bits.bitcast(tf.stop_gradient(x), _dtypes.SIGNED_BY_SIZE[x.dtype.size])
        return tf.abs(bits) > 0
    if x.dtype in _dtypes.FLOAT8:
        x = tf.cast(x, tf.float32)
    elif x.dtype.is_quantized:
        x = _bits.bitcast(x, _dtypes.SIGNED_BY_SIZE[x.dtype.size])
    return tf.cast(x, tf.bool)


def _is_plain(mask: tf.Tensor, depth: int = _SEARCH_DEPTH) -> bool:
    """Whether the graph shows that each byte is 0 or 1."""
    if not (depth and tf.is_symbolic_tensor(mask)):
        return False
    op = mask.op
    if op.type in _KEEP_PLAIN:
        return all(_is_plain(each, depth - 1) for each in op.inputs if each.dtype == tf.bool)
    if op.type == "Cast":  # XLA may drop a cast to bool, with the cast from bool before it.
        return op.inputs[0].dtype != tf.bool and not _tf_private.is_tracing_for_xla()
    return op.type in _COMPARISONS


def plain_bools(mask: tf.Tensor) -> tf.Tensor:
    """The same bools with bytes of 0 and 1, which stock selects, logic and casts rely on."""
    if _is_plain(mask):
        return mask
    as_bytes = tf.cast(mask, tf.uint8)
    # XLA may drop a cast back to bool, and TFLite has no comparison of bytes.
    return as_bytes > 0 if _tf_private.is_tracing_for_xla() else tf.cast(as_bytes, tf.bool)
