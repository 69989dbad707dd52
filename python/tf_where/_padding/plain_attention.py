"""A Keras layer's attention on stock ops, at the cost of Keras's own, for rows that may be shared.

The stock form of `dot_product_attention` spends more: it keeps a NaN in its own column.
"""

import functools
import math

import tensorflow as tf

from tf_where._attention import dropout
from tf_where._attention.problem import Problem
from tf_where._core import _shapes
from tf_where._padding.blind import Blind, hiding_bias
from tf_where._reductions.matmul import widened

# The scores of a hidden key, and of another sequence's. A blind query weighs only the first kind.
_HIDDEN, _FOREIGN = tf.float32.min / 2, tf.float32.min


def for_each_head(values: tf.Tensor, query: tf.Tensor) -> tf.Tensor:
    """Keys or values, with each head repeated for its group of the query's."""
    group = query.shape[2] // values.shape[-2]
    return values if group == 1 else tf.repeat(values, group, values.shape.rank - 2)


def _swapped(x: tf.Tensor) -> tf.Tensor:
    """With the heads before the tokens, or the other way round."""
    return tf.transpose(x, [0, 2, 1, 3])


def _band(p: Problem, positions: list[tf.Tensor] | None) -> list[tf.Tensor]:
    queries, keys = positions or (tf.range(tf.shape(each)[1])[None] for each in (p.query, p.key))
    ahead = keys[:, None, None] - queries[:, None, :, None]
    masks = [ahead >= -min(p.left, tf.int32.max)] if p.left >= 0 else []
    return masks + ([ahead <= min(p.right, tf.int32.max)] if p.right >= 0 else [])


def _is_finite(x: tf.Tensor) -> tf.Tensor:
    """`[batch, length, 1, 1]`."""
    return tf.reduce_all(tf.abs(x) < math.inf, [2, 3], keepdims=True)


def _where(condition: tf.Tensor, x: tf.Tensor, other: float) -> tf.Tensor:
    return tf.where(condition, x, tf.constant(other, x.dtype))


def _weights(
    p: Problem, blind: Blind, visible: tf.Tensor | None, own: tf.Tensor | None
) -> tf.Tensor:
    query = p.query * tf.cast(p.scale, p.query.dtype)
    scores = widened(
        tf.matmul(_swapped(query), _swapped(for_each_head(p.key, query)), transpose_b=True)
    )
    if p.soft_cap:
        scores = p.soft_cap * tf.tanh(scores / p.soft_cap)
    for bias in p.bias:
        scores += widened(bias)
    if visible is not None and blind is Blind.ROUNDED:
        scores = tf.where(visible, scores, scores + hiding_bias(query.dtype))
        scores = scores if own is None else _where(own, scores, _FOREIGN)
    elif visible is not None:
        hidden = tf.constant(_HIDDEN, scores.dtype)
        scores = tf.where(visible, scores, hidden if own is None else _where(own, hidden, _FOREIGN))
    weights = tf.cast(tf.nn.softmax(scores), query.dtype)
    if p.dropout_rate:
        weights = dropout.apply(weights, _shapes.sides_of(weights), p.seeds, p.dropout_rate)
    return weights


def attend(p: Problem, blind: Blind, positions: list[tf.Tensor] | None = None) -> tf.Tensor:
    """The result. Any of the problem's tensors may have a batch of 1.

    Args:
        p: If it has segment ids, they tell the sequences in a row apart.
        blind: What a query gets that sees nothing.
        positions: Those of the queries and of the keys in their sequences, if they are packed.
    """
    masks, own = [*p.masks, *_band(p, positions)], None
    if p.segment_ids:
        own = tf.equal(p.segment_ids[0][:, None, :, None], p.segment_ids[1][:, None, None])
        masks.append(own)
        # A weight of zero would not keep one sequence's NaN out of its neighbours' results.
        is_query, is_key = _is_finite(p.query), _is_finite(p.key) & _is_finite(p.value)
        p = p._replace(key=_where(is_key, p.key, 0), value=_where(is_key, p.value, 0))
        p = p._replace(query=_where(is_query, p.query, 0))
    visible = functools.reduce(tf.logical_and, masks) if masks else None

    def sees(keys: tf.Tensor) -> tf.Tensor:
        return _swapped(tf.reduce_any(keys, 3, keepdims=True))

    weights = _weights(p, blind, visible, own)
    result = _swapped(tf.matmul(weights, _swapped(for_each_head(p.value, p.query))))
    if own is not None:
        read = (
            visible if blind is Blind.ZEROS else visible | (own & ~tf.reduce_any(visible, 3, True))
        )
        is_spoiled = sees(read & ~tf.transpose(is_key, [0, 2, 3, 1]))
        result = _where(is_query & ~is_spoiled, result, math.nan)
    return _where(sees(visible), result, 0) if masks and blind is Blind.ZEROS else result
