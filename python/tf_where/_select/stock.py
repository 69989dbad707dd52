"""Select on stock ops. Where `tf.where` is right, that is all that this emits."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_where._core import _checks, _dtypes, _shapes, _tf_private
from tf_where._core._bits import move_exactly
from tf_where._core._types import Shape
from tf_where._truth.stock import plain_bools

# The most dimensions that the stock kernel broadcasts.
_MAX_STOCK_RANK = 8
# What a higher or unknown rank keeps. It leaves room for the dimensions of `tf.vectorized_map`.
_KEPT_RANK = 5


def _broadcast(a: tf.TensorShape, b: tf.TensorShape) -> tf.TensorShape:
    # TensorFlow's function takes half as long as a small eager select.
    return a if b.rank == 0 or a == b else tf.broadcast_static_shape(a, b)


def _static_shape(
    condition: tf.Tensor, x: tf.Tensor, y: tf.Tensor, leading: bool
) -> tf.TensorShape:
    """The result's shape as far as it is known. Fails if there can be none."""

    def shapes() -> str:
        return f"the shapes of condition {condition.shape}, x {x.shape} and y {y.shape}"

    aligned = condition.shape
    try:
        values = _broadcast(x.shape, y.shape)
        if leading and values.rank is not None:
            rank = values.rank if aligned.rank is None else aligned.rank
            aligned = aligned.with_rank(rank).concatenate([1] * (values.rank - rank))
        shape = _broadcast(aligned, values)
    except ValueError:
        function, side = ("batch_select", "first") if leading else ("where_v2", "last")
        _checks.fail(
            f"{function}: {shapes()} do not broadcast. The condition lines up with the {side} "
            "dimensions of x and y, and each pair of sizes must be equal or hold a 1."
        )
    if leading and shape.rank != values.rank:
        _checks.fail(
            f"batch_select: {shapes()} do not fit: the condition has more dimensions than x and y. "
            "To broadcast x and y to the condition, use where_v2."
        )
    return shape


def _select_any_rank(condition: tf.Tensor, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """Tiles all but the last dimensions, and makes them one. At low ranks that only reshapes."""
    shapes = [tf.shape(each, out_type=tf.int64) for each in (condition, x, y)]
    shape = tf.broadcast_dynamic_shape(shapes[0], tf.broadcast_dynamic_shape(*shapes[1:]))
    rank = tf.maximum(tf.size(shape, tf.int32), _KEPT_RANK)
    first = shape[: rank - _KEPT_RANK]

    def fold(tensor: tf.Tensor, own: tf.Tensor) -> tf.Tensor:
        own = tf.concat([tf.ones([rank - tf.size(own, tf.int32)], tf.int64), own], 0)
        repeats = tf.where(tf.equal(own[:-_KEPT_RANK], 1), first, tf.ones_like(first))
        repeats = tf.concat([repeats, tf.ones([_KEPT_RANK], tf.int64)], 0)
        tiled = tf.tile(tf.reshape(tensor, own), repeats)
        return tf.reshape(tiled, tf.concat([[tf.reduce_prod(first)], own[-_KEPT_RANK:]], 0))

    return tf.reshape(tf.where(*map(fold, (condition, x, y), shapes)), shape)


def _select_by_gather(condition: tf.Tensor, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """For the dtypes that the stock kernel lacks: selects positions, then fetches the values."""
    x_size, y_size = (tf.size(each, tf.int64) for each in (x, y))
    sources = _select_trailing(
        condition,
        tf.reshape(tf.range(x_size), _shapes.shape_of(x)),
        tf.reshape(tf.range(y_size) + x_size, _shapes.shape_of(y)),
    )
    return tf.gather(tf.concat([tf.reshape(x, [-1]), tf.reshape(y, [-1])], 0), sources)


def _select_trailing(
    condition: tf.Tensor, x: tf.Tensor, y: tf.Tensor, name: str | None = None
) -> tf.Tensor:
    in_xla = _tf_private.is_tracing_for_xla()
    if (x.dtype.is_quantized or x.dtype in _dtypes.FLOAT8) and not in_xla:
        return tf.identity(_select_by_gather(condition, x, y), name=name)
    ranks = [each.shape.rank for each in (condition, x, y)]
    if None in ranks or max(ranks) > _MAX_STOCK_RANK:
        return tf.identity(_select_any_rank(condition, x, y), name=name)
    return tf.where(condition, x, y, name=name)


def _with_float32_sums(condition: tf.Tensor, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """A select whose gradient sums in float32. A stock float16 sum of ones stalls at 2048."""

    def forward(x: tf.Tensor, y: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        shapes = [_shapes.shape_of(x), _shapes.shape_of(y)]

        def backward(grad: tf.Tensor) -> list[tf.Tensor | None]:
            return select_grad(condition, tf.convert_to_tensor(grad), shapes, [True, True], False)

        return _select_trailing(condition, x, y), backward

    return tf.custom_gradient(forward)(x, y)


def select(
    condition: tf.Tensor, x: tf.Tensor, y: tf.Tensor, leading: bool, name: str | None = None
) -> tf.Tensor:
    """`batch_select` if `leading`, else `where_v2`."""
    # Under XLA and on a GPU, `tf.where` reads only the lowest bit of a bool.
    if x.dtype == tf.bool:
        x, y = plain_bools(x), plain_bools(y)
    return select_plain(plain_bools(condition), x, y, leading, name)


def select_plain(
    condition: tf.Tensor, x: tf.Tensor, y: tf.Tensor, leading: bool, name: str | None = None
) -> tf.Tensor:
    """`select`, for bools whose bytes are known to be 0 or 1."""
    shape = _static_shape(condition, x, y, leading)
    if leading:
        rank = _shapes.max_rank(_shapes.rank_of(x), _shapes.rank_of(y))
        condition = _shapes.align_leading(condition, rank)
    # `tf.reduce_sum` widens bfloat16 by itself.
    if x.dtype == tf.float16 and not (shape.is_fully_defined() and x.shape == y.shape == shape):
        result = tf.identity(_with_float32_sums(condition, x, y), name=name)
    else:
        result = move_exactly(lambda x, y: _select_trailing(condition, x, y, name), x, y)
    if not tf.executing_eagerly():
        result.set_shape(shape)
    return result


def select_grad(
    condition: tf.Tensor, grad: tf.Tensor, shapes: list[Shape], needed: list[bool], leading: bool
) -> list[tf.Tensor | None]:
    """The gradients for an x and a y of the given `shapes`; None for one that is not `needed`."""
    condition = plain_bools(condition)
    if leading:
        condition = _shapes.align_leading(condition, _shapes.rank_of(grad))
    wide = tf.cast(grad, tf.float32) if grad.dtype in _dtypes.HALF else grad
    zero = tf.zeros([], wide.dtype)

    def total(shape: Shape, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        axes, _ = tf.raw_ops.BroadcastGradientArgs(s0=shape, s1=_shapes.shape_of(grad))
        sums = tf.reduce_sum(_select_trailing(condition, x, y), axes, keepdims=True)
        return tf.cast(_shapes.reshape(sums, shape), grad.dtype)

    return [
        total(shapes[0], wide, zero) if needed[0] else None,
        total(shapes[1], zero, wide) if needed[1] else None,
    ]


def select_first(
    conditions: list[tf.Tensor],
    choices: list[tf.Tensor],
    default: tf.Tensor,
    name: str | None = None,
) -> tf.Tensor:
    """The choice of the first condition that holds."""
    operands = [*conditions, *choices, default]
    try:
        known = [each.shape for each in operands if each.shape.rank is not None]
        functools.reduce(tf.broadcast_static_shape, known, tf.TensorShape([]))
    except ValueError:
        shapes = [", ".join(str(each.shape) for each in part) for part in (conditions, choices)]
        _checks.fail(
            f"select: the shapes of the conditions {shapes[0]}, the choices {shapes[1]} and the "
            f"default {default.shape} do not broadcast. They line up at their last dimensions, "
            "where sizes must be equal or 1."
        )
    for index in reversed(range(len(conditions))):
        default = select(conditions[index], choices[index], default, False, None if index else name)
    return default
