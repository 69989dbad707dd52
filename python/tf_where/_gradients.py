"""The gradients of the native ops. They are made of each other, so any order works."""

import functools

import numpy as np
import tensorflow as tf

from tf_where import _backend, _operands, _padding, _shapes, _tf_private

_Gradients = list[tf.Tensor | None]


def _select_gradient(op: tf.Operation, grad: tf.Tensor, *, leading: bool) -> _Gradients:
    condition, *values = op.inputs
    grad = tf.convert_to_tensor(grad)  # It may be IndexedSlices.
    shapes = [_shapes.shape_of(each) for each in values]
    needed = [_tf_private.needs_gradient(op, index) for index in (1, 2)]
    results = _backend.forms(grad.dtype).select_grad(condition, grad, shapes, needed, leading)
    pairs = zip(results, values, strict=True)
    return [None, *(None if result is None else _like(result, value) for result, value in pairs)]


def _select_grad_gradient(op: tf.Operation, *grads: tf.Tensor | None, leading: bool) -> _Gradients:
    condition, grad, *shapes = op.inputs
    x, y = (
        tf.convert_to_tensor(each)
        if each is not None and op.get_attr(attr)
        else tf.zeros(_shapes.as_sizes(shape), grad.dtype)
        for each, attr, shape in zip(grads, ("need_dx", "need_dy"), shapes, strict=True)
    )
    return [None, _backend.forms(grad.dtype).select(condition, x, y, leading), None, None]


def _fill_gradient(holds_values: tf.Tensor, grad: tf.Tensor) -> tf.Tensor:
    shapes = [_shapes.shape_of(grad), np.zeros(0, np.int64)]
    return _backend.forms(grad.dtype).select_grad(holds_values, grad, shapes, [False, True], True)[
        1
    ]


def _like(gradient: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    if not tf.executing_eagerly():
        gradient.set_shape(value.shape)
    return gradient


@tf.RegisterGradient("TfWhere>BooleanMask")
def _mask_gradient(op: tf.Operation, grad: tf.Tensor, _count: tf.Tensor | None) -> _Gradients:
    tensor, mask, _, _ = op.inputs
    grad, count = tf.convert_to_tensor(grad), op.outputs[1]
    axis, batch_dims = op.get_attr("axis"), op.get_attr("batch_dims")
    d_tensor = d_fill = None
    if _tf_private.needs_gradient(op, 0):
        zero = _operands.to_fill("boolean_mask", None, grad.dtype)
        unmask = _backend.forms(grad.dtype, is_hlo=False).boolean_unmask
        d_tensor = _like(unmask(grad, mask, count, zero, axis, batch_dims), tensor)
    if op.get_attr("padded") and _tf_private.needs_gradient(op, 3):
        is_kept = _padding.kept_rows(grad, count, _padding.resolve(axis, tensor), batch_dims)
        d_fill = _fill_gradient(is_kept, grad)
    return [d_tensor, None, None, d_fill]


@tf.RegisterGradient("TfWhere>BooleanUnmask")
def _unmask_gradient(op: tf.Operation, grad: tf.Tensor) -> _Gradients:
    values, mask, count, _ = op.inputs
    grad, count = tf.convert_to_tensor(grad), count if op.get_attr("padded") else None
    axis, batch_dims = op.get_attr("axis"), op.get_attr("batch_dims")
    first = _padding.resolve(axis, grad)
    d_values = d_fill = None
    if _tf_private.needs_gradient(op, 0):
        zero = _operands.to_fill("boolean_unmask", None, grad.dtype)
        pick = _backend.forms(grad.dtype, is_hlo=False).boolean_mask
        d_values = pick(grad, mask, _shapes.dim(values, first), zero, axis, batch_dims).values
        if count is not None:
            is_kept = _padding.kept_rows(values, count, first, batch_dims)
            d_values = _backend.forms(grad.dtype).select(is_kept, d_values, zero, True)
        d_values = _like(d_values, values)
    if _tf_private.needs_gradient(op, 3):
        d_fill = _fill_gradient(_padding.placed_rows(values, mask, count, first, batch_dims), grad)
    return [d_values, None, None, d_fill]


@tf.RegisterGradient("TfWhere>UniqueRows")
def _unique_gradient(op: tf.Operation, *grads: tf.Tensor | None) -> _Gradients:
    x, indices = op.inputs[0], op.outputs[0]
    if grads[-1] is None:
        return [None, None]
    shape = tf.shape(x, out_type=tf.int64)
    batch, length, size = tf.reduce_prod(shape[:-2]), shape[-2], _shapes.dim(indices, -1)
    indices = _shapes.reshape(indices, [batch, size])
    # Padding goes to one more row, which is dropped.
    rows = tf.where(indices < 0, batch * length, indices + _shapes.indices(batch)[:, None] * length)
    grad = _shapes.reshape(tf.convert_to_tensor(grads[-1]), [batch * size, shape[-1]])
    slots = _shapes.as_sizes(batch * length + 1)
    sums = tf.math.unsorted_segment_sum(grad, tf.reshape(rows, [-1]), slots)
    return [_like(_shapes.reshape(sums[:-1], shape), x), None]


for _op, _leading in (("TfWhere>SelectV2", False), ("TfWhere>BatchSelect", True)):
    tf.RegisterGradient(_op)(functools.partial(_select_gradient, leading=_leading))
    tf.RegisterGradient(f"{_op}Grad")(functools.partial(_select_grad_gradient, leading=_leading))

for _op in ("IsNonzero", "Argwhere", "Nonzero", "TopologicalSort"):
    tf.no_gradient(f"TfWhere>{_op}")
