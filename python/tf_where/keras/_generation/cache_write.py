"""From a block's projections to the inputs of its attention, in one op in place of twenty."""

from typing import NamedTuple

import tensorflow as tf

from tf_where._attention.problem import Problem
from tf_where._core._library import ops

# The attribute by which the result of a rotary embedding tells its `Turn`.
_NOTE = "_tf_where_turn"


class Turn(NamedTuple):
    """A rotary embedding: `x * cos + y * sin`, where `y` is `x` with its halves swapped."""

    x: tf.Tensor
    cos: tf.Tensor
    sin: tf.Tensor

    def result(self) -> tf.Tensor:
        """On stock ops. A graph drops them if only `write` reads this."""
        x, cos, sin = self
        result = x * cos + tf.concat(tf.split(x, 2, -1)[::-1], -1) * sin
        is_for_all_heads = x.shape.rank == cos.shape.rank == 4 and cos.shape[2] == 1
        if is_for_all_heads and cos.shape[3] == x.shape[3]:
            setattr(result, _NOTE, self)
        return result


def _in_any_shape(x: tf.Tensor) -> tf.Tensor:
    while tf.is_symbolic_tensor(x) and x.op.type == "Reshape":
        x = x.op.inputs[0]
    return x


def write(
    problem: Problem, caches: list[tf.Tensor], places: tf.Tensor, sources: tf.Tensor
) -> Problem:
    """Writes the keys and the values into the very tensors of the caches.

    Other ops would copy a tensor that a loop or a `Stream` also holds.

    Args:
        problem: Its query, key and value are `[1, N, heads, depth]`.
        caches: For the keys and the values, each `[batch * slots, kv_heads, depth]`.
        places: `[N]`, the index of each token in those.
        sources: `[batch, T]`, the token of each query.

    Returns:
        The problem with `[batch, T]` queries, and the caches as `[batch, slots]` keys and values.
    """
    given, angles = list(problem[:3]), []
    turns: list[Turn] = [getattr(each, _NOTE) for each in given[:2] if hasattr(each, _NOTE)]
    if len(turns) == 2:
        given[:2], angles = (each.x for each in turns), [*turns[0][1:], *turns[1][1:]]
    results = ops.tf_where_inplace_cache_write(
        *map(_in_any_shape, given), *caches, places, sources, angles, problem.query.shape[2]
    )
    for result, like in zip(results, problem[:3], strict=True):
        result.set_shape([None, None, *like.shape[2:]])
    return problem._replace(query=results[0], key=results[1], value=results[2])
