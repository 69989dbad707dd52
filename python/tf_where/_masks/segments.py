"""Counting on stock ops, for the stock forms of the masks and of `unique`.

Each function takes an int64 matrix, whose rows are independent problems. In one that is called
`ones`, every entry is 0 or 1.
"""

import contextlib

import tensorflow as tf

from tf_where._core import _shapes, _tf_private
from tf_where._core._lengths import fences
from tf_where._core._types import Size
from tf_where._truth.stock import plain_bools

# A position below 2**48 is two digits in this base, and float32 holds each of them exactly.
_BASE = 2**24


def at_bounds(ones: tf.Tensor) -> tf.Tensor:
    """Pads each dimension with zeros, up to the largest length that XLA allows it at run time.

    Before TensorFlow 2.22, XLA's cumulative sums are wrong on a run-time length, and its `tf.where`
    is built on one. After this padding the shape is static, and the zeros change no sum.
    """
    if ones.shape.is_fully_defined() or not _tf_private.is_tracing_for_xla():
        return ones
    sizes = [_shapes.dim(ones, axis) for axis in (0, 1)]
    rows, columns = (_shapes.indices(_shapes.bound(size)) for size in sizes)
    # XLA clamps an index that is past the end. The product below zeroes what those fetched.
    ones = tf.gather(tf.gather(ones, rows), columns, axis=1)
    return ones * tf.cast((rows < sizes[0])[:, None] & (columns < sizes[1]), ones.dtype)


def unclustered() -> contextlib.AbstractContextManager[object]:
    """Keeps an op that gives a data-dependent length out of auto-clustering.

    Inside a cluster, XLA would get ops such as `result[-1]` wrong, with no error.
    """
    if tf.executing_eagerly():
        return contextlib.nullcontext()
    scope: contextlib.AbstractContextManager[object] = tf.xla.experimental.jit_scope(
        compile_ops=False
    )
    return scope


def coordinates(mask: tf.Tensor, name: str | None = None) -> tf.Tensor:
    """`tf.where(mask)` outside XLA. By itself, that fails on a bool whose byte is above 1."""
    mask = plain_bools(mask)
    with unclustered():
        return tf.where(mask, name=name)


def true_positions(ones: tf.Tensor) -> tf.Tensor:
    """Where the ones are, in a matrix of one row."""
    is_one = tf.squeeze(at_bounds(ones), 0) > 0
    if not ones.shape.is_fully_defined():
        is_one = fences.fenced(is_one)
    with unclustered():
        found = tf.where(is_one)
    return _shapes.reshape(found, [-1])


def counts(ones: tf.Tensor) -> tf.Tensor:
    """How many ones each row has."""
    is_compiled = _tf_private.is_tracing_for_xla()
    if is_compiled and ones.shape[0] == 1 and not _tf_private.is_tracing_for_vectorized_map():
        # A count may become the size of a tensor. XLA handles that for the length of another
        # tensor. For a sum, it may fail to compile, or return results of a garbage length.
        return tf.shape(true_positions(ones), out_type=tf.int64)
    with unclustered():
        return tf.reduce_sum(ones, axis=1)


def ranks(ones: tf.Tensor) -> tf.Tensor:
    """Numbers the ones of each row from 0. A zero repeats the last number: 0 1 0 1 -> -1 0 0 1."""
    padded = at_bounds(ones)
    totals = tf.cumsum(padded, axis=1)
    return (totals if padded is ones else tf.slice(totals, [0, 0], tf.shape(ones))) - 1


def sum_by(terms: tf.Tensor, groups: tf.Tensor, size: Size) -> tf.Tensor:
    """`result[b, g]` is the sum of the `terms[b, i]` with `groups[b, i] == g`, for `g < size`.

    Each of those sums must fit an int32, which is the widest that TFLite adds up.
    """
    batch = _shapes.dim(terms, 0)
    # Groups from `size` on share a spare slot at the end of their row, which is then cut off.
    slots = tf.minimum(groups, size) + _shapes.indices(batch)[:, None] * (size + 1)
    flat = [_shapes.reshape(each, [-1]) for each in (tf.cast(terms, tf.int32), slots)]
    sums = tf.math.unsorted_segment_sum(*flat, _shapes.as_sizes(batch * (size + 1)))
    return tf.cast(_shapes.reshape(sums, [batch, size + 1])[:, :-1], tf.int64)


def first_positions(ones: tf.Tensor, size: Size, most: int | None) -> tf.Tensor:
    """Where the first `size` ones of each row are, then -1. `most` limits the length of a row."""
    groups = tf.where(ones > 0, ranks(ones), size)
    numbers = _shapes.indices(_shapes.dim(ones, 1)) + 1
    if _tf_private.is_tracing_for_xla() or (most is not None and most <= tf.int32.max):
        return sum_by(ones * numbers, groups, size) - 1
    low = numbers % _BASE
    high = tf.cast(tf.cast(numbers - low, tf.float32) / _BASE, tf.int64)
    return sum_by(ones * high, groups, size) * _BASE + sum_by(ones * low, groups, size) - 1
