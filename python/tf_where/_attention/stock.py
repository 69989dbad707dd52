"""Attention on stock ops. It stores all the scores."""

import functools
from collections.abc import Callable

import tensorflow as tf

from tf_where._attention import dropout, products
from tf_where._attention.problem import FUNCTION, LAYOUT, SCORES, Problem
from tf_where._attention.windows import Windows
from tf_where._core import _checks, _shapes
from tf_where._reductions import stock as reductions
from tf_where._reductions.matmul import as_operand, product, wide_dtype, widened
from tf_where._reductions.slices import Slices
from tf_where._truth.stock import plain_bools


def _checked_query(p: Problem) -> tf.Tensor:
    """The query, after the checks that static shapes have left open."""
    if all(each.shape.is_fully_defined() for each in (p.query, p.key, p.value)):
        return p.query
    q, k, v = (tf.shape(each, tf.int64) for each in (p.query, p.key, p.value))
    fits = tf.reduce_all(
        tf.equal(
            [q[0], q[3], q[2] % tf.maximum(k[2], 1), v[0], v[1], v[2]],
            [k[0], k[3], 0, k[0], k[1], k[2]],
        )
    )
    return _checks.ensure(fits, f"{FUNCTION}: {LAYOUT} Their shapes are", p.query, q, k, v)


def _edge(p: Problem, distance: int) -> int | tf.Tensor:
    """How far ahead of a query's index the key lies that is this far ahead of its position."""
    most = tf.int32.max
    if not p.offsets:
        return max(-most, min(distance, most))
    # Cut first, so that the sum cannot overflow.
    bounds = (max(tf.int64.min, min(each - distance, tf.int64.max)) for each in (-most, most))
    least, greatest = (tf.constant(each, tf.int64) for each in bounds)
    edges = tf.minimum(tf.maximum(p.offsets[0], least), greatest) + distance
    return tf.reshape(tf.cast(edges, tf.int32), [-1, 1, 1, 1])


def _visible(p: Problem, sides: list[int | tf.Tensor]) -> tf.Tensor:
    """Bools of rank 4, which broadcast to the scores."""
    masks = [plain_bools(_checks.aligned_to(sides, m, FUNCTION, "mask", SCORES)) for m in p.masks]
    queries, keys = (tf.cast(_shapes.indices(side), tf.int32) for side in sides[2:])
    ahead = _shapes.insert_ones(keys - tf.expand_dims(queries, 1), 0, 2)
    if p.left >= 0:
        masks.append(ahead >= _edge(p, -p.left))
    if p.right >= 0:
        masks.append(ahead <= _edge(p, p.right))
    if p.segment_ids:
        of_queries, of_keys = (tf.expand_dims(ids, 1) for ids in p.segment_ids)
        masks.append(tf.equal(tf.expand_dims(of_queries, 3), tf.expand_dims(of_keys, 2)))
    return functools.reduce(tf.logical_and, masks) if masks else tf.ones([1, 1, 1, 1], tf.bool)


def _pairs_positions(p: Problem) -> bool:
    """Whether two queries that see anything may differ in which keys they see."""
    has_both_sides = any(1 not in each.shape.as_list()[2:] for each in p.masks)
    return p.query.shape[1] != 1 and bool(
        has_both_sides or p.segment_ids or p.left >= 0 or p.right >= 0
    )


def _by_head(tensor: tf.Tensor, heads: int | tf.Tensor) -> tf.Tensor:
    """[batch, heads, length, depth], in the dtype of the products' operands."""
    tensor = tf.transpose(as_operand(tensor), [0, 2, 1, 3])
    if isinstance(heads, int) and tensor.shape[1] == heads:
        return tensor
    batch, own, length, depth = (_shapes.dim(tensor, axis) for axis in range(4))
    if _shapes.is_known([heads, own]):
        repeats = heads // _shapes.at_least_one(own)
    else:  # TFLite cannot divide int64.
        wanted, found = (tf.cast(each, tf.int32) for each in (heads, own))
        repeats = tf.cast(wanted // tf.maximum(found, 1), tf.int64)
    tiled = tf.tile(tf.expand_dims(tensor, 2), _shapes.as_sizes([1, 1, repeats, 1, 1]))
    return _shapes.reshape(tiled, [batch, heads, length, depth])


def _zero_unless(condition: tf.Tensor, tensor: tf.Tensor) -> tf.Tensor:
    return tf.where(condition, tensor, tf.zeros([], tensor.dtype))


def _attend(
    p: Problem, name: str | None, drop: Callable[[tf.Tensor], tf.Tensor] | None = None
) -> tuple[tf.Tensor, tf.Tensor]:
    batch, length, heads = (_shapes.dim(p.query, axis) for axis in range(3))
    sides = [batch, heads, length, _shapes.dim(p.key, 1)]
    query, key, value = (_by_head(each, heads) for each in (_checked_query(p), p.key, p.value))
    visible = _visible(p, sides)
    # A weight of zero would not keep a NaN out of a product.
    query = _zero_unless(tf.reduce_any(visible, 3, keepdims=True), query)
    is_seen = tf.expand_dims(tf.reduce_any(visible, 2), 3)
    key, value = (_zero_unless(is_seen, each) for each in (key, value))

    dots = functools.partial(product, transpose_b=True)
    weighted_sums = functools.partial(product, may_round=True)
    if _pairs_positions(p):
        pairs = visible & tf.ones(_shapes.as_sizes(sides[2:]), tf.bool)
        dots = functools.partial(products.dots, visible=pairs)
        weighted_sums = functools.partial(products.weighted_sums, visible=pairs)

    scale = tf.cast(p.scale, wide_dtype(query.dtype))
    if scale.dtype == query.dtype:
        scores = dots(query * scale, key)
    else:  # A scaled query would be rounded. The gradient of the scale must meet no hidden NaN.
        scores = _zero_unless(visible, dots(query, key)) * scale
    if p.soft_cap:
        # The slope of the cap at a hidden NaN would be NaN.
        scores = p.soft_cap * tf.tanh(_zero_unless(visible, scores) / p.soft_cap)
    for bias in p.bias:
        scores += _checks.aligned_to(sides, tf.cast(bias, scores.dtype), FUNCTION, "bias", SCORES)
    # Small weights would vanish in float16, and their gradient could overflow.
    dtype = tf.bfloat16 if value.dtype == tf.bfloat16 else scores.dtype
    weights, sees_any = reductions.softmax(Slices("softmax", scores, visible, (3,)), dtype)
    if p.dropout_rate > 0:
        wide = widened(weights)
        wide = drop(wide) if drop else dropout.apply(wide, sides, p.seeds, p.dropout_rate)
        weights = tf.cast(wide, dtype)
    result = tf.cast(_zero_unless(sees_any, weighted_sums(weights, value)), p.query.dtype)
    result = tf.transpose(result, [0, 2, 1, 3], name=name)
    result.set_shape(p.query.shape[:3].concatenate(p.value.shape[3:]))
    return result, tf.cast(tf.transpose(sees_any, [0, 2, 1, 3]), tf.float32)


def attend(p: Problem, name: str | None = None) -> tuple[tf.Tensor, tf.Tensor]:
    """The result, and numbers whose last for each query is 0 if that sees nothing."""
    if not p.is_ragged:
        return _attend(p, name)
    first = _edge(p, -p.left) if p.left >= 0 else None
    windows = Windows(p, [first, _edge(p, p.right) if p.right >= 0 else None])
    result, sees_any = map(windows.restored, _attend(windows.problem, None, windows.drop))
    return tf.identity(result, name), sees_any
