"""The rules by which a step reads an input at fewer tokens than its own result is read at."""

from collections.abc import Iterator

import tensorflow as tf

from tf_where._core import _op_types
from tf_where._padding import axes, rows, zeros
from tf_where._padding.facts import Depends, Facts
from tf_where._padding.paddings import contracted, is_along_keys
from tf_where._padding.rows import EVERY_TOKEN, Demand, Factor, Rows, Term
from tf_where._padding.steps import Step
from tf_where._padding.zeros import Factors, SoftMask, Zeros

# The index of an input, one of its axes, and the only tokens along it that are read.
Narrower = tuple[int, int, Rows]


class Narrowing:
    """Each rule takes a step, what is read of its result, and what that means for its inputs."""

    def __init__(self, facts: Facts, found: Zeros, is_loss: bool) -> None:
        """`is_loss` says that any float from the data is a weight, and so may well be zero."""
        self._facts, self._zeros, self._is_loss = facts, found, is_loss
        self._rules = {
            **dict.fromkeys(["Mul", *zeros.SELECTS], self._beside_a_mask),
            **dict.fromkeys(_op_types.MASKED_REDUCTIONS, self._of_a_reduction),
            **dict.fromkeys(["GatherV2", "GatherV2OnRows"], self._of_a_gather),
            **dict.fromkeys(axes.PRODUCTS, self._of_a_product),
            axes.LOSS: self._of_a_loss,
            "Softmax": self._of_a_softmax,
            "StridedSlice": self._of_a_slice,
        }

    def of_inputs(self, step: Step, demand: Demand, wanted: list[Demand]) -> Iterator[Narrower]:
        """What the rule for the step finds, if it has one."""
        if rule := self._rules.get(step.kind):
            yield from rule(step, demand, wanted)

    def _of_multiplier(self, factors: Factors) -> Factors:
        """In a model, a float is worth a packing only if it has one entry for each token."""
        named = self._facts.graph.get_tensor_by_name
        wide = {each for each in factors if not (self._is_loss or self._zeros.is_of_tokens(each))}
        return factors - {each for each in wide if named(each.name).dtype.is_floating}

    def nonzero_part(self, step: Step, demand: Demand) -> Demand:
        """A product with a mask is zero at the padding, whether it is computed there or not."""
        if 1 in demand or step.kind not in {"Mul", *zeros.SELECTS} or step.operands is None:
            return demand
        result = step.outputs[0]
        factors = self._zeros.factors(result, 1) if result.shape.rank > 1 else frozenset()
        factors = self._of_multiplier(factors)
        return demand | {1: rows.within(EVERY_TOKEN, factors)} if factors else demand

    def _beside_a_mask(self, step: Step, demand: Demand, _: list[Demand]) -> Iterator[Narrower]:
        """A factor is not read where the other is zero, nor a branch where it is not chosen."""
        is_product = step.kind == "Mul"
        for index, mask in [(0, 1), (1, 0)] if is_product else [(1, 0), (2, 0)]:
            if step.axes[index].get(0) != 0:
                continue
            for out, axis in step.axes[index].items():
                # In a model, a finer set than the one before would only be packed anew.
                if out and (self._is_loss or out not in demand):
                    factors = self._zeros.of_input(step, mask, out, is_negated=index == 2)
                    factors = self._of_multiplier(factors) if is_product else factors
                    yield index, axis, rows.within(demand.get(out, EVERY_TOKEN), factors)

    def _of_a_reduction(self, step: Step, _: Demand, wanted: list[Demand]) -> Iterator[Narrower]:
        """A masked reduction reads what it selects."""
        for axis in set(range(1, step.inputs[0].shape.rank or 0)) - wanted[0].keys():
            yield 0, axis, rows.within(EVERY_TOKEN, self._zeros.mask_of_reduction(step, axis))

    def _of_a_loss(self, step: Step, demand: Demand, _: list[Demand]) -> Iterator[Narrower]:
        """The cross-entropy reads the rows that it scores."""
        for axis in step.axes[0].keys() - {0} if step.op.get_attr("num_masks") else ():
            factors = self._zeros.of_input(step, 1, axis)
            yield 0, axis, rows.within(demand.get(axis, EVERY_TOKEN), factors)

    def _of_a_slice(self, step: Step, _: Demand, __: list[Demand]) -> Iterator[Narrower]:
        """`x[:, 0]` reads one position."""
        if step.operands and step.axes[0].get(0) == 0:
            for axis, picks in axes.slice_parts(step.operands)[1].items():
                yield 0, axis, frozenset(Term(position=each) for each in picks)

    def _of_a_softmax(self, step: Step, _: Demand, wanted: list[Demand]) -> Iterator[Narrower]:
        """A softmax whose scores hold a mask reads the keys that it gives weight to."""
        if soft := self._zeros.mask_before(step):
            keys = soft.allows.shape.rank - 1
            if keys > 0 and step.inputs[0].shape[0] in (soft.allows.shape[0], None):
                yield 0, keys, self._seen(soft, wanted[0])

    def _of_a_product(self, step: Step, _: Demand, wanted: list[Demand]) -> Iterator[Narrower]:
        """A weighted sum reads the values whose weights are not known to be zero."""
        for index, own, other, keys in contracted(step):
            weights = step.inputs[index]
            if factors := self._of_multiplier(self._zeros.factors(weights, own)):
                yield other, keys, rows.within(EVERY_TOKEN, factors)
            elif (soft := self._zeros.soft_mask(weights)) and is_along_keys(soft, own):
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

    def _of_a_gather(self, step: Step, _: Demand, __: list[Demand]) -> Iterator[Narrower]:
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
