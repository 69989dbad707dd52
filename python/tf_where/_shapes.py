"""Shape arithmetic that stays static where it can, and works where it cannot."""

from typing import Any

import numpy as np
import tensorflow as tf

# A Python int if it is known while tracing, else an int32 scalar tensor.
Rank = Any


def rank_of(tensor: tf.Tensor) -> Rank:
    """The number of dimensions."""
    return tf.rank(tensor) if tensor.shape.rank is None else tensor.shape.rank


def max_rank(*ranks: Rank) -> Rank:
    """The largest of the ranks."""
    return max(ranks) if all(isinstance(r, int) for r in ranks) else tf.reduce_max(ranks)


def shape_of(tensor: tf.Tensor) -> Any:
    """The shape as an int64 vector. A static one does not keep `tensor` alive."""
    if tensor.shape.is_fully_defined():
        return np.array(tensor.shape.as_list(), np.int64)
    return tf.shape(tensor, out_type=tf.int64)


def length_of(vector: Any) -> Rank:
    """The number of entries, such as the rank that a shape describes."""
    known = tf.TensorShape(vector.shape).num_elements()
    return tf.size(vector, out_type=tf.int32) if known is None else known


def insert_ones(tensor: tf.Tensor, axis: Rank, count: Rank) -> tf.Tensor:
    """Inserts `count` dimensions of size 1 before dimension `axis`."""
    if isinstance(axis, int) and isinstance(count, int):
        for _ in range(count):
            tensor = tf.expand_dims(tensor, axis)
        return tensor
    shape = tf.shape(tensor, out_type=tf.int64)
    ones = tf.ones([count], tf.int64)
    return tf.reshape(tensor, tf.concat([shape[:axis], ones, shape[axis:]], 0))


def align_leading(tensor: tf.Tensor, rank: Rank) -> tf.Tensor:
    """Appends dimensions of size 1, up to `rank`."""
    own = rank_of(tensor)
    return insert_ones(tensor, own, rank - own)
