"""Finds the product behind some logits, so that a loss and an accuracy can do without them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_where._padding import zeros
from tf_where._padding.demands import Demands
from tf_where._padding.facts import Facts
from tf_where._padding.steps import SPARSE_LOSS, Step
from tf_where._rows import native
from tf_where._rows.stock import Scores

# A head with fewer is a small part of any model's work, and not worth the stock form's loop.
MANY_CLASSES = 1000
# Gives the new tensor for an old one.
Rewritten = Callable[[tf.Tensor], tf.Tensor]
# Gives a step's result, for the rows that a mask selects, or for all.
Substitute = Callable[[Rewritten, tf.Tensor | None], tf.Tensor]


class Head(NamedTuple):
    """A tensor that is `hidden @ kernel`, and then what the other fields say, in their order.

    Attributes:
        hidden: An activation.
        kernel: A matrix that is none.
        transposes: Whether that is `[classes, depth]`.
        bias: Added.
        cap: A soft cap, or 0.
        kept: `[..., 1]`. Where it is zero, so are the logits. Keras does that for `ignore_class`.
        is_ranking: Whether the tensor only has the order of the logits, as their softmax does.
    """

    hidden: tf.Tensor
    kernel: tf.Tensor
    transposes: bool
    bias: tf.Tensor | None = None
    cap: float = 0.0
    kept: tf.Tensor | None = None
    is_ranking: bool = False

    @property
    def product(self) -> tuple[str, str]:
        """Equal for the heads that come from one product."""
        return self.hidden.name, self.kernel.name

    @property
    def key(self) -> object:
        """Equal for those that have the same logits in the rows that they keep."""
        return self.product, None if self.bias is None else self.bias.name, self.cap

    @property
    def classes(self) -> int:
        return int(self.kernel.shape[0 if self.transposes else 1])

    @property
    def is_open(self) -> bool:
        """Whether nothing has followed the bias."""
        return not (self.cap or self.kept is not None or self.is_ranking)

    def score(self, new: Rewritten, labels: tf.Tensor, where: tf.Tensor | None) -> Scores:
        """Runs the kernel."""
        return native.linear_cross_entropy.on(self.hidden.dtype)(
            new(self.hidden),
            self.kernel,
            self.bias,
            labels=tf.cast(labels, tf.int64),
            where=where,
            transpose_kernel=self.transposes,
            label_smoothing=0.0,
            soft_cap=self.cap,
        )


class Heads:
    """The heads of one call of a model, and the losses that have been computed from them."""

    def __init__(self, facts: Facts, on_stock_ops: bool) -> None:
        """`on_stock_ops` says whether the loss's stock form may take the place of the kernel."""
        self._facts, self._on_stock_ops = facts, on_stock_ops
        self._found: dict[str, Head | None] = {}
        # For the `key` of each: the predictions of its loss, and the rows that have one.
        self._predicted: dict[object, tuple[tf.Tensor, tf.Tensor]] = {}

    def stand_for(self, new: tf.Tensor, old: tf.Tensor, rewritten: Rewritten) -> None:
        """Says that `new` is the rewritten form of `old`."""
        if (head := self.find(old)) and head.kept is None:
            hidden = rewritten(head.hidden)
            if hidden is not head.hidden:
                self._facts.stand_for(hidden, head.hidden)
            self._found[new.name] = head._replace(hidden=hidden)

    def find(self, tensor: tf.Tensor) -> Head | None:
        """What the tensor is, if it comes from a product that the kernel can take."""
        if tensor.name not in self._found:
            step = self._facts.step(tensor.op)
            is_plain = tensor.value_index == 0 and tensor.dtype.is_floating and step.run is not None
            is_plain = is_plain and bool(tensor.shape.rank) and self._facts.is_activation(tensor)
            self._found[tensor.name] = self._derive(step) if is_plain else None
        return self._found[tensor.name]

    def _derive(self, step: Step) -> Head | None:
        kind, inputs = step.kind, step.inputs
        if kind in ("Cast", "EnsureShape", "Identity"):
            return self.find(inputs[0])
        if kind in ("BatchMatMulV2", "MatMul", "MatMulOnRows", "TfWhere>Dense"):
            return self._product(step)
        if kind in ("AddV2", "BiasAdd") and inputs[1].shape.rank == 1:
            is_last = kind == "AddV2" or step.op.get_attr("data_format") == b"NHWC"
            return self._biased(self.find(inputs[0]), inputs[1]) if is_last else None
        if kind == "Softmax" and (head := self.find(inputs[0])):
            return head._replace(is_ranking=True)
        if kind == "Mul" and (head := self._capped(*inputs) or self._capped(*inputs[::-1])):
            return head
        if kind == "Mul" and self._source(inputs[1], "Cast", "ExpandDims").dtype == tf.bool:
            return self._masked(*inputs)
        if kind in zeros.SELECTS and zeros.constant(self._source(inputs[2], "Cast")) == 0:
            return self._masked(inputs[1], inputs[0])
        return self._without_negative_zeros(*inputs) if kind in zeros.SELECTS else None

    def _source(self, tensor: tf.Tensor, *kinds: str) -> tf.Tensor:
        while (step := self._facts.step(tensor.op)).kind in kinds and tensor.dtype != tf.bool:
            tensor = step.inputs[0]
        return tensor

    def _product(self, step: Step) -> Head | None:
        op, (hidden, kernel, *bias) = step.op, step.inputs
        while op.type in ("Identity", "Reshape"):
            op = op.inputs[0].op
        if op.type == "TfWhere>Dense":
            is_plain = not op.get_attr("activation") and not op.get_attr("num_masks")
            transposes = op.get_attr("transpose_kernel")
        else:
            names = ("transpose_a", "transpose_b") if op.type == "MatMul" else ("adj_x", "adj_y")
            is_plain, transposes = not op.get_attr(names[0]), op.get_attr(names[1])
        if not is_plain or kernel.shape.rank != 2 or not kernel.shape.num_elements():
            return None
        source = self._facts.step(kernel.op)
        if source.kind == "Transpose" and source.run and source.axes[0] == {0: 1, 1: 0}:
            kernel, transposes = source.inputs[0], not transposes
        head = Head(hidden, kernel, transposes)
        pays = self._on_stock_ops and head.classes >= MANY_CLASSES
        if self._facts.is_activation(kernel) or not (
            pays or native.dense.runs_native(hidden.dtype)
        ):
            return None
        return self._biased(head, *bias) if bias else head

    def _biased(self, head: Head | None, bias: tf.Tensor) -> Head | None:
        if not head or not head.is_open or head.bias is not None or self._facts.is_activation(bias):
            return None
        fits = bias.shape.as_list() == [head.classes] and bias.dtype == head.hidden.dtype
        return head._replace(bias=bias) if fits else None

    def _capped(self, tanh: tf.Tensor, factor: tf.Tensor) -> Head | None:
        cap, outer = zeros.constant(factor), self._facts.step(tanh.op)
        if not cap or cap < 0 or factor.shape.rank or outer.kind != "Tanh":
            return None
        inner = self._facts.step(outer.inputs[0].op)
        if inner.kind != "RealDiv" or zeros.constant(inner.inputs[1]) != cap:
            return None
        head = self.find(inner.inputs[0]) if outer.run and inner.run else None
        return head._replace(cap=float(np.float32(cap))) if head and head.is_open else None

    def _masked(self, logits: tf.Tensor, mask: tf.Tensor) -> Head | None:
        is_of_rows = mask.shape.rank == logits.shape.rank and mask.shape[-1] == 1
        head = self.find(logits) if is_of_rows and not self._facts.is_activation(mask) else None
        is_plain = head and head.kept is None and not head.is_ranking
        return head._replace(kept=mask) if head and is_plain else None

    def _without_negative_zeros(
        self, chosen: tf.Tensor, tiny: tf.Tensor, x: tf.Tensor
    ) -> Head | None:
        """Keras's `argmax` first moves each -0.0 a little below zero."""
        both, value = self._facts.step(chosen.op), zeros.constant(self._source(tiny, "Cast"))
        if both.kind != "LogicalAnd" or value is None or abs(value) > np.finfo(np.float32).tiny:
            return None
        test = self._facts.step(both.inputs[0].op)
        is_at_zeros = test.kind == "Equal" and zeros.constant(test.inputs[1]) == 0
        head = self.find(x) if is_at_zeros and test.inputs[0] is x else None
        return head._replace(is_ranking=True) if head else None

    def substitutes(self, plan: Demands, roots: list[tf.Tensor]) -> dict[Step, Substitute]:
        """For the cross-entropies and the argmaxes of the heads whose logits nothing else reads."""
        heads = {step: head for step in plan.steps if (head := self._head_of(step))}
        needed = {each.name for each in roots} | plan.pinned
        for step in reversed(plan.steps):
            if not step.outputs or any(each.name in needed for each in step.outputs):
                needed.update(each.name for each in step.inputs[step in heads :])
        tensors = map(self._facts.graph.get_tensor_by_name, needed)
        built = {head.product for head in map(self.find, tensors) if head}
        return {
            step: (self._argmax if step.kind == "ArgMax" else self._loss)(step, head)
            for step, head in heads.items()
            if head.product not in built
        }

    def _head_of(self, step: Step) -> Head | None:
        if step.kind in (SPARSE_LOSS, f"{SPARSE_LOSS}OnRows"):
            head = self.find(step.inputs[0])
            has_gradient = len(step.outputs) > 1 and step.outputs[1].consumers()
            return head if head and not head.is_ranking and not has_gradient else None
        if step.kind != "ArgMax" or not step.operands or not (head := self.find(step.inputs[0])):
            return None
        is_last = step.operands.axes(1) == {step.inputs[0].shape.rank - 1}
        # With no loss of ours, the logits are there anyway.
        return head if is_last and head.kept is None and head.key in self._predicted else None

    def _loss(self, step: Step, head: Head) -> Substitute:
        def substitute(new: Rewritten, where: tf.Tensor | None) -> tf.Tensor:
            kept = None if head.kept is None else tf.cast(head.kept[..., 0], tf.bool)
            if kept is not None:
                where = kept if where is None else where & kept
            losses, predictions, _ = head.score(new, new(step.inputs[1]), where)
            self._predicted[head.key] = predictions, tf.constant(True) if where is None else where
            if kept is not None:
                losses = tf.where(kept, losses, math.log(head.classes))
            return tf.cast(losses, step.outputs[0].dtype)

        return substitute

    def _argmax(self, step: Step, head: Head) -> Substitute:
        def substitute(new: Rewritten, where: tf.Tensor | None) -> tf.Tensor:
            known, is_known = self._predicted[head.key]
            # A weighted accuracy asks for no further row.
            more = ~is_known if where is None else where & ~is_known
            labels = tf.zeros(tf.shape(new(head.hidden))[:-1], tf.int64)
            result = tf.where(is_known, known, head.score(new, labels, more).predictions)
            return tf.cast(result, step.outputs[0].dtype)

        return substitute
