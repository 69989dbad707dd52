"""Follows a run-time length through a graph, and through the functions that it calls."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import tensorflow as tf

from tf_where._core import _op_types, _subgraphs
from tf_where._core._lengths import marks

_TENSORFLOW = f"{Path(tf.__file__).parent}/"
_PACKAGE = f"{Path(__file__).parents[2]}/"


def is_ours(op: tf.Operation) -> bool:
    """Whether the package's own code made `op`. A loaded op has no maker, and counts too."""
    if op.traceback is None:
        return True
    files = (frame.filename for frame in reversed(op.traceback))
    return next((f for f in files if not f.startswith(_TENSORFLOW)), "").startswith(_PACKAGE)


def is_gradient(op: tf.Operation) -> bool:
    """Whether the name of `op` shows that a tape or `tf.gradients` made it."""
    return bool(op.name.startswith(("gradient_tape/", "gradients/")))


def in_order(graph: tf.Graph) -> Iterator[tf.Operation]:
    """Each op after its inputs. After a repair, that is not the order of the graph."""
    done: set[tf.Operation] = set()
    pending = graph.get_operations()[::-1]
    while pending:
        op = pending[-1]
        if op in done:
            pending.pop()
        elif waiting := [each.op for each in op.inputs if each.op not in done]:
            pending += waiting
        else:
            done.add(op)
            yield op


class Flow:
    """Where run-time lengths go.

    Attributes:
        consumers: The ops that take or make a tensor of such a length, in the order of the graph.
    """

    def __init__(self) -> None:
        self.consumers: list[tf.Operation] = []
        # By their ids: tensors of such a length, and integers that may be computed from one.
        self._reached: set[int] = set()

    def has_length(self, tensor: tf.Tensor) -> bool:
        """Whether the shape of `tensor` may be known only at run time."""
        is_opaque = tensor.dtype in (tf.variant, tf.resource)
        return id(tensor) in self._reached and not (is_opaque or tensor.shape.is_fully_defined())

    def _reach(self, tensors: Iterable[tf.Tensor]) -> None:
        self._reached.update(
            id(each)
            for each in tensors
            if each.dtype.is_integer or not each.shape.is_fully_defined()
        )

    def _reach_like(self, sources: Iterable[tf.Tensor], targets: Iterable[tf.Tensor]) -> None:
        pairs = zip(sources, targets, strict=False)
        self._reach(target for source, target in pairs if id(source) in self._reached)

    def _visit(self, op: tf.Operation) -> None:
        if marks.is_static(op):
            return
        if bodies := _subgraphs.bodies(op):
            for body, arguments in bodies:
                self._reach_like(arguments, body.inputs)
                self.walk(body)
                self._reach_like(body.outputs, op.outputs)
        elif any(id(each) in self._reached for each in op.inputs) and not marks.is_replaced(op):
            takes_length = any(map(self.has_length, op.inputs))
            if takes_length or op.type not in _op_types.ELEMENTWISE:
                self._reach(op.outputs)
            else:  # Adding a count to a tensor does not make the tensor's shape depend on it.
                self._reach(each for each in op.outputs if each.shape.is_fully_defined())
            if takes_length or any(map(self.has_length, op.outputs)) or op.type == "ConcatOffset":
                self.consumers.append(op)
        self._reach(marks.sources_of(op))

    def walk(self, graph: tf.Graph) -> None:
        """Visits the ops of `graph`, and those of the functions that it calls."""
        for op in in_order(graph):
            self._visit(op)


def follow(graph: tf.Graph) -> Flow:
    """Where the lengths go that start in `graph`, or in a function that it calls."""
    found = Flow()
    found.walk(graph)
    return found


def has_source(graph: tf.Graph) -> bool:
    """Whether any length starts in `graph`, or in a function that it calls."""
    return any(
        marks.sources_of(op) or any(has_source(body) for body, _ in _subgraphs.bodies(op))
        for op in graph.get_operations()
    )
