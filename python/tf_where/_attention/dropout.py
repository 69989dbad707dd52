"""The kernel's dropout on stock ops. It follows `Scorer` and `PanelSteps::Dropped` bit for bit."""

import math

import tensorflow as tf

from tf_where._core import _shapes
from tf_where._core._types import Size


def _scrambled(x: tf.Tensor, shift: int, factor: int) -> tf.Tensor:
    shifted = tf.bitwise.right_shift(x, tf.constant(shift, x.dtype))
    return tf.bitwise.bitwise_xor(x, shifted) * tf.constant(factor, x.dtype)


def _mix(state: tf.Tensor, counter: tf.Tensor) -> tf.Tensor:
    """One step of SplitMix64."""
    x = state + tf.cast(counter + 1, tf.uint64) * tf.constant(0x9E3779B97F4A7C15, tf.uint64)
    return _scrambled(
        _scrambled(_scrambled(x, 30, 0xBF58476D1CE4E5B9), 27, 0x94D049BB133111EB), 31, 1
    )


def _draws(streams: tf.Tensor, length: Size) -> tf.Tensor:
    """32 bits for each position, in a new last dimension."""
    mixed = _mix(tf.expand_dims(streams, -1), _shapes.indices(length))
    return tf.cast(tf.bitwise.right_shift(mixed, tf.constant(32, tf.uint64)), tf.uint32)


def apply(weights: tf.Tensor, sides: list[Size], seeds: tf.Tensor, rate: float) -> tf.Tensor:
    """Drops weights of the shape `sides`. Each pair of `seeds` serves an equal share of rows."""
    batch, heads, queries, keys = sides
    share = _shapes.at_least_one(batch // _shapes.at_least_one(_shapes.dim(seeds, 0)))
    rows = _shapes.indices(batch)
    pairs = tf.gather(seeds, rows // share)
    state = _mix(_mix(_mix(tf.zeros([], tf.uint64), pairs[:, 0]), pairs[:, 1]), rows % share)
    # Stream 0 is for the keys, and one follows for each head.
    of_keys = _draws(_mix(tf.expand_dims(state, 1), tf.zeros([1], tf.int64)), keys)
    of_queries = _draws(_mix(tf.expand_dims(state, 1), _shapes.indices(heads) + 1), queries)
    bits = tf.bitwise.bitwise_xor(tf.expand_dims(of_queries, 3), tf.expand_dims(of_keys, 2))
    bits = _scrambled(bits * tf.constant(0x7FEB352D, tf.uint32), 15, 0x846CA68B)
    drop_below = math.floor(rate * 2**32 + 0.5)
    is_kept = tf.cast(bits, tf.int32) >= drop_below - 2**31
    return tf.where(is_kept, weights / (1 - drop_below / 2**32), tf.zeros([], weights.dtype))
