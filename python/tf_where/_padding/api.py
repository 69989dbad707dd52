"""Leaves the padding out of a model's call, and computes what its loss turns out to read."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import TypeVar

import tensorflow as tf

from tf_where._core import _backend, _tf_private
from tf_where._padding import demands, heads, rows
from tf_where._padding.demands import Demands
from tf_where._padding.facts import Facts
from tf_where._padding.heads import Heads
from tf_where._padding.packing import Layout, Packed, Packing, grid_of
from tf_where._padding.rewrite import Rewrite
from tf_where._padding.rows import Demand, Factor, Rows
from tf_where._padding.steps import Step
from tf_where._padding.zeros import Zeros
from tf_where._select.api import batch_select

_T = TypeVar("_T")
# A head that ends in one of these gives at the padding what that makes of zeros.
_HEADS = "Exp", "LogSoftmax", "Sigmoid", "Softmax", "Softplus"


def warn_of(error: Exception) -> None:
    """For a graph that could not be rewritten. Its old ops still give the stock values."""
    message = f"tf_where: this trace computes every token, since reading it raised {error!r:.200}."
    warnings.warn(message, RuntimeWarning, stacklevel=2)


@dataclasses.dataclass
class Output:
    """A result of the model.

    Attributes:
        tensor: As the model computed it, with its padding.
        mask: `[batch, length]`, the padding mask that comes with it, if any.
        logits: The tensor that it is the probabilities of, if any.
        shown: The tokens that keep their values. None if all do.
        wanted: Bools that show further tokens. They are false until a loss asks for those.
    """

    tensor: tf.Tensor
    mask: tf.Tensor | None = None
    logits: tf.Tensor | None = None
    shown: Rows | None = None
    wanted: tf.Tensor | None = None

    @property
    def tensors(self) -> list[tf.Tensor]:
        """The tensor, and its logits if it has any."""
        return [self.tensor] if self.logits is None else [self.tensor, self.logits]


class Skipping:
    """One call of a model in a graph. Make it before the call.

    Then `plan` and `apply` leave out its padding. With or without those, `follow` runs its loss.

    Attributes:
        facts: What is known of the call's tensors.
        heads: The products behind its logits.
    """

    def __init__(self) -> None:
        self.facts = Facts()
        self.heads = Heads(self.facts)
        self._start = _tf_private.number_now()
        self._zeros, self._packing = Zeros(self.facts), Packing(self.facts)
        is_static = _tf_private.is_tracing_for_xla() or _tf_private.is_tracing_for_vectorized_map()
        self._packed: dict[str, Packed] | None = (
            {} if _backend.runs_on_a_cpu() and not is_static else None
        )
        self._outputs: list[Output] = []
        self._roots: list[tuple[tf.Tensor, Demand]] = []
        self._results: dict[str, Output] = {}

    def plan(self, outputs: list[Output], others: list[tf.Tensor], has_loss: bool) -> Demands:
        """Finds what the call reads, and sets the `shown` of each output.

        Args:
            outputs: Their padding is not needed.
            others: Further results, such as added losses. They are needed whole.
            has_loss: Whether `follow` may be called.
        """
        facts, ops = self.facts, self._prepared_ops(self._start)
        self._outputs, sources = outputs, []
        for each in outputs:
            found = next(demands.paddings(facts, self._zeros, each.tensor), None)
            valid = found.valid if found else frozenset()
            if each.mask is not None and each.mask.shape.rank == 2 < (each.tensor.shape.rank or 0):
                valid |= self._zeros.factors(each.mask, 1)
            if valid and facts.is_activation(each.tensor):
                each.shown = rows.within(rows.EVERY_TOKEN, valid)
                if has_loss:
                    each.wanted = tf.compat.v1.placeholder_with_default([[False]], [None, None])
                    each.wanted = tf.identity(each.wanted)
                    each.shown |= {rows.Term(frozenset([Factor(each.wanted.name, 1)]))}
                sources += [(each, found.attention)] if found else []
        while True:
            self._roots = [(each, {}) for each in others]
            for each in outputs:
                self._roots += [(t, {1: each.shown} if each.shown else {}) for t in each.tensors]
            plan = Demands(facts, self._zeros, ops, self._roots, False)
            # Where the padding has to be computed anyway, it keeps its values.
            whole = [each for each, step in sources if each.shown and not plan.of_step.get(step)]
            if not whole:
                return plan
            for each in whole:
                each.shown = None

    def apply(self, plan: Demands) -> Callable[[tf.Tensor], tf.Tensor]:
        """Adds the new ops. The function gives the new tensor for each one that `plan` got."""
        rewrite = self._rewrite(plan, [tensor for tensor, _ in self._roots], {})
        results: dict[str, tf.Tensor] = {}
        for each in self._outputs:
            for old in each.tensors if each.shown else ():
                layout, packed = self._layout(each), None
                if old.name in rewrite.packed:
                    packed = Packed(layout, rewrite.at(old, layout))
                new = rewrite.batch(old) if packed is None else self._packing.unpack(packed)
                fill = self.fill(old)
                if packed is None or fill is not None:
                    zero = tf.zeros([], old.dtype)
                    new = batch_select(self.kept(each), new, zero if fill is None else fill)
                new = results[old.name] = tf.identity(new)
                new.set_shape(old.shape)
                self.facts.stand_for(new, old)
                if each.wanted is not None:
                    self.heads.stand_for(new, old, rewrite.batch)
                self._results[new.name] = each
                if self._packed is not None and packed is not None:
                    self._packed[new.name] = packed
        return lambda old: results[old.name] if old.name in results else rewrite.batch(old)

    def kept(self, output: Output) -> tf.Tensor:
        """`[batch, length]`, the tokens that an output with `shown` keeps."""
        return self._packing.kept(self._layout(output))

    def fill(self, tensor: tf.Tensor) -> tf.Tensor | None:
        """What an output holds at the padding, unless that is 0. It has the output's rank."""
        head = tensor.op
        while head.type in ("Cast", "Identity"):
            head = head.inputs[0].op
        if head.type not in _HEADS or (tensor.shape.rank == 2 and "Softmax" in head.type):
            return None
        sizes = [1, 1, *map(self.facts.size, self.facts.dims(tensor)[2:])]
        (fill,) = _tf_private.copy_op(head, [tf.zeros(sizes, head.inputs[0].dtype)])
        return tf.cast(fill, tensor.dtype)

    def follow(self, read: Callable[[], _T]) -> tuple[_T, bool]:
        """Runs a loss or metrics on the outputs, and has the call compute what they read.

        A sparse cross-entropy and an argmax then come from the product behind their logits.

        Returns:
            The result of `read`, and whether it reads all the padding of an output.
        """
        start = _tf_private.number_now()
        result = read()
        try:
            return self._follow(start, result)
        except Exception as error:
            warn_of(error)
            for each in self._outputs:
                self._want(each, tf.ones([1, 1], tf.bool))
            return result, False

    def _want(self, output: Output, more: tf.Tensor) -> None:
        if output.wanted is not None:
            (before,) = output.wanted.op.inputs
            _tf_private.reroute([output.wanted.op], before, before | more)

    def _follow(self, start: int, result: _T) -> tuple[_T, bool]:
        if not self._results and not any(
            op.type in (heads.LOSS, "ArgMax") for op in self._ops(start)
        ):
            return result, False
        flat = tf.nest.flatten(result)
        own = [each for each in flat if getattr(each, "graph", None) is self.facts.graph]
        ops = self._prepared_ops(start)
        plan = Demands(self.facts, self._zeros, ops, [(each, {}) for each in own], True)
        reads_all = False
        for name, output in self._results.items():
            if name not in plan.of_tensor or output.wanted is None:
                continue
            grid, tokens = self._layout(output).grid, plan.of_tensor[name].get(1)
            if tokens is None or not all(map(self.facts.is_early, grid)):
                more = tf.ones([1, 1], tf.bool)
                reads_all |= tokens is None
            else:
                more = self._packing.kept(Layout(grid, tokens))
            self._want(output, more)
        substitutes = self.heads.substitutes(plan, own)
        if not self._results and not substitutes:
            return result, False
        rewrite = self._rewrite(plan, own, substitutes)
        new = {id(each): rewrite.batch(each) for each in own}
        return tf.nest.pack_sequence_as(
            result, [new.get(id(each), each) for each in flat]
        ), reads_all

    def _layout(self, output: Output) -> Layout:
        assert output.shown is not None
        return Layout(grid_of(self.facts.dims(output.tensor)), output.shown)

    def _rewrite(
        self, plan: Demands, roots: list[tf.Tensor], substitutes: dict[Step, heads.Substitute]
    ) -> Rewrite:
        return Rewrite(self.facts, self._packing, plan, roots, self._packed, substitutes)

    def _ops(self, start: int) -> list[tf.Operation]:
        return [op for op in self.facts.graph.get_operations() if _tf_private.number_of(op) > start]

    def _prepared_ops(self, start: int) -> list[tf.Operation]:
        self.facts.free_shapes(ops := self._ops(start))
        return ops
