"""The two products of attention on stock ops, summed over the visible pairs alone.

A hidden pair has the weight 0, which would not keep a NaN or an infinity out of a plain product.
So those are left out of it, and a second product counts who sees them. Under XLA, that one runs
only for the heads that hold such a number. Each of the two functions is the other's gradient.

`visible` holds bools, and has both sides of the scores.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tf_where._core import _shapes, _tf_private
from tf_where._reductions.matmul import product


def _in_this_graph(tensor: tf.Tensor) -> tf.Tensor:
    """The graph of a next derivative can reach the tensors of this one, but of no earlier one."""
    return tf.identity(tensor)


class _Sum(NamedTuple):
    """`pairs @ rows`, in the dtype of the rows.

    An infinite sum is NaN unless it `keeps_infinities`, which takes a third product.
    """

    pairs: tf.Tensor
    rows: tf.Tensor
    is_transposed: bool
    keeps_infinities: bool = False

    @property
    def is_finite(self) -> tf.Tensor:
        return tf.abs(self.rows) <= tf.constant(self.rows.dtype.max, self.rows.dtype)

    def of_finite_rows(self) -> tf.Tensor:
        finite = tf.where(self.is_finite, self.rows, tf.zeros([], self.rows.dtype))
        return tf.matmul(tf.cast(self.pairs, finite.dtype), finite, self.is_transposed)

    def of_the_others(self, visible: tf.Tensor) -> tf.Tensor:
        """What the numbers that are not finite add: 0, an infinity or NaN."""
        rows, dtype = self.rows, self.rows.dtype
        count = product(
            tf.cast(visible, dtype), tf.cast(~self.is_finite, dtype), self.is_transposed
        )
        rest = tf.constant(math.nan, count.dtype)
        if self.keeps_infinities:
            most = tf.constant(dtype.max, dtype)
            signs = tf.cast(rows > most, dtype) - tf.cast(rows < -most, dtype)
            balance = product(tf.cast(self.pairs > 0, dtype), signs, self.is_transposed)
            rest = tf.where(tf.equal(tf.abs(balance), count), balance * math.inf, rest)
        return tf.stop_gradient(tf.cast(tf.where(count > 0, rest, tf.zeros([], rest.dtype)), dtype))

    def gradients(self, grad: tf.Tensor, visible: tf.Tensor) -> list[tf.Tensor]:
        rows, pairs, visible = map(_in_this_graph, (self.rows, self.pairs, visible))
        sides = (rows, grad) if self.is_transposed else (grad, rows)
        return [
            tf.cast(dots(*sides, visible, may_round=True), pairs.dtype),
            *_summed([_Sum(pairs, grad, not self.is_transposed)], visible),
        ]


def _head_by_head(sums: list[_Sum], visible: tf.Tensor) -> list[tf.Tensor]:
    """Completes the sums in one loop, which has no trip if all rows are finite."""
    sums = [
        s._replace(pairs=tf.stop_gradient(s.pairs), rows=tf.stop_gradient(s.rows)) for s in sums
    ]
    is_clean = tf.reduce_all([tf.reduce_all(each.is_finite, [2, 3]) for each in sums], 0)
    marks = tf.cast(~tf.reshape(is_clean, [-1]), tf.int32)
    count, heads = tf.reduce_sum(marks), tf.maximum(tf.shape(is_clean)[1], 1)
    # XLA refuses an index into an empty tensor, even in a loop that never runs.
    sides = [_shapes.bound(side) for each in sums[0][:2] for side in _shapes.sides_of(each)]
    once = tf.ones([tf.reduce_min([*sides, 1]), 1], tf.int32)

    def body(trip: tf.Tensor, results: list[tf.Tensor]) -> Any:
        number = tf.reduce_sum(tf.cast(tf.cumsum(marks) <= trip, tf.int32))
        index = once * tf.stack([number // heads, number % heads])
        seen = tf.gather_nd(visible, tf.minimum(index, tf.shape(visible)[:2] - 1))
        parts = (
            s._replace(pairs=tf.gather_nd(s.pairs, index), rows=tf.gather_nd(s.rows, index))
            for s in sums
        )
        return trip + 1, [
            _shapes.like(tf.tensor_scatter_nd_add(whole, index, part.of_the_others(seen)), whole)
            for whole, part in zip(results, parts, strict=True)
        ]

    start = tf.constant(0), [each.of_finite_rows() for each in sums]
    return list(tf.while_loop(lambda trip, _: trip < count, body, start)[1])


def _evaluated(sums: list[_Sum], visible: tf.Tensor) -> list[tf.Tensor]:
    is_compiled = (
        _tf_private.is_tracing_for_xla() and not _tf_private.is_tracing_for_vectorized_map()
    )
    # Forward mode in a graph follows the ops themselves, and not their custom gradient.
    if is_compiled and not _tf_private.have_tangents([x for each in sums for x in each[:2]]):
        return _head_by_head(sums, visible)
    return [each.of_finite_rows() + each.of_the_others(visible) for each in sums]


def _summed(sums: list[_Sum], visible: tf.Tensor) -> list[tf.Tensor]:
    """The sums, with their gradients."""

    @tf.custom_gradient
    def forward(*operands: tf.Tensor) -> tuple[list[tf.Tensor], Callable[..., Any]]:
        own = [
            s._replace(pairs=operands[2 * i], rows=operands[2 * i + 1]) for i, s in enumerate(sums)
        ]
        results = _evaluated(own, visible)

        def backward(*grads: tf.Tensor | None) -> list[tf.Tensor]:
            found = []
            for each, result, given in zip(own, results, grads, strict=True):
                found += each.gradients(tf.zeros_like(result) if given is None else given, visible)
            return found

        return results, backward

    return list(forward(*(x for each in sums for x in each[:2])))


def dots(
    queries: tf.Tensor, keys: tf.Tensor, visible: tf.Tensor, may_round: bool = False
) -> tf.Tensor:
    """The `product` `queries @ keys.T`. The caller must select the visible pairs from it."""

    @tf.custom_gradient
    def forward(queries: tf.Tensor, keys: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        def backward(grad: tf.Tensor) -> list[tf.Tensor]:
            grad = tf.cast(grad, keys.dtype)
            own, theirs, seen = map(_in_this_graph, (queries, keys, visible))
            return _summed([_Sum(grad, theirs, False), _Sum(grad, own, True)], seen)

        return product(queries, keys, transpose_b=True, may_round=may_round), backward

    return forward(queries, keys)


def weighted_sums(weights: tf.Tensor, values: tf.Tensor, visible: tf.Tensor) -> tf.Tensor:
    """`weights @ values`, for weights that are 0 at hidden pairs."""
    return _summed([_Sum(weights, values, False, keeps_infinities=True)], visible)[0]
