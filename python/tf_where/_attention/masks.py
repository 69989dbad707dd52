"""Converts the arguments of attention that have a value for each pair, or for each position.

A mask and a bias are easy to mix up, and so are their layouts. What may be either is refused.
"""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from tf_where._attention.problem import FUNCTION, LAYOUT, SCORES
from tf_where._core import _checks, _literals, _operands, _shapes
from tf_where._core._literals import Literal, LiteralKind
from tf_where._core._types import Size, TensorLike
from tf_where._truth.api import to_mask
from tf_where._truth.stock import plain_bools

# Additive masks hide with this or less, since its exponential is 0 beside 1. No mask of truths
# has a use for such a number.
_HIDING_BIAS = -100


def with_rank_4(tensor: tf.Tensor) -> tf.Tensor:
    """The tensor, which is checked at run time if its rank is not known."""
    return tf.ensure_shape(tensor, [None] * 4) if tensor.shape.rank is None else tensor


def _aligned(argument: str, tensor: tf.Tensor, query: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
    sides = [query.shape[0], query.shape[2], query.shape[1], key.shape[1]]
    advice = (
        f"A [batch, S] mask is mask[:, None, None], and a [batch, T, S] one mask[:, None]. {LAYOUT}"
    )
    _checks.require_broadcast(sides, tensor, FUNCTION, argument, SCORES, advice)
    return with_rank_4(_shapes.insert_ones(tensor, 0, 4 - _shapes.rank_of(tensor)))


def _is_a_band(tensor: tf.Tensor) -> tf.Tensor:
    """Whether each diagonal is constant, as in a causal mask or a window but not in padding."""
    pairs = with_rank_4(_shapes.insert_ones(tensor, 0, 4 - _shapes.rank_of(tensor)))
    pairs = plain_bools(pairs) if pairs.dtype == tf.bool else tf.stop_gradient(pairs)
    return tf.reduce_all(tf.equal(pairs[:, :, 1:, 1:], pairs[:, :, :-1, :-1]))


def _unambiguous(argument: str, tensor: tf.Tensor, query: tf.Tensor) -> tf.Tensor:
    """Refuses a mask or bias whose first size is that of the batch, and also of T or the heads."""
    readings = {
        2: (1, "[batch, S] or [T, S]", "[:, None, None]", "[None, None]"),
        3: (2, "[batch, T, S] or [heads, T, S]", "[:, None]", "[None]"),
    }
    for rank, (axis, shapes, for_batch, for_other) in readings.items():
        if tensor.shape.rank not in (rank, None):
            continue
        first = _shapes.dim(tensor if tensor.shape.rank else tf.expand_dims(tensor, -1), 0)
        sides = [first, _shapes.dim(query, 0), _shapes.dim(query, axis)]
        known = {each for each in sides if isinstance(each, int)}
        if len(known) > 1 or known & {0, 1}:
            continue
        if not _shapes.is_known(sides):
            first, *sides = (tf.cast(each, tf.int64) for each in sides)
        doubts = [_shapes.are_equal(first, each) for each in sides[-2:]]
        doubts += [first > 1, _shapes.are_equal(_shapes.rank_of(tensor), rank)]
        if rank == 2:
            doubts.append(~_is_a_band(tensor))
        holds: bool | tf.Tensor
        if _shapes.is_known(doubts):
            holds = not all(doubts)
        else:  # TFLite cannot stack bools.
            holds = ~functools.reduce(tf.logical_and, doubts)
        message = (
            f"{FUNCTION}: {argument} may be {shapes}. Give it rank 4: {argument}{for_batch} for "
            f"the first, or {argument}{for_other} for the second."
        )
        tensor = _checks.ensure(holds, message, tensor)
    return tensor


def _looks_like_a_mask(bias: tf.Tensor | Literal) -> bool:
    if not isinstance(bias, Literal):
        return bool(bias.dtype == tf.bool)
    if bias.kind == LiteralKind.INTEGER and np.ndim(bias.value) > 0:
        return bool(np.any(bias.value) and np.isin(bias.value, (0, 1)).all())
    return bias.kind == LiteralKind.BOOL


def to_bias(bias: TensorLike | None, query: tf.Tensor, key: tf.Tensor) -> list[tf.Tensor]:
    """None or one, of rank 4. It has the query's dtype, or float32 beside a half type."""
    if bias is None:
        return []
    operand = _literals.classify(bias, FUNCTION, "bias")
    if _looks_like_a_mask(operand):
        raise TypeError(
            f"{FUNCTION}: bias has dtype bool, or is integers of 0 and 1, which would be added to "
            "the scores. Pass it as mask=, or pass floats."
        )
    # A half type would round it, and make -1e9 infinite.
    is_wider = operand.dtype == tf.float32 or (
        isinstance(operand, Literal) and operand.dtype != query.dtype
    )
    dtype = tf.float32 if query.dtype.size == 2 and is_wider else query.dtype
    tensor = _operands.to_dtype(FUNCTION, "bias", bias, dtype)
    return [_aligned("bias", _unambiguous("bias", tensor, query), query, key)]


def _tuple_depth(value: Any) -> int | None:
    """The rank of plain numbers in tuples alone, or None."""
    if isinstance(value, int | float | np.generic):
        return 0
    depths = set(map(_tuple_depth, value)) if isinstance(value, tuple) else set()
    depth = depths.pop() if len(depths) == 1 else None
    return None if depth is None else depth + 1


def _to_truths(given: TensorLike) -> tf.Tensor:
    """Bools, after a check that the numbers are no additive mask."""
    mask, operand = to_mask(FUNCTION, "mask", given), _literals.classify(given, FUNCTION, "mask")
    if isinstance(operand, Literal):
        hides = operand.kind in (LiteralKind.INTEGER, LiteralKind.FLOAT) and np.any(
            operand.value <= _HIDING_BIAS
        )
        holds = not hides
    elif operand.dtype.is_floating or (operand.dtype.is_integer and operand.dtype.min < 0):
        hiding = tf.cast(tf.stop_gradient(operand), tf.float32) <= _HIDING_BIAS
        holds = tf.logical_not(tf.reduce_any(hiding))
    else:
        return mask
    message = (
        f"{FUNCTION}: mask holds a number of {_HIDING_BIAS} or less, as an additive mask does. A "
        "mask shows what is nonzero, so it would do the reverse. Pass it as bias=, or pass "
        "mask == 0."
    )
    return _checks.ensure(holds, message, mask)


def to_masks(mask: Any, query: tf.Tensor, key: tf.Tensor) -> list[tf.Tensor]:
    """Any number, of rank 4."""
    masks = mask if isinstance(mask, tuple) and _tuple_depth(mask) is None else [mask]
    return [
        _aligned("mask", _unambiguous("mask", _to_truths(each), query), query, key)
        for each in masks
        if each is not None
    ]


def to_segment_ids(ids: Any, query: tf.Tensor, key: tf.Tensor) -> list[tf.Tensor]:
    """None, or those of the queries and of the keys."""
    if ids is None:
        return []
    # Nested lists or tuples of numbers are one tensor, unless they are two matrices.
    is_pair = (
        isinstance(ids, tuple | list)
        and len(ids) == 2
        and _tuple_depth(ids) not in (1, 2)
        and (
            isinstance(ids, tuple)
            or _operands.to_tensor(FUNCTION, "segment_ids", ids[0]).shape.rank != 1
        )
    )
    results = []
    for each, owner in zip(ids if is_pair else (ids, ids), (query, key), strict=True):
        tensor = _operands.to_tensor(FUNCTION, "segment_ids", each)
        if not (tensor.dtype.is_integer or tensor.dtype == tf.bool):
            raise TypeError(
                f"{FUNCTION}: segment_ids has dtype {tensor.dtype.name}. Pass integers."
            )
        sides: list[Size] = [_shapes.dim(owner, 0), _shapes.dim(owner, 1)]
        if not tensor.shape[-1:].is_compatible_with(owner.shape[1:2]):
            _checks.fail(
                f"{FUNCTION}: segment_ids has shape {tensor.shape}, but query has shape "
                f"{query.shape} and key {key.shape}. Pass [batch, T], or a tuple of that and "
                "[batch, S]."
            )
        _checks.require_broadcast(
            owner.shape.as_list()[:2], tensor, FUNCTION, "segment_ids", "[batch, length]"
        )
        tensor = tf.cast(plain_bools(tensor) if tensor.dtype == tf.bool else tensor, tf.int64)
        if not (tensor.shape.is_fully_defined() and tensor.shape == owner.shape[:2]):
            tensor = tf.broadcast_to(tensor, _shapes.as_sizes(sides))
        results.append(tensor)
    return results


def to_offsets(offset: TensorLike, batch: int | tf.Tensor) -> list[tf.Tensor]:
    """None, or one of the shape `[batch]`."""
    if type(offset) is int and offset == 0:
        return []
    tensor = _operands.to_int64(FUNCTION, "query_offset", offset)
    advice = "Pass one integer, or one for each of the batch."
    _checks.require_broadcast(
        [batch if isinstance(batch, int) else None],
        tensor,
        FUNCTION,
        "query_offset",
        "[batch]",
        advice,
    )
    return [tf.broadcast_to(tensor, _shapes.as_sizes([batch]))]
