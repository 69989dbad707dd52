"""The gradients of the native ops. They are made of each other, so any order works."""

import functools

import tensorflow as tf

from tf_where import _backend, _shapes, _tf_private

_Gradients = list[tf.Tensor | None]


def _select_gradient(op: tf.Operation, grad: tf.Tensor, *, leading: bool) -> _Gradients:
    condition, *values = op.inputs
    grad = tf.convert_to_tensor(grad)  # It may be IndexedSlices.
    shapes = [_shapes.shape_of(each) for each in values]
    needed = [_tf_private.needs_gradient(op, index) for index in (1, 2)]
    results = _backend.forms(grad.dtype).select_grad(condition, grad, shapes, needed, leading)
    if not tf.executing_eagerly():
        for result, value in zip(results, values, strict=True):
            if result is not None:
                result.set_shape(value.shape)
    return [None, *results]


def _select_grad_gradient(op: tf.Operation, *grads: tf.Tensor | None, leading: bool) -> _Gradients:
    condition, grad, *shapes = op.inputs
    x, y = (
        tf.convert_to_tensor(each)
        if each is not None and op.get_attr(attr)
        else tf.zeros(shape, grad.dtype)
        for each, attr, shape in zip(grads, ("need_dx", "need_dy"), shapes, strict=True)
    )
    return [None, _backend.forms(grad.dtype).select(condition, x, y, leading), None, None]


for _op, _leading in (("TfWhere>SelectV2", False), ("TfWhere>BatchSelect", True)):
    tf.RegisterGradient(_op)(functools.partial(_select_gradient, leading=_leading))
    tf.RegisterGradient(f"{_op}Grad")(functools.partial(_select_grad_gradient, leading=_leading))

tf.no_gradient("TfWhere>IsNonzero")
