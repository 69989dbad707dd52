"""Follows a functional model through its nodes, as it runs."""

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import keras
import tensorflow as tf

from tf_where.keras import _patches, _self_check

# Turns a layer or an operation into what calls it, with the model's `training`.
Caller = Callable[[Any], Callable[..., Any]]


def graph_of(layer: Any) -> keras.Model | None:
    """The functional model that does this layer's work, if that is all that its `call` does."""
    if isinstance(layer, keras.Sequential):
        return layer._functional if _patches.is_stock(layer, "call", keras.Sequential) else None
    if not (isinstance(layer, keras.Model) and isinstance(layer, keras.Function)):
        return None
    base = next(each for each in type(layer).__mro__[::-1] if each.__name__ == "Functional")
    return layer if _patches.is_stock(layer, "call", base) else None


def nodes_of(graph: keras.Model) -> list[Any]:
    """In the order in which they run."""
    levels = (graph._nodes_by_depth[depth] for depth in sorted(graph._nodes_by_depth, reverse=True))
    return [node for level in levels for node in level if node.operation and not node.is_input]


class Visitor(Protocol):
    """Takes the place of each call in one run of a graph."""

    def visit(self, index: int, caller: Caller, args: Any, kwargs: dict[str, Any]) -> Any:
        """Runs the node with this index."""

    def finish(self, outputs: Any) -> Any:
        """The graph's result."""


class _Visitors(threading.local):
    def __init__(self) -> None:
        self.by_graph: dict[int, Visitor] = {}


_visitors = _Visitors()


@contextlib.contextmanager
def visited(graph: keras.Model | None, visitor: Visitor) -> Iterator[None]:
    """Inside, this thread's runs of a graph that is `prepared` go through the visitor."""
    _visitors.by_graph[id(graph)] = visitor
    try:
        yield
    finally:
        del _visitors.by_graph[id(graph)]


def is_visited(graph: keras.Model) -> bool:
    """Whether this thread is inside `visited`."""
    return id(graph) in _visitors.by_graph


def prepare(graph: keras.Model) -> None:
    """Lets the graph, and those inside it, be visited. That changes nothing by itself."""
    _patches.install(graph, "_run_through_graph", _run)
    for node in nodes_of(graph):
        if inner := graph_of(node.operation):
            prepare(inner)


def _run(graph: keras.Model, stock: Callable[..., Any], given: dict[str, Any]) -> Any:
    visitor = _visitors.by_graph.get(id(graph))
    if visitor is None:
        return stock(**given)
    caller, indices, nodes = (
        given.get("operation_fn", lambda op: op),
        itertools.count(),
        nodes_of(graph),
    )

    def visit(operation: Any, /, *args: Any, **kwargs: Any) -> Any:
        index = next(indices)
        if operation is not nodes[index].operation:
            raise RuntimeError(
                "Keras runs the nodes of a model in another order than it lists them."
            )
        return visitor.visit(index, caller, args, kwargs)

    return visitor.finish(
        stock(**given | {"operation_fn": lambda op: functools.partial(visit, op)})
    )


class Trace(NamedTuple):
    """Which tensors carry a Keras mask in a real run, by the name of that mask.

    A symbolic tensor cannot tell, since an attention layer takes the mask off its input as it runs.

    Attributes:
        masks: For each node, and last for the graph's outputs: by the id of a symbolic tensor.
        inner: For the index of each node that is a graph itself, its trace.
    """

    masks: list[dict[int, str | None]]
    inner: dict[int, "Trace"]


def paired(symbolic: Any, real: Any) -> list[tuple[keras.KerasTensor, Any]]:
    """Each symbolic tensor of a structure, with its value in a run."""
    pairs = zip(keras.tree.flatten(symbolic), keras.tree.flatten(real), strict=True)
    return [pair for pair in pairs if isinstance(pair[0], keras.KerasTensor)]


def arguments_of(node: Any) -> Any:
    """In the structure in which a visitor gets their values."""
    return tuple(node.arguments.args), dict(node.arguments.kwargs)


class _Tracer:
    def __init__(self, graph: keras.Model) -> None:
        self.trace, self._graph, self._nodes = Trace([], {}), graph, nodes_of(graph)

    def _note(self, symbolic: Any, real: Any) -> None:
        masks = {id(key): _patches.mask_of(value) for key, value in paired(symbolic, real)}
        self.trace.masks.append({key: getattr(mask, "name", None) for key, mask in masks.items()})

    def visit(self, index: int, caller: Caller, args: Any, kwargs: dict[str, Any]) -> Any:
        operation = self._nodes[index].operation
        self._note(arguments_of(self._nodes[index]), (args, kwargs))
        if (inner := graph_of(operation)) is None:
            return caller(operation)(*args, **kwargs)
        tracer = _Tracer(inner)
        self.trace.inner[index] = tracer.trace
        with visited(inner, tracer):
            return caller(operation)(*args, **kwargs)

    def finish(self, outputs: Any) -> Any:
        self._note(self._graph.outputs, keras.tree.flatten(outputs))
        return outputs


def trace(graph: keras.Model, masks: tuple[int | None, ...], training: bool | None) -> Trace:
    """Traces a run that is thrown away. `masks` has the rank of each input's mask, or None."""
    tracer = _Tracer(graph)

    def run(inputs: list[tf.Tensor], flags: list[tf.Tensor | None]) -> None:
        for tensor, mask in zip(inputs, flags, strict=True):
            _patches.set_mask(tensor, mask)
        with keras.StatelessScope(collect_losses=True), visited(graph, tracer):
            graph(keras.tree.pack_sequence_as(graph._inputs_struct, inputs), training=training)

    specs = [tf.TensorSpec(each.shape, each.dtype) for each in graph.inputs]
    flags = [
        rank and tf.TensorSpec(s.shape[:rank], tf.bool)
        for s, rank in zip(specs, masks, strict=True)
    ]
    _self_check.aside(lambda: tf.function(run, autograph=False).get_concrete_function(specs, flags))
    return tracer.trace
