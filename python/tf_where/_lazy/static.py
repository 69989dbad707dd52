"""Runs a function on the selected rows only, while every shape stays static.

Rows that are not selected are replaced with the first that is. The function is then inside its
domain, so the zero gradient that comes back for those rows stays zero.

When no row is selected there is none to take, and the function sees zeros. Whatever it then makes
of its gradients is cut off at its arguments, and at every tensor and variable that it captures.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_where import _tf_private
from tf_where._masks import boolean_mask
from tf_where._select import batch_select


def shapes_must_be_static() -> bool:
    """Whether the ops being traced will be compiled or batched."""
    return _tf_private.is_tracing_for_xla() or _tf_private.is_tracing_for_vectorized_map()


def _is_differentiable(tensor: tf.Tensor) -> bool:
    return bool(tensor.dtype.is_floating or tensor.dtype.is_complex)


def trace(fn: Callable[[Any], Any], specs: Any) -> Any:
    """A concrete function of `fn`, which shows what it returns and what it captures."""
    return tf.function(
        lambda *flat: fn(tf.nest.pack_sequence_as(specs, list(flat))), autograph=False
    ).get_concrete_function(*tf.nest.flatten(specs))


def _call_gated(
    fn: Callable[[Any], Any], rows: Any, is_open: tf.Tensor, reads: list[tuple[Any, tf.DType]]
) -> Any:
    """`fn(rows)`, whose gradients reach what it captures only if `is_open`.

    `reads` has the handle and dtype of each variable that it reads. They are read out here, because
    `tf.vectorized_map` loses the gradient of a variable that is read inside a function.
    """
    values = [tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype) for handle, dtype in reads]

    @tf.function(autograph=False)
    def gated(is_open: tf.Tensor, values: list[tf.Tensor], flat: list[tf.Tensor]) -> Any:
        # The identity gives a capture that is returned as it is a consumer to reroute.
        results = tf.nest.map_structure(tf.identity, fn(tf.nest.pack_sequence_as(rows, flat)))
        graph = tf.compat.v1.get_default_graph()
        sources = [(each, each) for each in graph.internal_captures]
        for (handle, _), value in zip(reads, values, strict=True):
            sources += [(op.outputs[0], value) for op in graph.capture(handle).consumers()]
        for old, new in sources:
            if _is_differentiable(old):
                consumers = old.consumers()
                _tf_private.reroute(consumers, old, tf.where(is_open, new, tf.stop_gradient(new)))
        return results

    return gated(is_open, values, tf.nest.flatten(rows))


def call_on_selected(fn: Callable[[Any], Any], rows: Any, mask: tf.Tensor) -> Any:
    """`fn(rows)`, with right values and gradients in the rows where the vector `mask` holds."""

    def substitute(tensor: tf.Tensor) -> tf.Tensor:
        return batch_select(mask, tensor, boolean_mask(tf.stop_gradient(tensor), mask, size=1)[0])

    def zeros(like: tf.Tensor) -> tf.Tensor:
        return tf.zeros([tf.size(mask), *(side or 1 for side in like.shape[1:])], like.dtype)

    rows = tf.nest.map_structure(substitute, rows)
    probe = trace(fn, tf.nest.map_structure(lambda t: tf.TensorSpec(t.shape, t.dtype), rows))
    captures = list(probe.graph.captures)
    uses = [(outer, inner.consumers()) for outer, inner in captures if inner.dtype == tf.resource]
    if not uses and not any(_is_differentiable(inner) for _, inner in captures):
        return fn(rows)
    selects_any = tf.reduce_any(tf.cast(mask, tf.uint8) > 0)
    if any(op.type != "ReadVariableOp" for _, ops in uses for op in ops):
        # A conditional holds for any use of a variable, but XLA cannot compile a batched one.
        empty = probe.structured_outputs
        return tf.cond(selects_any, lambda: fn(rows), lambda: tf.nest.map_structure(zeros, empty))
    for variable in probe.variables:
        _tf_private.watch_variable(variable)
    reads = [(handle, ops[0].outputs[0].dtype) for handle, ops in uses if ops]
    return _call_gated(fn, rows, selects_any, reads)
