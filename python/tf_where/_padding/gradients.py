"""Keeps the gradient by any tensor right, in a graph whose ops have been replaced.

A replaced tensor is no longer on the way to the results, so the gradient by it would be None. Each
result is therefore an identity, which is rerouted to the old ops when such a gradient is taken.
"""

from typing import Any

import tensorflow as tf

from tf_where._core import _tf_private
from tf_where._core._subgraphs import ancestors
from tf_where._padding.facts import Depends, Facts
from tf_where._padding.packing import Packing
from tf_where._padding.readers import Readers
from tf_where._padding.rewrite import Rewrite


class StandIns:
    """The results of one rewrite, whose old ops have numbers above `start`. Make it before that.

    Attributes:
        results: By the id of the tensor that each stands for.
        draws: Whether the new ops draw their dropout anew.
    """

    def __init__(self, facts: Facts, start: int) -> None:
        self._facts, self._old = facts, range(start, _tf_private.number_now())
        self._pairs: list[tuple[tf.Tensor, tf.Tensor, bool]] = []
        self.results: dict[int, tf.Tensor] = {}
        self.draws = False

    def add(self, new: tf.Tensor, old: tf.Tensor) -> tf.Tensor:
        """The result that stands for `old`, and has the values of `new`."""
        result = self.results[id(old)] = _tf_private.identity_of_either(new, old)
        result.set_shape(old.shape)
        self._pairs.append((result, old, _tf_private.is_watched(old)))
        return result

    def hides(self, source: Any) -> bool:
        """Whether the new ops may go around a tensor. One result may also come from another."""
        if getattr(source, "graph", None) is not self._facts.graph or source.dtype == tf.resource:
            return False
        if any(source is each for each in self.results.values()):
            return len(self.results) > 1
        is_shared = not self._facts.depends(source) & Depends.WEIGHTS
        is_old = _tf_private.number_of(source.op) in self._old
        return is_old and (not is_shared or source.op.type == "BroadcastTo")

    def take_back(self, sources: list[Any], is_by_tape: bool, readers: Readers) -> list[Any]:
        """Reroutes the results to the old ops. Returns the sources that a gradient then needs."""
        for result, old, is_watched in self._pairs:
            readers.read_whole([old])
            _tf_private.reroute([result.op], result.op.inputs[0], old)
            if is_watched or not is_by_tape:
                sources = [old if each is result else each for each in sources]
        return sources

    def is_behind(self, tensors: list[Any]) -> bool:
        """Whether any of the tensors is computed from the new ops."""
        new = range(self._old.stop, _tf_private.number_of(self._pairs[-1][0].op))
        return any(
            _tf_private.number_of(x.op) in new and self._facts.is_activation(x)
            for x in ancestors(tensors)
            if x.graph is self._facts.graph and id(x) not in map(id, self.results.values())
        )


class Gradients:
    """Those that one graph takes.

    Attributes:
        aliases: By the id of a tensor that nothing reads, the copy that was handed out for it.
        targets: All that has been differentiated.
        is_finished: Whether the graph is, so that a further gradient is by a tape outside it.
    """

    def __init__(self, facts: Facts, readers: Readers, packing: Packing) -> None:
        self._graph, self._readers, self._packing = facts.graph, readers, packing
        self._stand_ins: list[StandIns] = []
        self.aliases: dict[int, tf.Tensor] = {}
        self.targets: list[Any] = []
        self.is_finished = self._is_busy = False

    def hand_out(
        self, stand_ins: StandIns, rewrite: Rewrite, roots: list[tf.Tensor]
    ) -> dict[int, tf.Tensor]:
        """The `results`, with one for each further root that has been rewritten."""
        for old in roots:
            if id(old) not in stand_ins.results and rewrite.batch(old) is not old:
                stand_ins.add(rewrite.batch(old), old)
        stand_ins.draws = rewrite.draws
        self._stand_ins += [stand_ins] if stand_ins.results else []
        self._readers.settle(stand_ins.results.values())
        return dict(stand_ins.results)

    def take(self, backprop: _tf_private.Backprop) -> list[Any]:
        """Computes a gradient, after putting back whatever it needs."""
        sources = [self.aliases.get(id(each), each) for each in backprop.sources]
        is_outside = self.is_finished or backprop.graph is not self._graph
        # Then, as for a recomputed call or a Jacobian, what the gradient reads is not known.
        if is_outside or self._is_busy or _tf_private.is_tracing_for_vectorized_map():
            for each in self._readers.outputs.values():
                each.wanted.turn_on()
        # A float that is zero still has a gradient, which reads what it multiplies.
        is_by_variables = all(getattr(each, "dtype", None) == tf.resource for each in sources)
        if not is_by_variables or tf.resource in (x.dtype for x in ancestors(self._packing.floats)):
            self._packing.ignore_floats()
        hiding = [each for each in self._stand_ins if any(map(each.hides, sources))]
        is_late = any(each.draws and each.is_behind(self.targets) for each in hiding)
        for stand_ins in hiding:
            sources = stand_ins.take_back(sources, backprop.is_by_tape, self._readers)
        if is_late or any(each.is_behind(backprop.targets) for each in hiding):
            raise ValueError(
                "tf_where: this gradient is by a tensor inside a fused model, and an earlier one "
                "has gone around that tensor. Ask for this one first, or for both in one call."
            )
        return backprop.run(sources) if is_outside else self._run(backprop, sources)

    def _run(self, backprop: _tf_private.Backprop, sources: list[Any]) -> list[Any]:
        self.targets += backprop.targets
        was_busy, self._is_busy = self._is_busy, True
        with self._readers.closing() as start:
            results = backprop.run(sources)
        self._is_busy = was_busy
        flat = filter(tf.is_symbolic_tensor, tf.nest.flatten(results, expand_composites=True))
        new = (each for each in flat if _tf_private.number_of(each.op) > start)
        self._readers.settle(new, backprop.targets)
        return results
