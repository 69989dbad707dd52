"""`unique`."""

import math
from typing import Any

import tensorflow as tf

from tf_where._core import (
    _arguments,
    _checks,
    _dtypes,
    _lengths,
    _operands,
    _public,
    _shapes,
)
from tf_where._core._tf_private import EagerTensor
from tf_where._core._types import Rank, Size, TensorLike
from tf_where._masks import padding
from tf_where._masks.layouts import MaskLayout, describe_axis
from tf_where._results import Unique
from tf_where._unique import native

_DTYPES = _dtypes.INTEGER | _dtypes.REAL | _dtypes.COMPLEX | {tf.bool, tf.string}
_DTYPE_IDS = frozenset(map(id, _DTYPES))  # A dtype is slow to hash.


def _find_axis(x: tf.Tensor, axis: Rank | None, batch_dims: int) -> tuple[tf.Tensor, Rank, Rank]:
    """The checked input, and the first and the end of the dimensions that are searched."""
    rank = _shapes.rank_of(x)
    first = batch_dims if axis is None else padding.resolve(axis, x)
    end = rank if axis is None else first + 1
    message = (
        f"unique: {describe_axis(axis)} and batch_dims={batch_dims} do not fit x of shape "
        f"{x.shape}. Pass an axis that x has, after the batch dimensions."
    )
    for holds in (batch_dims <= first, first <= end, end <= rank):
        x = _checks.ensure(holds, message, x)
    return x, first, end


def _swap(tensor: tf.Tensor, sizes: list[Size]) -> tf.Tensor:
    """Swaps the middle two of four folded dimensions, unless that moves nothing."""
    if any(not _shapes.is_tensor(side) and side == 1 for side in sizes[1:3]):
        return tensor
    return tf.transpose(_shapes.reshape(tensor, sizes), [0, 2, 1, 3])


def _shape_of_values(shape: tf.TensorShape, axis: Rank | None) -> list[int] | None:
    """With -1 for their number, if the rest is known.

    A graph that is compiled only later holds int64 sizes, which XLA needs to be constant.
    """
    if axis is None:
        return [-1]
    if shape.rank is None or not isinstance(axis, int):
        return None
    sides: list[int] = shape.as_list()
    sides[axis] = -1
    return sides if all(sides) else None


def _set_static_shapes(
    result: Unique, shape: tf.TensorShape, axis: Rank | None, size: Size | None, batch_dims: int
) -> None:
    size = size if isinstance(size, int) else None
    batch = shape[:batch_dims].with_rank(batch_dims)
    result.count.set_shape(batch)
    for each in (result.indices, result.counts):
        each.set_shape(batch.concatenate([size]))
    if axis is None:
        result.values.set_shape(result.indices.shape)
        result.inverse_indices.set_shape(shape)
    elif shape.rank is None or not isinstance(axis, int):
        result.values.set_shape(None if shape.rank is None else [None] * shape.rank)
        result.inverse_indices.set_shape(batch.concatenate([None]))
    else:
        axis %= shape.rank
        result.values.set_shape([*shape[:axis], size, *shape[axis + 1 :]])
        result.inverse_indices.set_shape(batch.concatenate([shape[axis]]))


def _find_directly(x: Any, axis: object, is_sorted: bool, equal_nan: bool) -> Unique | None:
    """For an eager call with no size. Checks and reshapes would take most of a small one's time."""
    if type(x) is not EagerTensor or id(dtype := x.dtype) not in _DTYPE_IDS:
        return None
    rank = x.ndim
    if rank == 1 and axis is None and native.unique_elements.runs_at_once(dtype):
        return native.of_eager_vector(x, is_sorted, equal_nan)
    if not tf.executing_eagerly():
        return None
    axis = None if axis is None else _arguments.to_axis("unique", axis)
    if rank == 1 and axis in (None, 0):
        find = native.unique_elements.on(dtype)
    elif rank == 2 and axis == 0:
        find = native.unique_rows.on(dtype)
    elif axis is None:
        flat = _find_directly(tf.reshape(x, [-1]), None, is_sorted, equal_nan)
        return flat and flat._replace(inverse_indices=tf.reshape(flat.inverse_indices, x.shape))
    else:
        return None
    indices, inverse, counts, count, values = find(x, None, is_sorted, equal_nan)
    return Unique(values, indices, inverse, counts, count)


@_public.function
def unique(
    x: TensorLike,
    axis: int | tf.Tensor | None = None,
    *,
    sorted: bool = True,
    equal_nan: bool = True,
    size: int | tf.Tensor | None = None,
    fill_value: TensorLike | None = None,
    batch_dims: int = 0,
    name: str | None = None,
) -> Unique:
    """`np.unique(x, True, True, True, axis)`: the distinct elements, or slices along an axis.

    0.0 equals -0.0, and the first that is seen is kept. The gradient of `values` flows to the first
    occurrences.

    Args:
        x: Bools, numbers or strings.
        axis: The dimension whose slices are compared. None flattens `x`, and `inverse_indices`
            then has the shape of `x`.
        sorted: True for NumPy's order, in which slices compare element by element and NaN is last.
            False for the order of first appearance.
        equal_nan: Whether NaN equals NaN, inside slices too.
        size: Cuts or pads the results to this many, which makes their shapes static.
        fill_value: What pads `values`: a scalar, or anything that broadcasts to them. The default
            is the dtype's zero.
        batch_dims: How many leading dimensions are independent problems. Needs `size`.
        name: A name for the ops.

    Returns:
        A `Unique`.

    Example:
        >>> found = tw.unique([[3, 1], [0, 2], [3, 1]], axis=0, size=3)
        >>> found.values.numpy().tolist(), found.counts.numpy().tolist(), int(found.count)
        ([[0, 2], [3, 1], [0, 0]], [1, 2, 0], 2)
    """
    is_plain = size is fill_value is None and type(batch_dims) is int and batch_dims == 0
    if is_plain and (result := _find_directly(x, axis, bool(sorted), bool(equal_nan))):
        return result
    size = _arguments.to_size("unique", size)
    batch_dims = _arguments.to_batch_dims("unique", batch_dims, size is not None)
    axis = _arguments.to_axis("unique", axis)
    x = _operands.to_tensor("unique", "x", x)
    if x.dtype not in _DTYPES:
        raise TypeError(f"unique: x has dtype {x.dtype.name}. Convert it with tf.cast.")
    fill = None if fill_value is None else _operands.to_fill("unique", fill_value, x.dtype)

    with tf.name_scope(name or "unique"):
        x, first, end = _find_axis(x, axis, batch_dims)
        layout = MaskLayout(*_shapes.split(_shapes.shape_of(x), batch_dims, first, end))
        batch, outer, length, inner = layout.sizes()
        rows = _swap(x, [batch, outer, length, inner])
        rows = _shapes.reshape(rows, _shapes.join(layout.batch, [length, outer * inner]))
        find = native.unique_rows.on(x.dtype)
        indices, inverse, counts, count, values = find(rows, size, bool(sorted), bool(equal_nan))
        if size is None and (shape := _shape_of_values(x.shape, axis)):
            before, after = shape[:first], shape[first + 1 :]
            sizes = [1, -1, math.prod(before), math.prod(after)]
        else:
            found = _shapes.dim(indices, -1)
            shape, sizes = layout.shape_with([found]), [batch, found, outer, inner]
        values = _shapes.reshape(_swap(values, sizes), shape)
        inverse = _shapes.reshape(inverse, _shapes.join(layout.batch, layout.masked))
        if size is not None and fill is not None:
            is_kept = padding.kept_rows(values, count, first, batch_dims)
            values = padding.refill("unique", values, is_kept, fill)
        result = Unique(values, indices, inverse, counts, count)
        if not tf.executing_eagerly():
            _set_static_shapes(result, x.shape, axis, size, batch_dims)
            _lengths.watch_count(count)
            if size is None:
                _lengths.watch(values, indices, counts, needs_a_cpu=True)
        return result
