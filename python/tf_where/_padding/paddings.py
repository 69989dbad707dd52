"""Finds the padding mask of an output, in the self-attentions that it comes from."""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

import tensorflow as tf

from tf_where._core import _tf_private
from tf_where._padding import axes
from tf_where._padding.attention import Attention
from tf_where._padding.facts import Facts
from tf_where._padding.rows import Factor
from tf_where._padding.steps import Step
from tf_where._padding.zeros import Factors, SoftMask, Zeros


class Padding(NamedTuple):
    """The valid tokens of an activation, and the self-attention whose mask they come from."""

    valid: Factors
    attention: Step


def contracted(step: Step) -> Iterator[tuple[int, int, int, int]]:
    """For each sum of a product of two batches: one input and its axis, then the other's."""
    if step.kind not in axes.PRODUCTS or step.operands is None or len(step.inputs) != 2:
        return
    *names, result = axes.labels(step.op)
    if any(each.get(0) != 0 for each in step.axes):
        return
    for name in sorted(set(names[0]) & set(names[1]) - set(result)):
        if all(each.count(name) == 1 for each in names):
            for i in 0, 1:
                yield i, names[i].index(name), 1 - i, names[1 - i].index(name)


def is_along_keys(mask: SoftMask | None, axis: int) -> bool:
    """Whether an axis of some weights is the one along which their softmax hides keys."""
    if mask is None or mask.axes.get(0) != 0:
        return False
    return bool(mask.axes.get(axis) == mask.allows.shape.rank - 1)


def key_factors(found: Zeros, step: Attention) -> Factors:
    """The sets of tokens outside which an attention's masks hide every key."""
    batch = step.outputs[0].shape[0]
    masks = [each for each in step.problem.masks if each.shape[0] != 1 or batch == 1]
    return frozenset().union(*(found.factors(each, 3) for each in masks))


def _hidden_from(facts: Facts, found: Zeros, step: Step, axis: int) -> Factors:
    """The padding masks of a step, if it is a self-attention with its queries along `axis`."""
    factors: set[Factor] = set()
    queries = facts.dims(step.outputs[0])[axis]
    if isinstance(step, Attention) and axis == 1:
        length = facts.dims(step.inputs[1])[1]
        if facts.are_one_sequence(queries, length):
            factors |= key_factors(found, step)
    for index, own, other, keys in contracted(step):
        weights = step.inputs[index]
        if axis not in step.axes[index] or not facts.is_activation(weights):
            continue
        if facts.are_one_sequence(queries, facts.dims(step.inputs[other])[keys]):
            factors |= found.factors(weights, own)
            if (mask := found.soft_mask(weights)) and is_along_keys(mask, own):
                factors.update(*(found.factors(each, mask.axes[own]) for each in mask.parts))
    return frozenset(filter(found.is_of_tokens, factors))


def paddings(facts: Facts, found: Zeros, tensor: tf.Tensor) -> Iterator[Padding]:
    """The self-attentions with a padding mask that a tensor's axis 1 comes from, the last first."""
    heap, seen = [(0, tensor.name, 1)], set()
    while heap and (tensor.shape.rank or 0) > 1:
        _, name, axis = heapq.heappop(heap)
        step = facts.step(facts.graph.get_tensor_by_name(name).op)
        if valid := _hidden_from(facts, found, step, axis):
            yield Padding(valid, step)
        for each, carried in zip(step.inputs, step.axes, strict=True):
            if carried.get(0) == 0 and axis in carried and facts.is_activation(each):
                entry = -_tf_private.number_of(each.op), each.name, carried[axis]
                if entry not in seen:
                    seen.add(entry)
                    heapq.heappush(heap, entry)
