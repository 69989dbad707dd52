"""What a graph shows of each tensor: what it depends on, and where its sizes come from."""

import enum
import functools
import math
from typing import NamedTuple

import tensorflow as tf

from tf_where._core import _op_types, _tf_private
from tf_where._padding import attention, axes, dims, steps
from tf_where._padding.dims import Dim, Entries
from tf_where._padding.steps import Step


class Depends(enum.Flag):
    """What the values of a tensor depend on, besides constants and shapes.

    Only an activation is ever rewritten. So a mask must not be one: it has to be known before any
    of them is computed.
    """

    NOTHING = 0
    DATA = 1
    WEIGHTS = 2
    ACTIVATION = DATA | WEIGHTS


class _Fact(NamedTuple):
    depends: Depends
    dims: list[Dim]
    entries: Entries = None


def _with_the_shape_of(tensor: tf.Tensor) -> tf.Tensor:
    """The tensor from which this one comes element for element, as a mask comes from its ids."""
    while tensor.op.type in _op_types.UNARY | _op_types.BROADCASTING:
        arrays = [each for each in tensor.op.inputs if each.shape.rank != 0]
        if len(arrays) != 1:
            break
        (tensor,) = arrays
    return tensor


class Facts:
    """Reads the ops that the current graph gains from now on. Earlier tensors count as data."""

    def __init__(self) -> None:
        self.graph = tf.compat.v1.get_default_graph()
        self._start = _tf_private.number_now()
        self._facts: dict[str, _Fact] = {}
        self._steps: dict[str, Step] = {}
        self._originals: dict[str, tf.Tensor] = {}
        self._by_content: dict[object, tf.Operation] = {}
        self._sizes: dict[Dim, tf.Tensor] = {}

    def dims(self, tensor: tf.Tensor) -> list[Dim]:
        """The sizes of a tensor's axes. Empty if its rank is not known."""
        return self._fact(tensor).dims

    def entries(self, tensor: tf.Tensor) -> Entries:
        """The values of a small tensor."""
        return self._fact(tensor).entries

    def depends(self, tensor: tf.Tensor) -> Depends:
        """What a tensor's values depend on."""
        return self._fact(tensor).depends

    def is_activation(self, tensor: tf.Tensor) -> bool:
        """Whether it depends on both the data and the weights."""
        return self.depends(tensor) == Depends.ACTIVATION

    def step(self, op: tf.Operation) -> Step:
        """The step that ends with an op."""
        if op.name not in self._steps:
            if self._is_earlier(op):
                found = Step(op, "Placeholder", [], [], None)
            else:
                found = attention.step_of(op) or steps.step_of(op, self)
            self._steps[op.name] = found
        return self._steps[op.name]

    def stand_for(self, new: tf.Tensor, old: tf.Tensor) -> None:
        """Says that `new` has the shape of the activation `old`, and is not to be looked into."""
        self._facts[new.name] = _Fact(Depends.ACTIVATION, self.dims(old))
        self._steps[new.op.name] = Step(new.op, "Placeholder", [], [], None)

    def are_one_sequence(self, a: Dim, b: Dim) -> bool:
        """Whether two axes come from one axis of the data. Equal sizes do not show that."""
        shared = (self.graph.get_tensor_by_name(name) for name, _ in a.origins & b.origins)
        return any(self.depends(each) & Depends.DATA for each in shared)

    def is_early(self, dim: Dim) -> bool:
        """Whether a size is known without computing an activation."""
        origins = (self.graph.get_tensor_by_name(name) for name, _ in dim.origins)
        return dim.size is not None or not any(map(self.is_activation, origins))

    def size(self, dim: Dim) -> int | tf.Tensor:
        """An int32 scalar, if the size is not static."""
        if dim.size is not None:
            return dim.size
        if dim not in self._sizes:
            if len(dim.origins) == 1:
                ((name, axis),) = dim.origins
                size = tf.shape(self.graph.get_tensor_by_name(name))[axis]
            else:
                sizes = [self.size(Dim(None, frozenset([each]))) for each in sorted(dim.origins)]
                least = functools.reduce(tf.minimum, sizes, 1)
                size = functools.reduce(tf.maximum, sizes) * least
            self._sizes[dim] = size
            self._facts[size.name] = _Fact(self._of_size(dim), [], [dim])
        return self._sizes[dim]

    def free_shapes(self, ops: list[tf.Operation]) -> None:
        """Makes ops that ask for the shape of an activation get it from where it came from."""
        for op in ops:
            if op.type not in ("Shape", "Size") or not self.is_activation(op.inputs[0]):
                continue
            found, (old,) = self.dims(op.inputs[0]), op.outputs
            if found and all(
                name != op.inputs[0].name for d in found if d.size is None for name, _ in d.origins
            ):
                sizes = list(map(self.size, found))
                new = tf.stack(sizes) if op.type == "Shape" else math.prod(sizes)
                _tf_private.reroute(old.consumers(), old, tf.cast(new, old.dtype))

    def original(self, tensor: tf.Tensor) -> tf.Tensor:
        """The first tensor that is computed in the same way. Each layer builds its masks anew."""
        if tensor.name not in self._originals:
            op, step = tensor.op, self.step(tensor.op)
            if step.run is not None and step.kind == op.type and not self.is_activation(tensor):
                attrs = sorted((k, v.SerializeToString()) for k, v in op.node_def.attr.items())
                content = op.type, *attrs, *(self.original(each).name for each in op.inputs)
                op = self._by_content.setdefault(content, op)
            self._originals[tensor.name] = op.outputs[tensor.value_index]
        return self._originals[tensor.name]

    def _is_earlier(self, op: tf.Operation) -> bool:
        return _tf_private.number_of(op) <= self._start and op.type != "Const"

    def _of_size(self, dim: Dim) -> Depends:
        return Depends.NOTHING if self.is_early(dim) else Depends.ACTIVATION

    def _fact(self, tensor: tf.Tensor) -> _Fact:
        # A loop, since a model is deeper than Python's stack.
        stack = [tensor]
        while stack:
            top = stack[-1]
            if top.name in self._facts:
                stack.pop()
                continue
            inputs = () if self._is_earlier(top.op) else top.op.inputs
            if missing := [each for each in inputs if each.name not in self._facts]:
                stack += missing
            else:
                self._facts[top.name] = self._derive(top)
        return self._facts[tensor.name]

    def _derive(self, tensor: tf.Tensor) -> _Fact:
        step = self.step(tensor.op)
        own = [
            found if found.origins else Dim(size or found.size, frozenset([(tensor.name, axis)]))
            for axis, (size, found) in enumerate(self._inherited(step, tensor))
        ]
        if step.kind == "Shape" and step.inputs[0].shape.rank is not None:
            sizes = self.dims(step.inputs[0])
            parts = map(self._of_size, sizes)
            return _Fact(functools.reduce(Depends.__or__, parts, Depends.NOTHING), own, sizes)
        if tensor.dtype == tf.resource:
            is_table = _tf_private.variable_dtype(tensor) is None
            return _Fact(Depends.NOTHING if is_table else Depends.WEIGHTS, own)
        if step.kind == "Placeholder":
            return _Fact(Depends.DATA, own)
        # The op's own inputs, which for a step of several ops cover those of the step.
        inputs = list(tensor.op.inputs)
        depends = functools.reduce(Depends.__or__, map(self.depends, inputs), Depends.NOTHING)
        if step.kind == "Size" and not self.is_activation(inputs[0]):
            depends = Depends.NOTHING
        return _Fact(depends, own, dims.evaluate(tensor, list(map(self.entries, inputs))))

    def _inherited(self, step: Step, tensor: tf.Tensor) -> list[tuple[int | None, Dim]]:
        """For each axis, its static size and what the step's inputs say."""
        sizes = [] if tensor.shape.rank is None else tensor.shape.as_list()
        if None in sizes and self._is_earlier(tensor.op):
            source = _with_the_shape_of(tensor)
            if source is not tensor and source.shape == tensor.shape:
                return list(zip(sizes, self.dims(source), strict=True))
        if step.operands is not None and tensor.value_index == 0:
            return list(zip(sizes, axes.result_dims(step.operands, step.axes), strict=True))
        is_result = any(tensor is each for each in step.outputs)
        pairs = list(zip(step.inputs, step.axes, strict=True)) if is_result else []
        sources = [
            [self.dims(each)[carried[out]] for each, carried in pairs if out in carried]
            for out in range(len(sizes))
        ]
        merged = map(dims.broadcast, sources)
        return [
            (size, each if size is None else Dim(size, each.origins))
            for size, each in zip(sizes, merged, strict=True)
        ]
