"""The cross-entropy on stock ops under XLA: all classes, and a block of scored rows at a time.

All shapes are static. Only the number of blocks that the loop visits depends on the data.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_where._core import _division, _shapes, _tf_private
from tf_where._reductions.matmul import wide_dtype
from tf_where._rows import late_results
from tf_where._rows.logits import LossOptions, Summary

# Each block reads the whole kernel and adds to its gradient, which favours few blocks. The memory
# and the unused end of the last block favour many. So their number grows as the root of the rows':
# it doubles at each of these. 2,048 rows make 8 blocks, and 16,384 make 32.
_DOUBLINGS = [64 * 4**power for power in range(9)]
# Tensor cores take sides that are multiples of this.
_ROW_MULTIPLE = 8
# The greatest gradient of a logit is scaled to this for float16, so that small ones survive.
_FLOAT16_PEAK = 2.0**14


class _Blocks:
    """The scored rows, moved to the front and cut into blocks."""

    def __init__(self, where: tf.Tensor) -> None:
        rows = tf.cast(_shapes.bound(_shapes.dim(where, 0)), tf.int32)
        self._most = _division.doubled_for_each(rows >= _DOUBLINGS)
        self._size = size = -(-tf.maximum(rows, 1) // (self._most * _ROW_MULTIPLE)) * _ROW_MULTIPLE
        ones = tf.cast(where[:, 0], tf.int32)
        self._count = -(-tf.reduce_sum(ones) // size)
        # Where each scored row goes, and for each place its row plus one, or 0 if it has none.
        self._places = tf.cumsum(ones, exclusive=True) * ones
        numbers = tf.cumsum(tf.ones_like(ones)) * ones
        table = tf.scatter_nd(self._places[:, None], numbers, [self._most * size])
        self._table = tf.reshape(table, [self._most, size])

    def loop(
        self,
        step: Callable[..., Any],
        inputs: list[tf.Tensor],
        likes: list[tf.Tensor],
        totals: list[tf.Tensor],
    ) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
        """Runs `step(is_real, *blocks of inputs)`, which gives results for its rows, and terms.

        Each result has the width and dtype of one of `likes`, and the terms are added to `totals`.
        Returns the results for all rows, with any value for one that is not scored, and the totals.
        """
        # Row 0 is now the zeros that fill the end of the last block.
        inputs = [tf.pad(each, [[1, 0], [0, 0]]) for each in inputs]

        def body(index: tf.Tensor, wholes: list[tf.Tensor], totals: list[tf.Tensor]) -> Any:
            numbers = tf.gather(self._table, index)
            results, terms = step(numbers[:, None] > 0, *(tf.gather(x, numbers) for x in inputs))
            wholes = [_written(a, index, b) for a, b in zip(wholes, results, strict=True)]
            totals = [_shapes.like(a + b, a) for a, b in zip(totals, terms, strict=False)]
            return index + 1, wholes, totals

        blanks = [tf.zeros([self._most, self._size, tf.shape(x)[1]], x.dtype) for x in likes]
        _, wholes, totals = tf.while_loop(
            lambda index, *_: index < self._count,
            body,
            (tf.constant(0), blanks, totals),
            maximum_iterations=self._most,
        )
        return [tf.gather(_shapes.merge_leading(x, 2), self._places) for x in wholes], totals


def _written(whole: tf.Tensor, index: tf.Tensor, block: tf.Tensor) -> tf.Tensor:
    """`whole[index] = block`. A scatter refuses an index if the rows have no elements."""
    once = tf.minimum(tf.cast(_shapes.bound(_shapes.dim(block, 1)), tf.int32), 1)
    written = tf.tensor_scatter_nd_update(whole, tf.fill([once, 1], index), block[None][:once])
    return _shapes.like(written, whole)


def _float16_scale(grad: tf.Tensor) -> tf.Tensor:
    """The factor that takes the greatest finite magnitude to `_FLOAT16_PEAK`."""
    greatest = tf.reduce_max(tf.where(tf.math.is_finite(grad), tf.abs(grad), 0.0))
    least = 2 * _FLOAT16_PEAK / tf.float32.max
    return tf.stop_gradient(_FLOAT16_PEAK / tf.maximum(greatest, least))


def summarize(
    head: LossOptions, x: tf.Tensor, weights: list[tf.Tensor], labels: tf.Tensor, where: tf.Tensor
) -> Summary:
    """For a matrix `x`, the kernel and any bias, and columns of int32 labels and of bools.

    The caller must make the results of the other rows 0, and their gradients too.
    """
    zeros = tf.zeros_like(labels, wide_dtype(x.dtype))
    columns = [zeros, labels, zeros, zeros]

    def values(x: tf.Tensor, *weights: tf.Tensor) -> list[tf.Tensor]:
        def step(_: tf.Tensor, x: tf.Tensor, labels: tf.Tensor) -> Any:
            return head.summary(head.logits(x, *weights), labels), []

        return _Blocks(where).loop(step, [x, labels], columns, [])[0]

    def values_and_gradients(grad: tf.Tensor, x: tf.Tensor, *weights: tf.Tensor) -> Any:
        scale = _float16_scale(grad) if x.dtype == tf.float16 else 1

        def step(is_real: tf.Tensor, x: tf.Tensor, labels: tf.Tensor, grad: tf.Tensor) -> Any:
            logits = head.logits(x, *weights)
            found, classes = head.summary(logits, labels), tf.shape(logits)[1]
            inner = tf.exp(logits - found.greatest) * (grad * tf.exp(-found.log_sum))
            inner -= head.target(tf.equal(labels, tf.range(classes)), grad, classes)
            inner = tf.where(is_real, head.before_the_cap(inner, logits), tf.zeros([], grad.dtype))
            for_x, *for_weights = head.gradients(inner, x, weights[0])
            return [*found, tf.cast(for_x / scale, x.dtype)], for_weights

        # In the gradient of an outer loop, XLA would not know the sizes of the forward blocks.
        blocks = _Blocks(where)
        starts = [tf.zeros_like(each, grad.dtype) for each in weights]
        (*found, for_x), totals = blocks.loop(
            step, [x, labels, grad * scale], [*columns, x], starts
        )
        for_weights = (tf.cast(a / scale, b.dtype) for a, b in zip(totals, weights, strict=True))
        return found, [_shapes.like(for_x, x), *for_weights]

    # A tape must keep no block, so the values are computed outside its sight.
    found = values(*map(tf.stop_gradient, [x, *weights]))

    @tf.custom_gradient
    def with_gradient(*inputs: tf.Tensor) -> Any:
        def gradient(grad: tf.Tensor | None, *_: tf.Tensor | None) -> list[tf.Tensor]:
            grad = zeros if grad is None else tf.convert_to_tensor(grad)
            is_late = late_results.free_from(early[0].op, grad, labels)
            late, gradients = values_and_gradients(grad, *inputs)
            for old, new in zip(early, late, strict=True) if is_late else ():
                _tf_private.reroute(old.consumers(), old, _shapes.like(new, old))
            return list(gradients)

        return [_shapes.like(tf.identity(each), labels) for each in found], gradient

    early = with_gradient(x, *weights)
    # Readers that come after the gradient go through these too.
    return Summary(*map(tf.identity, early))
