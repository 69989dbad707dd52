"""Converts and checks the arguments of attention, as far as their static shapes allow."""

from typing import Any

import numpy as np
import tensorflow as tf

from tf_where._attention import masks
from tf_where._attention.problem import FUNCTION, LAYOUT, Problem
from tf_where._core import _arguments, _checks, _operands, _shapes
from tf_where._core._types import TensorLike


def _to_inputs(query: TensorLike, key: TensorLike, value: TensorLike) -> list[tf.Tensor]:
    """The three, in the dtype of the first that is a tensor."""
    given = {"query": query, "key": key, "value": value}
    q, k, v = map(masks.with_rank_4, _operands.to_floats(FUNCTION, given))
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


def _to_window(size: object, is_causal: bool) -> tuple[int, int]:
    """How far a query sees to the left and to the right; -1 for no limit."""
    if _shapes.is_tensor(size):
        known = tf.get_static_value(tf.convert_to_tensor(size))
        size = size if known is None else known
    size = size.tolist() if isinstance(size, np.ndarray) else size
    sides = size if isinstance(size, tuple | list) else (size, size)
    if len(sides) != 2:
        raise ValueError(f"{FUNCTION}: local_window_size is {size}. Pass an int, or (left, right).")
    left, right = (
        -1 if s is None else _arguments.to_int(FUNCTION, "local_window_size", s) for s in sides
    )
    return left, 0 if is_causal else right


def _to_rate(rate: object) -> float:
    """As the op will hold it, in float32."""
    known = _arguments.to_number(FUNCTION, "dropout_rate", rate)
    if not 0 <= known < 1 or np.float32(known) == 1:
        raise ValueError(f"{FUNCTION}: dropout_rate is {known}. Pass at least 0, and less than 1.")
    return float(np.float32(known))


def _to_seeds(seed: TensorLike | None, rate: float) -> tf.Tensor:
    """One pair, of the shape [1, 2]."""
    if rate == 0:
        return _operands.to_small_constant(((0, 0),))
    if seed is None:
        return tf.random.uniform([1, 2], 0, tf.int64.max, tf.int64)
    try:
        pair = _operands.to_tensor(FUNCTION, "seed", seed)
    except OverflowError:
        raise ValueError(f"{FUNCTION}: seed is {seed}. Pass integers that int64 holds.") from None
    if not pair.dtype.is_integer:
        raise TypeError(f"{FUNCTION}: seed has dtype {pair.dtype.name}. Pass integers.")
    if pair.shape.rank != 0 and not pair.shape.is_compatible_with([2]):
        raise ValueError(
            f"{FUNCTION}: seed has shape {pair.shape}. Pass one integer, or two as [seed, step]."
        )
    given = tf.reshape(tf.cast(pair, tf.int64), [-1])
    return tf.reshape(tf.pad(given, [[0, 2 - tf.size(given)]]), [1, 2])


def _to_scaled(query: tf.Tensor, scale: TensorLike | None) -> tuple[tf.Tensor, tf.Tensor]:
    """The query and the op's scale. A tensor goes into the query, and so has a gradient."""
    if scale is None:
        depth = _shapes.at_least_one(_shapes.dim(query, 3))
        if not isinstance(depth, int):  # TFLite has no arithmetic in float64.
            dtype = tf.float64 if query.dtype == tf.float64 else tf.float32
            return query, tf.math.rsqrt(tf.cast(depth, dtype))
        scale = depth**-0.5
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
    query_offset: TensorLike,
    segment_ids: Any,
    dropout_rate: float,
    seed: TensorLike | None,
    soft_cap: float | None,
) -> tuple[Problem, tf.DType]:
    """From the arguments of `dot_product_attention`. Also the dtype of its result."""
    query, key, value = _to_inputs(query, key, value)
    dtype, biases = query.dtype, masks.to_bias(bias, query, key)
    if biases and biases[0].dtype != dtype:
        query, key, value = (tf.cast(each, biases[0].dtype) for each in (query, key, value))
    rate = _to_rate(dropout_rate)
    scaled, scale = _to_scaled(query, scale)
    band = _to_window(window, is_causal)
    offsets = masks.to_offsets(query_offset, _shapes.dim(query, 0))
    problem = Problem(
        scaled,
        key,
        value,
        scale,
        seeds=_to_seeds(seed, rate),
        bias=biases,
        masks=masks.to_masks(mask, query, key),
        segment_ids=masks.to_segment_ids(segment_ids, query, key),
        offsets=offsets if max(band) >= 0 else [],
        left=band[0],
        right=band[1],
        dropout_rate=rate,
        soft_cap=_arguments.to_cap(FUNCTION, soft_cap),
    )
    return problem, dtype
