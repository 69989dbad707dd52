"""Chooses which steps run on packed tokens, and on which tokens."""

import collections
from collections.abc import Collection

import tensorflow as tf

from tf_where._padding import axes, dims, rows, steps
from tf_where._padding.arrangement import Arrangement
from tf_where._padding.attention import Attention
from tf_where._padding.demands import Demands
from tf_where._padding.facts import Facts
from tf_where._padding.packing import Grid, Layout, grid_of
from tf_where._padding.steps import Step

# A copy would insist on the batch's shape.
RESHAPED = axes.RESHAPES | {"EnsureShape"}


def draws(step: Step) -> bool:
    """Whether a step has dropout."""
    is_dropout = step.kind in steps.DROPOUTS
    return is_dropout or (isinstance(step, Attention) and step.problem.dropout_rate > 0)


def _works_on_each_token(step: Step) -> bool:
    if step.kind in axes.ELEMENTWISE:
        return any(step.axes)
    if step.kind in RESHAPED and not step.outputs[0].shape[2:].num_elements():
        return False
    leading = [(each.get(0), each.get(1)) for each in step.axes]
    is_rowwise = (0, 1) in leading and set(leading) <= {(0, 1), (None, None)}
    if step.kind.startswith("TfWhere>") and step.kind not in axes.ROW_LAYERS:
        has_mask = "num_masks" not in step.op.node_def.attr or step.op.get_attr("num_masks")
        return is_rowwise and (not has_mask or leading[1] == (0, 1))
    return is_rowwise and step.kind != "BroadcastTo"


class Layouts:
    """The tokens that each step of some `Demands` computes."""

    def __init__(self, facts: Facts, demands: Demands) -> None:
        self._facts, self._demands = facts, demands

    def of_result(self, step: Step) -> Layout:
        """The tokens that are read of a step's result, on its own grid."""
        return Layout(grid_of(self._facts.dims(step.outputs[0])), self._demands.of_step[step][1])

    def of_keys(self, step: Attention) -> Layout:
        """The keys and values that an attention reads."""
        batch = self._facts.dims(step.outputs[0])[0]
        length = dims.broadcast(self._facts.dims(each)[1] for each in step.inputs[1:3])
        return Layout((batch.key, length.key), self._demands.of_keys[step])

    def can_pack(self, step: Step, arrangement: Arrangement) -> bool:
        """Whether a step can run on packed tokens."""
        has_tokens = step.outputs and 1 in self._demands.of_step[step]
        if not has_tokens or step.outputs[0].shape[1] == 1:
            return False
        if not arrangement.takes(own := self.of_result(step)):
            return False
        if not isinstance(step, Attention):
            return _works_on_each_token(step)
        p, keys = step.problem, self.of_keys(step)
        is_plain = not p.segment_ids and p.seeds.shape[0] == 1
        return (
            is_plain and keys.rows != rows.EVERY_TOKEN and arrangement.can_attend(step, own, keys)
        )

    def choose(
        self, arrangement: Arrangement, roots: list[tf.Tensor], replaced: Collection[Step]
    ) -> dict[Step, Layout]:
        """The layout of each step that is packed, which those that are `replaced` are not.

        A step takes the grid of its readers if they agree, since its own broadcasts to that.
        """
        chosen: dict[Step, Layout] = {}
        grids: dict[str, set[Grid | None]] = collections.defaultdict(set)
        for each in roots:
            grids[each.name].add(None)
        for step in reversed(self._demands.steps):
            if step not in replaced and self.can_pack(step, arrangement):
                chosen[step] = self.of_result(step)
                asked = set().union(*(grids[each.name] for each in step.outputs))
                # Dropout would draw anew for each copy of a token that is broadcast.
                is_fixed = isinstance(step, Attention) or draws(step)
                if len(asked) == 1 and (grid := asked.pop()) and not is_fixed:
                    chosen[step] = chosen[step]._replace(grid=grid)
            for index, each in enumerate(step.inputs):
                grids[each.name].add(self._asked(step, index, chosen.get(step)))
        return chosen

    def _asked(self, step: Step, index: int, layout: Layout | None) -> Grid | None:
        """The grid on which a step reads an input packed, if it does."""
        carried = step.axes[index]
        if layout and isinstance(step, Attention) and index in (1, 2) and carried:
            return self.of_keys(step).grid
        return layout.grid if layout and (carried.get(0), carried.get(1)) == (0, 1) else None
