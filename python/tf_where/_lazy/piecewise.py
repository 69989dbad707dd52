"""`piecewise`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_where._core import _checks, _operands, _public, _shapes
from tf_where._core._types import TensorLike
from tf_where._lazy.apply_where import branch
from tf_where._lazy.callbacks import Callback
from tf_where._select import ragged
from tf_where._truth.api import to_condition
from tf_where._where import where_v2

_NAME = "piecewise"


def _spells_one_condition(value: Any, rank: int) -> bool:
    """Whether `value` is plain numbers in `rank` levels of lists."""
    if rank == 0:
        return isinstance(value, int | float | np.generic)
    is_level = isinstance(value, list | tuple) and len(value) > 0
    return is_level and all(_spells_one_condition(each, rank - 1) for each in value)


def _to_conditions(condlist: Any, x: tf.Tensor) -> list[tf.Tensor]:
    """A bool tensor for each condition."""
    rank = x.shape.rank
    is_list = isinstance(condlist, list | tuple)
    if is_list and not _spells_one_condition(condlist, 1 if rank is None else rank):
        return [to_condition(_NAME, f"condlist[{i}]", each) for i, each in enumerate(condlist)]
    condition = to_condition(_NAME, "condlist", condlist)
    is_stack = rank is not None and condition.shape.rank == rank + 1
    if is_stack and not ragged.any_ragged(condition) and condition.shape[0] is not None:
        return list(tf.unstack(condition))
    return [condition]


def _check_rank(index: int, condition: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """NumPy lines up a lower rank with the first dimensions, and broadcasting with the last."""
    message = (
        f"{_NAME}: condlist[{index}] has shape {condition.shape}, and x has shape {x.shape}. Pass "
        "a condition with the rank of x, or a scalar."
    )
    own, rank = _shapes.rank_of(condition), _shapes.rank_of(x)
    if ragged.any_ragged(condition, x) and not _shapes.is_known([own, rank]):
        raise ValueError(f"{message} With a ragged tensor, both ranks must be known.")
    return _checks.ensure(
        _shapes.are_equal(own, 0) | _shapes.are_equal(own, rank), message, condition
    )


def _winners(conditions: list[tf.Tensor], everywhere: tf.Tensor) -> list[tf.Tensor]:
    """For each condition, where it is the last that holds. Then where none does."""
    winners, is_open = [], everywhere
    for condition in reversed(conditions):
        winners.append(where_v2(condition, is_open, False))
        is_open = where_v2(condition, False, is_open)
    return [*reversed(winners), is_open]


def _piece(index: int, entry: Any, x: tf.Tensor, wins: tf.Tensor) -> tf.Tensor:
    """A scalar, or a vector that holds the entry's values where it wins."""
    argument = f"funclist[{index}]"
    if callable(entry):
        fn = Callback(_NAME, argument, entry, "the args of apply_where")
        return _operands.to_dtype(
            _NAME, f"the result of {fn.label}", branch(fn, [x], wins), x.dtype
        )
    constant = _operands.to_dtype(_NAME, argument, entry, x.dtype)
    message = (
        f"{_NAME}: {argument} has shape {constant.shape}. Pass a function or a scalar, or use "
        "select."
    )
    return _checks.ensure(_shapes.are_equal(_shapes.rank_of(constant), 0), message, constant)


@_public.function
def piecewise(
    x: TensorLike,
    condlist: TensorLike | Sequence[TensorLike],
    funclist: Sequence[Callable[[tf.Tensor], TensorLike] | TensorLike],
    name: str | None = None,
) -> tf.Tensor:
    """`np.piecewise(x, condlist, funclist)`: the last true condition picks an element's function.

    As in `apply_where`, a function sees only the elements for which it wins, so no NaN comes from
    the others, in the result or in its gradient.

    Args:
        x: A tensor, which may be ragged.
        condlist: A list of conditions, or a single one. Each holds bools or numbers, and is a
            scalar or has the rank of `x` and broadcasts to it.
        funclist: For each condition, a scalar or an elementwise function, which is as `then_fn` of
            `apply_where`. One more entry is for where no condition holds; without it, that is zero.
        name: A name for the ops.

    Returns:
        A tensor with the shape and dtype of `x`.

    Raises:
        ValueError: If the lengths of the lists do not fit, or a function returns the wrong shape.
        TypeError: If an entry gives another dtype than that of `x`. NumPy would cast it.

    Example:
        >>> x = tf.Variable([-4.0, 0.0, 4.0])
        >>> with tf.GradientTape() as tape:
        ...     y = tw.piecewise(x, [x < 0, x > 0], [tf.negative, tf.sqrt, 9])
        >>> y.numpy().tolist(), tape.gradient(y, x).numpy().tolist()
        ([4.0, 9.0, 2.0], [-1.0, 0.0, 0.25])
    """
    if not isinstance(funclist, list | tuple):
        raise TypeError(
            f"{_NAME}: funclist is {funclist!r:.60}. Pass a list of functions and scalars."
        )
    with tf.name_scope(name or _NAME):
        x = ragged.to_operand(_NAME, "x", x)
        conditions = _to_conditions(condlist, x)
        if not conditions or len(funclist) - len(conditions) not in (0, 1):
            raise ValueError(
                f"{_NAME}: condlist has length {len(conditions)}, and funclist has length "
                f"{len(funclist)}. Pass one condition or more, an entry of funclist for each, and "
                "at most one more as the default."
            )
        conditions = [_check_rank(i, each, x) for i, each in enumerate(conditions)]
        (x, *conditions), with_rows = ragged.flatten([x, *conditions])
        shape, sides = _shapes.shape_of(x), _shapes.sides_of(x)
        conditions = [
            _checks.aligned_to(sides, each, _NAME, f"condlist_{i}", "x")
            for i, each in enumerate(conditions)
        ]
        winners = [tf.reshape(each, [-1]) for each in _winners(conditions, _shapes.ones(shape))]
        flat, result = tf.reshape(x, [-1]), _operands.to_fill(_NAME, None, x.dtype)
        for index, (entry, wins) in enumerate(zip(funclist, winners, strict=False)):
            result = where_v2(wins, _piece(index, entry, flat, wins), result)
        return with_rows(_shapes.like(_shapes.reshape(result, shape), x))
