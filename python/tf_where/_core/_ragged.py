"""The rows of ragged tensors: how other operands line up with their flat values."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tf_where._core import _checks, _shapes
from tf_where._core._literals import UnevenRowsError
from tf_where._core._types import Size


def to_tensor(convert: Callable[[Any], tf.Tensor], value: Any) -> tf.Tensor:
    """`convert(value)`, or a ragged tensor for one and for lists whose rows differ in length."""
    if isinstance(value, tf.RaggedTensor):
        return value.with_flat_values(convert(value.flat_values))
    try:
        return convert(value)
    except UnevenRowsError:
        if not all(isinstance(row, list | tuple) or np.ndim(row) for row in value):
            raise
    values = to_tensor(convert, [each for row in value for each in row])
    splits = np.cumsum([0, *map(len, value)], dtype=np.int64)
    return tf.RaggedTensor.from_row_splits(values, splits, validate=False)


def rank_of(function: str, argument: str, tensor: tf.Tensor) -> int:
    """The rank of a ragged tensor, or of what goes with one."""
    if (rank := tensor.shape.rank) is None:
        raise ValueError(
            f"{function}: the rank of {argument} is not known, which ragged tensors need. Give it "
            "a shape, for example with tf.ensure_shape."
        )
    return int(rank)


def as_rows_of(function: str, argument: str, rows: tf.RaggedTensor, lists: tf.Tensor) -> tf.Tensor:
    """Lines nested lists up with the first dimensions, also if they happen to have one length."""
    missing = rank_of(function, argument, rows) - lists.shape.rank
    if isinstance(lists, tf.RaggedTensor) or lists.shape.rank < 2:
        return lists
    return _shapes.insert_ones(lists, lists.shape.rank, missing)


def splits_of(rows: tf.RaggedTensor) -> tf.Tensor:
    """The row splits, as int64."""
    splits = rows.row_splits
    return splits if splits.dtype is tf.int64 else tf.cast(splits, tf.int64)


def count_of(tensor: tf.Tensor) -> int | tf.Tensor:
    """The size of the first dimension, be it ragged or not."""
    if isinstance(tensor, tf.RaggedTensor):
        return _shapes.dim(tensor.row_splits, 0) - 1
    return _shapes.dim(tensor, 0)


def row_ids(splits: tf.Tensor, count: int | tf.Tensor) -> tf.Tensor:
    """The row of each of `count` values. Unlike `value_rowids`, XLA compiles it."""
    ends = splits[1:]
    steps = tf.math.unsorted_segment_sum(tf.ones_like(ends), ends, _shapes.as_sizes(count + 1))
    return tf.cumsum(steps[:-1])


def places(splits: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """The position of each value within its row. `rows` is from `row_ids`."""
    return tf.cumsum(tf.ones_like(rows), exclusive=True) - tf.gather(splits, rows)


def chained(function: str, splits: tf.Tensor, count: int | tf.Tensor) -> tf.Tensor:
    """Checks a matrix of row splits, each for `count` values, and makes them one vector."""
    ends = splits[:, 1:]
    holds = tf.reduce_all(tf.equal(splits[:, 0], 0) & tf.equal(splits[:, -1], count))
    holds &= tf.reduce_all(ends >= splits[:, :-1])
    ends = _checks.ensure(holds, f"{function}: the row splits do not rise from 0 to", ends, count)
    ends += _shapes.indices(_shapes.dim(splits, 0))[:, None] * count
    return tf.pad(tf.reshape(ends, [-1]), [[1, 0]])


def gather(tensor: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """`tf.gather` with a dense gradient: that of a reshape converts a sparse one quietly."""
    return tf.gather(_shapes.like(tf.reshape(tensor, tf.shape(tensor)), tensor), indices)


def matched(message: str, splits: tf.Tensor, expected: tf.Tensor, result: tf.Tensor) -> tf.Tensor:
    """Returns `result`, after a check that two vectors of row splits are the same."""
    if splits is expected:
        return result
    splits, expected = (tf.cast(each, tf.int64) for each in (splits, expected))
    sizes = [_shapes.dim(each, 0) - 1 for each in (splits, expected)]
    holds = _shapes.are_equal(*sizes)
    splits = _checks.ensure(holds, f"{message} The numbers of rows:", splits, *sizes)
    holds = tf.reduce_all(tf.equal(splits, expected))
    return _checks.ensure(holds, f"{message} The row splits:", result, splits, expected)


def _for_each_value(message: str, dense: tf.Tensor, rows: tf.RaggedTensor) -> tf.Tensor:
    """Broadcasts the first two dimensions of `dense` to the rows, and merges them."""
    if dense.shape[:2] == [1, 1]:
        return tf.squeeze(dense, 0)
    splits = splits_of(rows)
    height, width = (tf.cast(_shapes.dim(dense, axis), tf.int64) for axis in (0, 1))
    fits = tf.equal(height, 1) | tf.equal(height, count_of(rows))
    fits &= tf.equal(width, 1) | tf.reduce_all(tf.equal(splits[1:] - splits[:-1], width))
    message = f"{message} Its first two sizes, and the row splits:"
    splits = _checks.ensure(fits, message, splits, height, width, splits)
    ids = row_ids(splits, count_of(rows.values))
    index = tf.minimum(ids, height - 1) * width + tf.minimum(places(splits, ids), width - 1)
    return gather(_shapes.merge_leading(dense, 2), index)


def _as_dense(message: str, ragged: tf.Tensor) -> tf.Tensor:
    """A tensor that is ragged in name alone."""
    if not isinstance(ragged, tf.RaggedTensor):
        return ragged
    values, count, width = _as_dense(message, ragged.values), count_of(ragged), ragged.shape[1]
    if width is None:
        # Rows that do not exist have the length 1, which broadcasts.
        some = _shapes.at_least_one(count)
        width = (_shapes.dim(values, 0) + some - count) // some
    values = matched(message, ragged.row_splits, _shapes.indices(count + 1) * width, values)
    return _shapes.reshape(values, [count, width, *_shapes.sides_of(values)[1:]])


def with_dense_end(function: str, argument: str, tensor: tf.Tensor, dims: int) -> tf.Tensor:
    """With its last `dims` dimensions dense. `tf.ragged.constant` makes all of them ragged."""
    if not isinstance(tensor, tf.RaggedTensor):
        return tensor
    if rank_of(function, argument, tensor) > dims + 1:
        values = with_dense_end(function, argument, tensor.values, dims)
        return tensor if values is tensor.values else tensor.with_values(values)
    return _as_dense(f"{function}: only the tokens of {argument} may differ in number.", tensor)


def with_sides_if_empty(values: tf.Tensor, given: tf.Tensor, sides: list[Size]) -> tf.Tensor:
    """The flat `values` of `with_dense_end(given)`, which end in `sides` if there are none.

    With no token to measure, a ragged last dimension of `given` has no size of its own.
    """
    if not isinstance(given, tf.RaggedTensor):
        return values
    # The flat values have the last dimensions, less their own first.
    ragged = range(-len(sides), 1 - given.flat_values.shape.rank)
    axes = [axis for axis in ragged if given.shape[axis] is None]
    if not axes:
        return values
    own = _shapes.sides_of(values)
    count = math.prod(own[: -len(sides)])
    is_empty = _shapes.at_least_one(count) - count  # 1 or 0.
    for axis in axes:
        own[axis] += is_empty * (sides[axis] - own[axis])
    return _shapes.reshape(values, own)


def _flattened(message: str, operand: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    if not isinstance(rows, tf.RaggedTensor):
        return _as_dense(message, operand)
    if not isinstance(operand, tf.RaggedTensor):
        return _flattened(message, _for_each_value(message, operand, rows), rows.values)
    flat = matched(message, operand.row_splits, rows.row_splits, operand.flat_values)
    return _flattened(message, operand.with_flat_values(flat).values, rows.values)


def flat_like(
    function: str, argument: str, operand: tf.Tensor, rows: tf.RaggedTensor, target: str
) -> tf.Tensor:
    """What broadcasts to the flat values of `rows` as `operand` does to the whole.

    A dense operand lines up with the last dimensions, and a ragged one with the first.
    """
    rank = rank_of(function, argument, operand)
    missing = rank_of(function, target, rows) - rank
    if missing < 0:
        _checks.fail(
            f"{function}: {argument} has shape {operand.shape}, which does not broadcast to "
            f"{target}, of shape {rows.shape}."
        )
    if not isinstance(operand, tf.RaggedTensor):
        if rank < rows.flat_values.shape.rank:
            return operand
        operand = _shapes.insert_ones(operand, 0, missing)
    elif missing:
        flat = operand.flat_values
        operand = operand.with_flat_values(_shapes.insert_ones(flat, flat.shape.rank, missing))
    return _flattened(f"{function}: the rows of {argument} do not match {target}.", operand, rows)
