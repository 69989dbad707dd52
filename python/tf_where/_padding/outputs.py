"""Leaves the padding out of one call of a model."""

import dataclasses
from typing import NamedTuple

import tensorflow as tf

from tf_where._core import _tf_private
from tf_where._padding import rows
from tf_where._padding.demands import Demands
from tf_where._padding.facts import Facts
from tf_where._padding.packing import Layout, Packed, Packing, Switch, grid_of
from tf_where._padding.paddings import paddings
from tf_where._padding.rewrite import Rewrite
from tf_where._padding.rows import Factor
from tf_where._padding.zeros import Zeros
from tf_where._select.api import batch_select

# A head that ends in one of these gives at the padding what that makes of zeros.
_HEADS = "Exp", "LogSoftmax", "Sigmoid", "Softmax", "Softplus"


class Shown(NamedTuple):
    """The tokens of an output that keep their values. Those include the ones that are `wanted`."""

    layout: Layout
    wanted: Switch


@dataclasses.dataclass
class Output:
    """A result of the model.

    Attributes:
        tensor: As the model computed it, with its padding.
        mask: `[batch, length]`, the padding mask that comes with it, if any.
        logits: The tensor that it is the probabilities of, if any.
        shown: None if all its tokens keep their values.
    """

    tensor: tf.Tensor
    mask: tf.Tensor | None = None
    logits: tf.Tensor | None = None
    shown: Shown | None = None

    @property
    def tensors(self) -> list[tf.Tensor]:
        """The tensor, and its logits if it has any."""
        return [self.tensor] if self.logits is None else [self.tensor, self.logits]


def plan(
    facts: Facts,
    zeros: Zeros,
    ops: list[tf.Operation],
    outputs: list[Output],
    others: list[tf.Tensor],
) -> Demands:
    """Finds what the ops of a call read, and sets the `shown` of each output.

    `others` are further results, such as added losses. They are needed whole.
    """
    sources = []
    for each in outputs:
        found = next(paddings(facts, zeros, each.tensor), None)
        valid = found.valid if found else frozenset()
        if each.mask is not None and each.mask.shape.rank == 2 < (each.tensor.shape.rank or 0):
            valid |= zeros.factors(each.mask, 1)
        if valid and facts.is_activation(each.tensor):
            wanted = Switch()
            tokens = rows.Term(valid), rows.Term(frozenset([Factor(wanted.tensor.name, 1)]))
            each.shown = Shown(Layout(grid_of(facts.dims(each.tensor)), frozenset(tokens)), wanted)
            sources += [(each, found.attention)] if found else []
    while True:
        roots: list[tuple[tf.Tensor, rows.Demand]] = [(each, {}) for each in others]
        for each in outputs:
            roots += [(x, {1: each.shown.layout.rows} if each.shown else {}) for x in each.tensors]
        result = Demands(facts, zeros, ops, roots, False)
        # Where the padding has to be computed anyway, it keeps its values.
        whole = [each for each, step in sources if each.shown and not result.of_step.get(step)]
        if not whole:
            return result
        for each in whole:
            each.shown = None


def _fill(facts: Facts, tensor: tf.Tensor) -> tf.Tensor | None:
    """What an output holds at the padding, unless that is 0. It has the output's rank."""
    head = tensor.op
    while head.type in ("Cast", "Identity"):
        head = head.inputs[0].op
    if head.type not in _HEADS or (tensor.shape.rank == 2 and "Softmax" in head.type):
        return None
    sizes = [1, 1, *map(facts.size, facts.dims(tensor)[2:])]
    (fill,) = _tf_private.copy_op(head, [tf.zeros(sizes, head.inputs[0].dtype)])
    return tf.cast(fill, tensor.dtype)


def filled(
    facts: Facts, packing: Packing, rewrite: Rewrite, old: tf.Tensor, layout: Layout
) -> tuple[tf.Tensor, Packed | None]:
    """The new values of an output, with the fill at its padding; and packed, if they were so."""
    packed = Packed(layout, rewrite.at(old, layout)) if old.name in rewrite.packed else None
    new = rewrite.batch(old) if packed is None else rewrite.arrangement.unpack(packed)
    fill = _fill(facts, old)
    if packed is None or fill is not None:
        fill = tf.zeros([], old.dtype) if fill is None else fill
        new = batch_select(packing.kept(layout), new, fill)
    return new, packed
