"""Goes through a graph from its end, and finds the tokens at which each activation is read.

Each rule may ask for more tokens than are read, but never for fewer. So the result holds for any
data, any masks and any weights, and an op that no rule knows costs only time.
"""

import tensorflow as tf

from tf_where._padding import attention, rows
from tf_where._padding.attention import Attention
from tf_where._padding.facts import Facts
from tf_where._padding.narrowing import Narrowing
from tf_where._padding.paddings import key_factors
from tf_where._padding.rows import EVERY_TOKEN, Demand, Factor, Rows
from tf_where._padding.steps import Step
from tf_where._padding.zeros import Zeros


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
        self._facts, self._zeros = facts, found
        self._narrowing = Narrowing(facts, found, is_loss)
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
        demand = self._narrowing.nonzero_part(step, demand)
        self.steps.append(step)
        self.of_step[step] = demand
        wanted = [
            {own[axis]: each for axis, each in demand.items() if own.get(0) == 0 and axis in own}
            for own in step.axes
        ]
        if isinstance(step, Attention):
            self._attend(step, wanted)
        else:
            for index, axis, tokens in self._narrowing.of_inputs(step, demand, wanted):
                wanted[index][axis] = tokens
        cause = self.readers.get(read[0].name) if read and not demand else op
        for each, carried, own in zip(step.inputs, step.axes, wanted, strict=True):
            self._read(each, own, cause if 1 in carried.values() else op)

    def _attend(self, step: Attention, wanted: list[Demand]) -> None:
        queries = self.of_step[step].get(1, EVERY_TOKEN)
        keys = values = rows.within(EVERY_TOKEN, key_factors(self._zeros, step))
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
