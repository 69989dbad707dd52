"""`masked_map`."""

from collections.abc import Callable

import tensorflow as tf

from tf_where._core import _arguments, _operands, _public, _shapes, _tf_private
from tf_where._core._types import Nest, RowsFunction, TensorLike
from tf_where._lazy import chunks, exact, probe, static
from tf_where._lazy.callbacks import Callback
from tf_where._masks import layouts, padding
from tf_where._masks.api import boolean_mask, boolean_unmask
from tf_where._results import Padded
from tf_where._truth.api import to_mask

_NAME = "masked_map"


def _checked_rows(tensor: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """The mask, after a check that it has the leading shape of `tensor`."""
    _, end, mask = layouts.resolve_axis(_NAME, 0, 0, _shapes.rank_of(tensor), mask)
    return layouts.match(_NAME, mask, tensor, _shapes.split(_shapes.shape_of(tensor), end)[0])


@_public.function
def masked_map(
    fn: RowsFunction,
    elems: Nest,
    mask: TensorLike,
    *,
    chunk_size: int | None = None,
    fill_value: Nest = None,
    name: str | None = None,
) -> Nest:
    """`batch_select(mask, fn(elems), fill_value)`, at the cost of the selected rows alone.

    Under XLA, the selected rows are packed into chunks, and a loop runs only the chunks that hold
    any. Under `tf.vectorized_map`, all rows are computed, but as in `apply_where`, only selected
    ones reach a value or a gradient.

    Args:
        fn: Takes the structure of `elems` with some of the rows, and returns a structure of
            tensors with as many rows. If it combines rows, as batch normalization does, it gets
            exactly the selected ones in one call, which `tf.vectorized_map` cannot do.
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
    callback = Callback(_NAME, "fn", fn, "elems")
    if chunk_size is not None:
        chunk_size = _arguments.to_int(_NAME, "chunk_size", chunk_size)
    _arguments.require_nest(_NAME, "elems", elems)
    _arguments.require_nest(_NAME, "fill_value", fill_value)
    if not tf.nest.flatten(elems):
        raise ValueError(f"{_NAME}: elems is empty. Pass a tensor, or a structure of them.")

    def call(rows: Nest) -> Nest:
        given = tf.nest.flatten(rows)[0]
        results = callback(rows)
        _arguments.require_nest(_NAME, f"the result of {callback.label}", results)
        return tf.nest.map_structure(lambda each: callback.check_rows(each, given, False), results)

    with tf.name_scope(name or _NAME):
        mask = to_mask(_NAME, "mask", mask)
        elems = tf.nest.map_structure(lambda each: _operands.to_tensor(_NAME, "elems", each), elems)
        for each in tf.nest.flatten(elems):
            mask = _checked_rows(each, mask)
        results, spread = _map(callback, call, elems, mask, chunk_size)
        if tf.nest.is_nested(results) and tf.nest.is_nested(fill_value):
            return _tf_private.map_structure_up_to(results, spread, results, fill_value)
        return tf.nest.map_structure(lambda each: spread(each, fill_value), results)


def _map(
    user: Callback, fn: RowsFunction, elems: Nest, mask: tf.Tensor, chunk_size: int | None
) -> tuple[Nest, Callable[[tf.Tensor, TensorLike | None], tf.Tensor]]:
    """The results in some form, and the function that spreads one, given its fill value."""

    def refill(values: tf.Tensor, fill: TensorLike | None) -> tf.Tensor:
        shape = _shapes.join(_shapes.shape_of(mask), _shapes.shape_of(values)[1:])
        shaped = _shapes.reshape(values, shape)
        shaped.set_shape(mask.shape + values.shape[1:])
        return padding.refill(_NAME, shaped, mask, _operands.to_fill(_NAME, fill, values.dtype))

    def unpack(values: tf.Tensor, fill: TensorLike | None) -> tf.Tensor:
        return boolean_unmask(Padded(values, _shapes.dim(values, 0)), mask, fill_value=fill)

    if not tf.executing_eagerly():
        rows = tf.nest.map_structure(
            lambda t: _shapes.merge_leading(t, _shapes.rank_of(mask)), elems
        )
        if probe.is_examining():
            return fn(rows), refill
        if static.is_needed(user, fn, rows):
            flat_mask = tf.reshape(mask, [-1])
            size = chunks.choose_size(chunk_size, flat_mask.shape[0])
            if size == 0 or _tf_private.is_tracing_for_vectorized_map():
                return static.call_on_selected(user, fn, rows, flat_mask), refill
            return chunks.call(user, fn, rows, flat_mask, size), unpack
    results = exact.call(user, fn, tf.nest.map_structure(lambda t: boolean_mask(t, mask), elems))
    return results, lambda values, fill: boolean_unmask(values, mask, fill_value=fill)
