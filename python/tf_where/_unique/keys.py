"""Integers that compare as the elements do, for the stock forms of `unique`."""

import tensorflow as tf

from tf_where._core import _bits, _dtypes, _shapes
from tf_where._truth.stock import plain_bools


def ordered(x: tf.Tensor) -> tf.Tensor:
    """The int32 or int64 keys for `x`, of the same shape, in which every NaN is the largest.

    A complex number takes two columns of the last dimension.
    """
    if x.dtype.is_complex:
        nans = is_nan(x)
        parts = [_with_nan_last(nans, ordered(part(x))) for part in (tf.math.real, tf.math.imag)]
        *leading, columns = _shapes.sides_of(x)
        return _shapes.reshape(tf.stack(parts, -1), [*leading, columns * 2])
    if x.dtype.is_floating:
        # From the bits, because a comparison would call denormals zero. Those of a negative number
        # are the lowest integer plus its magnitude.
        signed = _dtypes.SIGNED_BY_SIZE[x.dtype.size]
        bits = _widened(_bits.bitcast(x, signed))
        return _with_nan_last(is_nan(x), tf.where(bits < 0, signed.min - bits, bits))
    if x.dtype == tf.string:
        return _string_ranks(x)
    if x.dtype == tf.uint64:
        return tf.bitwise.bitwise_xor(_bits.bitcast(x, tf.int64), tf.int64.min)
    return _widened(plain_bools(x) if x.dtype == tf.bool else x)


def can_be_nan(dtype: tf.DType) -> bool:
    """Whether `is_nan` takes this dtype."""
    return bool(dtype.is_floating or dtype.is_complex)


def is_nan(x: tf.Tensor) -> tf.Tensor:
    """For a complex number, whether either part is."""
    if x.dtype.is_complex:
        return is_nan(tf.math.real(x)) | is_nan(tf.math.imag(x))
    return tf.math.is_nan(x)


def argsort(keys: tf.Tensor) -> tf.Tensor:
    """Stable and ascending, along the last dimension. Unlike `-keys`, this cannot overflow."""
    return tf.math.top_k(-1 - keys, tf.shape(keys, tf.int32)[-1]).indices


def _widened(x: tf.Tensor) -> tf.Tensor:
    return tf.cast(x, tf.int64 if x.dtype in (tf.uint32, tf.int64) else tf.int32)


def _with_nan_last(nans: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
    return tf.where(nans, tf.constant(keys.dtype.max, keys.dtype), keys)


def _string_ranks(x: tf.Tensor) -> tf.Tensor:
    """Integers that compare as the strings do, in memory that follows their total bytes.

    A union of sets is the one stock op that sorts strings. But it drops repeats, and
    `tf.vectorized_map` needs a length that does not depend on the data. So one made-up string is
    added for each repeat. The prefixes "a" and "b" make those sort after all real strings.
    """
    strings = "a" + tf.reshape(x, [-1])
    count = tf.size(strings, tf.int64)
    positions = tf.range(count)
    as_set = tf.SparseTensor(tf.stack([positions * 0, positions], 1), strings, [1, count])
    is_filler = positions >= tf.cast(tf.sets.size(as_set)[0], tf.int64)
    fillers = tf.where(is_filler, "b" + tf.strings.as_string(positions), strings)
    in_order = tf.sets.union(strings[None], fillers[None]).values
    ranks = tf.unique(tf.concat([in_order, strings], 0), tf.int64).idx[count:]
    return _shapes.like(_shapes.reshape(ranks, _shapes.shape_of(x)), x)
