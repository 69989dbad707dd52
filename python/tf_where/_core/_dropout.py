"""The kernels' dropout on stock ops. It follows seeds.h and dropout-inl.h bit for bit."""

import math

import tensorflow as tf

from tf_where._core import _shapes
from tf_where._core._types import Size


def _scrambled(x: tf.Tensor, shift: int, factor: int) -> tf.Tensor:
    shifted = tf.bitwise.right_shift(x, tf.constant(shift, x.dtype))
    return tf.bitwise.bitwise_xor(x, shifted) * tf.constant(factor, x.dtype)


def mix(state: tf.Tensor, counter: tf.Tensor | int) -> tf.Tensor:
    """One step of SplitMix64."""
    x = state + tf.cast(counter + 1, tf.uint64) * tf.constant(0x9E3779B97F4A7C15, tf.uint64)
    return _scrambled(
        _scrambled(_scrambled(x, 30, 0xBF58476D1CE4E5B9), 27, 0x94D049BB133111EB), 31, 1
    )


def state_of(seeds: tf.Tensor) -> tf.Tensor:
    """The first state for each pair of int64, which lies along the last dimension."""
    return mix(mix(tf.zeros([], tf.uint64), seeds[..., 0]), seeds[..., 1])


def draws(streams: tf.Tensor, length: Size) -> tf.Tensor:
    """32 bits for each position, in a new last dimension."""
    return draws_at(tf.expand_dims(streams, -1), _shapes.indices(length))


def draws_at(streams: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
    """32 bits of each stream."""
    high = tf.bitwise.right_shift(mix(streams, positions), tf.constant(32, tf.uint64))
    return tf.cast(high, tf.uint32)


def drop(values: tf.Tensor, of_rows: tf.Tensor, of_columns: tf.Tensor, rate: float) -> tf.Tensor:
    """Drops elements of matrices, by a hash of the draws of their row and of their column."""
    bits = tf.bitwise.bitwise_xor(tf.expand_dims(of_rows, -1), tf.expand_dims(of_columns, -2))
    bits = _scrambled(bits * tf.constant(0x7FEB352D, tf.uint32), 15, 0x846CA68B)
    drop_below = math.floor(rate * 2**32 + 0.5)
    is_kept = tf.cast(bits, tf.int32) >= drop_below - 2**31
    return tf.where(is_kept, values / (1 - drop_below / 2**32), tf.zeros([], values.dtype))
