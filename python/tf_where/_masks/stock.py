"""The mask functions on stock ops. With a size, every op has a static shape and can be batched."""

import tensorflow as tf

from tf_where._core import _checks, _division, _shapes, _tf_private
from tf_where._core._bits import move_exactly
from tf_where._core._types import Shape, Size, Sizes
from tf_where._masks import segments
from tf_where._masks.layouts import MaskLayout, check_mask_rank, match, resolve_axis
from tf_where._results import Padded
from tf_where._select.stock import select
from tf_where._truth.stock import plain_bools

# The most dimensions that the stock kernel finds coordinates in.
_MAX_STOCK_RANK = 8


def _ones_and_zeros(mask: tf.Tensor, shape: Sizes) -> tf.Tensor:
    """The mask as int64. A plain cast would keep a bool's byte, which may be above 1."""
    return tf.cast(plain_bools(_shapes.reshape(mask, shape)), tf.int64)


def selected_splits(mask: tf.Tensor, splits: tf.Tensor) -> tf.Tensor:
    """For each int64 row split, how many entries before it are true. Both may be batches."""
    batch_dims = splits.shape.rank - 1
    counts = tf.cumsum(tf.cast(plain_bools(mask), tf.int64), batch_dims)
    counts = tf.pad(counts, [[0, 0]] * batch_dims + [[1, 0]])
    return tf.gather(counts, splits, batch_dims=batch_dims)


def _all_positions(mask: tf.Tensor) -> tf.Tensor:
    """The true positions of the flattened mask."""
    if _tf_private.is_tracing_for_xla():
        return segments.true_positions(tf.expand_dims(_ones_and_zeros(mask, [-1]), 0))
    return tf.squeeze(segments.coordinates(_shapes.reshape(mask, [-1])), 1)


def _positions(
    mask: tf.Tensor, batch: Size, length: Size, size: Size | None
) -> tuple[tf.Tensor, tf.Tensor]:
    """The first `size` true positions of each batch row, then -1; and the counts.

    With a size of None there is one row, and the positions are a vector.
    """
    if size is None:
        found = _all_positions(mask)
        return found, tf.shape(found, out_type=tf.int64)
    ones = _ones_and_zeros(mask, [batch, length])
    return segments.first_positions(ones, size, mask.shape.num_elements()), segments.counts(ones)


def _unraveled(positions: tf.Tensor, extents: Shape, most: int | None) -> tf.Tensor:
    """The coordinates of flat positions, in a new last dimension. `most` limits the positions."""
    rank, positions = _shapes.length_of(extents), tf.expand_dims(positions, -1)
    divisors = tf.maximum(extents, 1)
    if not isinstance(rank, int) or rank == 0:
        return positions // tf.math.cumprod(divisors, exclusive=True, reverse=True) % divisors
    columns = []
    for axis in range(rank - 1, 0, -1):
        # An empty mask may have a side that is above `most`.
        quotients = _division.floor_divide(positions, divisors[axis], most or None)
        columns.append(positions - quotients * divisors[axis])
        positions = quotients
    return tf.concat([positions, *columns[::-1]], -1)


def _to_size(function: str, size: Size | None) -> tf.Tensor | None:
    if size is None:
        return None
    size = tf.convert_to_tensor(size, tf.int64)
    return _checks.ensure(size >= 0, f"{function}: size is negative. Pass 0 or more.", size)


def take_rows(source: tf.Tensor, sizes: list[Size], rows: tf.Tensor, fill: tf.Tensor) -> tf.Tensor:
    """From [batch, outer, length, inner], takes `rows` of [batch, n]. A row of -1 is the fill."""
    batch, outer, length, inner = sizes
    length = tf.convert_to_tensor(length, tf.int64)
    slabs = _shapes.reshape(_shapes.indices(batch * outer), [batch, outer, 1])
    rows = tf.expand_dims(rows, 1)
    total = batch * outer * length

    def take(source: tf.Tensor, fill: tf.Tensor) -> tf.Tensor:
        # These reshapes are never skipped: they make the gather's gradient dense.
        table = tf.reshape(source, _shapes.as_sizes([total, inner]))
        if not source.shape.num_elements():
            # It may be empty, and the gather needs a row.
            blank = tf.stop_gradient(fill)
            spare = select(_shapes.indices(inner)[None] >= 0, blank, blank, False)
            table = tf.reshape(tf.concat([table, spare], 0), _shapes.as_sizes([total + 1, inner]))
        taken = tf.gather(table, slabs * length + tf.maximum(rows, 0))
        return select(rows >= 0, taken, fill, True)

    return move_exactly(take, source, fill)


def _static_size(size: Size | None) -> int | None:
    known = None if size is None else tf.get_static_value(size)
    return None if known is None else int(known)


def argwhere(
    mask: tf.Tensor, size: Size | None, fill: tf.Tensor, batch_dims: int, name: str | None = None
) -> Padded:
    """The coordinates as a matrix. With a size of None, there is a row for each."""
    size = _to_size("argwhere", size)
    mask = check_mask_rank("argwhere", mask, batch_dims)
    if size is None and mask.shape.rank == 0 and _tf_private.is_tracing_for_xla():
        _checks.fail("argwhere: XLA loses the length of a result with no elements. Pass a size.")
    is_compiled = _tf_private.is_tracing_for_xla()
    if size is None and not is_compiled and 1 <= (mask.shape.rank or 0) <= _MAX_STOCK_RANK:
        values = segments.coordinates(mask, name)
        return Padded(values, tf.convert_to_tensor(_shapes.dim(values, 0), tf.int64))
    shape = _shapes.shape_of(mask)
    batch, extents = shape[:batch_dims], shape[batch_dims:]
    problems = tf.reduce_prod(batch) if batch_dims else 1
    found, count = _positions(mask, problems, tf.reduce_prod(extents), size)
    values = _unraveled(found, extents, mask.shape.num_elements())
    if size is None:
        values = tf.identity(values, name=name)
    else:
        values = tf.where(tf.expand_dims(found, -1) >= 0, values, fill)
        dims = tf.concat([batch, [size, tf.size(extents, tf.int64)]], 0)
        values = _shapes.reshape(values, dims, name=name)
    static = mask.shape[:batch_dims].with_rank(batch_dims)
    values.set_shape(static.concatenate([_static_size(size), mask.shape[batch_dims:].rank]))
    count = _shapes.reshape(count, batch)
    count.set_shape(static)
    return Padded(values, count)


def nonzero(
    mask: tf.Tensor, size: Size | None, fill: tf.Tensor, batch_dims: int, name: str | None = None
) -> Padded:
    """The coordinates as a tuple of columns."""
    values, count = argwhere(mask, size, fill, batch_dims)
    # Not `tf.unstack`, which TFLite lacks for int64.
    columns = (tf.identity(values[..., axis], name=name) for axis in range(values.shape[-1]))
    return Padded(tuple(columns), count)


def boolean_mask(
    tensor: tf.Tensor,
    mask: tf.Tensor,
    size: Size | None,
    fill: tf.Tensor,
    axis: int,
    batch_dims: int,
    name: str | None = None,
) -> Padded:
    """The picked slices."""
    function = "boolean_mask"
    size = _to_size(function, size)
    first, end, mask = resolve_axis(function, axis, batch_dims, _shapes.rank_of(tensor), mask)
    is_static = isinstance(first, int) and isinstance(end, int)
    shape = _shapes.shape_of(tensor)
    layout = MaskLayout(*_shapes.split(shape, batch_dims, first, end))
    mask = match(function, mask, tensor, _shapes.join(layout.batch, layout.masked))
    sizes = layout.sizes()
    found, count = _positions(mask, sizes[0], sizes[2], size)
    if size is None:
        # This reshape is never skipped: it makes the gather's gradient dense.
        flat = tf.reshape(tensor, _shapes.as_sizes(layout.shape_with([sizes[2]])))
        values = move_exactly(lambda flat: tf.gather(flat, found, axis=first, name=name), flat)
    else:
        values = _shapes.reshape(
            take_rows(tensor, sizes, found, fill), layout.shape_with([size]), name
        )
    if is_static:
        values.set_shape(tensor.shape[:first] + [_static_size(size)] + tensor.shape[end:])  # noqa: RUF005
    count = _shapes.reshape(count, layout.batch)
    count.set_shape(mask.shape[:batch_dims].with_rank(batch_dims))
    return Padded(values, count)


def boolean_unmask(
    values: tf.Tensor,
    mask: tf.Tensor,
    count: tf.Tensor | None,
    fill: tf.Tensor,
    axis: int,
    batch_dims: int,
    name: str | None = None,
) -> tf.Tensor:
    """With a count of None, there must be a row for each true entry. `axis` is the result's."""
    function = "boolean_unmask"
    rank = _shapes.rank_of(values) - 1 + _shapes.rank_of(mask) - batch_dims
    first, _, mask = resolve_axis(function, axis, batch_dims, rank, mask)
    batch, outer, packed, inner = _shapes.split(
        _shapes.shape_of(values), batch_dims, first, first + 1
    )
    layout = MaskLayout(batch, outer, _shapes.shape_of(mask)[batch_dims:], inner)
    mask = match(function, mask, values, _shapes.join(batch, layout.masked))
    sizes = layout.sizes()
    ones = _ones_and_zeros(mask, [sizes[0], sizes[2]])
    limit = tf.reduce_prod(packed)
    if count is None:
        message = f"{function}: values needs one row for each true entry, or must be a Padded."
        counts = tf.reduce_sum(ones, axis=1)
        ones = _checks.ensure(tf.reduce_all(tf.equal(counts, limit)), message, ones, limit, counts)
    else:
        fits = count.shape.is_compatible_with(mask.shape[:batch_dims])
        message = f"{function}: count has shape {count.shape}. Pass one of the batch's shape."
        limit = tf.minimum(
            limit, _shapes.reshape(_checks.ensure(fits, message, count), [sizes[0], 1])
        )
    rows = segments.ranks(ones)
    rows = tf.where((ones > 0) & (rows < limit), rows, tf.constant(-1, tf.int64))
    taken = take_rows(values, [*sizes[:2], tf.reduce_prod(packed), sizes[3]], rows, fill)
    result = _shapes.reshape(taken, layout.shape_with(layout.masked), name=name)
    if isinstance(first, int):
        result.set_shape(values.shape[:first] + mask.shape[batch_dims:] + values.shape[first + 1 :])
    return result
