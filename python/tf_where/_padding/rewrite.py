"""Adds the steps of a graph to it once more, on the tokens that are read.

The old ops stay. TensorFlow drops those that nothing reads, and whatever does still read one, such
as a tensor that a layer has kept, gets its right value.
"""

import tensorflow as tf

from tf_where._core import _shapes, _tf_private
from tf_where._core._op_types import named
from tf_where._padding import attention, axes, dims, rows, steps
from tf_where._padding.arrangement import Arrangement
from tf_where._padding.attention import Attention
from tf_where._padding.demands import Demands
from tf_where._padding.facts import Facts
from tf_where._padding.heads import Substitute
from tf_where._padding.layouts import RESHAPED, Layouts, draws
from tf_where._padding.packing import Layout, Packed, Packing, grid_of
from tf_where._padding.rows import Demand
from tf_where._padding.steps import Step

# These and their gradients are finite for any finite input.
_TOTAL = named("""
    Abs Add AddN AddV2 BiasAdd Cast ClipByValue Cos DivNoNan Elu EnsureShape Equal Erf Erfc Greater
    GreaterEqual Identity LeakyRelu Less LessEqual Maximum Minimum Mul MulNoNan Neg NotEqual
    OnesLike Relu Relu6 Select SelectV2 Selu Sigmoid Sin Softplus Square SquaredDifference
    StopGradient Sub Tanh TfWhere>SelectV2 ZerosLike
""")
# The others are finite at this.
_HARMLESS = 0.5


def _is_risky(step: Step, index: int) -> bool:
    """Whether a zero in this input, at a token that nothing reads, could make a gradient NaN."""
    is_numerator = step.kind in ("Div", "RealDiv") and index == 0
    is_partial = step.kind in axes.ELEMENTWISE - _TOTAL
    return is_partial and not is_numerator and step.inputs[index].dtype.is_floating


def _harmless_unless(is_read: tf.Tensor, tensor: tf.Tensor) -> tf.Tensor:
    return tf.where(is_read, tensor, tf.constant(_HARMLESS, tensor.dtype))


class Rewrite:
    """The new tensors for some `Demands`.

    With an `Arrangement`, the tokens that are read are packed. With none, tensors keep their
    layout, and the kernels get a mask of those tokens.

    Attributes:
        packed: The values that were computed packed, by the name of the old tensor.
        draws: Whether any dropout is packed, and so drops other elements than the old op.
    """

    def __init__(
        self,
        facts: Facts,
        packing: Packing,
        demands: Demands,
        roots: list[tf.Tensor],
        arrangement: Arrangement | None,
        given: dict[str, Packed],
        substitutes: dict[Step, Substitute],
    ) -> None:
        """`given` has the values of earlier tensors, which the same arrangement has packed."""
        self._substitutes, self._arrangement = substitutes, arrangement
        self._facts, self._packing, self._demands = facts, packing, demands
        self._given, self.packed = set(given), dict(given)
        self._batches: dict[str, tf.Tensor] = {}
        self._operands: dict[object, tf.Tensor] = {}
        self._tokens = Layouts(facts, demands)
        self._layouts = self._tokens.choose(arrangement, roots, substitutes) if arrangement else {}
        for step in demands.steps:
            with tf.device(step.op.device):
                self._add(step)
        self.draws = any(map(draws, self._layouts))

    @property
    def arrangement(self) -> Arrangement:
        """That of the packed values, if there are any."""
        assert self._arrangement is not None
        return self._arrangement

    def batch(self, tensor: tf.Tensor) -> tf.Tensor:
        """The new value in the old layout. It is right at the tokens that are read."""
        name = tensor.name
        if name not in self._batches and name in self.packed and name not in self._given:
            self._store(tensor, self.arrangement.unpack(self.packed[name]))
        return self._batches.get(name, tensor)

    def at(self, tensor: tf.Tensor, layout: Layout, rank: int | None = None) -> tf.Tensor:
        """The new value, packed. With `rank`, axes are put before it as broadcasting does."""
        extra = 0 if rank is None else rank - tensor.shape.rank
        key = tensor.name, extra, layout
        if key not in self._operands:
            packed = self.packed.get(tensor.name)
            if packed and packed.layout.grid == layout.grid and not extra:
                read = self._demands.of_tensor.get(tensor.name, {}).get(1, rows.EVERY_TOKEN)
                is_within = tensor.name in self._given and rows.covers(read, layout.rows)
                values = self.arrangement.repack(packed, layout, is_within)
            else:
                own = grid_of([dims.Dim(1)] * extra + self._facts.dims(tensor))
                batch = _shapes.insert_ones(self.batch(tensor), 0, extra)
                values = self.arrangement.pack(batch, own, layout)
            rest = ([1] * extra + tensor.shape.as_list())[2:]
            values.set_shape([*self.arrangement.static_sides(layout), *rest])
            self._operands[key] = values
        return self._operands[key]

    def is_read(self, tensor: tf.Tensor, demand: Demand) -> tf.Tensor:
        """Bools of the tensor's rank."""
        own, result = self._facts.dims(tensor), None
        for axis, tokens in sorted(demand.items()):
            kept = self._packing.kept(Layout(grid_of(own, axis), tokens))
            kept = _shapes.align_leading(_shapes.insert_ones(kept, 1, axis - 1), len(own))
            result = kept if result is None else result & kept
        return result

    def _store(self, old: tf.Tensor, new: tf.Tensor) -> None:
        new.set_shape(old.shape)
        self._batches[old.name] = new

    def _add(self, step: Step) -> None:
        if (layout := self._layouts.get(step)) is not None:
            results = (
                [self._attend_packed(step, layout)]
                if isinstance(step, Attention)
                else self._run_packed(step, layout)
            )
            for old, new in zip(step.outputs, results, strict=True):
                new.set_shape([*self.arrangement.static_sides(layout), *old.shape[2:]])
                self.packed[old.name] = Packed(layout, new)
        elif step in self._substitutes:
            old, demand = step.outputs[0], self._demands.of_step[step]
            where = self.is_read(old, demand) if demand else None
            self._store(old, self._substitutes[step](self.batch, where))
        elif not step.op.outputs:
            for each in step.inputs:
                _tf_private.reroute([step.op], each, self.batch(each))
        else:
            for old, new in zip(step.outputs, self._run_in_batch(step), strict=True):
                self._store(old, new)

    def _run_packed(self, step: Step, layout: Layout) -> list[tf.Tensor]:
        assert step.run is not None
        result = step.outputs[0]
        if step.kind in RESHAPED:
            sides = [*self.arrangement.sides(layout), *result.shape[2:]]
            return [tf.reshape(self.at(step.inputs[0], layout), sides)]
        if step.kind not in axes.ELEMENTWISE:
            pairs = zip(step.inputs, step.axes, strict=True)
            return step.run([self.at(x, layout) if 0 in own else self.batch(x) for x, own in pairs])
        rank, inputs = result.shape.rank, []
        for index, each in enumerate(step.inputs):
            if self._can_skip_broadcast(step, each):
                each = each.op.inputs[0]
            varies = any(size != 1 for size in each.shape[: max(each.shape.rank - rank + 2, 0)])
            new = self.at(each, layout, rank) if varies else self.batch(each)
            is_token = self.arrangement.is_token(layout) if _is_risky(step, index) else None
            if varies and is_token is not None:
                new = _harmless_unless(_shapes.align_leading(is_token, rank), new)
            inputs.append(new)
        return step.run(inputs)

    def _can_skip_broadcast(self, step: Step, tensor: tf.Tensor) -> bool:
        """Whether an input is a broadcast, such as of positions, that another input implies."""
        if tensor.op.type != "BroadcastTo" or step.kind not in ("AddV2", "Mul", "SelectV2"):
            return False
        shape = step.outputs[0].shape
        is_whole = (x.op.type != "BroadcastTo" and x.shape == shape for x in step.inputs)
        is_known = shape[2:].is_fully_defined() and tensor.op.inputs[0].shape.rank is not None
        return is_known and not self._facts.is_activation(tensor) and any(is_whole)

    def _run_in_batch(self, step: Step) -> list[tf.Tensor]:
        assert step.run is not None
        demand, source = self._demands.of_step[step], self.packed.get(step.inputs[0].name)
        sums_tokens = step.kind == "Sum" and step.operands and step.operands.axes(1) == {1}
        is_own = sums_tokens and step.inputs[0].name not in self._given
        if is_own and source and source.values.dtype.size > 2:
            sums = self.arrangement.sum_by_sequence(source)
            return [tf.expand_dims(sums, 1) if step.op.get_attr("keep_dims") else sums]
        inputs = [self._guarded(step, index) for index in range(len(step.inputs))]
        if isinstance(step, Attention) and 1 in demand:
            queries = self._packing.kept(self._tokens.of_result(step))
            problem = attention.with_inputs(step.problem, inputs)
            return [attention.attend(problem, step.blind, queries)]
        leading = {a: each for a, each in demand.items() if a < step.outputs[0].shape.rank - 1}
        if step.kind in axes.ROW_LAYERS and leading and not step.op.get_attr("num_masks"):
            where = self.is_read(step.outputs[0], leading)
            return _tf_private.copy_op(step.op, [inputs[0], where, *inputs[1:]], num_masks=1)
        if step.kind == steps.EXPERTS and leading:
            inputs[1] = tf.where(self.is_read(step.outputs[0], leading), inputs[1], -1)
        is_same = all(new is old for new, old in zip(inputs, step.inputs, strict=True))
        return step.outputs if is_same else step.run(inputs)

    def _guarded(self, step: Step, index: int) -> tf.Tensor:
        """An input in the old layout. A zero at an unread token must not become NaN."""
        old = step.inputs[index]
        new, demand = self.batch(old), self._demands.of_tensor.get(old.name)
        if demand and _is_risky(step, index):
            return _harmless_unless(self.is_read(old, demand), new)
        return new

    def _pairs(self, tensor: tf.Tensor, queries: Layout, keys: Layout) -> tf.Tensor:
        """A bias or a mask of an attention, packed."""
        tensor = self._facts.original(tensor)
        if (key := (tensor.name, queries, keys)) in self._operands:
            return self._operands[key]
        if 1 in tensor.shape[2:]:
            axis, layout = (3, keys) if tensor.shape[2] == 1 else (2, queries)
            order, own = [0, axis, 1, 5 - axis], grid_of(self._facts.dims(tensor), axis)
            packed = self.arrangement.pack(tf.transpose(self.batch(tensor), order), own, layout)
            packed = tf.transpose(packed, [order.index(i) for i in range(4)])
        else:
            packed = self.arrangement.pack_pairs(self.batch(tensor), queries, keys)
        self._operands[key] = packed
        return packed

    def _attend_packed(self, step: Attention, queries: Layout) -> tf.Tensor:
        p, keys = step.problem, self._tokens.of_keys(step)
        problem = p._replace(
            query=self.at(p.query, queries),
            key=self.at(p.key, keys),
            value=self.at(p.value, keys),
            bias=[self._pairs(each, queries, keys) for each in p.bias],
            masks=[self._pairs(each, queries, keys) for each in p.masks],
        )
        return self.arrangement.attend(problem, step.blind, queries, keys)
