"""Leaves the padding out of the calls in a graph, and computes what is read of their results."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import tensorflow as tf

from tf_where._core import _subgraphs, _tf_private
from tf_where._padding import attention, axes, feeding, heads, modes, outputs, steps
from tf_where._padding.arrangement import Arrangement
from tf_where._padding.bins import Bins
from tf_where._padding.demands import Demands
from tf_where._padding.facts import Facts
from tf_where._padding.gradients import Gradients, StandIns
from tf_where._padding.layouts import Layouts
from tf_where._padding.modes import Caller, Mode
from tf_where._padding.outputs import Output
from tf_where._padding.packing import Packed, Packing
from tf_where._padding.readers import Readers
from tf_where._padding.rewrite import Rewrite
from tf_where._padding.sequence import OneSequence
from tf_where._padding.steps import Step
from tf_where._padding.zeros import Zeros

_T = TypeVar("_T")
# The attribute of a graph that holds its `Skipping`, which thus ends with it.
_RECORD = "_tf_where_skipping"


def warn_of(error: Exception) -> None:
    """For a graph that could not be rewritten. Its old ops still give the stock values."""
    message = f"tf_where: this trace computes every token, since reading it raised {error!r:.200}."
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def _computes_a_loss(op: tf.Operation) -> bool:
    """Whether a function that the op calls does."""
    return any(
        getattr(getattr(body, _RECORD, None), "has_loss", False)
        or any(map(_computes_a_loss, body.get_operations()))
        for body, _ in _subgraphs.bodies(op)
    )


class Skipping:
    """The calls of fused models in one graph, with their losses and their gradients.

    Attributes:
        mode: How the padding is left out.
        facts: What is known of the graph's tensors.
        heads: The products behind its logits.
        has_loss: Whether it has computed a loss or metrics.
        gradients: Those that it takes.
    """

    def __init__(self, mode: Mode) -> None:
        self.mode, self.facts, self.has_loss = mode, Facts(), False
        self.heads = heads.Heads(self.facts, mode.has_bins or _tf_private.is_tracing_for_xla())
        self._start, self._readers = _tf_private.number_now(), Readers()
        self._zeros, self._packing = Zeros(self.facts, self._may_mask), Packing(self.facts)
        self._feeds = feeding.Feeds(self.facts.graph)
        self._sequence = OneSequence(self.facts, self._packing) if mode is Mode.SEQUENCE else None
        # The outputs as that sequence has them, from which the loss goes on.
        self._packed: dict[str, Packed] = {}
        self.gradients = Gradients(self.facts, self._readers, self._packing)

    @contextlib.contextmanager
    def calling(self) -> Iterator[int]:
        """Surrounds the call of a model, with any `plan` and `apply`. Gives their `start`."""
        with self._readers.closing() as start:
            yield start
        inputs = (x for op in self._ops(start) for x in op.inputs) if self._readers.outputs else ()
        self._readers.read_whole(x for x in inputs if _tf_private.number_of(x.op) < start)

    def plan(self, start: int, results: list[Output], others: list[tf.Tensor]) -> Demands:
        """What a call reads. The padding of its `results` is not needed, but that of `others`."""
        self.facts.free_shapes(ops := self._ops(start))
        return outputs.plan(self.facts, self._zeros, ops, results, others)

    def apply(
        self, start: int, results: list[Output], others: list[tf.Tensor]
    ) -> dict[int, tf.Tensor]:
        """Adds the call anew without its padding. Returns new tensors, by the ids of the old."""
        roots = [x for each in results for x in each.tensors] + others
        if _tf_private.have_tangents(roots):  # Forward mode may follow any of the old tensors.
            return {}
        plan = self.plan(start, results, others)
        stand_ins = StandIns(self.facts, start)
        rewrite = Rewrite(self.facts, self._packing, plan, roots, self._arrangement(), {}, {})
        for shown, old in [(each.shown, x) for each in results for x in each.tensors]:
            if shown and id(old) not in stand_ins.results:
                new, packed = outputs.filled(self.facts, self._packing, rewrite, old, shown.layout)
                new = stand_ins.add(new, old)
                self.facts.stand_for(new, old)
                self.heads.stand_for(new, old, rewrite.batch)
                self._readers.outputs[new.name] = shown
                self._packed |= {new.name: packed} if packed and self._sequence else {}
        return self.gradients.hand_out(stand_ins, rewrite, roots)

    def follow(self, read: Callable[[], _T]) -> tuple[_T, bool]:
        """Runs a loss or metrics, and has the calls before them compute what they read.

        A sparse cross-entropy and an argmax then come from the product behind their logits.

        Returns:
            The result of `read`, and whether it reads all the padding of an output.
        """
        self.has_loss = True
        with self._readers.closing() as start:
            result = read()
            flat = tf.nest.flatten(result)
            roots = [each for each in flat if getattr(each, "graph", None) is self.facts.graph]
            try:
                new, reads_all = self._follow(start, roots)
            except Exception as error:
                warn_of(error)
                self._readers.read_whole(x for op in self._ops(start) for x in op.inputs)
                return result, False
        return tf.nest.pack_sequence_as(result, [new.get(id(x), x) for x in flat]), reads_all

    def _follow(self, start: int, roots: list[tf.Tensor]) -> tuple[dict[int, tf.Tensor], bool]:
        readers, own = self._readers, list(filter(self._readers.is_open, self._ops(start)))
        effects = [op for op in own if op.op_def.is_stateful]
        # The way from an output to the loss may begin before the loss does.
        first = self._start if readers.outputs else start

        def is_followed(tensor: tf.Tensor) -> bool:
            return _tf_private.number_of(tensor.op) > first and readers.is_open(tensor.op)

        ends = [*roots, *(x for op in effects for x in op.inputs)]
        found = _subgraphs.ancestors(ends, lambda x: x.op.inputs if is_followed(x) else ())
        if _tf_private.have_tangents(roots):
            readers.read_whole(ends)
            return {}, False
        readers.read_whole(x for x in found if not is_followed(x) and x.name not in readers.outputs)
        ops = {*own, *(x.op for x in found if is_followed(x))}
        self.facts.free_shapes(in_order := sorted(ops, key=_tf_private.number_of))
        plan = Demands(self.facts, self._zeros, in_order, [(each, {}) for each in roots], True)
        read = {k: v.get(1) for k, v in plan.of_tensor.items() if k in readers.outputs}
        for name, tokens in read.items():
            layout, wanted = readers.outputs[name]
            if tokens is None or not all(map(self.facts.is_early, layout.grid)):
                wanted.turn_on()
            else:
                wanted.add(self._packing.kept(layout._replace(rows=tokens)))
        substitutes, new = self.heads.substitutes(plan, roots), {}
        if read or substitutes:
            stand_ins = StandIns(self.facts, self._start)
            rewrite = Rewrite(
                self.facts, self._packing, plan, roots, self._sequence, self._packed, substitutes
            )
            new = self.gradients.hand_out(stand_ins, rewrite, roots)
        readers.settle(each for each in roots if id(each) not in new)
        return new, None in read.values()

    def skipping_steps(self, plan: Demands) -> set[Step]:
        """Those that `apply` would keep off the padding: by packing, or by a kernel's mask."""
        layouts, arrangement = Layouts(self.facts, plan), self._arrangement()

        def skips(step: Step) -> bool:
            takes_a_mask = step.kind in (attention.KIND, steps.EXPERTS, *axes.ROW_LAYERS)
            if takes_a_mask and modes.has_kernels():
                return True
            return arrangement is not None and layouts.can_pack(step, arrangement)

        return {step for step, demand in plan.of_step.items() if demand and skips(step)}

    def _may_mask(self, tensor: tf.Tensor) -> bool:
        """A float, such as a normalized label, is not worth keeping a batch from being packed."""
        is_free = self.mode is not Mode.COMPILED_BINS or not tensor.dtype.is_floating
        return is_free or feeding.can_run_ahead(tensor)

    def _arrangement(self) -> Arrangement | None:
        """For one call."""
        if not self.mode.has_bins:
            return self._sequence
        ask = self._feeds.add if self.mode is Mode.COMPILED_BINS else feeding.in_the_graph
        return Bins(self.facts, self._packing, ask)

    def finish(self, caller: Caller) -> _tf_private.Feed | None:
        """For a graph that is complete. Returns what has to precede each of its calls."""
        is_scored = caller.is_scored()
        self.gradients.is_finished, graph = True, self.facts.graph
        own = filter(self._readers.is_open, graph.get_operations()) if self._readers.outputs else ()
        sinks = [op for op in own if (is_scored and op.op_def.is_stateful) or _computes_a_loss(op)]
        ends = [*graph.outputs, *self.gradients.targets] if is_scored else []
        self._readers.read_whole([*ends, *(x for op in sinks for x in op.inputs)])
        return self._feeds.ahead(lambda: modes.may_run_python(caller))

    def _ops(self, start: int) -> list[tf.Operation]:
        return [op for op in self.facts.graph.get_operations() if _tf_private.number_of(op) > start]


def _differentiate(backprop: _tf_private.Backprop) -> list[Any]:
    """A tape may be asked inside another function, as for a Jacobian."""
    graph = backprop.graph
    while graph is not None and not hasattr(graph, _RECORD):
        graph = getattr(graph, "outer_graph", None) if backprop.is_by_tape else None
    skipping: Skipping | None = getattr(graph, _RECORD, None)
    return skipping.gradients.take(backprop) if skipping else backprop.run(backprop.sources)


@functools.cache
def _watch(caller: Caller) -> None:
    def finish(graph: tf.Graph) -> _tf_private.Feed | None:
        skipping: Skipping | None = getattr(graph, _RECORD, None)
        return skipping.finish(caller) if skipping else None

    _tf_private.around_each_gradient(_differentiate)
    _tf_private.after_each_trace(finish)


def current(caller: Caller) -> Skipping | None:
    """That of the function which is being traced. None where no graph may be rewritten."""
    graph = tf.compat.v1.get_default_graph()
    if not graph.building_function or _tf_private.is_tracing_for_vectorized_map():
        return None
    if not hasattr(graph, _RECORD):
        _watch(caller)
        setattr(graph, _RECORD, Skipping(modes.of_trace(caller)))
    skipping: Skipping = getattr(graph, _RECORD)
    return skipping
