"""`unique` on stock ops.

Each element becomes an int64 key that compares as it does. The rows are sorted by one column at a
time, last column first, in a loop, so the graph's size does not depend on the number of columns.
Equal rows are then neighbours, and a row that differs from the one before starts a group.
"""

import tensorflow as tf

from tf_where._core import _bits, _dtypes, _shapes, _tf_private
from tf_where._core._bits import move_exactly
from tf_where._core._types import Size
from tf_where._masks import segments
from tf_where._masks.stock import take_rows

_LAST = tf.int64.max


def _keys(x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The int64 keys for `x` of `[batch, rows, columns]`, and which elements are NaN.

    A complex number takes two columns. Every NaN has the largest key.
    """
    if x.dtype.is_complex:
        (real, real_nan), (imag, imag_nan) = _keys(tf.math.real(x)), _keys(tf.math.imag(x))
        is_nan = real_nan | imag_nan
        return _merge_last(
            tf.stack([_with_nan_last(is_nan, real), _with_nan_last(is_nan, imag)], -1)
        ), is_nan
    if x.dtype.is_floating:
        # From the bits, because a comparison would call denormals zero.
        signed = _dtypes.SIGNED_BY_SIZE[x.dtype.size]
        bits = tf.cast(_bits.bitcast(x, signed), tf.int64)
        magnitude = tf.bitwise.bitwise_and(bits, signed.max)
        is_nan = tf.math.is_nan(x)
        return _with_nan_last(is_nan, tf.where(bits < 0, -magnitude, magnitude)), is_nan
    no_nan = tf.zeros(tf.shape(x), tf.bool)
    if x.dtype == tf.string:
        return _string_ranks(x), no_nan
    if x.dtype == tf.uint64:
        return tf.bitwise.bitwise_xor(_bits.bitcast(x, tf.int64), tf.int64.min), no_nan
    return tf.cast(tf.cast(x, tf.uint8) > 0 if x.dtype == tf.bool else x, tf.int64), no_nan


def _string_ranks(x: tf.Tensor) -> tf.Tensor:
    """Integers that compare as the strings do, in memory that follows their total bytes.

    A union of sets is the one stock op that sorts strings. But it drops repeats, and
    `tf.vectorized_map` needs a length that does not depend on the data. So one made-up string is
    added for each repeat. The prefixes "a" and "b" make those sort after all real strings.
    """
    strings = "a" + tf.reshape(x, [-1])
    count = tf.size(strings, tf.int64)
    positions = tf.range(count)
    as_set = tf.SparseTensor(tf.stack([positions * 0, positions], 1), strings, [1, count])
    is_filler = positions >= tf.cast(tf.sets.size(as_set)[0], tf.int64)
    fillers = tf.where(is_filler, "b" + tf.strings.as_string(positions), strings)
    ordered = tf.sets.union(strings[None], fillers[None]).values
    ranks = tf.unique(tf.concat([ordered, strings], 0), tf.int64).idx[count:]
    return _shapes.reshape(ranks, _shapes.shape_of(x))


def _with_nan_last(is_nan: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
    return tf.where(is_nan, tf.constant(_LAST, tf.int64), keys)


def _merge_last(keys: tf.Tensor) -> tf.Tensor:
    batch, rows, columns, parts = (_shapes.dim(keys, axis) for axis in range(4))
    return _shapes.reshape(keys, [batch, rows, columns * parts])


def _take(source: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """`source[b, rows[b, i]]`."""
    return tf.gather(source, rows, batch_dims=1)


def _argsort(keys: tf.Tensor) -> tf.Tensor:
    """Stable and ascending, along the last dimension. Unlike `-keys`, this cannot overflow."""
    return tf.cast(tf.math.top_k(-1 - keys, tf.shape(keys)[-1]).indices, tf.int64)


def _sort_rows(keys: tf.Tensor) -> tf.Tensor:
    def step(column: tf.Tensor, order: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return column - 1, _take(order, _argsort(_take(tf.gather(keys, column, axis=2), order)))

    # The order starts as 0, 1, 2... The sum of zeros gives it a row for each matrix.
    start = (
        tf.shape(keys)[2] - 1,
        tf.reduce_sum(keys * 0, 2) + _shapes.indices(_shapes.dim(keys, 1)),
    )
    loose = tf.TensorShape([]), tf.TensorShape([None, None])
    return tf.while_loop(lambda column, _: column >= 0, step, start, loose)[1]


def unique_rows(
    rows: tf.Tensor, size: Size | None, is_sorted: bool, equal_nan: bool
) -> list[tf.Tensor]:
    """For matrices of `[..., rows, columns]`: the fields of a `Unique`, with `values` last."""
    shape = tf.shape(rows, out_type=tf.int64)
    batch, length = shape[:-2], shape[-2]
    keys, is_nan = _keys(
        _shapes.reshape(tf.stop_gradient(rows), [tf.reduce_prod(batch), length, shape[-1]])
    )
    keys = tf.pad(keys, [[0, 0], [0, 0], [0, 1]])  # XLA cannot compile a loop over no columns.
    positions = _shapes.indices(length)

    order = _sort_rows(keys)
    ordered = _take(keys, order)
    previous = tf.pad(ordered, [[0, 0], [1, 0], [0, 0]])[:, :-1]
    is_first = tf.reduce_any(tf.not_equal(ordered, previous), 2) | tf.equal(positions, 0)
    if not equal_nan:
        is_first |= _take(tf.reduce_any(is_nan, 2), order)
    firsts = tf.cast(is_first, tf.int64)
    count = segments.counts(firsts)

    # Back in the order of the input: each row's group, and whether it is the group's first.
    places = _argsort(order)
    groups, firsts = _take(segments.ranks(firsts), places), _take(firsts, places)
    if not is_sorted:  # Renumbers the groups by the position of their first rows.
        groups = _take(segments.sum_by(firsts * segments.ranks(firsts), groups, length), groups)

    kept = length if size is None else tf.convert_to_tensor(size, tf.int64)
    # Only a group's first row adds to this sum, so it is that row's position, or -1 for padding.
    indices = segments.sum_by(firsts * (positions + 1), groups, kept) - 1
    # Under XLA, tf.ones_like would forget a length that is known only at run time.
    counts = segments.sum_by(groups * 0 + 1, groups, kept)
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


def unique_elements(
    rows: tf.Tensor, size: Size | None, is_sorted: bool, equal_nan: bool
) -> list[tf.Tensor]:
    """`unique_rows`, with no dimension of columns."""
    *others, values = unique_rows(tf.expand_dims(rows, -1), size, is_sorted, equal_nan)
    return [*others, tf.squeeze(values, -1)]
