"""`masked_map`."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_where import _arguments, _mask_layout, _operands, _padding, _shapes, _tf_private
from tf_where._lazy import static
from tf_where._lazy.callbacks import Callback
from tf_where._masks import argwhere, boolean_mask, boolean_unmask
from tf_where._results import Padded
from tf_where._select import batch_select

_NAME = "masked_map"

# With this many chunks, the last one wastes about 3% of the whole at most.
_DEFAULT_CHUNKS = 32
# Smaller chunks cost more in the loop than they save in the function.
_MIN_CHUNK_SIZE = 32
_CHUNK_SIZE_FOR_UNKNOWN_LENGTH = 256


def _choose_chunk_size(chunk_size: int | None, length: Any) -> int:
    if not isinstance(length, int):
        return chunk_size or _CHUNK_SIZE_FOR_UNKNOWN_LENGTH
    return min(chunk_size or max(-(-length // _DEFAULT_CHUNKS), _MIN_CHUNK_SIZE), length)


def _in_chunks(fn: Callable[[Any], Any], elems: Any, mask: tf.Tensor, chunk_size: int) -> Any:
    """The packed results, from a loop over just the chunks that hold a selected row."""
    chunks = (_shapes.bound(_shapes.dim(mask, 0)) + chunk_size - 1) // chunk_size
    found, count = argwhere(mask, size=chunks * chunk_size)
    # The last chunk is padded with a selected row, so `fn` stays inside its domain.
    table = tf.reshape(tf.where(found < 0, found[:1], found), [-1, chunk_size])
    chunks, count = tf.cast(chunks, tf.int32), tf.cast(count, tf.int32)

    specs = tf.nest.map_structure(
        lambda t: tf.TensorSpec([chunk_size, *t.shape[1:]], t.dtype), elems
    )
    structure = static.trace(fn, specs).structured_outputs
    outputs = tf.nest.flatten(structure)

    def step(i: tf.Tensor, arrays: list[tf.TensorArray]) -> tuple[tf.Tensor, list[tf.TensorArray]]:
        is_real = i * chunk_size + tf.range(chunk_size) < count

        def take(tensor: tf.Tensor) -> tf.Tensor:
            rows = tf.gather(tensor, tf.gather(table, i))
            return batch_select(is_real, rows, tf.stop_gradient(rows))

        results = tf.nest.flatten(fn(tf.nest.map_structure(take, elems)))
        return i + 1, [array.write(i, each) for array, each in zip(arrays, results, strict=True)]

    _, arrays = tf.while_loop(
        lambda i, _: i * chunk_size < count,
        step,
        (0, [tf.TensorArray(each.dtype, chunks, element_shape=each.shape) for each in outputs]),
        maximum_iterations=chunks,
    )
    packed = [_merge_leading(array.stack(), 2) for array in arrays]
    return tf.nest.pack_sequence_as(structure, packed)


def _merge_leading(tensor: tf.Tensor, dims: _shapes.Rank) -> tf.Tensor:
    if isinstance(dims, int) and dims == 1:
        return tensor
    leading, rest = _shapes.split(_shapes.shape_of(tensor), dims)
    merged = _shapes.reshape(tensor, tf.concat([[tf.reduce_prod(leading)], rest], 0))
    if isinstance(dims, int):
        merged.set_shape(tf.TensorShape([tensor.shape[:dims].num_elements()]) + tensor.shape[dims:])
    return merged


def _checked_rows(tensor: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """The mask, after a check that it has the leading shape of `tensor`."""
    _, end, mask = _mask_layout.resolve_axis(_NAME, 0, 0, _shapes.rank_of(tensor), mask)
    return _mask_layout.match(_NAME, mask, tensor, _shapes.split(_shapes.shape_of(tensor), end)[0])


@_tf_private.skip_autograph
def masked_map(
    fn: Callable[[Any], Any],
    elems: Any,
    mask: Any,
    *,
    chunk_size: int | None = None,
    fill_value: Any = None,
    name: str | None = None,
) -> Any:
    """`batch_select(mask, fn(elems), fill_value)`, at the cost of the selected rows alone.

    Under XLA, the selected rows are packed into chunks, and a loop runs only the chunks that hold
    any. Under `tf.vectorized_map`, all rows are computed, but as in `apply_where`, only selected
    ones reach a value or a gradient.

    Args:
        fn: Takes the structure of `elems` with some of the rows, and returns a structure of
            tensors with as many rows. Each row of the result depends only on its own input row.
        elems: A tensor, or a nested structure of them, with the shape of `mask` in front.
        mask: Bools or numbers, usually a vector.
        chunk_size: The rows per call of `fn` under XLA. By default there are 32 chunks, of at least
            32 rows. Elsewhere, `fn` is called once.
        fill_value: What the other rows hold: one value for all results, or one for each in their
            structure. The default is zero.
        name: A name for the ops.

    Returns:
        The structure that `fn` returns, with the shape of `mask` in front of each row.

    Example:
        >>> rows = tf.constant([[3.0, 4.0], [0.0, 0.0]])
        >>> unit = tw.masked_map(lambda r: r / tf.norm(r, axis=1, keepdims=True), rows, [1, 0])
        >>> print(unit.numpy())
        [[0.6 0.8]
         [0.  0. ]]
    """
    callback = Callback(_NAME, "fn", fn)
    if (
        chunk_size is not None
        and (chunk_size := _arguments.to_int(_NAME, "chunk_size", chunk_size)) < 1
    ):
        raise ValueError(f"{_NAME}: chunk_size is {chunk_size}. Pass 1 or more.")
    if not tf.nest.flatten(elems):
        raise ValueError(f"{_NAME}: elems is empty. Pass a tensor, or a structure of them.")

    def call(rows: Any) -> Any:
        given = tf.nest.flatten(rows)[0]
        return tf.nest.map_structure(lambda r: callback.check_rows(r, given, False), callback(rows))

    with tf.name_scope(name or _NAME):
        mask = _operands.require_dense(_NAME, "mask", _operands.to_condition(_NAME, "mask", mask))
        elems = tf.nest.map_structure(lambda each: _operands.to_tensor(_NAME, "elems", each), elems)
        for each in tf.nest.flatten(elems):
            mask = _checked_rows(each, mask)
        results, spread = _map(call, elems, mask, chunk_size)
        if tf.nest.is_nested(results) and tf.nest.is_nested(fill_value):
            return _tf_private.map_structure_up_to(results, spread, results, fill_value)
        return tf.nest.map_structure(lambda each: spread(each, fill_value), results)


def _map(
    fn: Callable[[Any], Any], elems: Any, mask: tf.Tensor, chunk_size: int | None
) -> tuple[Any, Callable[[tf.Tensor, Any], tf.Tensor]]:
    """The results in some packed form, and the function that spreads one given its fill value."""
    if not static.shapes_must_be_static():
        results = fn(tf.nest.map_structure(lambda each: boolean_mask(each, mask), elems))
        return results, lambda values, fill: boolean_unmask(values, mask, fill_value=fill)

    dims = _shapes.rank_of(mask)
    flat_mask = tf.reshape(mask, [-1])
    rows = tf.nest.map_structure(lambda each: _merge_leading(each, dims), elems)
    if _tf_private.is_tracing_for_vectorized_map() or flat_mask.shape[0] == 0:

        def refill(values: tf.Tensor, fill: Any) -> tf.Tensor:
            shape = _shapes.join(_shapes.shape_of(mask), _shapes.shape_of(values)[1:])
            fill = _operands.to_fill(_NAME, fill, values.dtype)
            return _padding.refill(_NAME, _shapes.reshape(values, shape), mask, fill)

        return static.call_on_selected(fn, rows, flat_mask), refill

    def unmask(values: tf.Tensor, fill: Any) -> tf.Tensor:
        return boolean_unmask(Padded(values, _shapes.dim(values, 0)), mask, fill_value=fill)

    chunk_size = _choose_chunk_size(chunk_size, _shapes.dim(flat_mask, 0))
    return _in_chunks(fn, rows, flat_mask, chunk_size), unmask
