"""`unique` on stock ops: by hashing where lengths may depend on the data, and else by sorting."""

import tensorflow as tf

from tf_where._core import _shapes, _tf_private
from tf_where._core._types import Size
from tf_where._masks.stock import take_rows
from tf_where._unique import by_hashing, by_sorting


def _fitted(rows: tf.Tensor, found: list[tf.Tensor], size: Size) -> list[tf.Tensor]:
    """Eager results, cut or padded to `size`."""
    indices, inverse, counts, count, _ = found
    missing = tf.constant([[0, max(int(size) - int(count), 0)]], tf.int64)
    indices = tf.pad(indices[: int(size)], missing, constant_values=-1)
    counts = tf.pad(counts[: int(size)], missing)
    if size < count:
        inverse = tf.where(inverse < size, inverse, tf.constant(-1, tf.int64))
    values = take_rows(rows, [1, 1, *rows.shape], indices[None], tf.zeros([], rows.dtype))
    return [indices, inverse, counts, count, _shapes.reshape(values, [size, rows.shape[1]])]


def unique_rows(
    rows: tf.Tensor, size: Size | None, is_sorted: bool, equal_nan: bool
) -> list[tf.Tensor]:
    """For matrices of `[..., rows, columns]`: the fields of a `Unique`, with `values` last."""
    if size is None and not _tf_private.is_tracing_for_xla():
        rows.set_shape([None, None])
        return by_hashing.find(rows, is_sorted, equal_nan)
    if size is not None and tf.executing_eagerly() and rows.shape.rank == 2:
        return _fitted(rows, by_hashing.find(rows, is_sorted, equal_nan), size)
    # With a size, even a plain graph keeps static shapes: it may be compiled or batched later.
    return by_sorting.find(rows, size, is_sorted, equal_nan)


def unique_elements(
    rows: tf.Tensor, size: Size | None, is_sorted: bool, equal_nan: bool
) -> list[tf.Tensor]:
    """`unique_rows`, with no dimension of columns."""
    *others, values = unique_rows(tf.expand_dims(rows, -1), size, is_sorted, equal_nan)
    return [*others, tf.squeeze(values, -1)]
