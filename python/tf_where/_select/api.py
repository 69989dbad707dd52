"""`batch_select`, and the select that `where_v2` is."""

import tensorflow as tf

from tf_where._core import _operands, _public
from tf_where._core._types import TensorLike
from tf_where._select import native, ragged
from tf_where._truth.api import to_condition


def select(
    condition: TensorLike, x: TensorLike, y: TensorLike, leading: bool, name: str | None
) -> tf.Tensor:
    """`batch_select` if `leading`, else `where_v2` with all three operands."""
    function = "batch_select" if leading else "where_v2"
    condition = to_condition(function, "condition", condition)
    x, y = _operands.to_values(function, x, y)
    dense = native.select.on(x.dtype)
    if ragged.any_ragged(condition, x, y):
        with tf.name_scope(name or function):
            return ragged.select(dense, condition, x, y, leading)
    return dense(condition, x, y, leading, name)


@_public.function
def batch_select(
    condition: TensorLike, x: TensorLike, y: TensorLike, name: str | None = None
) -> tf.Tensor:
    """`where_v2(condition[..., None, ...], x, y)`: a select along the leading dimensions.

    A vector picks rows, and a `[batch, time]` mask picks from `[batch, time, depth]` values.

    Args:
        condition: Bools or numbers, with no more dimensions than the broadcast of `x` and `y`.
        x: As in `where_v2`.
        y: As in `where_v2`.
        name: A name for the op.

    Returns:
        A tensor with the rank of the broadcast of `x` and `y`.

    Raises:
        TypeError, OverflowError, ValueError: As in `where_v2`.

    Example:
        >>> tw.batch_select([True, False], tf.constant([[1.0, 2.0], [3.0, 4.0]]), 0).numpy()
        array([[1., 2.],
               [0., 0.]], dtype=float32)
    """
    return select(condition, x, y, True, name)
