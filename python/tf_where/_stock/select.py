"""Select on stock ops. Where `tf.where` is right, that is all that this emits."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_where import _dtypes, _shapes
from tf_where._stock import checks

# The most dimensions that the stock kernel broadcasts.
_MAX_STOCK_RANK = 8


def _static_shape(
    condition: tf.Tensor, x: tf.Tensor, y: tf.Tensor, leading: bool
) -> tf.TensorShape:
    """The result's shape as far as it is known. Fails if there can be none."""
    shapes = f"the shapes of condition {condition.shape}, x {x.shape} and y {y.shape}"
    aligned = condition.shape
    try:
        values = tf.broadcast_static_shape(x.shape, y.shape)
        if leading and values.rank is not None:
            rank = values.rank if aligned.rank is None else aligned.rank
            aligned = aligned.with_rank(rank).concatenate([1] * (values.rank - rank))
        shape = tf.broadcast_static_shape(aligned, values)
    except ValueError:
        function, side = ("batch_select", "first") if leading else ("where_v2", "last")
        checks.fail(
            f"{function}: {shapes} do not broadcast. The condition lines up with the {side} "
            "dimensions of x and y, and each pair of sizes must be equal or hold a 1."
        )
    if leading and shape.rank != values.rank:
        checks.fail(
            f"batch_select: {shapes} do not fit: the condition has more dimensions than x and y. "
            "To broadcast x and y to the condition, use where_v2."
        )
    return shape


def _select_by_gather(condition: tf.Tensor, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """For the ranks and dtypes that the stock kernel lacks. Only `tf.tile` takes any rank."""
    shapes = [tf.shape(each, out_type=tf.int64) for each in (condition, x, y)]
    shape = tf.broadcast_dynamic_shape(shapes[0], tf.broadcast_dynamic_shape(*shapes[1:]))

    def spread(tensor: tf.Tensor, own: tf.Tensor) -> tf.Tensor:
        own = tf.concat([tf.ones([tf.size(shape) - tf.size(own)], tf.int64), own], 0)
        repeats = tf.where(tf.equal(own, 1), shape, tf.ones_like(shape))
        return tf.reshape(tf.tile(tf.reshape(tensor, own), repeats), [-1])

    x_size, y_size = (tf.reduce_prod(own) for own in shapes[1:])
    sources = tf.where(
        spread(condition, shapes[0]),
        spread(tf.range(x_size), shapes[1]),
        spread(tf.range(y_size) + x_size, shapes[2]),
    )
    values = tf.concat([tf.reshape(x, [-1]), tf.reshape(y, [-1])], 0)
    return tf.reshape(tf.gather(values, sources), shape)


def _select_trailing(
    condition: tf.Tensor, x: tf.Tensor, y: tf.Tensor, name: str | None = None
) -> tf.Tensor:
    rank = _shapes.max_rank(*map(_shapes.rank_of, (condition, x, y)))
    if x.dtype.is_quantized or x.dtype in _dtypes.FLOAT8:
        result = _select_by_gather(condition, x, y)
    elif not isinstance(rank, int):
        result = tf.cond(
            rank <= _MAX_STOCK_RANK,
            lambda: tf.where(condition, x, y),
            lambda: _select_by_gather(condition, x, y),
        )
    elif rank > _MAX_STOCK_RANK:
        result = _select_by_gather(condition, x, y)
    else:
        return tf.where(condition, x, y, name=name)
    return tf.identity(result, name=name)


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
    shape = _static_shape(condition, x, y, leading)
    if leading:
        rank = _shapes.max_rank(_shapes.rank_of(x), _shapes.rank_of(y))
        condition = _shapes.align_leading(condition, rank)
    has_sums = not (shape.is_fully_defined() and x.shape == y.shape == shape)
    # `tf.reduce_sum` widens bfloat16 by itself, but the gradient of a gather does not.
    is_plain = shape.rank is not None and shape.rank <= _MAX_STOCK_RANK
    if has_sums and (x.dtype == tf.float16 or (x.dtype == tf.bfloat16 and not is_plain)):
        result = tf.identity(_with_float32_sums(condition, x, y), name=name)
    else:
        result = _select_trailing(condition, x, y, name)
    result.set_shape(shape)
    return result


def select_grad(
    condition: tf.Tensor, grad: tf.Tensor, shapes: list[Any], needed: list[bool], leading: bool
) -> list[tf.Tensor | None]:
    """The gradients for an x and a y of the given `shapes`; None for one that is not `needed`."""
    if leading:
        condition = _shapes.align_leading(condition, _shapes.rank_of(grad))
    wide = tf.cast(grad, tf.float32) if grad.dtype in _dtypes.HALF else grad
    zero = tf.zeros([], wide.dtype)

    def total(shape: Any, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        axes, _ = tf.raw_ops.BroadcastGradientArgs(s0=shape, s1=_shapes.shape_of(grad))
        sums = tf.reduce_sum(_select_trailing(condition, x, y), axes, keepdims=True)
        return tf.cast(tf.reshape(sums, shape), grad.dtype)

    return [
        total(shapes[0], wide, zero) if needed[0] else None,
        total(shapes[1], zero, wide) if needed[1] else None,
    ]
