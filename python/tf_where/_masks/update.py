"""`boolean_update` on one tensor: the checks, and each form that its values may take."""

import tensorflow as tf

from tf_where._core import _checks, _operands, _shapes
from tf_where._core._types import TensorLike
from tf_where._masks import dense, layouts, native, replacing
from tf_where._select.native import select

_NAME = "boolean_update"


def _aligned(values: tf.Tensor, tensor: tf.Tensor, mask: tf.Tensor, lead: int | None) -> tf.Tensor:
    """`values` with a dimension of rows, after a check that what follows broadcasts to a row.

    A `Padded` has `lead` dimensions before a row. For plain values that is None.
    """
    is_padded, lead = lead is not None, lead or 1
    masked = _shapes.rank_of(mask)
    missing = lead + _shapes.rank_of(tensor) - masked - _shapes.rank_of(values)
    advice = (
        "A Padded needs the dimensions of its count, one of rows, and those of a row."
        if is_padded
        else "Pass one row for each true entry, or something that broadcasts to a row."
    )
    message = (
        f"{_NAME}: values has shape {values.shape}, for a tensor of shape {tensor.shape} and a "
        f"mask of shape {mask.shape}. {advice}"
    )
    fits = _shapes.are_equal(missing, 0) if is_padded else missing >= 0
    values = _checks.ensure(fits, message, values)
    if isinstance(missing, int):
        row = tensor.shape[masked:]
        sides = [None] * lead + row.as_list()
        _checks.require_broadcast(sides, values, _NAME, "values", "the selected rows", advice)
        values = _shapes.insert_ones(values, 0, missing)
        if row.is_fully_defined() and values.shape[lead:].is_fully_defined():
            return values
        shape = [*_shapes.sides_of(values)[:lead], *_shapes.sides_of(tensor)[masked:]]
    else:
        # A negative number would fail on its own, and might do so before the check above.
        values = _shapes.insert_ones(values, 0, tf.maximum(missing, 0))
        own, whole = (tf.shape(each, out_type=tf.int64) for each in (values, tensor))
        shape = tf.concat([own[:lead], whole[masked:]], 0)
    return _checks.aligned_to(shape, values, _NAME, "values", "the selected rows")


def update(
    tensor: tf.Tensor, mask: tf.Tensor, values: TensorLike, count: tf.Tensor | None
) -> tf.Tensor:
    """`count` is that of a `Padded`, or None."""
    mask = layouts.check_mask_rank(_NAME, mask, 1)
    masked = _shapes.rank_of(mask)
    message = (
        f"{_NAME}: the mask of shape {mask.shape} has more dimensions than the tensor of shape "
        f"{tensor.shape}. It must have the shape of the tensor's first dimensions."
    )
    mask = _checks.ensure(masked <= _shapes.rank_of(tensor), message, mask)
    mask = layouts.match(_NAME, mask, tensor, _shapes.split(_shapes.shape_of(tensor), masked)[0])
    values = _operands.to_dtype(_NAME, "values", values, tensor.dtype)
    if count is not None:
        batch_dims = count.shape.rank or 0
        values = _aligned(values, tensor, mask, batch_dims + 1)
        new = dense.place(values, mask, count, None, batch_dims)
        mask = native.placed_rows(values, mask, count, batch_dims, batch_dims)
    elif values.shape.rank == 0:
        new = values
    else:
        return replacing.replace_rows(_aligned(values, tensor, mask, None), mask, tensor)
    return _shapes.like(select.on(tensor.dtype)(mask, new, tensor, True), tensor)
