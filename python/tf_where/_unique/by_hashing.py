"""`unique` of one matrix on TensorFlow's own hash table, so that only the distinct rows are sorted.

The number of those depends on the data, so `tf.vectorized_map` cannot batch these ops.
"""

import tensorflow as tf

from tf_where._core import _shapes
from tf_where._masks import segments
from tf_where._unique import keys, row_order


def _identities(rows: tf.Tensor, equal_nan: bool) -> tf.Tensor:
    """Integers or strings, which are equal where the rows count as equal, and in their order."""
    if rows.dtype.is_integer or rows.dtype == tf.string:
        return rows
    plain = keys.ordered(rows)
    if equal_nan or not keys.can_be_nan(rows.dtype):
        return plain
    # A row with a NaN equals no other, so its position becomes part of its key.
    positions = tf.range(tf.shape(rows, tf.int32)[0])[:, None]
    if plain.shape[1] == 1:  # These come after the key of any number.
        own = tf.cast(positions, tf.int64) + (tf.int64.max - tf.int32.max)
        return tf.where(keys.is_nan(rows), own, tf.cast(plain, tf.int64))
    has_nan = tf.reduce_any(keys.is_nan(rows), 1, keepdims=True)
    return tf.concat([plain, tf.cast(tf.where(has_nan, positions, 0), plain.dtype)], 1)


def _grouped(identities: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The distinct rows as they first appear, each row's place among those, and their counts."""
    is_column = identities.shape[1] == 1
    x = tf.squeeze(identities, 1) if is_column else identities
    if tf.executing_eagerly():
        distinct, groups, counts = tf.raw_ops.UniqueWithCountsV2(x=x, axis=[0])
    else:  # Neither XLA nor TFLite has the op that counts, and TFLite has only the one for vectors.
        with segments.unclustered():
            distinct, groups = tf.unique(x) if is_column else tf.raw_ops.UniqueV2(x=x, axis=[0])
        groups.set_shape(identities.shape[:1])
        count = tf.shape(distinct, tf.int32)[0]
        counts = tf.math.unsorted_segment_sum(tf.fill(tf.shape(groups, tf.int32), 1), groups, count)
    distinct = tf.expand_dims(distinct, 1) if is_column else distinct
    distinct.set_shape([None, identities.shape[1]])
    return distinct, groups, counts


def _first_positions(groups: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """Where each group first appears."""
    # Groups are numbered as they appear, so all have appeared once the last has. With few groups
    # that is early. The padding is for an empty vector, which `tf.argmax` refuses.
    last = tf.argmax(tf.pad(groups, [[0, 1]]), output_type=tf.int32)
    head = groups[: last + 1]
    positions = tf.range(tf.shape(head, tf.int32)[0])
    if tf.executing_eagerly():  # Several times as fast, but not in TFLite. The last write stays.
        return tf.dynamic_stitch([tf.reverse(head, [0])], [tf.reverse(positions, [0])])
    return tf.math.unsorted_segment_min(positions, head, count)


def find(rows: tf.Tensor, is_sorted: bool, equal_nan: bool) -> list[tf.Tensor]:
    """The fields of a `Unique` with no padding, with `values` last."""
    # This reshape is never skipped: it makes the gather's gradient dense.
    rows = _shapes.like(tf.reshape(rows, _shapes.as_sizes(_shapes.shape_of(rows))), rows)
    has_gradient = keys.can_be_nan(rows.dtype)
    identities = _identities(tf.stop_gradient(rows) if has_gradient else rows, equal_nan)
    distinct, groups, counts = _grouped(identities)
    count = tf.shape(distinct, tf.int32)[0]
    indices = _first_positions(groups, count)
    if is_sorted:
        order = row_order.of(keys.ordered(distinct))
        indices, counts = tf.gather(indices, order), tf.gather(counts, order)
        # XLA's `invert_permutation` would also write what lies past a run-time length.
        groups = tf.gather(tf.math.unsorted_segment_sum(tf.range(count), order, count), groups)
    if identities is not rows:
        values = tf.gather(rows, indices)
    else:  # A graph then computes no `indices` unless they are used.
        values = tf.gather(distinct, order) if is_sorted else distinct
    return [*(tf.cast(each, tf.int64) for each in (indices, groups, counts, count)), values]
