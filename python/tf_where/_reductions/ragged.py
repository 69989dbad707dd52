"""A reduction of a ragged tensor, as one of its flat values."""

import math
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tf_where._core import _checks, _ragged, _shapes
from tf_where._core._types import Axes
from tf_where._reductions.segments import RaggedRows
from tf_where._reductions.slices import checked_axes, function_of


class Flat(NamedTuple):
    """The arguments for a dense form, and what gives its result the caller's shape."""

    x: tf.Tensor
    mask: tf.Tensor
    axes: Axes | RaggedRows
    keepdims: bool
    restore: Callable[[tf.Tensor], tf.Tensor]


def _first_outer(x: tf.RaggedTensor, axes: list[int]) -> int | None:
    """Where the axes start that reach up to the last ragged one. None if there is a gap."""
    outer = sorted(axis for axis in axes if axis <= x.ragged_rank)
    first = x.ragged_rank + 1 - len(outer)
    return first if outer == list(range(first, x.ragged_rank + 1)) else None


def is_along_rows(function: str, x: tf.RaggedTensor, axes: Axes) -> bool:
    """Whether each slice is known to lie along one row."""
    if not isinstance(axes, tuple) or x.shape.rank is None:
        return False
    return bool(0 < (_first_outer(x, checked_axes(function, x, axes)) or 0) <= x.ragged_rank)


def _with_values(x: tf.RaggedTensor, depth: int, values: tf.Tensor) -> tf.Tensor:
    """`values` in the first `depth` levels of rows."""
    return x.with_values(_with_values(x.values, depth - 1, values)) if depth else values


def _joined(
    function: str, x: tf.Tensor, mask: tf.Tensor, splits: tf.Tensor, inner: list[int]
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Makes inner dimensions a part of each row."""
    sides = _shapes.sides_of(x)
    mask = _checks.aligned_to(sides, mask, function, "where", "the input")
    order = [0, *inner, *(d for d in range(1, len(sides)) if d not in inner)]
    x, mask = (
        _shapes.merge_leading(tf.transpose(each, order), 1 + len(inner))
        for each in (x, tf.broadcast_to(mask, _shapes.as_sizes(sides)))
    )
    return x, mask, splits * math.prod(sides[d] for d in inner)


def flatten(
    reduction: str, x: tf.RaggedTensor, mask: tf.Tensor, axes: Axes, keepdims: bool
) -> Flat:
    """The flat form of a call."""
    function = function_of(reduction)
    rank, listed = _ragged.rank_of(function, "the input", x), checked_axes(function, x, axes)
    if not isinstance(listed, list):
        raise ValueError(f"{function}: the input is ragged, so axis must be a constant.")
    if (last := max((a for a in listed if a <= x.ragged_rank), default=0)) > 0:
        x = _ragged.with_dense_end(function, "the input", x, rank - 1 - last)
    first, levels, flat = _first_outer(x, listed), x.ragged_rank, x.flat_values
    if first is None:
        raise ValueError(
            f"{function}: axis is {listed}, which runs across the rows of a ragged tensor of shape "
            f"{x.shape}. Pass a ragged axis or an inner one, or use to_tensor()."
        )
    mask = _ragged.flat_like(function, "where", mask, x, "the input")
    inner = sorted(axis - levels for axis in listed if axis > levels)
    if first > levels:
        return Flat(flat, mask, tuple(inner), keepdims, x.with_flat_values)
    if first == 0:
        ones = levels if keepdims else 0
        return Flat(flat, mask, (0, *inner), keepdims, lambda r: _shapes.insert_ones(r, 0, ones))

    splits, *later = x.nested_row_splits[first - 1 :]
    for each in later:
        splits = tf.gather(each, splits)
    splits = splits if splits.dtype is tf.int64 else tf.cast(splits, tf.int64)
    if inner:
        flat, mask, splits = _joined(function, flat, mask, splits, inner)

    def restore(result: tf.Tensor) -> tf.Tensor:
        if "softmax" in reduction:
            return x.with_flat_values(result)
        for axis in sorted(listed) if keepdims else ():
            result = tf.expand_dims(result, axis - first + 1)
        return _with_values(x, first - 1, result)

    return Flat(flat, mask, RaggedRows(splits), False, restore)
