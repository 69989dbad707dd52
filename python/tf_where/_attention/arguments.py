"""Converts and checks the arguments of attention, as far as their static shapes allow."""

import numbers
from typing import Any

import numpy as np
import tensorflow as tf

from tf_where._attention.problem import FUNCTION, LAYOUT, SCORES, Problem
from tf_where._core import _arguments, _checks, _dtypes, _operands, _shapes
from tf_where._core._types import Size, TensorLike
from tf_where._truth.api import to_mask


def _with_rank_4(tensor: tf.Tensor) -> tf.Tensor:
    return tf.ensure_shape(tensor, [None] * 4) if tensor.shape.rank is None else tensor


def _to_inputs(query: TensorLike, key: TensorLike, value: TensorLike) -> list[tf.Tensor]:
    """The three, in the dtype of the first that is a tensor."""
    given = {"query": query, "key": key, "value": value}
    first = next((name for name, each in given.items() if _shapes.is_tensor(each)), "query")
    given[first] = _operands.to_tensor(FUNCTION, first, given[first], takes_integers=False)
    dtype = given[first].dtype  # type: ignore[union-attr]
    if dtype not in _dtypes.REAL:
        raise TypeError(f"{FUNCTION}: {first} has dtype {dtype.name}. Pass floats.")
    q, k, v = (_with_rank_4(_operands.to_dtype(FUNCTION, *each, dtype)) for each in given.items())
    shapes = [each.shape.as_list() for each in (q, k, v)]
    if problem := _mismatch(*shapes):
        _checks.fail(
            f"{FUNCTION}: query, key and value have the shapes {shapes[0]}, {shapes[1]} and "
            f"{shapes[2]}, but {problem}. {LAYOUT}"
        )
    return [q, k, v]


def _mismatch(q: list[int | None], k: list[int | None], v: list[int | None]) -> str | None:
    if {len(q), len(k), len(v)} != {4}:
        return "each must have four dimensions"
    shared = {
        "their batch sizes differ": {q[0], k[0], v[0]},
        "query and key differ in depth": {q[3], k[3]},
        "key and value differ in length": {k[1], v[1]},
        "key and value differ in heads": {k[2], v[2]},
    }
    if q[2] and k[2] is not None and (k[2] == 0 or q[2] % k[2]):
        return "the heads of key do not divide those of query"
    return next((problem for problem, sizes in shared.items() if len(sizes - {None}) > 1), None)


def _aligned(argument: str, tensor: tf.Tensor, query: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
    sides = [query.shape[0], query.shape[2], query.shape[1], key.shape[1]]
    advice = (
        f"A [batch, S] mask is mask[:, None, None], and a [batch, T, S] one mask[:, None]. {LAYOUT}"
    )
    _checks.require_broadcast(sides, tensor, FUNCTION, argument, SCORES, advice)
    return _with_rank_4(_shapes.insert_ones(tensor, 0, 4 - _shapes.rank_of(tensor)))


def _to_bias(bias: TensorLike | None, query: tf.Tensor, key: tf.Tensor) -> list[tf.Tensor]:
    """None or one, of rank 4."""
    if bias is None:
        return []
    return [_aligned("bias", _operands.to_dtype(FUNCTION, "bias", bias, query.dtype), query, key)]


def _to_masks(mask: Any, query: tf.Tensor, key: tf.Tensor) -> list[tf.Tensor]:
    """Any number, of rank 4."""
    masks = mask if isinstance(mask, tuple) else [mask]
    return [
        _aligned("mask", to_mask(FUNCTION, "mask", m), query, key) for m in masks if m is not None
    ]


def _to_segment_ids(ids: Any, query: tf.Tensor, key: tf.Tensor) -> list[tf.Tensor]:
    """None, or those of the queries and of the keys."""
    if ids is None:
        return []
    # Nested lists are one tensor, unless they are a list of two matrices.
    is_pair = (
        isinstance(ids, tuple | list)
        and len(ids) == 2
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
        tensor = tf.cast(tensor, tf.int64)
        if not (tensor.shape.is_fully_defined() and tensor.shape == owner.shape[:2]):
            tensor = tf.broadcast_to(tensor, _shapes.as_sizes(sides))
        results.append(tensor)
    return results


def _to_window(size: object, is_causal: bool) -> tuple[int, int]:
    """How far a query sees to the left and to the right; -1 for no limit."""
    sides = size if isinstance(size, tuple | list) else (size, size)
    if len(sides) != 2:
        raise ValueError(f"{FUNCTION}: local_window_size is {size}. Pass an int, or (left, right).")
    left, right = (
        -1 if s is None else _arguments.to_int(FUNCTION, "local_window_size", s) for s in sides
    )
    return left, 0 if is_causal else right


def _to_rate(rate: object) -> float:
    """As the op will hold it, in float32."""
    known = tf.get_static_value(tf.convert_to_tensor(rate)) if _shapes.is_tensor(rate) else rate
    if not isinstance(known, numbers.Real):
        raise TypeError(f"{FUNCTION}: dropout_rate is {rate!r:.60}. Pass a constant number.")
    if not 0 <= float(known) < 1 or np.float32(float(known)) == 1:
        raise ValueError(f"{FUNCTION}: dropout_rate is {known}. Pass at least 0, and less than 1.")
    return float(np.float32(float(known)))


def _to_seeds(seed: TensorLike | None, rate: float) -> tf.Tensor:
    """One pair, of the shape [1, 2]."""
    if rate == 0:
        return _operands.to_small_constant(((0, 0),))
    if seed is None:
        return tf.random.uniform([1, 2], 0, tf.int64.max, tf.int64)
    pair = _operands.to_tensor(FUNCTION, "seed", seed)
    if not pair.dtype.is_integer:
        raise TypeError(f"{FUNCTION}: seed has dtype {pair.dtype.name}. Pass two integers.")
    if not pair.shape.is_compatible_with([2]):
        raise ValueError(
            f"{FUNCTION}: seed has shape {pair.shape}. Pass two integers, as [seed, step]."
        )
    return tf.reshape(tf.cast(pair, tf.int64), [1, 2])


def _to_scaled(query: tf.Tensor, scale: TensorLike | None) -> tuple[tf.Tensor, tf.Tensor]:
    """The query and the op's scale. A tensor goes into the query, and so has a gradient."""
    if scale is None:
        depth = _shapes.at_least_one(_shapes.dim(query, 3))
        scale = depth**-0.5 if isinstance(depth, int) else tf.math.rsqrt(tf.cast(depth, tf.float64))
    elif _shapes.is_tensor(scale):
        factor = tf.cast(_operands.to_tensor(FUNCTION, "scale", scale), query.dtype)
        if factor.shape.rank not in (0, None):
            raise ValueError(f"{FUNCTION}: scale has shape {factor.shape}. Pass a scalar.")
        # A plain product would pass a NaN in a padded query on to the gradient of the scale.
        query, scale = tf.math.multiply_no_nan(query, tf.reshape(factor, [])), 1.0
    number = _operands.to_dtype(FUNCTION, "scale", scale, tf.float64)
    if number.shape.rank != 0:
        raise ValueError(f"{FUNCTION}: scale has shape {number.shape}. Pass a scalar.")
    return query, number


def to_problem(
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    bias: TensorLike | None,
    mask: Any,
    scale: TensorLike | None,
    is_causal: bool,
    window: object,
    segment_ids: Any,
    dropout_rate: float,
    seed: TensorLike | None,
) -> Problem:
    """From the arguments of `dot_product_attention`."""
    query, key, value = _to_inputs(query, key, value)
    rate = _to_rate(dropout_rate)
    scaled, scale = _to_scaled(query, scale)
    return Problem(
        scaled,
        key,
        value,
        scale,
        _to_seeds(seed, rate),
        _to_bias(bias, query, key),
        _to_masks(mask, query, key),
        _to_segment_ids(segment_ids, query, key),
        *_to_window(window, is_causal),
        rate,
    )
