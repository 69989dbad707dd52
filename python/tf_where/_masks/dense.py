"""`boolean_mask` and `boolean_unmask` on one dense tensor, with the arguments already converted."""

import functools
from collections.abc import Callable

import tensorflow as tf

from tf_where._core import _lengths, _operands, _shapes
from tf_where._core._types import Size, TensorLike
from tf_where._masks import layouts, native, padding
from tf_where._results import Padded


def watched(result: Padded, size: Size | None, is_first_axis: bool = True) -> Padded:
    """Notes the part of a result that XLA learns only at run time: its length, or its count."""
    if tf.executing_eagerly():
        return result
    if size is None:
        _lengths.watch(*tf.nest.flatten(result.values), needs_a_cpu=not is_first_axis)
    else:
        _lengths.watch_count(result.count)
    return result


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
    layout = layouts.MaskLayout(*_shapes.split(_shapes.shape_of(tensor), batch_dims, first, end))
    _, outer, _, inner = layout.sizes()
    folded = _shapes.reshape(tensor, _shapes.join(layout.batch, [outer], layout.masked, [inner]))
    values, count = pick(folded, mask, size, fill, batch_dims + 1, batch_dims)
    values = _shapes.reshape(values, layout.shape_with([_shapes.dim(values, batch_dims + 1)]), name)
    if isinstance(rank, int) and mask.shape.rank is not None:
        values.set_shape([None] * (rank - mask.shape.rank + batch_dims + 1))
    return Padded(values, count)


def pick(
    tensor: tf.Tensor,
    mask: tf.Tensor,
    size: Size | None = None,
    fill_value: TensorLike | None = None,
    axis: Size = 0,
    batch_dims: int = 0,
    name: str | None = None,
) -> Padded:
    """The slices at which the mask is true, and their number."""
    function = "boolean_mask"
    fill = _operands.to_fill(function, fill_value, tensor.dtype)
    run: Callable[..., Padded] = native.boolean_mask.on(tensor.dtype)
    if not isinstance(axis, int):
        run = functools.partial(_pick_at_run_time_axis, run)
    is_first = isinstance(axis, int) and (axis == 0 or (axis < 0 and -axis == tensor.shape.rank))
    if fill_value is None or (size is not None and fill.shape.rank == 0):
        return watched(run(tensor, mask, size, fill, axis, batch_dims, name), size, is_first)
    zero = _operands.to_fill(function, None, tensor.dtype)
    if size is None:
        return watched(run(tensor, mask, None, zero, axis, batch_dims, name), size, is_first)
    values, count = run(tensor, mask, size, zero, axis, batch_dims)
    is_kept = padding.kept_rows(values, count, padding.resolve(axis, tensor), batch_dims)
    return watched(Padded(padding.refill(function, values, is_kept, fill, name), count), size)


def place(
    values: tf.Tensor,
    mask: tf.Tensor,
    count: tf.Tensor | None = None,
    fill_value: TensorLike | None = None,
    batch_dims: int = 0,
    name: str | None = None,
) -> tf.Tensor:
    """Moves each row to a true entry. With a count of None, there must be one for each."""
    function = "boolean_unmask"
    fill = _operands.to_fill(function, fill_value, values.dtype)
    unmask = native.boolean_unmask.on(values.dtype)
    if fill.shape.rank == 0:
        return unmask(values, mask, count, fill, batch_dims, batch_dims, name)
    zero = _operands.to_fill(function, None, values.dtype)
    result = unmask(values, mask, count, zero, batch_dims, batch_dims)
    is_placed = native.placed_rows(values, mask, count, batch_dims, batch_dims)
    return padding.refill(function, result, is_placed, fill, name)
