"""`unique` on its native op, with its gradient and batching rule."""

import functools

import tensorflow as tf

from tf_where._core import _shapes, _tf_private
from tf_where._core._backend import OnGpu, twin_of
from tf_where._core._library import ops, size_input
from tf_where._core._tf_private import Batched, BatchedCall
from tf_where._core._types import Gradients, Size
from tf_where._masks.batching import common_size
from tf_where._results import Unique
from tf_where._unique import stock


@twin_of(stock.unique_rows, OnGpu.NEVER)
def unique_rows(
    rows: tf.Tensor, size: Size | None, is_sorted: bool, equal_nan: bool
) -> list[tf.Tensor]:
    """For matrices of `[..., rows, columns]`: the fields of a `Unique`, with `values` last."""
    padded = size is not None
    return list(ops.tf_where_unique_rows(rows, size_input(size), padded, is_sorted, equal_nan))


@twin_of(stock.unique_elements, OnGpu.NEVER)
def unique_elements(
    rows: tf.Tensor, size: Size | None, is_sorted: bool, equal_nan: bool
) -> list[tf.Tensor]:
    """`unique_rows`, with no dimension of columns."""
    padded = size is not None
    return list(
        ops.tf_where_unique_rows(rows, size_input(size), padded, is_sorted, equal_nan, True)
    )


@functools.cache
def _no_size() -> tf.Tensor:
    return tf.constant(0, tf.int64)


def of_eager_vector(x: tf.Tensor, is_sorted: bool, equal_nan: bool) -> Unique:
    """For a call that `runs_at_once`. A small one spends a third of its time in Python."""
    indices, inverse, counts, count, values = ops.tf_where_unique_rows(
        x, _no_size(), False, is_sorted, equal_nan, True
    )
    return Unique(values, indices, inverse, counts, count)


@tf.RegisterGradient("TfWhere>UniqueRows")
def _unique_gradient(op: tf.Operation, *grads: tf.Tensor | None) -> Gradients:
    x, indices = op.inputs[0], op.outputs[0]
    if grads[-1] is None:
        return [None, None]
    own_shape = tf.shape(x, out_type=tf.int64)
    shape = tf.concat([own_shape, [1]], 0) if op.get_attr("flat") else own_shape
    batch, length, size = tf.reduce_prod(shape[:-2]), shape[-2], _shapes.dim(indices, -1)
    indices = _shapes.reshape(indices, [batch, size])
    # Padding goes to one more row, which is dropped.
    rows = tf.where(indices < 0, batch * length, indices + _shapes.indices(batch)[:, None] * length)
    grad = _shapes.reshape(tf.convert_to_tensor(grads[-1]), [batch * size, shape[-1]])
    slots = _shapes.as_sizes(batch * length + 1)
    sums = tf.math.unsorted_segment_sum(grad, tf.reshape(rows, [-1]), slots)
    return [_shapes.like(_shapes.reshape(sums[:-1], own_shape), x), None]


@_tf_private.batching_rule("TfWhere>UniqueRows")
def _batch_unique(call: BatchedCall) -> list[Batched]:
    size, rows = common_size(call, 1), call.stacked(0)
    find = (unique_elements if call.op.get_attr("flat") else unique_rows).on(rows.dtype)
    results = find(rows, size, call.op.get_attr("sorted"), call.op.get_attr("equal_nan"))
    return [Batched(each) for each in results]
