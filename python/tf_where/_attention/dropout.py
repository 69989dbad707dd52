"""Attention's dropout on stock ops. It draws what `Scorer` does."""

import tensorflow as tf

from tf_where._core import _dropout, _shapes
from tf_where._core._types import Size


def states(seeds: tf.Tensor, count: Size, rows: tf.Tensor) -> tf.Tensor:
    """Of some of `count` sequences. Each pair of `seeds` serves an equal share of them."""
    share = _shapes.at_least_one(count // _shapes.at_least_one(_shapes.dim(seeds, 0)))
    return _dropout.mix(_dropout.state_of(tf.gather(seeds, rows // share)), rows % share)


def apply(weights: tf.Tensor, sides: list[Size], seeds: tf.Tensor, rate: float) -> tf.Tensor:
    """Drops weights of the shape `sides`."""
    batch, heads, queries, keys = sides
    state = tf.expand_dims(states(seeds, batch, _shapes.indices(batch)), 1)
    # Stream 0 is for the keys, and one follows for each head.
    of_keys = _dropout.draws(_dropout.mix(state, 0), keys)
    of_queries = _dropout.draws(_dropout.mix(state, _shapes.indices(heads) + 1), queries)
    return _dropout.drop(weights, of_queries, of_keys, rate)
