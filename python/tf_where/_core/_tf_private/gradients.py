"""Watches the gradients that are taken in graphs, and gives a tensor two ways back."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tf_where._core._tf_private.lookup import find, member, required


class Backprop(NamedTuple):
    """A gradient that is about to be added to a graph.

    Attributes:
        graph: The graph that is differentiated.
        targets: The tensors that are differentiated, and any gradients that were given for them.
        sources: The tensors and the handles of the variables to differentiate by.
        is_by_tape: Whether it follows a tape, and not the graph's edges.
        run: Computes the gradients, for such a list of sources.
    """

    graph: tf.Graph
    targets: list[Any]
    sources: list[Any]
    is_by_tape: bool
    run: Callable[[list[Any]], list[Any]]


@required
def around_each_gradient(compute: Callable[[Backprop], list[Any]]) -> None:
    """From now on, `compute` gives the results of each tape and `tf.gradients` in a graph."""
    tapes, graphs = find("python.eager.imperative_grad:"), find("python.ops.gradients_util:")
    by_tape, by_edges = member(tapes, "imperative_grad"), member(graphs, "_GradientsHelper")

    @functools.wraps(by_tape)
    def follow_tape(tape: object, target: Any, sources: Any, **options: Any) -> Any:
        run = functools.partial(by_tape, tape, target, **options)
        if tf.executing_eagerly():
            return run(sources)
        targets = tf.nest.flatten([target, options.get("output_gradients")])
        return compute(Backprop(tf.compat.v1.get_default_graph(), targets, sources, True, run))

    @functools.wraps(by_edges)
    def follow_edges(ys: Any, xs: Any, grad_ys: Any = None, *args: Any, **options: Any) -> Any:
        def run(sources: list[Any]) -> Any:
            return by_edges(ys, sources, grad_ys, *args, **options)

        graph = options.get("src_graph") or tf.compat.v1.get_default_graph()
        sources = list(xs) if isinstance(xs, list | tuple) else [xs]
        return compute(Backprop(graph, tf.nest.flatten([ys, grad_ys]), sources, False, run))

    tapes.imperative_grad, graphs._GradientsHelper = follow_tape, follow_edges  # noqa: SLF001


@required
def is_watched(tensor: tf.Tensor) -> bool:
    """Whether a tape records what is computed from the tensor."""
    return bool(find("python.eager.record:should_record_backprop")([tensor]))


@required
def identity_of_either(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    """An identity of `first`, which may later be rerouted to `second`. Tapes then follow that."""
    with find("python.eager.record:stop_recording")():
        result = tf.raw_ops.Identity(input=first)

    def backward(grad: tf.Tensor) -> list[tf.Tensor | None]:
        return [grad, None] if result.op.inputs[0] is first else [None, grad]

    find("python.eager.record:record_operation")("Either", [result], [first, second], backward)
    return result
