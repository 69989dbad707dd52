"""`argwhere`, `nonzero`, `boolean_mask` and `boolean_unmask`."""

import functools
from collections.abc import Callable
from typing import Any, overload

import tensorflow as tf

from tf_where._core import _arguments, _lengths, _operands, _public, _shapes
from tf_where._core._types import Size, TensorLike
from tf_where._masks import layouts, native, padding
from tf_where._results import Padded
from tf_where._truth.api import to_condition, to_mask


def _finish(result: Padded, size: Size | None) -> Any:
    """What a function returns, with or without a size."""
    if not tf.executing_eagerly():
        _lengths.watch(*(tf.nest.flatten(result.values) if size is None else [result.count]))
    return result.values if size is None else result


def _coordinates(
    function: str,
    a: TensorLike,
    size: Size | None,
    fill_value: TensorLike,
    batch_dims: int,
    name: str | None,
) -> Any:
    size = _arguments.to_size(function, size)
    batch_dims = _arguments.to_batch_dims(function, batch_dims, size is not None)
    mask = to_mask(function, "a", a)
    if _shapes.is_tensor(fill_value):
        fill_value = _operands.to_tensor(function, "fill_value", fill_value)
        if fill_value.dtype.is_integer:
            fill_value = tf.cast(fill_value, tf.int64)
    fill = _operands.to_fill(function, fill_value, tf.int64)
    if fill.shape.rank not in (0, None):
        raise ValueError(f"{function}: fill_value has shape {fill.shape}. Pass a scalar.")
    if function == "argwhere":
        result = native.argwhere.on(tf.bool)(mask, size, fill, batch_dims, name)
    elif mask.shape.rank is None or mask.shape.rank <= batch_dims:
        raise ValueError(
            f"nonzero: a has shape {mask.shape}, with batch_dims={batch_dims}. It needs a known "
            "rank, and a dimension after the batch. Use argwhere, or tf.ensure_shape."
        )
    else:
        result = native.nonzero.on(tf.bool)(mask, size, fill, batch_dims, name)
    return _finish(result, size)


@overload
def argwhere(
    a: TensorLike,
    *,
    size: None = None,
    fill_value: TensorLike = -1,
    batch_dims: int = 0,
    name: str | None = None,
) -> tf.Tensor: ...
@overload
def argwhere(
    a: TensorLike,
    *,
    size: Size,
    fill_value: TensorLike = -1,
    batch_dims: int = 0,
    name: str | None = None,
) -> Padded: ...
@_public.function
def argwhere(
    a: TensorLike,
    *,
    size: Size | None = None,
    fill_value: TensorLike = -1,
    batch_dims: int = 0,
    name: str | None = None,
) -> Any:
    """`np.argwhere(a)`: the coordinates of the nonzero entries, in row-major order.

    Args:
        a: Bools or numbers.
        size: Cuts or pads the result to this many rows, which makes its shape static.
        fill_value: The integer that pads.
        batch_dims: How many leading dimensions are independent problems. Needs `size`.
        name: A name for the op.

    Returns:
        An int64 tensor of shape `[count, rank]`. With `size`, a `Padded` whose values have the
        shape `[*batch, size, rank]`.

    Example:
        >>> values, count = tw.argwhere([[0, 7], [7, 0]], size=3)
        >>> values.numpy().tolist(), int(count)
        ([[0, 1], [1, 0], [-1, -1]], 2)
    """
    if isinstance(a, tf.RaggedTensor) and size is None and batch_dims == 0:
        return tf.where(to_condition("argwhere", "a", a), name=name)
    return _coordinates("argwhere", a, size, fill_value, batch_dims, name)


@overload
def nonzero(
    a: TensorLike,
    *,
    size: None = None,
    fill_value: TensorLike = -1,
    batch_dims: int = 0,
    name: str | None = None,
) -> tuple[tf.Tensor, ...]: ...
@overload
def nonzero(
    a: TensorLike,
    *,
    size: Size,
    fill_value: TensorLike = -1,
    batch_dims: int = 0,
    name: str | None = None,
) -> Padded: ...
@_public.function
def nonzero(
    a: TensorLike,
    *,
    size: Size | None = None,
    fill_value: TensorLike = -1,
    batch_dims: int = 0,
    name: str | None = None,
) -> Any:
    """`np.nonzero(a)`: the coordinates of the nonzero entries, a vector for each dimension.

    Args:
        a: Bools or numbers, of a known rank of 1 or more.
        size: As in `argwhere`.
        fill_value: As in `argwhere`.
        batch_dims: As in `argwhere`.
        name: A name for the op.

    Returns:
        A tuple of int64 vectors. With `size`, a `Padded` whose values are that tuple.

    Example:
        >>> (rows, columns), count = tw.nonzero([[0, 7], [7, 7]], size=2)
        >>> rows.numpy().tolist(), columns.numpy().tolist(), int(count)
        ([0, 1], [1, 0], 3)
    """
    return _coordinates("nonzero", a, size, fill_value, batch_dims, name)


def _pick_at_run_time_axis(
    pick: Callable[..., Padded],
    tensor: tf.Tensor,
    mask: tf.Tensor,
    size: Size | None,
    fill: tf.Tensor,
    axis: tf.Tensor,
    batch_dims: int,
    name: str | None = None,
) -> Padded:
    """Folds the dimensions before the masked ones into one, which makes the axis a constant."""
    rank = _shapes.rank_of(tensor)
    first, end, mask = layouts.resolve_axis("boolean_mask", axis, batch_dims, rank, mask)
    layout = layouts.Layout(*_shapes.split(_shapes.shape_of(tensor), batch_dims, first, end))
    _, outer, _, inner = layout.sizes()
    folded = _shapes.reshape(tensor, _shapes.join(layout.batch, [outer], layout.masked, [inner]))
    values, count = pick(folded, mask, size, fill, batch_dims + 1, batch_dims)
    values = _shapes.reshape(values, layout.shape_with([_shapes.dim(values, batch_dims + 1)]), name)
    if isinstance(rank, int) and mask.shape.rank is not None:
        values.set_shape([None] * (rank - mask.shape.rank + batch_dims + 1))
    return Padded(values, count)


@overload
def boolean_mask(
    tensor: TensorLike,
    mask: TensorLike,
    axis: int | tf.Tensor | None = None,
    name: str | None = None,
    *,
    size: None = None,
    fill_value: TensorLike | None = None,
    batch_dims: int = 0,
) -> tf.Tensor: ...
@overload
def boolean_mask(
    tensor: TensorLike,
    mask: TensorLike,
    axis: int | tf.Tensor | None = None,
    name: str | None = None,
    *,
    size: Size,
    fill_value: TensorLike | None = None,
    batch_dims: int = 0,
) -> Padded: ...
@_public.function
def boolean_mask(
    tensor: TensorLike,
    mask: TensorLike,
    axis: int | tf.Tensor | None = None,
    name: str | None = None,
    *,
    size: Size | None = None,
    fill_value: TensorLike | None = None,
    batch_dims: int = 0,
) -> Any:
    """`tensor[mask]`: the slices of `tensor` at which `mask` is true.

    Args:
        tensor: Bools, numbers or strings.
        mask: Bools or numbers. Its shape is that of the batch, then that of `tensor` from `axis`
            on, for as many dimensions as it has. It does not broadcast.
        axis: The first dimension of `tensor` that is masked. The default is `batch_dims`.
        name: A name for the op.
        size: Cuts or pads the result to this many slices, which makes its shape static.
        fill_value: What pads: a scalar, or anything that broadcasts to the result. The default is
            the dtype's zero.
        batch_dims: How many leading dimensions are independent problems. Needs `size`.

    Returns:
        `tensor`, with the masked dimensions replaced by one. With `size`, a `Padded`.

    Example:
        >>> x = tf.constant([[1, 2, 3], [4, 5, 6]])
        >>> values, count = tw.boolean_mask(x, x % 2, size=2, batch_dims=1)
        >>> values.numpy().tolist(), count.numpy().tolist()
        ([[1, 3], [5, 0]], [2, 1])
    """
    function = "boolean_mask"
    size = _arguments.to_size(function, size)
    batch_dims = _arguments.to_batch_dims(function, batch_dims, size is not None)
    axis = batch_dims if axis is None else _arguments.to_axis(function, axis)
    tensor = _operands.to_tensor(function, "tensor", tensor)
    mask = to_mask(function, "mask", mask)
    fill = _operands.to_fill(function, fill_value, tensor.dtype)
    pick: Callable[..., Padded] = native.boolean_mask.on(tensor.dtype)
    if not isinstance(axis, int):
        pick = functools.partial(_pick_at_run_time_axis, pick)
    if size is None:
        zero = _operands.to_fill(function, None, tensor.dtype)
        return _finish(pick(tensor, mask, None, zero, axis, batch_dims, name), size)
    if fill.shape.rank == 0:
        return _finish(pick(tensor, mask, size, fill, axis, batch_dims, name), size)
    zero = _operands.to_fill(function, None, tensor.dtype)
    values, count = pick(tensor, mask, size, zero, axis, batch_dims)
    is_kept = padding.kept_rows(values, count, padding.resolve(axis, tensor), batch_dims)
    return _finish(Padded(padding.refill(function, values, is_kept, fill, name), count), size)


@_public.function
def boolean_unmask(
    values: TensorLike,
    mask: TensorLike,
    *,
    fill_value: TensorLike | None = None,
    batch_dims: int = 0,
    name: str | None = None,
) -> tf.Tensor:
    """`result[mask] = values`: the inverse of `boolean_mask`, and its gradient.

    Args:
        values: A tensor with exactly one row for each true entry. Or a `Padded`, whose rows up to
            its count are used for as many true entries as there are.
        mask: Bools or numbers.
        fill_value: What the other positions hold: a scalar, or anything that broadcasts to the
            result. The default is the dtype's zero.
        batch_dims: How many leading dimensions of both are independent problems.
        name: A name for the op.

    Returns:
        A tensor with the shape of `mask`, followed by that of a row.

    Example:
        >>> tw.boolean_unmask([7, 8], [False, True, False, True], fill_value=-1).numpy().tolist()
        [-1, 7, -1, 8]
    """
    function = "boolean_unmask"
    batch_dims = _arguments.to_batch_dims(function, batch_dims, True)
    count = None
    if isinstance(values, Padded):
        values, count = values.values, _operands.to_tensor(function, "count", values.count)
        if not count.dtype.is_integer:
            raise TypeError(f"{function}: count has dtype {count.dtype.name}. Pass integers.")
        count = tf.cast(count, tf.int64)
    values = _operands.to_tensor(function, "values", values)
    mask = to_mask(function, "mask", mask)
    fill = _operands.to_fill(function, fill_value, values.dtype)
    unmask = native.boolean_unmask.on(values.dtype)
    if fill.shape.rank == 0:
        return unmask(values, mask, count, fill, batch_dims, batch_dims, name)
    zero = _operands.to_fill(function, None, values.dtype)
    result = unmask(values, mask, count, zero, batch_dims, batch_dims)
    is_placed = native.placed_rows(values, mask, count, batch_dims, batch_dims)
    return padding.refill(function, result, is_placed, fill, name)
