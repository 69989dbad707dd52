"""Under XLA, runs a function in a loop over just the chunks that hold a selected row."""

import tensorflow as tf

from tf_where._core import _op_types, _shapes, _subgraphs, _tf_private
from tf_where._core._types import Nest, RowsFunction, Size
from tf_where._lazy import lineage, probe, static
from tf_where._lazy.callbacks import Callback
from tf_where._masks.coordinates import argwhere
from tf_where._select.api import batch_select

# With this many chunks, the last one wastes about 3% of the whole at most.
_DEFAULT_CHUNKS = 32
# Smaller chunks cost more in the loop than they save in the function.
_MIN_CHUNK_SIZE = 32
_CHUNK_SIZE_FOR_UNKNOWN_LENGTH = 256
# A chunk cannot be cut down to a length that is unknown. A larger one than this means "all rows".
_MAX_CHUNK_SIZE_FOR_UNKNOWN_LENGTH = 2**16


def choose_size(chunk_size: int | None, length: int | None) -> int:
    """The rows for each call. Zero stands for one call on all of them, with no loop."""
    if length is not None:
        return min(chunk_size or max(-(-length // _DEFAULT_CHUNKS), _MIN_CHUNK_SIZE), length)
    chunk_size = chunk_size or _CHUNK_SIZE_FOR_UNKNOWN_LENGTH
    return chunk_size if chunk_size <= _MAX_CHUNK_SIZE_FOR_UNKNOWN_LENGTH else 0


def call(user: Callback, fn: RowsFunction, rows: Nest, mask: tf.Tensor, size: int) -> Nest:
    """The results for the rows where the vector `mask` holds, and then some padding."""
    traced = probe.trace(fn, rows, size)
    chunks = (_shapes.bound(_shapes.dim(mask, 0)) + size - 1) // size
    found, count = argwhere(mask, size=chunks * size)
    # The last chunk is padded with a selected row, so `fn` stays inside its domain.
    order = tf.reshape(tf.where(found < 0, found[:1], found), [-1])

    def without_a_loop() -> Nest:
        def packed(each: tf.Tensor) -> tf.Tensor:
            has_gradient = lineage.is_differentiable(each)
            return tf.gather(_shapes.with_spare_row(each) if has_gradient else each, order)

        return tf.nest.map_structure(packed, static.call_on_selected(user, fn, rows, mask))

    if _tf_private.have_tangents([*tf.nest.flatten(rows), *traced.captured_inputs]):
        return without_a_loop()  # TensorFlow's forward mode fails on the loop.
    results = _loop(
        user, fn, rows, tf.reshape(order, [-1, size]), chunks, count, traced.structured_outputs
    )
    has_gradient = any(map(lineage.is_differentiable, tf.nest.flatten(results)))
    if not has_gradient or not _only_reads(traced.graph):
        return results
    # XLA drops this second call, unless a gradient is routed through it.
    return tf.nest.map_structure(_with_spare_gradient, results, without_a_loop())


def _only_reads(graph: tf.Graph) -> bool:
    """Whether a second call of a function changes nothing, and gives the same result."""
    return all(
        all(_only_reads(body) for body, _ in bodies)
        if (bodies := _subgraphs.bodies(op))
        else op.type in {*_op_types.VARIABLE_READS, "Assert"} or not op.op_def.is_stateful
        for op in graph.get_operations()
    )


def _with_spare_gradient(result: tf.Tensor, twin: tf.Tensor) -> tf.Tensor:
    """`result`, whose gradient flows into its equal `twin` wherever that of a loop cannot be had.

    XLA cannot batch a loop's gradient, as a Jacobian needs, nor hand it to a tape outside.
    """
    if not lineage.is_differentiable(result):
        return result

    @tf.custom_gradient
    def route(looped: tf.Tensor, _whole: tf.Tensor) -> tuple[tf.Tensor, object]:
        def gradient(grad: tf.Tensor) -> tuple[tf.Tensor | None, tf.Tensor | None]:
            is_batched = _tf_private.is_tracing_for_vectorized_map()
            needs_twin = is_batched or _tf_private.is_tracing_for_a_tape_outside_xla()
            return (None, grad) if needs_twin else (grad, None)

        return tf.identity(looped), gradient

    return route(result, twin)


def _loop(
    user: Callback,
    fn: RowsFunction,
    rows: Nest,
    table: tf.Tensor,
    chunks: Size,
    count: tf.Tensor,
    like: Nest,
) -> Nest:
    """`table` has the row numbers of each chunk, of which the first `count` are selected ones."""
    size = table.shape[1]
    chunks, count = tf.cast(chunks, tf.int32), tf.cast(count, tf.int32)

    def step(i: tf.Tensor, arrays: list[tf.TensorArray]) -> tuple[tf.Tensor, list[tf.TensorArray]]:
        is_real = i * size + tf.range(size) < count

        def take(tensor: tf.Tensor) -> tf.Tensor:
            taken = tf.gather(tensor, tf.gather(table, i))
            return batch_select(is_real, taken, tf.stop_gradient(taken))

        chunk = tf.nest.map_structure(take, rows)
        with lineage.follow(user, chunk, lineage.gates_for_fillers(is_real)):
            results = tf.nest.flatten(fn(chunk))
        return i + 1, [array.write(i, each) for array, each in zip(arrays, results, strict=True)]

    empty = [tf.TensorArray(t.dtype, chunks, element_shape=t.shape) for t in tf.nest.flatten(like)]
    _, arrays = tf.while_loop(
        lambda i, _: i * size < count, step, (0, empty), maximum_iterations=chunks
    )
    return tf.nest.pack_sequence_as(
        like, [_shapes.merge_leading(array.stack(), 2) for array in arrays]
    )
