"""Keeps XLA right on lengths that it learns only at run time.

XLA holds such a tensor at its largest length, and some of its ops forget the real one. So before a
compiled function is defined, the ops that follow our results are checked: `repairs` rewrites the
common ones that XLA gets wrong, and any other that is not known to be right is refused.
`assertions` adds the checks that XLA leaves out, `fences` keeps its compiler from aborting, and
`placement` refuses far more where the function may run on a GPU.
"""

import contextlib
import functools
import weakref

import tensorflow as tf

from tf_where._core import _subgraphs, _tf_private
from tf_where._core._lengths import (
    assertions,
    fences,
    flow,
    gpu,
    marks,
    placement,
    repairs,
    trusted,
)

_graphs_with_sources: weakref.WeakSet[tf.Graph] = weakref.WeakSet()
_repaired: weakref.WeakSet[tf.Graph] = weakref.WeakSet()


def watch(*results: tf.Tensor, needs_a_cpu: bool = False) -> None:
    """Notes results whose length depends on the data.

    Those that `needs_a_cpu` is true for are refused in a function that is compiled for a GPU.
    """
    if not tf.executing_eagerly():
        _note_graph(results[0].graph)
        for each in results:
            marks.mark_source(each, needs_a_cpu)


def watch_count(count: tf.Tensor) -> None:
    """Notes a count that depends on the data, and that may become the length of a tensor."""
    if not tf.executing_eagerly():
        _note_graph(count.graph)
        marks.mark_count(count)


def _note_graph(graph: tf.Graph) -> None:
    _start()
    # A plain graph is only marked. It may be compiled later, as part of another.
    if _tf_private.is_tracing_for_xla():
        _graphs_with_sources.add(graph)


@functools.cache
def _start() -> None:
    _tf_private.before_each_function_is_defined(_prepare, _choose_ops, placement.block_of)


def _prepare(graph: tf.Graph, is_compiled: bool) -> list[tf.Tensor]:
    """Repairs a finished graph, and returns what its function is to return."""
    outputs: list[tf.Tensor] = graph.outputs
    has_source = graph in _graphs_with_sources or (is_compiled and flow.has_source(graph))
    if is_compiled:
        placement.check(graph, has_source)
    if not has_source:
        return outputs
    found = flow.follow(graph)
    with graph.as_default(), tf.name_scope("run_time_length"):
        assertions.add(graph, found)
        if any([repairs.repair(op, found) for op in found.consumers if op.graph is graph]):  # noqa: C419
            _repaired.add(graph)
            found = flow.follow(graph)
        if is_compiled:
            trusted.check(graph, found.consumers)
        fences.put_up(graph, found)
        return _kept_apart(outputs, found) if is_compiled else outputs


def _choose_ops(graph: tf.Graph, outputs: list[tf.Tensor]) -> list[tf.Operation]:
    """Older XLA compiles a replaced op too, and fails on it."""
    return _subgraphs.live_ops(graph, outputs) if graph in _repaired else graph.get_operations()[:]


def _kept_apart(outputs: list[tf.Tensor], found: flow.Flow) -> list[tf.Tensor]:
    """The outputs, in a form in which XLA cannot see that two of them are the same.

    It would copy the second without its length, and then read garbage for that. A tape outside
    the function makes such pairs, because the function then returns its intermediates too. So each
    output's length is written as a minimum with another huge number.
    """
    result = list(outputs)
    dynamic = [i for i, each in enumerate(outputs) if found.has_length(each)]
    for i in dynamic[1:]:
        sizes = tf.shape(outputs[i], out_type=tf.int32)
        restated = tf.minimum(sizes, tf.int32.max - i)
        result[i] = tf.slice(outputs[i], sizes * 0, restated, gpu.RESTATED)
        result[i].set_shape(outputs[i].shape)
    return result


# A loaded model may be compiled before any function of ours is called.
with contextlib.suppress(_tf_private.UnsupportedTensorFlowError):
    _start()
