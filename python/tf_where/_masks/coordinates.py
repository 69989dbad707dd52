"""`argwhere` and `nonzero`."""

from typing import Any, overload

import tensorflow as tf

from tf_where._core import _arguments, _operands, _public, _shapes
from tf_where._core._types import Size, TensorLike
from tf_where._masks import dense, native
from tf_where._results import Padded
from tf_where._truth.api import to_condition, to_mask
from tf_where._truth.stock import plain_bools


def _to_fill(function: str, fill_value: TensorLike) -> tf.Tensor:
    if _shapes.is_tensor(fill_value):
        fill_value = _operands.to_tensor(function, "fill_value", fill_value)
        if fill_value.dtype.is_integer:
            fill_value = _operands.to_int64(function, "fill_value", fill_value)
    fill = _operands.to_fill(function, fill_value, tf.int64)
    if fill.shape.rank not in (0, None):
        raise ValueError(f"{function}: fill_value has shape {fill.shape}. Pass a scalar.")
    return fill


def _coordinates(
    function: str,
    a: TensorLike,
    size: Size | None,
    fill: TensorLike,
    batch_dims: int,
    name: str | None,
) -> Any:
    if size is None and type(fill) is type(batch_dims) is int and fill == -1 and batch_dims == 0:
        # The defaults need no checks, which would slow a small eager call.
        fill = _operands.to_small_constant(-1)
    else:
        size = _arguments.to_size(function, size)
        batch_dims = _arguments.to_batch_dims(function, batch_dims, size is not None)
        fill = _to_fill(function, fill)
    mask = to_mask(function, "a", a)
    if function == "argwhere":
        result = native.argwhere.on(tf.bool)(mask, size, fill, batch_dims, name)
    elif (rank := mask.shape.rank) is None or rank <= batch_dims:
        raise ValueError(
            f"nonzero: a has shape {mask.shape}, with batch_dims={batch_dims}. It needs a known "
            "rank, and a dimension after the batch. Use argwhere, or tf.ensure_shape."
        )
    else:
        result = native.nonzero.on(tf.bool)(mask, size, fill, batch_dims, name)
    result = dense.watched(result, size)
    return result.values if size is None else result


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
    if type(a) is tf.RaggedTensor and size is None and batch_dims == 0:
        mask = to_condition("argwhere", "a", a)
        return tf.where(mask.with_flat_values(plain_bools(mask.flat_values)), name=name)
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
