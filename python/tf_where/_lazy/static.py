"""Runs a function on the selected rows only, while every shape stays static.

Rows that are not selected are replaced with the first that is. The function is then inside its
domain, so the zero gradient that comes back for those rows stays zero.

When no row is selected there is none to take, and the function sees zeros. Whatever it then makes
of its gradients is cut off at its arguments, and at every tensor and variable that it captures.
"""

import tensorflow as tf

from tf_where._core import _tf_private
from tf_where._core._types import Nest, RowsFunction
from tf_where._lazy import lineage, probe, state
from tf_where._lazy.callbacks import Callback
from tf_where._masks.api import boolean_mask
from tf_where._select.api import batch_select
from tf_where._truth.stock import plain_bools


def is_needed(user: Callback, fn: RowsFunction, rows: Nest) -> bool:
    """Whether to keep shapes static: if the ops will be compiled or batched, and `fn` allows it.

    Raises:
        ValueError: If they will be batched, and `fn` needs exactly the selected rows.
    """
    is_batched = _tf_private.is_tracing_for_vectorized_map()
    if not (is_batched or _tf_private.is_tracing_for_xla()):
        return False
    obstacle = probe.examine(user, fn, rows).obstacle
    if obstacle and is_batched:
        raise ValueError(
            f"{user.function}: {user.label} {obstacle}. So it must get exactly the selected ones, "
            "which tf.vectorized_map cannot batch. Use tf.map_fn, or move that step outside."
        )
    return obstacle is None


def _call_gated(
    fn: RowsFunction, rows: Nest, is_open: tf.Tensor, reads: list[tuple[Nest, tf.DType]]
) -> Nest:
    """`fn(rows)`, whose gradients reach what it captures only if `is_open`.

    `reads` has the handle and dtype of each variable that it reads. They are read out here, because
    `tf.vectorized_map` loses the gradient of a variable that is read inside a function.
    """
    values = [tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype) for handle, dtype in reads]

    @tf.function(autograph=False)
    def gated(is_open: tf.Tensor, values: list[tf.Tensor], flat: list[tf.Tensor]) -> Nest:
        # The identity gives a capture that is returned as it is a consumer to reroute.
        results = tf.nest.map_structure(tf.identity, fn(tf.nest.pack_sequence_as(rows, flat)))
        graph = tf.compat.v1.get_default_graph()
        sources = [(each, each) for each in graph.internal_captures]
        for (handle, _), value in zip(reads, values, strict=True):
            sources += [(op.outputs[0], value) for op in graph.capture(handle).consumers()]
        for old, new in sources:
            if lineage.is_differentiable(old):
                consumers = old.consumers()
                _tf_private.reroute(consumers, old, lineage.gate(is_open, new))
        return results

    return gated(is_open, values, tf.nest.flatten(rows))


def call_or_skip(fn: RowsFunction, rows: Nest, is_open: tf.Tensor, like: Nest) -> Nest:
    """`fn(rows)` if `is_open`. This holds for any use of a variable, but XLA cannot batch it."""
    count = tf.shape(tf.nest.flatten(rows)[0], out_type=tf.int32)[0]

    def skip() -> Nest:
        if all(each.shape[1:].is_fully_defined() for each in tf.nest.flatten(like)):
            return tf.nest.map_structure(lambda t: tf.zeros([count, *t.shape[1:]], t.dtype), like)
        # Only the function knows the shape of its rows.
        results = state.undone_unless(is_open, lambda: fn(rows))
        return tf.nest.map_structure(tf.stop_gradient, results)

    return tf.cond(is_open, lambda: fn(rows), skip)


def call_on_selected(user: Callback, fn: RowsFunction, rows: Nest, mask: tf.Tensor) -> Nest:
    """`fn(rows)`, with right values and gradients in the rows where the vector `mask` holds."""

    def substitute(tensor: tf.Tensor) -> tf.Tensor:
        return batch_select(mask, tensor, boolean_mask(tf.stop_gradient(tensor), mask, size=1)[0])

    def followed(given: Nest) -> Nest:
        with lineage.follow(user, given, lineage.gates_for_fillers(mask)):
            return fn(given)

    rows = tf.nest.map_structure(substitute, rows)
    traced = probe.trace(fn, rows, mask.shape[0])
    captures = list(traced.graph.captures)
    uses = [(outer, inner.consumers()) for outer, inner in captures if inner.dtype == tf.resource]
    if not uses and not any(lineage.is_differentiable(inner) for _, inner in captures):
        with lineage.follow(user, rows):
            return fn(rows)
    selects_any = tf.reduce_any(plain_bools(mask))
    if any(op.type != "ReadVariableOp" for _, ops in uses for op in ops):
        return call_or_skip(followed, rows, selects_any, traced.structured_outputs)
    for variable in traced.variables:
        variable.read_value()  # So that a tape watches it.
    reads = [(handle, ops[0].outputs[0].dtype) for handle, ops in uses if ops]
    return _call_gated(followed, rows, selects_any, reads)
