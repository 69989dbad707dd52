"""Replaces ops that XLA gets wrong on a run-time length with ops that it gets right."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tf_where._core import _checks, _op_types, _shapes, _tf_private
from tf_where._core._lengths import fences, flow, marks, slices, trusted

_Results = list[tf.Tensor] | None


def _positions(tensor: tf.Tensor, axis: int) -> tuple[tf.Tensor, tf.Tensor]:
    """The positions along a dimension, and its length."""
    length = tf.shape(tensor, out_type=tf.int32)[axis]
    return tf.range(length), length


def _at_bounds(x: tf.Tensor, filler: float) -> tf.Tensor:
    """Pads a tensor of known rank to the largest shape that it can have."""
    for axis in (i for i, side in enumerate(x.shape) if side is None):
        length = tf.shape(x, out_type=tf.int32)[axis]
        every = tf.range(tf.cast(_shapes.bound(tf.cast(length, tf.int64)), tf.int32))
        exists = _shapes.insert_ones(every < length, 1, x.shape.rank - axis - 1)
        source = _shapes.with_spare_row(x, axis) if x.dtype.is_floating or x.dtype.is_complex else x
        x = tf.where(exists, tf.gather(source, every, axis=axis), tf.cast(filler, x.dtype))
    return x


def _scan(op: tf.Operation) -> _Results:
    """The same scan, on a tensor that is padded to its largest shape with the neutral element.

    XLA gets an exclusive scan wrong on a run-time length, and before TensorFlow 2.22 every scan.
    """
    x, axis = op.inputs
    if x.shape.rank is None or trusted.is_trusted(op):
        return None
    neutral = {"Cumsum": 0, "Cumprod": 1, "CumulativeLogsumexp": -np.inf}[op.type]
    unknown = {i: _positions(x, i) for i, side in enumerate(x.shape) if side is None}
    attrs = {name: op.get_attr(name) for name in ("exclusive", "reverse")}
    result = getattr(tf.raw_ops, op.type)(x=_at_bounds(x, neutral), axis=axis, **attrs)
    marks.mark_static(result.op)
    for i, (positions, _) in unknown.items():
        result = tf.gather(result, positions, axis=i)
    return [result]


def _where(op: tf.Operation) -> _Results:
    """The same coordinates, from a condition that is padded with false and behind a fence."""
    condition = op.inputs[0]
    if not condition.shape.rank or marks.is_fenced(condition):
        return None
    return [tf.where(fences.fenced(_at_bounds(condition, 0)))]


def _roll(op: tf.Operation) -> _Results:
    result, axes = op.inputs[0], tf.get_static_value(op.inputs[2])
    if axes is None:
        return None
    shifts = tf.reshape(op.inputs[1], [-1])
    for i, axis in enumerate(np.ravel(axes).tolist()):
        positions, length = _positions(result, axis)
        period = tf.maximum(length, 1)
        shift = tf.cast(shifts[i] % tf.cast(period, shifts.dtype), tf.int32)
        result = tf.gather(result, (positions - shift) % period, axis=axis)
    return [result]


def _ones_like(op: tf.Operation) -> _Results:
    x = op.inputs[0]
    return [tf.fill(tf.shape(x, out_type=tf.int32), tf.ones([], x.dtype))]


def _concat_offsets(op: tf.Operation) -> _Results:
    """For the gradient of a concat. XLA would add up the largest lengths, not the real ones."""
    axis, *shapes = op.inputs
    rank = tf.size(shapes[0], tf.int32)
    is_joined = tf.cast(tf.equal(tf.range(rank), axis % rank), shapes[0].dtype)
    offsets = [shapes[0] * 0]
    for shape in shapes[:-1]:
        offsets.append(offsets[-1] + shape * is_joined)
    return offsets


def _row_starts(op: tf.Operation) -> _Results:
    """`range(0, rows * length, length)`, in the gradient of a sort. XLA needs a constant step."""
    start, limit, step = op.inputs
    if tf.get_static_value(step) is not None or tf.get_static_value(start) != 0:
        return None
    if limit.op.type != "Mul" or limit.op.inputs[1].name != step.name:
        return None
    return [tf.cast(tf.range(tf.cast(limit.op.inputs[0], tf.int32)), step.dtype) * step]


def _one_hot(op: tf.Operation) -> _Results:
    """In the gradient of a float64 softmax. XLA needs a constant depth."""
    indices, depth, on, off = op.inputs
    if tf.get_static_value(depth) is not None or op.get_attr("axis") != -1:
        return None
    classes = tf.cast(tf.range(depth), tf.int64)
    return [tf.where(tf.equal(tf.cast(indices, tf.int64)[..., None], classes), on, off)]


def _scatter(op: tf.Operation) -> _Results:
    """XLA's own makes a result of the largest length."""
    indices, updates, shape = op.inputs
    zeros = tf.fill(tf.cast(shape, tf.int32), tf.zeros([], updates.dtype))
    return [tf.tensor_scatter_nd_add(zeros, indices, updates)]


def _segment_sum(op: tf.Operation) -> _Results:
    """With an int32 size, for the gradient of `tf.gather_nd`."""
    data, ids, count = op.inputs
    if count.dtype == tf.int32:
        return None
    return [tf.math.unsorted_segment_sum(data, ids, tf.cast(count, tf.int32))]


def _reshape_of_a_gradient(op: tf.Operation) -> _Results:
    """After `v * [2, 9]`, the gradient for `v` has a static length, which XLA cannot reshape."""
    summed, shape = op.inputs
    if summed.op.type != "Sum" or summed.op.inputs[1].op.type != "BroadcastGradientArgs":
        return None
    result, wanted = summed.op.inputs[0], op.outputs[0].shape
    if not result.shape.is_fully_defined() or wanted.rank is None:
        fits = tf.equal(tf.size(summed, shape.dtype), tf.reduce_prod(shape))
        _checks.ensure(fits, "XLA does not sum the gradient of a length of 1. Pass size=.", shape)
        return None
    result = tf.reduce_sum(result, list(range(result.shape.rank - wanted.rank)))
    for axis, side in enumerate(wanted):
        total = tf.reduce_sum(result, axis, keepdims=True)
        if side is None:
            length = tf.cast(shape[axis], tf.int32)
            result = tf.gather(
                tf.where(tf.equal(length, 1), total, result), tf.range(length), axis=axis
            )
        elif side == 1:
            result = total
    return [result]


def _reshape(op: tf.Operation) -> _Results:
    """XLA takes a run-time size only as an int32, and the gradient of a sort has an int64."""
    x, shape = op.inputs
    if shape.dtype == tf.int64 and not op.outputs[0].shape.is_fully_defined():
        return [tf.reshape(x, tf.cast(shape, tf.int32))]
    return _reshape_of_a_gradient(op)


def _broadcast_to_static(op: tf.Operation, found: flow.Flow) -> bool:
    """For `v * [2, 9]`. XLA does not broadcast a run-time length of 1 against a static one."""
    shape, is_changed = op.outputs[0].shape, False
    for each in op.inputs:
        sides = each.shape.as_list() if found.has_length(each) and each.shape.rank else []
        if sides.count(None) != 1 or shape.rank is None:
            continue
        axis = sides.index(None)
        if (side := shape[axis - len(sides)]) is not None:
            last = tf.shape(each, out_type=tf.int32)[axis] - 1
            message = "a length that depends on the data does not broadcast to a size of"
            last = _checks.ensure(tf.equal(last * (side - 1 - last), 0), message, last, side)
            spread = tf.gather(each, tf.minimum(tf.range(side), last), axis=axis)
            _tf_private.reroute([op], each, spread)
            is_changed = True
    return is_changed


_REWRITES: dict[str, Callable[[tf.Operation], _Results]] = {
    "ConcatOffset": _concat_offsets,
    "Cumprod": _scan,
    "Cumsum": _scan,
    "CumulativeLogsumexp": _scan,
    "OneHot": _one_hot,
    "OnesLike": _ones_like,
    "Range": _row_starts,
    "Reshape": _reshape,
    "Roll": _roll,
    "ScatterNd": _scatter,
    "StridedSlice": slices.rewrite,
    "StridedSliceGrad": slices.rewrite,
    "UnsortedSegmentSum": _segment_sum,
    "Where": _where,
}


def repair(op: tf.Operation, found: flow.Flow) -> bool:
    """Replaces `op` in its graph, which is the default one. False if it is left as it is."""
    if op.type in _op_types.BROADCASTING:
        return _broadcast_to_static(op, found)
    results = _REWRITES[op.type](op) if op.type in _REWRITES else None
    if results is None:
        return False
    for old, new in zip(op.outputs, results, strict=True):
        new.set_shape(old.shape)
        _tf_private.reroute(old.consumers(), old, new)
        op.graph.outputs[:] = [new if each is old else each for each in op.graph.outputs]
        marks.mark_source(new)
    marks.mark_replaced(op)
    return True
