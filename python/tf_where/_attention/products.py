"""The two products of attention on stock ops, summed over the visible pairs alone.

A hidden pair has the weight 0, which would not keep a NaN or an infinity out of a plain product.
So those are left out of it, and a second product counts who sees them. Each of the two functions
is the other's gradient. `visible` holds ones and zeros, and has both sides of the scores.
"""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf


def dots(queries: tf.Tensor, keys: tf.Tensor, visible: tf.Tensor) -> tf.Tensor:
    """`queries @ keys.T`. The caller must select the visible pairs from it."""

    @tf.custom_gradient
    def forward(queries: tf.Tensor, keys: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        def backward(grad: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            return _sums(grad, keys, visible, False), _sums(grad, queries, visible, True)

        return tf.matmul(queries, keys, transpose_b=True), backward

    return forward(queries, keys)


def weighted_sums(weights: tf.Tensor, values: tf.Tensor, visible: tf.Tensor) -> tf.Tensor:
    """`weights @ values`, for weights that are 0 at hidden pairs."""
    return _sums(weights, values, visible, False, keeps_infinities=True)


def _sums(
    pairs: tf.Tensor,
    rows: tf.Tensor,
    visible: tf.Tensor,
    is_transposed: bool,
    keeps_infinities: bool = False,
) -> tf.Tensor:
    """An infinite sum is NaN unless it `keeps_infinities`, which takes a third product."""

    def product(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
        return tf.matmul(left, right, transpose_a=is_transposed)

    @tf.custom_gradient
    def forward(pairs: tf.Tensor, rows: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        def backward(grad: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            sides = (rows, grad) if is_transposed else (grad, rows)
            return dots(*sides, visible), _sums(pairs, grad, visible, not is_transposed)

        dtype = rows.dtype
        zero, one, rest = (tf.constant(each, dtype) for each in (0, 1, math.nan))
        is_finite = tf.abs(rows) <= dtype.max
        count = product(visible, tf.where(is_finite, zero, one))
        if keeps_infinities:
            signs = tf.cast(rows > dtype.max, dtype) - tf.cast(rows < dtype.min, dtype)
            balance = product(tf.cast(pairs > 0, dtype), signs)
            rest = tf.where(tf.equal(tf.abs(balance), count), balance * math.inf, rest)
        result = product(pairs, tf.where(is_finite, rows, zero))
        return result + tf.stop_gradient(tf.where(count > 0, rest, zero)), backward

    return forward(pairs, rows)
