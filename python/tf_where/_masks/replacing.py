"""Puts new rows into a tensor: by one native op, or else by an unmask and a select."""

import tensorflow as tf

from tf_where._core import _dtypes, _operands, _shapes, _tf_private
from tf_where._core._backend import OnGpu, twin_of
from tf_where._core._library import ops
from tf_where._core._tf_private import Batched, BatchedCall
from tf_where._core._types import Gradients
from tf_where._masks import dense
from tf_where._select.native import select, select_grad


def _spread(values: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """`boolean_unmask`. Eagerly, its error for a wrong number of rows gets the caller's name."""
    try:
        return dense.place(values, mask)
    except tf.errors.InvalidArgumentError as error:
        message = error.message.replace("boolean_unmask:", "boolean_update:")
        raise tf.errors.InvalidArgumentError(None, None, message) from None


def _spread_or_repeat(values: tf.Tensor, mask: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """For a number of rows that only the run knows. If that is 1, the row goes everywhere.

    A single row is spread as no rows over no true entries. So `boolean_unmask` still checks every
    other number, also under XLA, which drops assertions.
    """
    is_single = tf.equal(rows, 1)
    first = dense.place(values, tf.constant([True]), rows)
    others = values[: _shapes.as_sizes(rows - tf.cast(is_single, tf.int64))]
    spread = dense.place(others, select.on(tf.bool)(is_single, tf.constant(False), mask, False))
    return select.on(values.dtype)(is_single, first, spread, False)


def _in_two_passes(values: tf.Tensor, mask: tf.Tensor, tensor: tf.Tensor) -> tf.Tensor:
    """For any dtype and device. A row of `values` may broadcast."""
    rows = _shapes.dim(values, 0)
    if not isinstance(rows, int):
        values = _spread_or_repeat(values, mask, rows)
    elif rows != 1:
        values = _spread(values, mask)
    return _shapes.like(select.on(tensor.dtype)(mask, values, tensor, True), tensor)


@twin_of(_in_two_passes, OnGpu.NEVER, _dtypes.NUMBER)
def _in_one_pass(values: tf.Tensor, mask: tf.Tensor, tensor: tf.Tensor) -> tf.Tensor:
    return ops.tf_where_boolean_update(values, mask, tensor)


def replace_rows(values: tf.Tensor, mask: tf.Tensor, tensor: tf.Tensor) -> tf.Tensor:
    """`values` has one row for each true entry, or one for all. A row may broadcast."""
    has_ranks = None not in (values.shape.rank, mask.shape.rank, tensor.shape.rank)
    if has_ranks and values.shape[0] != 1:  # A single row is only a select.
        row = tensor.shape[mask.shape.rank :]
        if row.is_fully_defined() and values.shape[1:] == row:
            return _in_one_pass.on(tensor.dtype)(values, mask, tensor)
    return _in_two_passes(values, mask, tensor)


@tf.RegisterGradient("TfWhere>BooleanUpdate")
def _update_gradient(op: tf.Operation, grad: tf.Tensor) -> Gradients:
    values, mask, tensor = op.inputs
    grad, rows = tf.convert_to_tensor(grad), _shapes.dim(values, 0)
    d_values = d_tensor = None
    if _tf_private.needs_gradient(op, 0):
        d_values = dense.pick(grad, mask, rows).values
        if not isinstance(rows, int) or rows == 1:  # A single row went to every true entry.
            shapes = [_shapes.shape_of(values)[1:], _shapes.shape_of(grad)]
            total = select_grad.on(grad.dtype)(mask, grad, shapes, [True, False], True)[0]
            d_values = select.on(grad.dtype)(tf.equal(rows, 1), total, d_values, False)
        d_values = _shapes.like(d_values, values)
    if _tf_private.needs_gradient(op, 2):
        zero = _operands.to_fill("boolean_update", None, grad.dtype)
        d_tensor = _shapes.like(select.on(grad.dtype)(mask, zero, grad, True), tensor)
    return [d_values, None, d_tensor]


@_tf_private.batching_rule("TfWhere>BooleanUpdate")
def _batch_update(call: BatchedCall) -> list[Batched]:
    """The two passes have rules of their own, which also check each iteration's rows."""

    def one_iteration(own: dict[int, tf.Tensor]) -> tf.Tensor:
        return _in_two_passes(*(own.get(i, each.t) for i, each in enumerate(call.inputs)))

    stacked = {i: each.t for i, each in enumerate(call.inputs) if each.is_stacked}
    return [Batched(tf.vectorized_map(one_iteration, stacked))]
