"""Goes through a graph from its end, and finds the tokens at which each activation is read.

Each rule may ask for more tokens than are read, but never for fewer. So the result holds for any
data, any masks and any weights, and an op that no rule knows costs only time.
"""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

import tensorflow as tf

from tf_where._core import _tf_private
from tf_where._padding import attention, axes, rows, zeros
from tf_where._padding.attention import Attention
from tf_where._padding.facts import Depends, Facts
from tf_where._padding.rows import EVERY_TOKEN, Demand, Factor, Rows, Term
from tf_where._padding.steps import Step
from tf_where._padding.zeros import Factors, SoftMask, Zeros


class Padding(NamedTuple):
    """The valid tokens of an activation, and the self-attention whose mask they come from."""

    valid: Factors
    attention: Step


def _contracted(step: Step) -> Iterator[tuple[int, int, int, int]]:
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


def _is_along_keys(mask: SoftMask | None, axis: int) -> bool:
    if mask is None or mask.axes.get(0) != 0:
        return False
    return bool(mask.axes.get(axis) == mask.allows.shape.rank - 1)


def _key_factors(found: Zeros, step: Attention) -> Factors:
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
            factors |= _key_factors(found, step)
    for index, own, other, keys in _contracted(step):
        weights = step.inputs[index]
        if axis not in step.axes[index] or not facts.is_activation(weights):
            continue
        if facts.are_one_sequence(queries, facts.dims(step.inputs[other])[keys]):
            factors |= found.factors(weights, own)
            if (mask := found.soft_mask(weights)) and _is_along_keys(mask, own):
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


class Demands:
    """What some ops read, given what is read of their results.

    Attributes:
        steps: The steps on activations whose results are read, each after its inputs.
        of_tensor: What is read of each activation, by its name.
        of_step: What each of the steps must compute.
        of_keys: For each attention, the keys and values that it reads.
        pinned: The activations that an op reads which cannot be run again. They must stay.
        readers: For an activation that is read whole, the op that is the cause. None for a root.
    """

    def __init__(
        self,
        facts: Facts,
        found: Zeros,
        ops: list[tf.Operation],
        roots: list[tuple[tf.Tensor, Demand]],
        is_loss: bool,
    ) -> None:
        """`is_loss` says that any float from the data is a weight, and so may well be zero."""
        self._facts, self._zeros, self._is_loss = facts, found, is_loss
        self.steps: list[Step] = []
        self.of_tensor: dict[str, Demand] = {}
        self.of_step: dict[Step, Demand] = {}
        self.of_keys: dict[Step, Rows] = {}
        self.pinned: set[str] = set()
        self.readers: dict[str, tf.Operation | None] = {}
        for tensor, demand in roots:
            self._read(tensor, demand, None)
        for op in reversed(ops):
            if op.op_def.is_stateful or any(each.name in self.of_tensor for each in op.outputs):
                self._visit(facts.step(op))
        self.steps.reverse()

    def _read(self, tensor: tf.Tensor, demand: Demand, reader: tf.Operation | None) -> None:
        if not self._facts.is_activation(tensor):
            return
        demand = {axis: each for axis, each in demand.items() if each != EVERY_TOKEN}
        before = self.of_tensor.get(tensor.name)
        self.of_tensor[tensor.name] = demand if before is None else rows.either(before, demand)
        if not self.of_tensor[tensor.name] and self.readers.get(tensor.name) is None:
            self.readers[tensor.name] = reader

    def _visit(self, step: Step) -> None:
        op = step.op
        read = [each for each in op.outputs if each.name in self.of_tensor]
        # An op with no result has no gradient either, so it can be handed other inputs.
        is_pinned = op.outputs and (step.run is None or any(t.name in self.pinned for t in read))
        if is_pinned or any(each.value_index >= len(step.outputs) for each in read):
            causes = [self.readers.get(each.name) for each in read if each.name in self.pinned]
            for each in (*step.inputs, *op.inputs):
                self._read(each, {}, next(filter(None, causes), op))
                self.pinned.add(each.name)
            return
        demands = [self.of_tensor[each.name] for each in read] or [{}]
        demand = demands[0]
        for each in demands[1:]:
            demand = rows.either(demand, each)
        demand = self._nonzero_part(step, demand)
        self.steps.append(step)
        self.of_step[step] = demand
        wanted = [
            {own[axis]: each for axis, each in demand.items() if own.get(0) == 0 and axis in own}
            for own in step.axes
        ]
        if isinstance(step, Attention):
            self._attend(step, wanted)
        else:
            for index, axis, tokens in self._narrowed(step, demand, wanted):
                wanted[index][axis] = tokens
        cause = self.readers.get(read[0].name) if read and not demand else op
        for each, carried, own in zip(step.inputs, step.axes, wanted, strict=True):
            self._read(each, own, cause if 1 in carried.values() else op)

    def _of_multiplier(self, factors: Factors) -> Factors:
        """In a model, a float is worth a packing only if it has one entry for each token."""
        named = self._facts.graph.get_tensor_by_name
        wide = {each for each in factors if not (self._is_loss or self._zeros.is_of_tokens(each))}
        return factors - {each for each in wide if named(each.name).dtype.is_floating}

    def _nonzero_part(self, step: Step, demand: Demand) -> Demand:
        """A product with a mask is zero at the padding, whether it is computed there or not."""
        if 1 in demand or step.kind not in {"Mul", *zeros.SELECTS} or step.operands is None:
            return demand
        result = step.outputs[0]
        factors = self._zeros.factors(result, 1) if result.shape.rank > 1 else frozenset()
        factors = self._of_multiplier(factors)
        return demand | {1: rows.within(EVERY_TOKEN, factors)} if factors else demand

    def _narrowed(
        self, step: Step, demand: Demand, wanted: list[Demand]
    ) -> Iterator[tuple[int, int, Rows]]:
        """Inputs that a step reads at fewer tokens than its results are: each with an axis."""
        found = self._zeros
        if step.kind in {"Mul", *zeros.SELECTS}:
            pairs = [(0, 1), (1, 0)] if step.kind == "Mul" else [(1, 0), (2, 0)]
            for index, mask in pairs:
                for out, axis in step.axes[index].items():
                    # In a model, a finer set than the one before would only be packed anew.
                    is_open = self._is_loss or out not in demand
                    if step.axes[index].get(0) == 0 and out and is_open:
                        factors = found.of_input(step, mask, out, index == 2)
                        factors = self._of_multiplier(factors) if step.kind == "Mul" else factors
                        yield index, axis, rows.within(demand.get(out, EVERY_TOKEN), factors)
        elif step.kind.startswith("TfWhere>Masked") and "Reduce" in step.kind:
            for axis in set(range(1, step.inputs[0].shape.rank or 0)) - wanted[0].keys():
                yield 0, axis, rows.within(EVERY_TOKEN, found.mask_of_reduction(step, axis))
        elif step.kind == axes.LOSS and step.op.get_attr("num_masks"):
            for axis in step.axes[0].keys() - {0}:
                factors = found.of_input(step, 1, axis)
                yield 0, axis, rows.within(demand.get(axis, EVERY_TOKEN), factors)
        elif step.kind == "StridedSlice" and step.operands and step.axes[0].get(0) == 0:
            for axis, picks in axes.slice_parts(step.operands)[1].items():
                yield 0, axis, frozenset(Term(position=each) for each in picks)
        elif step.kind.startswith("GatherV2"):
            yield from self._picked(step)
        elif step.kind == "Softmax" and (soft := found.mask_before(step)):
            keys = soft.allows.shape.rank - 1
            if keys > 0 and step.inputs[0].shape[0] in (soft.allows.shape[0], None):
                yield 0, keys, self._seen(soft, wanted[0])
        for index, own, other, keys in _contracted(step):
            if factors := self._of_multiplier(found.factors(step.inputs[index], own)):
                yield other, keys, rows.within(EVERY_TOKEN, factors)
            elif (soft := found.soft_mask(step.inputs[index])) and _is_along_keys(soft, own):
                yield other, keys, self._seen(soft, wanted[index])

    def _seen(self, mask: SoftMask, demand: Demand) -> Rows:
        """The keys that a softmax gives weight to, for the queries that are read."""
        keys = mask.allows.shape.rank - 1
        lined_up = {mask.axes.get(axis): each for axis, each in demand.items()}
        queries = next((a for a in lined_up if a is not None and a != keys), None)
        blind = ~tf.reduce_any(mask.shows, keys, True)
        factor = Factor(self._facts.original(blind).name, keys if queries is None else queries)
        whole = rows.sequences(EVERY_TOKEN if queries is None else lined_up[queries], factor)
        return rows.union(rows.within(EVERY_TOKEN, self._zeros.factors(mask.allows, keys)), whole)

    def _picked(self, step: Step) -> Iterator[tuple[int, int, Rows]]:
        """The positions that a gather takes from each sequence."""
        values, indices = step.inputs[:2]
        if not self._facts.is_activation(values) or self._facts.depends(indices) & Depends.WEIGHTS:
            return
        named = step.operands.axes(2) if step.operands else {(values.shape.rank or 0) - 1}
        if not named or any(each.get(0) != 0 for each in step.axes[:2]) or min(named) < 1:
            return
        (axis,) = named
        if self._facts.is_early(length := self._facts.dims(values)[axis]):
            batch, count = tf.shape(indices)[0], self._facts.size(length)
            starts = tf.reshape(tf.range(batch) * count, [-1] + [1] * (indices.shape.rank - 1))
            places = starts + tf.clip_by_value(tf.cast(indices, tf.int32), 0, count - 1)
            hits = tf.math.unsorted_segment_sum(tf.ones_like(places), places, batch * count)
            picked = tf.reshape(hits, [batch, count])
            yield 0, axis, rows.within(EVERY_TOKEN, frozenset([Factor(picked.name, 1)]))

    def _attend(self, step: Attention, wanted: list[Demand]) -> None:
        queries = self.of_step[step].get(1, EVERY_TOKEN)
        keys = values = rows.within(EVERY_TOKEN, _key_factors(self._zeros, step))
        own, theirs = (self._facts.dims(each)[1] for each in step.inputs[:2])
        is_self = own.key == theirs.key and self._facts.are_one_sequence(own, theirs)
        if step.blind:
            blind = attention.may_be_blind(step, is_self)
            values = EVERY_TOKEN
            if blind is not None and not self._facts.is_activation(blind):
                factor = Factor(self._facts.original(blind).name, 1)
                values = rows.union(keys, rows.sequences(queries, factor))
        # One packing for all three is faster than the few tokens that it adds, unless only fixed
        # positions are read.
        is_wide = step.has_band or any(each.position is None for each in queries)
        if is_self and is_wide and EVERY_TOKEN not in (queries, values):
            queries = values = rows.union(queries, values)
            self.of_step[step] = {1: queries}
        self.of_keys[step] = values
        for index, tokens in enumerate([queries, values, values]):
            wanted[index] = {1: tokens} if step.axes[index].get(0) == 0 else {}
