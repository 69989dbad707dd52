"""Adds the steps of a graph to it once more, on the tokens that are read.

The old ops stay. TensorFlow drops those that nothing reads, and whatever does still read one, such
as a tensor that a layer has kept, gets its right value.
"""

import collections

import tensorflow as tf

from tf_where._core import _shapes, _tf_private
from tf_where._core._op_types import named
from tf_where._padding import attention, axes, dims, rows
from tf_where._padding.attention import Attention
from tf_where._padding.demands import Demands
from tf_where._padding.facts import Facts
from tf_where._padding.heads import Substitute
from tf_where._padding.packing import Grid, Layout, Packed, Packing, grid_of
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
# A copy would insist on the batch's shape.
_RESHAPED = axes.RESHAPES | {"EnsureShape"}


def _draws(step: Step) -> bool:
    is_dropout = step.kind == "TfWhere>Dropout"
    return is_dropout or (isinstance(step, Attention) and step.problem.dropout_rate > 0)


class Rewrite:
    """The new tensors for some `Demands`.

    Where shapes may depend on the data, the tokens that are read are packed into one sequence.
    Elsewhere tensors keep their layout, and the kernels get a mask of those tokens.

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
        given: dict[str, Packed] | None,
        substitutes: dict[Step, Substitute],
    ) -> None:
        """`given` has the packed values of earlier tensors. It is None if nothing may be packed."""
        self._substitutes = substitutes
        self._facts, self._packing, self._demands = facts, packing, demands
        self._given = set(given or ())
        self.packed = dict(given or {})
        self._batches: dict[str, tf.Tensor] = {}
        self._operands: dict[tuple[str, int, Layout], tf.Tensor] = {}
        self._layouts: dict[Step, Layout] = {}
        self._packs = given is not None
        if self._packs:
            self._choose_layouts(roots)
        for step in demands.steps:
            with tf.device(step.op.device):
                self._add(step)
        self.draws = any(map(_draws, self._layouts))

    def batch(self, tensor: tf.Tensor) -> tf.Tensor:
        """The new value in the old layout. It is right at the tokens that are read."""
        name = tensor.name
        if name not in self._batches and name in self.packed and name not in self._given:
            self._store(tensor, self._packing.unpack(self.packed[name]))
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
                values = self._packing.repack(packed, layout, is_within)
            else:
                own = grid_of([dims.Dim(1)] * extra + self._facts.dims(tensor))
                batch = _shapes.insert_ones(self.batch(tensor), 0, extra)
                values = self._packing.pack(batch, own, layout)
            values.set_shape([1, None, *([1] * extra + tensor.shape.as_list())[2:]])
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

    def _can_pack(self, step: Step) -> bool:
        result = step.outputs[0]
        if (
            1 not in self._demands.of_step[step]
            or result.shape[1] == 1
            or step in self._substitutes
        ):
            return False
        if isinstance(step, Attention):
            return self._has_segments(step)
        if step.kind in axes.ELEMENTWISE:
            return any(step.axes)
        if step.kind in _RESHAPED and not result.shape[2:].num_elements():
            return False
        leading = [(each.get(0), each.get(1)) for each in step.axes]
        is_rowwise = (0, 1) in leading and set(leading) <= {(0, 1), (None, None)}
        if step.kind.startswith("TfWhere>") and step.kind not in axes.ROW_LAYERS:
            has_mask = step.kind != axes.LOSS or step.op.get_attr("num_masks")
            return is_rowwise and (not has_mask or leading[1] == (0, 1))
        return is_rowwise and step.kind != "BroadcastTo"

    def _has_segments(self, step: Attention) -> bool:
        """Whether an attention can run on packed tokens, with a segment for each sequence."""
        p = step.problem
        if p.segment_ids or p.left >= 0 or p.right > 0 or p.seeds.shape[0] != 1:
            return False
        if self._demands.of_keys[step] == rows.EVERY_TOKEN:
            return False
        pairs = [*p.bias, *p.masks]
        is_plain = all(1 in each.shape[2:] for each in pairs) and all(
            m.shape[1] == 1 for m in p.masks
        )
        keeps_order = p.right < 0 or self._key_layout(step) == self._own_layout(step)
        return is_plain and keeps_order

    def _own_layout(self, step: Step) -> Layout:
        return Layout(grid_of(self._facts.dims(step.outputs[0])), self._demands.of_step[step][1])

    def _key_layout(self, step: Attention) -> Layout:
        batch = self._facts.dims(step.outputs[0])[0]
        length = dims.broadcast(self._facts.dims(each)[1] for each in step.inputs[1:3])
        return Layout((batch.key, length.key), self._demands.of_keys[step])

    def _choose_layouts(self, roots: list[tf.Tensor]) -> None:
        """A step takes the grid of its readers if they agree, since its own broadcasts to that."""
        grids: dict[str, set[Grid | None]] = collections.defaultdict(set)
        for each in roots:
            grids[each.name].add(None)
        for step in reversed(self._demands.steps):
            layout = self._own_layout(step) if step.outputs and self._can_pack(step) else None
            if layout is not None:
                asked = set().union(*(grids[each.name] for each in step.outputs))
                # Dropout would draw anew for each copy of a token that is broadcast.
                is_fixed = isinstance(step, Attention) or _draws(step)
                if len(asked) == 1 and (grid := asked.pop()) and not is_fixed:
                    layout = layout._replace(grid=grid)
                self._layouts[step] = layout
            for index, (each, carried) in enumerate(zip(step.inputs, step.axes, strict=True)):
                is_direct = layout and (carried.get(0), carried.get(1)) == (0, 1)
                if layout and isinstance(step, Attention) and index in (1, 2) and carried:
                    grids[each.name].add(self._key_layout(step).grid)
                else:
                    grids[each.name].add(layout.grid if layout and is_direct else None)

    def _add(self, step: Step) -> None:
        if (layout := self._layouts.get(step)) is not None:
            results = (
                [self._attend_packed(step, layout)]
                if isinstance(step, Attention)
                else self._run_packed(step, layout)
            )
            for old, new in zip(step.outputs, results, strict=True):
                new.set_shape([1, None, *old.shape[2:]])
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
        if step.kind in _RESHAPED:
            return [tf.reshape(self.at(step.inputs[0], layout), [1, -1, *result.shape[2:]])]
        if step.kind not in axes.ELEMENTWISE:
            pairs = zip(step.inputs, step.axes, strict=True)
            return step.run([self.at(x, layout) if 0 in own else self.batch(x) for x, own in pairs])
        rank, inputs = result.shape.rank, []
        for each in step.inputs:
            if self._can_skip_broadcast(step, each):
                each = each.op.inputs[0]
            varies = any(size != 1 for size in each.shape[: max(each.shape.rank - rank + 2, 0)])
            inputs.append(self.at(each, layout, rank) if varies else self.batch(each))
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
            return [self._sum_by_sequence(step, source)]
        inputs = [self._guarded(step, index) for index in range(len(step.inputs))]
        if isinstance(step, Attention) and 1 in demand:
            queries = self._packing.kept(self._own_layout(step))
            problem = attention.with_inputs(step.problem, inputs)
            return [attention.attend(problem, step.blind, queries)]
        leading = {a: each for a, each in demand.items() if a < step.outputs[0].shape.rank - 1}
        if step.kind in axes.ROW_LAYERS and leading and not step.op.get_attr("num_masks"):
            where = self.is_read(step.outputs[0], leading)
            return _tf_private.copy_op(step.op, [inputs[0], where, *inputs[1:]], num_masks=1)
        is_same = all(new is old for new, old in zip(inputs, step.inputs, strict=True))
        return step.outputs if is_same else step.run(inputs)

    def _guarded(self, step: Step, index: int) -> tf.Tensor:
        """An input in the old layout. A zero at an unread token must not become NaN."""
        old = step.inputs[index]
        new, demand = self.batch(old), self._demands.of_tensor.get(old.name)
        is_numerator = step.kind in ("Div", "RealDiv") and index == 0
        is_risky = step.kind in axes.ELEMENTWISE - _TOTAL and not is_numerator
        if not (demand and is_risky and old.dtype.is_floating):
            return new
        return tf.where(self.is_read(old, demand), new, tf.constant(_HARMLESS, old.dtype))

    def _sum_by_sequence(self, step: Step, source: Packed) -> tf.Tensor:
        owners = self._packing.places(source.layout)[0, :, 0]
        count = self._packing.shape(source.layout.grid)[0]
        sums = tf.math.unsorted_segment_sum(tf.squeeze(source.values, 0), owners, count)
        return tf.expand_dims(sums, 1) if step.op.get_attr("keep_dims") else sums

    def _attend_packed(self, step: Attention, queries: Layout) -> tf.Tensor:
        p, keys = step.problem, self._key_layout(step)

        def pairs(tensor: tf.Tensor) -> tf.Tensor:
            """A bias or a mask that has an entry for each query, or for each key."""
            axis, layout = (3, keys) if tensor.shape[2] == 1 else (2, queries)
            tensor = self._facts.original(tensor)
            key = tensor.name, -axis, layout
            if key not in self._operands:
                order = [0, axis, 1, 5 - axis]
                own = grid_of(self._facts.dims(tensor), axis)
                packed = self._packing.pack(tf.transpose(self.batch(tensor), order), own, layout)
                self._operands[key] = tf.transpose(packed, [order.index(i) for i in range(4)])
            return self._operands[key]

        problem = p._replace(
            query=self.at(p.query, queries),
            key=self.at(p.key, keys),
            value=self.at(p.value, keys),
            bias=list(map(pairs, p.bias)),
            masks=list(map(pairs, p.masks)),
            segment_ids=[self._packing.places(each)[..., 0] for each in (queries, keys)],
        )
        return attention.attend_packed(problem, step.blind, *self._packing.shape(keys.grid))
