"""`where_v2` and `batch_select`."""

from typing import Any

import tensorflow as tf

from tf_where import _backend, _masks, _operands, _ragged, _tf_private


def _select(condition: Any, x: Any, y: Any, leading: bool, name: str | None) -> Any:
    function = "batch_select" if leading else "where_v2"
    condition = _operands.to_condition(function, "condition", condition)
    x, y = _operands.to_values(function, x, y)
    select = _backend.forms(x.dtype).select
    if _ragged.any_ragged(condition, x, y):
        with tf.name_scope(name or function):
            return _ragged.select(select, condition, x, y, leading)
    return select(condition, x, y, leading, name)


@_tf_private.skip_autograph
def where_v2(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Any:
    """`np.where(condition, x, y)`: takes `x` where the condition holds, and `y` elsewhere.

    All three broadcast, at any rank. A Python or NumPy value takes the dtype of the tensor beside
    it. With neither `x` nor `y`, it is `argwhere(condition)`.

    Args:
        condition: Bools or numbers. Nonzero is true, NaN included.
        x: A tensor, variable, ragged tensor, NumPy array, list or scalar.
        y: The same.
        name: A name for the op.

    Returns:
        A tensor of the broadcast shape, ragged if an argument is.

    Raises:
        TypeError: If `x` and `y` have no common dtype.
        OverflowError: If an integer does not fit the result's dtype.
        ValueError: If only one of `x` and `y` is given, or, while tracing, if the shapes do not
            broadcast. A kernel raises `tf.errors.InvalidArgumentError` for the latter.

    Example:
        >>> tw.where_v2([True, False], tf.constant([[1.0, 2.0], [3.0, 4.0]]), 0).numpy()
        array([[1., 0.],
               [3., 0.]], dtype=float32)
    """
    if x is None and y is None:
        return _masks.argwhere(
            _operands.to_condition("where_v2", "condition", condition), name=name
        )
    if x is None or y is None:
        missing = "x" if x is None else "y"
        raise ValueError(f"where_v2: {missing} is None. Pass both x and y, or neither.")
    return _select(condition, x, y, False, name)


@_tf_private.skip_autograph
def batch_select(condition: Any, x: Any, y: Any, name: str | None = None) -> Any:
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
    return _select(condition, x, y, True, name)
