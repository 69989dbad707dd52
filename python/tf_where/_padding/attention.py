"""Attention as one step: with the batches broadcast as Keras does, and on packed tokens."""

import dataclasses
import functools

import tensorflow as tf

from tf_where._attention import native
from tf_where._attention.problem import Problem
from tf_where._core import _shapes
from tf_where._core._types import Size
from tf_where._masks.api import boolean_mask
from tf_where._padding import plain_attention
from tf_where._padding.blind import Blind, hiding_bias
from tf_where._padding.plain_attention import for_each_head
from tf_where._padding.steps import Step
from tf_where._reductions.api import reduce_mean
from tf_where._where import where_v2

KIND = "Attention"
# The attribute by which a result in a graph tells what `attend` was given.
_NOTE = "_tf_where_attention"


@dataclasses.dataclass(eq=False, kw_only=True)
class Attention(Step):
    """Its inputs are the query, the key, the value, any bias, the masks and any segment ids.

    Attributes:
        problem: The arguments.
        blind: What a query gets that sees nothing.
    """

    problem: Problem
    blind: Blind

    @property
    def has_band(self) -> bool:
        """Whether what a query sees depends on its position."""
        return self.problem.left >= 0 or self.problem.right >= 0


def _inputs(p: Problem) -> list[tf.Tensor]:
    return [p.query, p.key, p.value, *p.bias, *p.masks, *p.segment_ids]


def with_inputs(p: Problem, inputs: list[tf.Tensor]) -> Problem:
    """The problem on other tensors, which come in the order of the step's inputs."""
    query, key, value, *rest = inputs
    masks, ids = len(p.bias), len(p.bias) + len(p.masks)
    p = p._replace(bias=rest[:masks], masks=rest[masks:ids], segment_ids=rest[ids:])
    return p._replace(query=query, key=key, value=value)


def _with_one_batch(p: Problem) -> Problem:
    """Keras broadcasts a batch of 1, such as that of a learned query, and the kernel does not."""
    batch: Size = 1
    for each in _inputs(p):
        own = _shapes.dim(each, 0)
        if isinstance(own, int):
            batch = batch if own == 1 else own
        elif not isinstance(batch, int) or batch == 1:
            batch = tf.where(tf.equal(own, 1), tf.cast(batch, tf.int64), own)

    def broadcast(x: tf.Tensor) -> tf.Tensor:
        if isinstance(batch, int) and x.shape[0] == batch:
            return x
        result = tf.broadcast_to(x, _shapes.as_sizes([batch, *_shapes.sides_of(x)[1:]]))
        result.set_shape([None, *x.shape[1:]])
        return result

    return p._replace(query=broadcast(p.query), key=broadcast(p.key), value=broadcast(p.value))


def _is_blind(statistics: tf.Tensor) -> tf.Tensor:
    return tf.equal(tf.stop_gradient(statistics)[..., -1:], 0)


def _with_rounded_scores(p: Problem, is_blind: tf.Tensor) -> tf.Tensor:
    """The results of the blind queries, and zeros for the others."""
    offset = tf.cast(hiding_bias(p.query.dtype), p.query.dtype)
    bias = offset + (p.bias[0] if p.bias else tf.zeros([1, 1, 1, 1], offset.dtype))
    p = p._replace(bias=[bias], masks=[tf.transpose(is_blind, [0, 2, 1, 3])], left=-1, right=-1)
    return native.attend.on(p.query.dtype)(p)[0]


def attend(problem: Problem, blind: Blind, queries: tf.Tensor | None = None) -> tf.Tensor:
    """Runs the kernel or, where that does not run, plain ops. A graph sees one step.

    Args:
        problem: Any of its tensors may have a batch of 1.
        blind: What a query gets that sees nothing.
        queries: `[batch, T]`, the only queries that are needed.
    """
    is_traced = not tf.executing_eagerly()
    if is_traced:  # A tensor from outside the graph is not part of it until an op reads it.
        graph = tf.compat.v1.get_default_graph()
        inputs = [
            x if getattr(x, "graph", 0) is graph else tf.identity(x) for x in _inputs(problem)
        ]
        problem = with_inputs(problem, inputs)
    blind = blind if problem.masks or problem.left >= 0 else Blind.ZEROS
    if native.attend.runs_native(problem.query.dtype):
        result = _on_the_kernel(_with_one_batch(problem), blind, queries)
    else:
        result = plain_attention.attend(problem, blind)
    if is_traced:
        setattr(result, _NOTE, (problem, blind))
    return result


def _on_the_kernel(p: Problem, blind: Blind, queries: tf.Tensor | None) -> tf.Tensor:
    if queries is not None:
        p = p._replace(masks=[*p.masks, queries[:, None, :, None]])
    result, statistics = native.attend.on(p.query.dtype)(p)
    if blind is Blind.ZEROS:
        return result
    is_blind = _is_blind(statistics)
    is_blind = is_blind if queries is None else is_blind & queries[:, :, None, None]
    if blind is Blind.ROUNDED:
        return result + _with_rounded_scores(p, is_blind)
    means = reduce_mean(p.value, 1, True, where=tf.reduce_any(is_blind, [1, 2], True))
    return where_v2(is_blind, for_each_head(means, p.query), result)


def attend_packed(p: Problem, blind: Blind, batch: Size, keys: Size) -> tf.Tensor:
    """Runs the kernel on one packed sequence, whose segment ids count the batch's sequences.

    `batch` and `keys` are the sizes before the packing. Unless a `blind` query gets zeros, the
    packing must hold all keys and values of its sequence.
    """
    result, statistics = native.attend.on(p.query.dtype)(p)
    if blind is Blind.ZEROS:
        return result
    if blind is Blind.ROUNDED:
        return result + _with_rounded_scores(p, _is_blind(statistics))
    # Masks that can be packed are the same for all heads. Usually no query is blind.
    of_queries, of_keys = (each[0] for each in p.segment_ids)
    places = tf.where(_is_blind(statistics)[:, :, 0, 0])
    owners = tf.gather(of_queries, places[:, 1])
    counts = tf.math.unsorted_segment_sum(tf.ones_like(owners), owners, batch)
    is_read = tf.gather(counts, of_keys) > 0
    values = tf.cast(boolean_mask(p.value, is_read[None]), tf.float64)
    sums = tf.math.unsorted_segment_sum(values, boolean_mask(of_keys, is_read), batch)
    means = tf.gather_nd(sums, owners[:, None]) / tf.cast(tf.maximum(keys, 1), tf.float64)
    means = for_each_head(tf.cast(means, result.dtype), p.query)
    return tf.tensor_scatter_nd_add(result, places, means)


def may_be_blind(step: Attention, is_self: bool) -> tf.Tensor | None:
    """`[batch, T]`, true at least for each query that sees nothing. None if that is not known."""
    masks = step.problem.masks or [tf.ones([1, 1, 1, 1], tf.bool)]
    if step.problem.segment_ids:
        return None
    if not step.has_band:
        # The masks of queries come last, so that padding alone builds no square.
        of_keys = [each for each in masks if each.shape[3] != 1]
        sees = [tf.reduce_any(functools.reduce(tf.logical_and, of_keys), 3)] if of_keys else []
        sees += [each[..., 0] for each in masks if each.shape[3] == 1]
    elif is_self and all(1 in each.shape[2:] for each in masks):  # Then it asks for its own key.
        sees = [each[..., 0] if each.shape[3] == 1 else each[:, :, 0] for each in masks]
    else:
        return None
    return ~tf.reduce_all(functools.reduce(tf.logical_and, sees), 1)


def step_of(op: tf.Operation) -> Attention | None:
    """The attention that ends with an op, if any."""
    note = getattr(op.outputs[0], _NOTE, None) if op.outputs else None
    if note is None and op.type == native.FORWARD:
        note = native.problem_of(op), Blind.ZEROS
    if note is None or note[0].offsets or note[0].is_ragged:
        return None
    problem, blind = note
    inputs = _inputs(problem)
    if any(each.shape.rank is None for each in inputs):
        return None
    batches = [{} if each.shape[0] == 1 != op.outputs[0].shape[0] else {0: 0} for each in inputs]
    return Attention(
        op,
        KIND,
        inputs,
        [batches[0] | {1: 1}, *batches[1:]],
        lambda new: [attend(with_inputs(problem, new), blind)],
        problem=problem,
        blind=blind,
    )
