"""Sums along the rows of an int64 matrix, whose first dimension is a batch."""

from typing import Any

import tensorflow as tf

from tf_where import _shapes, _tf_private


def ranks(ones: tf.Tensor) -> tf.Tensor:
    """For each entry, the number of the last one up to it in its row, from 0."""
    totals = tf.cumsum(ones, axis=1)
    if _tf_private.is_tracing_for_xla() and not ones.shape.is_fully_defined():
        # Before TensorFlow 2.22, XLA gets the run-time length of a cumulative sum wrong.
        totals = tf.broadcast_to(totals, tf.shape(ones))
    return totals - 1


def sum_by(terms: tf.Tensor, groups: tf.Tensor, size: Any) -> tf.Tensor:
    """For each row, the sums of its first `size` groups."""
    batch = _shapes.dim(terms, 0)
    # Later groups go to one more slot, which is dropped.
    slots = tf.minimum(groups, size) + _shapes.indices(batch)[:, None] * (size + 1)
    flat = [_shapes.reshape(each, [-1]) for each in (terms, slots)]
    sums = tf.math.unsorted_segment_sum(*flat, _shapes.as_sizes(batch * (size + 1)))
    return _shapes.reshape(sums, [batch, size + 1])[:, :-1]
