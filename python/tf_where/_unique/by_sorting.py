"""`unique` on stock ops whose shapes do not depend on the data, for XLA and `tf.vectorized_map`.

The rows are sorted by one column of keys at a time, last column first, in a loop, so the graph's
size does not depend on the number of columns. Equal rows are then neighbours, and a row that
differs from the one before starts a group.
"""

import tensorflow as tf

from tf_where._core import _shapes, _tf_private
from tf_where._core._bits import move_exactly
from tf_where._core._types import Size
from tf_where._masks import segments
from tf_where._masks.stock import take_rows
from tf_where._unique import keys


def _take(source: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """`source[b, rows[b, i]]`."""
    return tf.gather(source, rows, batch_dims=1)


def _zeros_like(places: tf.Tensor) -> tf.Tensor:
    """For numbers that are not negative, of a length that may be known only at run time.

    XLA forgets that length in `tf.ones_like`, and the TFLite converter in a product with zero.
    """
    return tf.minimum(places, 0)


def _argsort(column: tf.Tensor) -> tf.Tensor:
    return tf.cast(keys.argsort(column), tf.int64)


def _sort_rows(table: tf.Tensor) -> tf.Tensor:
    if table.shape[2] == 1:
        return _argsort(tf.squeeze(table, 2))
    table = tf.pad(table, [[0, 0], [0, 0], [0, 1]])  # XLA cannot compile a loop over no columns.

    def step(column: tf.Tensor, order: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return column - 1, _take(order, _argsort(_take(tf.gather(table, column, axis=2), order)))

    # The order starts as 0, 1, 2... The sum of zeros gives it a row for each matrix.
    zeros = tf.cast(tf.reduce_sum(table * 0, 2), tf.int64)
    start = tf.shape(table)[2] - 2, zeros + _shapes.indices(_shapes.dim(table, 1))
    loose = tf.TensorShape([]), tf.TensorShape([None, None])
    return tf.while_loop(lambda column, _: column >= 0, step, start, loose)[1]


def find(rows: tf.Tensor, size: Size | None, is_sorted: bool, equal_nan: bool) -> list[tf.Tensor]:
    """For matrices of `[..., rows, columns]`: the fields of a `Unique`, with `values` last."""
    shape = tf.shape(rows, out_type=tf.int64)
    batch, length = shape[:-2], shape[-2]
    matrices = _shapes.reshape(tf.stop_gradient(rows), [tf.reduce_prod(batch), length, shape[-1]])
    matrices.set_shape([None, None, rows.shape[-1]])
    table, positions = keys.ordered(matrices), _shapes.indices(length)

    order = _sort_rows(table)
    ordered = _take(table, order)
    previous = tf.pad(ordered, [[0, 0], [1, 0], [0, 0]])[:, :-1]
    is_first = tf.reduce_any(tf.not_equal(ordered, previous), 2) | tf.equal(positions, 0)
    if not equal_nan and keys.can_be_nan(rows.dtype):
        is_first |= _take(tf.reduce_any(keys.is_nan(matrices), 2), order)
    firsts = tf.cast(is_first, tf.int64)
    count = segments.counts(firsts)

    # Back in the order of the input: each row's group, and whether it is the group's first.
    places = segments.sum_by(_zeros_like(order) + positions, order, length)
    groups, firsts = _take(segments.ranks(firsts), places), _take(firsts, places)
    if not is_sorted:  # Renumbers the groups by the position of their first rows.
        groups = _take(segments.sum_by(firsts * segments.ranks(firsts), groups, length), groups)

    kept = length if size is None else tf.convert_to_tensor(size, tf.int64)
    # Only a group's first row adds to this sum, so it is that row's position, or -1 for padding.
    indices = segments.sum_by(firsts * (positions + 1), groups, kept) - 1
    counts = segments.sum_by(_zeros_like(groups) + 1, groups, kept)
    inverse = tf.where(groups < kept, groups, tf.constant(-1, tf.int64))
    if size is None:
        # Drops the padding. Auto-clustering would compile `indices[:count]`, and get it wrong.
        found = segments.true_positions(tf.cast(indices >= 0, tf.int64))
        indices, counts = (tf.gather(tf.squeeze(each, 0), found) for each in (indices, counts))
        # A gather's gradient is IndexedSlices. That of a reshape before it makes it a dense tensor.
        table = tf.reshape(rows, _shapes.as_sizes(shape))
        values = move_exactly(lambda table: tf.gather(table, indices), table)
        return [indices, inverse[0], counts, count[0], values]
    is_compiled = _tf_private.is_tracing_for_xla()
    if is_compiled and rows.shape.rank == 2 and not _tf_private.is_tracing_for_vectorized_map():
        # XLA knows how large a length can be, and so lets this count be the size of a tensor.
        count = tf.shape(segments.true_positions(firsts), out_type=tf.int64)
    zero = tf.zeros([], rows.dtype)
    values = take_rows(rows, [tf.reduce_prod(batch), 1, length, shape[-1]], indices, zero)
    results = (indices, inverse, counts, count, values)
    ends = [kept], [length], [kept], tf.zeros([0], tf.int64), [kept, shape[-1]]
    return [
        _shapes.reshape(r, _shapes.join(batch, end)) for r, end in zip(results, ends, strict=True)
    ]
