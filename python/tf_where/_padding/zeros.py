"""Finds the tokens at which a tensor is known to be zero, and so hides what it multiplies."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_where._core._op_types import named
from tf_where._padding import axes
from tf_where._padding.axes import Carried
from tf_where._padding.facts import Depends, Facts
from tf_where._padding.rows import Factor
from tf_where._padding.steps import DROPOUTS, Step

SELECTS = named("SelectV2 TfWhere>SelectV2")
# They only move or convert the elements of their first input.
_MOVES = axes.RESHAPES | named("""
    BroadcastTo Cast EnsureShape Identity StopGradient StridedSlice TfWhere>IsNonzero Tile Transpose
""")
# Their result is zero where their first input is.
_SCALES = named("DivNoNan Neg RealDiv") | DROPOUTS
# Beside a score that has a bias of more than `_SHOWING`, one with less than `_HIDING` has no
# weight. The usual biases are -1e4, -1e9 and the least number of the dtype.
_HIDING, _SHOWING = -9000.0, -4000.0

Factors = frozenset[Factor]


class SoftMask(NamedTuple):
    """The mask of a softmax that spreads its weights over all keys when it hides them all.

    Attributes:
        allows: Bools that are false where a weight is zero, unless the query is blind.
        shows: Bools of that shape. A query is blind if none of them is true.
        parts: Masks that `allows` is made of.
        axes: The axis of these that each axis of the weights lines up with.
    """

    allows: tf.Tensor
    shows: tf.Tensor
    parts: list[tf.Tensor]
    axes: Carried


def constant(tensor: tf.Tensor) -> float | None:
    """The value of a constant that has one element."""
    value = tf.get_static_value(tensor) if tensor.shape.num_elements() == 1 else None
    return None if value is None or tensor.dtype == tf.string else float(np.ravel(value)[0].real)


def _joined(outer: Carried, inner: Carried) -> Carried:
    return {out: inner[axis] for out, axis in outer.items() if axis in inner}


class Zeros:
    """Follows zeros back through a graph, to the masks that cause them."""

    def __init__(self, facts: Facts, may_serve: Callable[[tf.Tensor], bool]) -> None:
        """`may_serve` says whether the zeros of a tensor of the data may be taken for a mask."""
        self._facts, self._may_serve = facts, may_serve
        self._found: dict[Factor, Factors] = {}

    def factors(self, tensor: tf.Tensor, axis: int, is_negated: bool = False) -> Factors:
        """Sets of tokens along `axis`. Outside any the tensor is zero, or if negated is not."""
        key = Factor(tensor.name, axis, is_negated)
        if key not in self._found:
            found = self._behind(self._facts.step(tensor.op), axis, is_negated)
            is_mask = self._facts.depends(tensor) == Depends.DATA and tensor.dtype != tf.string
            is_mask &= axis > 0
            if not found and is_mask and tensor.shape[axis] != 1 and self._may_serve(tensor):
                found = frozenset([key._replace(name=self._facts.original(tensor).name)])
            self._found[key] = found
        return self._found[key]

    def of_input(self, step: Step, index: int, axis: int, is_negated: bool = False) -> Factors:
        """The factors of a step's input, along an axis of its result."""
        carried = step.axes[index]
        if carried.get(0) != 0 or axis not in carried:
            return frozenset()
        return self.factors(step.inputs[index], carried[axis], is_negated)

    def is_of_tokens(self, factor: Factor) -> bool:
        """Whether the factor's tensor has one entry for each token, as a padding mask does."""
        shape = self._facts.graph.get_tensor_by_name(factor.name).shape
        return all(size == 1 for axis, size in enumerate(shape) if axis not in (0, factor.axis))

    def _is_plain(self, tensor: tf.Tensor) -> bool:
        """Whether it holds only zeros and ones."""
        step = self._facts.step(tensor.op)
        if step.kind in _MOVES and tensor.dtype != tf.bool:
            return self._is_plain(step.inputs[0])
        return bool(tensor.dtype == tf.bool)

    def _behind(self, step: Step, axis: int, is_negated: bool) -> Factors:
        def of(index: int, negates: bool = False) -> Factors:
            return self.of_input(step, index, axis, is_negated != negates)

        kind, inputs = step.kind, step.inputs
        # A cast between numbers may round one to zero.
        rounds = kind == "Cast" and tf.bool not in (inputs[0].dtype, step.outputs[0].dtype)
        if kind in _MOVES and not (rounds and is_negated):
            return of(0)
        if kind == "LogicalNot":
            return of(0, True)
        if kind in ("LogicalAnd", "LogicalOr"):
            return of(0) | of(1) if (kind == "LogicalAnd") != is_negated else of(0) & of(1)
        if kind in ("Equal", "NotEqual") and constant(inputs[1]) == 0:
            return of(0, kind == "Equal")
        if not is_negated:
            if kind in _SCALES or kind == "Any":
                return of(0)
            if kind in ("Mul", "MulNoNan"):
                return of(0) | of(1)
            if kind == "Greater" and (bound := constant(inputs[1])) is not None and 0 <= bound < 1:
                return of(0)
            if kind == "Minimum":
                return frozenset().union(*(of(i) for i in (0, 1) if self._is_plain(inputs[1 - i])))
            if kind in SELECTS and constant(inputs[2]) == 0:
                return of(0) | of(1)
            if kind in SELECTS and constant(inputs[1]) == 0:
                return of(0, True) | of(2)
            if kind == "TfWhere>MaskedReduce" and step.op.get_attr("reduction") == b"softmax":
                return self.mask_of_reduction(step, axis)
        return frozenset()

    def mask_of_reduction(self, step: Step, axis: int) -> Factors:
        """The factors of a masked reduction's `where`, along an axis of its input."""
        values, where = (each.shape.rank for each in step.inputs[:2])
        is_aligned = values is not None and values == where
        return self.factors(step.inputs[1], axis) if is_aligned else frozenset()

    def soft_mask(self, weights: tf.Tensor) -> SoftMask | None:
        """The mask of the softmax that these weights come from, past any dropout."""
        carried = {axis: axis for axis in range(weights.shape.rank)}
        while (step := self._facts.step(weights.op)).kind != "Softmax":
            if step.kind in SELECTS and constant(step.inputs[2]) == 0:
                index = 1
            elif step.kind in _MOVES | _SCALES or step.kind == "Mul":
                index = 0
            else:
                return None
            weights, carried = step.inputs[index], _joined(carried, step.axes[index])
        mask = self.mask_before(step)
        if mask is None:
            return None
        # Only along the axis of the softmax are there hidden keys.
        return mask._replace(axes=_joined(carried, mask.axes))

    def mask_before(self, softmax: Step) -> SoftMask | None:
        """The mask that a plain softmax has in its scores, by a select or by a bias."""
        scores = softmax.inputs[0]
        rank = scores.shape.rank
        while (step := self._facts.step(scores.op)).kind in ("Cast", "Identity"):
            scores = step.inputs[0]
        if rank is None or step.operands is None:
            return None
        if step.kind in SELECTS:
            hides = [(constant(each) or 0) < _HIDING for each in step.inputs[1:]]
            if not any(hides) or self._facts.depends(step.inputs[0]) != Depends.DATA:
                return None
            allows = shows = step.inputs[0] if hides[1] else ~step.inputs[0]
            parts = [allows]
        else:
            biases = [tf.cast(each, tf.float32) for each in self._biases(scores)]
            if not any(self._facts.depends(each) == Depends.DATA for each in biases):
                return None
            total = sum(biases[1:], biases[0])
            allows, shows = ~(total <= _HIDING), total > _SHOWING
            parts = [~(each <= _HIDING) for each in biases]
        if allows.shape.rank != rank:
            return None
        parts = [each for each in parts if each.shape.rank == rank]
        return SoftMask(allows, shows, parts, {axis: axis for axis in range(rank)})

    def _biases(self, scores: tf.Tensor) -> Iterator[tf.Tensor]:
        """The terms of a sum that need no weights."""
        step = self._facts.step(scores.op)
        if not self._facts.depends(scores) & Depends.WEIGHTS:
            yield scores
        elif step.kind in ("AddV2", "Add", "Cast", "Identity"):
            for each in step.inputs:
                yield from self._biases(each)
        elif step.kind == "Sub":
            yield from self._biases(step.inputs[0])
            yield from (-each for each in self._biases(step.inputs[1]))
