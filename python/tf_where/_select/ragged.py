"""Ragged tensors, by way of their flat values."""

import functools
from collections.abc import Callable

import tensorflow as tf

from tf_where._core import _operands, _tf_private
from tf_where._core._literals import Literal, classify
from tf_where._core._types import TensorLike


def to_operand(function: str, argument: str, value: TensorLike) -> tf.Tensor:
    """`_operands.to_tensor`, for a function that also takes a ragged tensor."""
    operand = classify(value, function, argument)
    return _operands.to_tensor(function, argument, value) if type(operand) is Literal else operand


def any_ragged(*operands: tf.Tensor) -> bool:
    """Whether one of the operands is ragged."""
    return tf.RaggedTensor in map(type, operands)


def _have_the_same_rows(a: tf.Tensor, b: tf.Tensor) -> bool:
    """Whether that is certain without an op, as it is for `x` and `x > 0`."""
    if not (type(a) is type(b) is tf.RaggedTensor and a.ragged_rank == b.ragged_rank):
        return False
    pairs = zip(a.nested_row_splits, b.nested_row_splits, strict=True)
    return (
        a.shape.rank is not None and a.shape.rank == b.shape.rank and all(p is q for p, q in pairs)
    )


def _broadcast(operands: list[tf.Tensor]) -> list[tf.RaggedTensor]:
    if all(_have_the_same_rows(operands[0], each) for each in operands):
        return operands
    if (broadcast := _tf_private.broadcast_ragged(operands)) is not None:
        return broadcast
    everywhere = functools.reduce(tf.logical_and, (tf.ones_like(t, tf.bool) for t in operands))
    return [tf.where(everywhere, each, each) for each in operands]


def flatten(
    operands: list[tf.Tensor],
) -> tuple[list[tf.Tensor], Callable[[tf.Tensor], tf.Tensor]]:
    """Dense tensors that broadcast as the operands do, and what gives a result their rows."""
    if not any_ragged(*operands):
        return operands, lambda result: result
    # A scalar broadcasts against the flat values as it is.
    shaped = [i for i, each in enumerate(operands) if each.shape.rank != 0]
    broadcast = _broadcast([operands[i] for i in shaped])
    flat = {i: each.flat_values for i, each in zip(shaped, broadcast, strict=True)}
    return [flat.get(i, each) for i, each in enumerate(operands)], broadcast[0].with_flat_values


def select(
    dense_select: Callable[..., tf.Tensor],
    condition: tf.Tensor,
    x: tf.Tensor,
    y: tf.Tensor,
    leading: bool,
) -> tf.Tensor:
    """Broadcasts the operands to one ragged shape, and selects among the flat values."""
    if leading:
        ranks = [each.shape.rank for each in (condition, x, y)]
        if None in ranks or ranks[0] > max(ranks[1:]):
            raise ValueError(
                f"batch_select: condition, x and y have the ranks {ranks}. With ragged tensors all "
                "must be known, and the condition's may not be the highest. Use where_v2."
            )
        for axis in range(ranks[0], max(ranks[1:])):
            condition = tf.expand_dims(condition, axis)
    flat, with_rows = flatten([condition, x, y])
    return with_rows(dense_select(*flat, False, None))
