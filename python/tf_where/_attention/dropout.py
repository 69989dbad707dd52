"""Attention's dropout on stock ops. It draws what `Scorer` does."""

import tensorflow as tf

from tf_where._core import _dropout, _shapes
from tf_where._core._types import Size


def apply(weights: tf.Tensor, sides: list[Size], seeds: tf.Tensor, rate: float) -> tf.Tensor:
    """Drops weights of the shape `sides`. Each pair of `seeds` serves an equal share of rows."""
    batch, heads, queries, keys = sides
    share = _shapes.at_least_one(batch // _shapes.at_least_one(_shapes.dim(seeds, 0)))
    rows = _shapes.indices(batch)
    state = _dropout.mix(_dropout.state_of(tf.gather(seeds, rows // share)), rows % share)
    state = tf.expand_dims(state, 1)
    # Stream 0 is for the keys, and one follows for each head.
    of_keys = _dropout.draws(_dropout.mix(state, 0), keys)
    of_queries = _dropout.draws(_dropout.mix(state, _shapes.indices(heads) + 1), queries)
    return _dropout.drop(weights, of_queries, of_keys, rate)
