"""`select`, `batch_select`, and the select that `where_v2` is."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_where._core import _arguments, _operands, _public
from tf_where._core._tf_private import EagerTensor
from tf_where._core._types import TensorLike
from tf_where._select import native, ragged
from tf_where._truth.api import to_condition


def select_one(condition: Any, x: Any, y: Any, leading: bool, name: str | None) -> tf.Tensor:
    """`batch_select` if `leading`, else `where_v2` with all three operands."""
    is_eager = type(condition) is type(x) is type(y) is EagerTensor
    if is_eager and condition.dtype is tf.bool and (dtype := x.dtype) is y.dtype:
        return native.select.on(dtype)(condition, x, y, leading, name)  # Nothing to convert.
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
    return select_one(condition, x, y, True, name)


@_public.function
def select(
    condlist: Sequence[TensorLike] | TensorLike,
    choicelist: Sequence[TensorLike] | TensorLike,
    default: TensorLike = 0,
    name: str | None = None,
) -> tf.Tensor:
    """`np.select(condlist, choicelist, default)`: the choice of the first condition that holds.

    Everything broadcasts, and the dtype follows the rules of `where_v2`. All choices are computed
    before the call. To compute each only where it is chosen, use `piecewise`.

    Args:
        condlist: One or more conditions, each as in `where_v2`. A tensor counts as its rows.
        choicelist: The values for each condition, each as `x` in `where_v2`.
        default: The values for where no condition holds.
        name: A name for the op.

    Returns:
        A tensor of the broadcast shape, ragged if an argument is.

    Raises:
        ValueError: If the lists are empty or differ in length. Otherwise as in `where_v2`.

    Example:
        >>> x = tf.constant([-2.0, 0.5, 3.0])
        >>> tw.select([x < 0, x < 1], [-x, x * x], default=1).numpy().tolist()
        [2.0, 0.25, 1.0]
    """
    conditions = _arguments.to_list("select", "condlist", condlist)
    choices = _arguments.to_list("select", "choicelist", choicelist)
    if len(conditions) != len(choices) or not conditions:
        raise ValueError(
            f"select: condlist has {len(conditions)} entries and choicelist has {len(choices)}. "
            "Pass one or more conditions, and a choice for each."
        )
    conditions = [
        to_condition("select", f"condlist[{index}]", each) for index, each in enumerate(conditions)
    ]
    named = {f"choicelist[{index}]": each for index, each in enumerate(choices)}
    *choices, result = _operands.to_common_dtype("select", named | {"default": default})
    if not ragged.any_ragged(*conditions, *choices, result):
        return native.select_first.on(result.dtype)(conditions, choices, result, name)
    with tf.name_scope(name or "select"):
        for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
            result = select_one(condition, choice, result, False, None)
        return result
