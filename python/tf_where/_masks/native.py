"""The mask functions on the native ops, with their gradients. Each fill value is a scalar."""

import numpy as np
import tensorflow as tf

from tf_where._core import _operands, _shapes, _tf_private
from tf_where._core._backend import OnGpu, twin_of
from tf_where._core._library import ops, size_input
from tf_where._core._types import Gradients, Rank, Size
from tf_where._masks import padding, stock
from tf_where._results import Padded
from tf_where._select.native import select, select_grad


@twin_of(stock.argwhere, OnGpu.OUTSIDE_XLA)
def argwhere(
    mask: tf.Tensor, size: Size | None, fill: tf.Tensor, batch_dims: int, name: str | None = None
) -> Padded:
    """The coordinates as a matrix. With a size of None, there is a row for each."""
    padded = size is not None
    return Padded(*ops.tf_where_argwhere(mask, size_input(size), fill, padded, batch_dims, name))


@twin_of(stock.nonzero, OnGpu.OUTSIDE_XLA)
def nonzero(
    mask: tf.Tensor, size: Size | None, fill: tf.Tensor, batch_dims: int, name: str | None = None
) -> Padded:
    """The coordinates as a tuple of columns."""
    rank = mask.shape.rank - batch_dims
    columns, count = ops.tf_where_nonzero(
        mask, size_input(size), fill, rank, size is not None, batch_dims, name
    )
    return Padded(tuple(columns), count)


@twin_of(stock.boolean_mask, OnGpu.OUTSIDE_XLA)
def boolean_mask(
    tensor: tf.Tensor,
    mask: tf.Tensor,
    size: Size | None,
    fill: tf.Tensor,
    axis: int,
    batch_dims: int,
    name: str | None = None,
) -> Padded:
    """The picked slices."""
    attrs = {"padded": size is not None, "axis": axis, "batch_dims": batch_dims, "name": name}
    return Padded(*ops.tf_where_boolean_mask(tensor, mask, size_input(size), fill, **attrs))


@twin_of(stock.boolean_unmask, OnGpu.OUTSIDE_XLA)
def boolean_unmask(
    values: tf.Tensor,
    mask: tf.Tensor,
    count: tf.Tensor | None,
    fill: tf.Tensor,
    axis: int,
    batch_dims: int,
    name: str | None = None,
) -> tf.Tensor:
    """With a count of None, there must be a row for each true entry. `axis` is the result's."""
    attrs = {"axis": axis, "batch_dims": batch_dims, "padded": count is not None, "name": name}
    return ops.tf_where_boolean_unmask(values, mask, 0 if count is None else count, fill, **attrs)


@twin_of(stock.selected_splits, OnGpu.NEVER)
def selected_splits(mask: tf.Tensor, splits: tf.Tensor) -> tf.Tensor:
    """For each of the int64 row splits of a vector, how many entries before it are true."""
    return ops.tf_where_ragged_mask_splits(mask, splits)


tf.no_gradient("TfWhere>RaggedMaskSplits")


def placed_rows(
    packed: tf.Tensor, mask: tf.Tensor, count: tf.Tensor | None, axis: Rank, batch_dims: int
) -> tf.Tensor:
    """True for the positions to which `boolean_unmask` moves a row."""
    if count is not None:
        rows = _shapes.ones([_shapes.dim(packed, d) for d in [*range(batch_dims), axis]])
        unmask = boolean_unmask.on(tf.bool)
        mask = unmask(rows, mask, count, tf.constant(False), batch_dims, batch_dims)
    return _shapes.insert_ones(mask, batch_dims, axis - batch_dims)


def _fill_gradient(holds_values: tf.Tensor, grad: tf.Tensor) -> tf.Tensor:
    shapes = [_shapes.shape_of(grad), np.zeros(0, np.int64)]
    return select_grad.on(grad.dtype)(holds_values, grad, shapes, [False, True], True)[1]


@tf.RegisterGradient("TfWhere>BooleanMask")
def _mask_gradient(op: tf.Operation, grad: tf.Tensor, _count: tf.Tensor | None) -> Gradients:
    tensor, mask, _, _ = op.inputs
    grad, count = tf.convert_to_tensor(grad), op.outputs[1]
    axis, batch_dims = op.get_attr("axis"), op.get_attr("batch_dims")
    d_tensor = d_fill = None
    if _tf_private.needs_gradient(op, 0):
        zero = _operands.to_fill("boolean_mask", None, grad.dtype)
        unmask = boolean_unmask.on(grad.dtype)
        d_tensor = _shapes.like(unmask(grad, mask, count, zero, axis, batch_dims), tensor)
    if op.get_attr("padded") and _tf_private.needs_gradient(op, 3):
        is_kept = padding.kept_rows(grad, count, padding.resolve(axis, tensor), batch_dims)
        d_fill = _fill_gradient(is_kept, grad)
    return [d_tensor, None, None, d_fill]


@tf.RegisterGradient("TfWhere>BooleanUnmask")
def _unmask_gradient(op: tf.Operation, grad: tf.Tensor) -> Gradients:
    values, mask, count, _ = op.inputs
    grad, count = tf.convert_to_tensor(grad), count if op.get_attr("padded") else None
    axis, batch_dims = op.get_attr("axis"), op.get_attr("batch_dims")
    first = padding.resolve(axis, grad)
    d_values = d_fill = None
    if _tf_private.needs_gradient(op, 0):
        zero = _operands.to_fill("boolean_unmask", None, grad.dtype)
        pick = boolean_mask.on(grad.dtype)
        d_values = pick(grad, mask, _shapes.dim(values, first), zero, axis, batch_dims).values
        if count is not None:
            is_kept = padding.kept_rows(values, count, first, batch_dims)
            d_values = select.on(grad.dtype)(is_kept, d_values, zero, True)
        d_values = _shapes.like(d_values, values)
    if _tf_private.needs_gradient(op, 3):
        d_fill = _fill_gradient(placed_rows(values, mask, count, first, batch_dims), grad)
    return [d_values, None, None, d_fill]


tf.no_gradient("TfWhere>Argwhere")
tf.no_gradient("TfWhere>Nonzero")
