"""`apply_where`."""

import functools
from collections.abc import Callable

import tensorflow as tf

from tf_where._core import _checks, _operands, _public, _shapes
from tf_where._core._types import Nest, TensorLike
from tf_where._lazy import exact, probe, static
from tf_where._lazy.callbacks import Callback
from tf_where._masks.api import boolean_mask, boolean_unmask
from tf_where._select import ragged
from tf_where._truth.api import to_condition
from tf_where._where import where_v2

_NAME = "apply_where"


def _broadcast(tensors: list[tf.Tensor]) -> list[tf.Tensor]:
    shapes = [each.shape for each in tensors]
    if shapes[0].is_fully_defined() and all(shape == shapes[0] for shape in shapes):
        return tensors
    try:
        known = functools.reduce(tf.broadcast_static_shape, shapes)
    except ValueError:
        _checks.fail(
            f"{_NAME}: the shapes of condition and args, {', '.join(map(str, shapes))}, do not "
            "broadcast. Each pair of sizes must be equal or hold a 1."
        )
    if known.is_fully_defined():
        everywhere = tf.ones(known, tf.bool)
    else:
        # Not tf.broadcast_dynamic_shape, which under XLA gives bounds in place of sizes.
        parts = (_shapes.ones(_shapes.shape_of(each)) for each in tensors)
        everywhere = functools.reduce(lambda a, b: where_v2(a, b, True), parts)
        everywhere.set_shape(known)
    # Unlike tf.broadcast_to, a select takes any rank and dtype, and sums halves in float32.
    return [where_v2(everywhere, each, tf.stop_gradient(each)) for each in tensors]


def branch(fn: Callback, args: list[tf.Tensor], mask: tf.Tensor) -> Nest:
    """A vector that holds `fn`'s values where `mask` does, or a constant that `fn` returned."""
    constants = []

    def call(given: list[tf.Tensor]) -> tf.Tensor:
        result = fn(*given)
        if isinstance(result, int | float | complex):
            constants.append(result)
            return given[0]
        return fn.check_rows(result, given[0], is_elementwise=True)

    if probe.is_examining():
        values = call(args)
    elif static.is_needed(fn, call, args):
        values = static.call_on_selected(fn, call, args, mask)
    else:
        selected = [boolean_mask(each, mask) for each in args]
        values = boolean_unmask(exact.call(fn, call, selected), mask)
    return constants[0] if constants else values


@_public.function
def apply_where(
    condition: TensorLike,
    args: TensorLike | tuple[TensorLike, ...],
    then_fn: Callable[..., TensorLike],
    else_fn: Callable[..., TensorLike] | None = None,
    *,
    fill_value: TensorLike | None = None,
    name: str | None = None,
) -> tf.Tensor:
    """`where_v2(condition, then_fn(*args), else_fn(*args))`, with each function kept to its branch.

    No value or gradient from outside a function's branch reaches a result, so there is no NaN from
    an element that was not selected. Outside XLA and `tf.vectorized_map`, a function also does no
    work for such elements.

    Args:
        condition: Bools or numbers.
        args: A tensor, or a tuple of them, that broadcasts with `condition`. Any may be ragged.
        then_fn: An elementwise function. It gets a vector for each of `args`, and returns a vector
            of that length, or a Python number. It may capture scalar variables and tensors.
            One with a value for each element belongs in `args`.
        else_fn: The same, for where the condition is false.
        fill_value: The result where the condition is false, in place of `else_fn`. With neither,
            that is zero. It broadcasts with the rest, as in `where_v2`.
        name: A name for the ops.

    Returns:
        A tensor of the broadcast shape, in the dtype that the functions return. It is ragged if an
        argument is.

    Raises:
        ValueError: If a function returns the wrong shape or pairs its elements with a captured
            vector, or both `else_fn` and `fill_value` are given.
        TypeError: If the functions return different dtypes.

    Example:
        >>> x = tf.Variable([0.0, 2.0])
        >>> with tf.GradientTape() as tape:
        ...     y = tw.apply_where(x > 0, x, tf.math.log)
        >>> tape.gradient(y, x).numpy().tolist()
        [0.0, 0.5]
    """
    if else_fn is not None and fill_value is not None:
        raise ValueError(f"{_NAME}: both else_fn and fill_value are given. Pass one of them.")
    args = args if isinstance(args, tuple) else (args,)
    if not args:
        raise ValueError(f"{_NAME}: args is empty. Pass a tensor, or a tuple of them.")
    then = Callback(_NAME, "then_fn", then_fn, "args")
    otherwise = None if else_fn is None else Callback(_NAME, "else_fn", else_fn, "args")
    with tf.name_scope(name or _NAME):
        operands, with_rows = ragged.flatten(
            [
                to_condition(_NAME, "condition", condition),
                *(ragged.to_operand(_NAME, "args", each) for each in args),
            ]
        )
        dense_mask, *args = _broadcast(operands)
        mask = with_rows(dense_mask)
        flat_mask, *flat = (tf.reshape(each, [-1]) for each in (dense_mask, *args))

        def shaped(values: TensorLike) -> Nest:
            if not _shapes.is_tensor(values):
                return values
            values = _shapes.reshape(values, _shapes.shape_of(dense_mask))
            values.set_shape(dense_mask.shape)
            return with_rows(values)

        x = shaped(branch(then, flat, flat_mask))
        if otherwise is None:
            if not _shapes.is_tensor(x) or ragged.any_ragged(fill_value):
                return where_v2(mask, x, 0 if fill_value is None else fill_value)
            return where_v2(mask, x, _operands.to_fill(_NAME, fill_value, x.dtype))
        y = shaped(branch(otherwise, flat, where_v2(flat_mask, False, True)))
        if _shapes.is_tensor(x) and _shapes.is_tensor(y) and x.dtype != y.dtype:
            raise TypeError(
                f"{_NAME}: {then.label} returned {x.dtype.name}, but {otherwise.label} returned "
                f"{y.dtype.name}. Give them one dtype with tf.cast."
            )
        return where_v2(mask, x, y)
