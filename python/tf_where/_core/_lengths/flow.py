"""Follows a run-time length through a graph, and through the functions that it calls."""

from collections.abc import Iterable

import tensorflow as tf

from tf_where._core import _op_types, _subgraphs, _tf_private

# Lists the outputs of an op at which a length starts. Saved models keep it.
_SOURCE = "_tf_where_length_source"
# Marks an op that has been replaced, and that nothing reads any more.
_REPLACED = "_tf_where_replaced"
# Marks an op whose inputs are padded to a shape that XLA knows, though the graph does not.
_STATIC = "_tf_where_static"


def _noted(op: tf.Operation, name: str) -> list[int]:
    try:
        return list(op.get_attr(name))
    except ValueError:
        return []


def mark_source(tensor: tf.Tensor) -> None:
    """Notes that the shape of `tensor` depends on the data, or that it is such a size."""
    _tf_private.set_attr(tensor.op, _SOURCE, [*_noted(tensor.op, _SOURCE), tensor.value_index])


def mark_replaced(op: tf.Operation) -> None:
    """Takes an op out of all later searches."""
    _tf_private.set_attr(op, _REPLACED, [1])


def mark_static(op: tf.Operation) -> None:
    """Notes that no run-time length reaches `op`."""
    _tf_private.set_attr(op, _STATIC, [1])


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
        if _noted(op, _STATIC):
            return
        if bodies := _subgraphs.bodies(op):
            for body, arguments in bodies:
                self._reach_like(arguments, body.inputs)
                self.walk(body)
                self._reach_like(body.outputs, op.outputs)
        elif any(id(each) in self._reached for each in op.inputs) and not _noted(op, _REPLACED):
            takes_length = any(map(self.has_length, op.inputs))
            if takes_length or op.type not in _op_types.ELEMENTWISE:
                self._reach(op.outputs)
            else:  # Adding a count to a tensor does not make the tensor's shape depend on it.
                self._reach(each for each in op.outputs if each.shape.is_fully_defined())
            if takes_length or any(map(self.has_length, op.outputs)) or op.type == "ConcatOffset":
                self.consumers.append(op)
        self._reach(op.outputs[index] for index in _noted(op, _SOURCE))

    def walk(self, graph: tf.Graph) -> None:
        """Visits each op after its inputs. After a repair, that is not the order of the graph."""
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
                self._visit(op)


def follow(graph: tf.Graph) -> Flow:
    """Where the lengths go that start in `graph`, or in a function that it calls."""
    found = Flow()
    if _has_source(graph):
        found.walk(graph)
    return found


def _has_source(graph: tf.Graph) -> bool:
    return any(
        _noted(op, _SOURCE) or any(_has_source(body) for body, _ in _subgraphs.bodies(op))
        for op in graph.get_operations()
    )
