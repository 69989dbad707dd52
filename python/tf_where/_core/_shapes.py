"""Shape arithmetic that stays static where it can, and works where it cannot."""

import numpy as np
import tensorflow as tf

from tf_where._core import _tf_private
from tf_where._core._types import Rank, Shape, Size, Sizes

_PLAIN = (int, float, list, tuple, np.ndarray, np.generic, type(None))


def is_tensor(value: object) -> bool:
    """`tf.is_tensor`, which takes as long as a small op to say no."""
    return not isinstance(value, _PLAIN) and bool(tf.is_tensor(value))


def is_known(sizes: object) -> bool:
    """Whether nested lists of sizes hold no tensor."""
    return all(map(is_known, sizes)) if isinstance(sizes, list | tuple) else not is_tensor(sizes)


def rank_of(tensor: tf.Tensor) -> Rank:
    """The number of dimensions."""
    rank = tensor.shape.rank
    return tf.rank(tensor) if rank is None else rank


def resolve_axis(axis: Rank, rank: Rank) -> Rank:
    """The axis, counted from the front."""
    if isinstance(axis, int):
        return axis if axis >= 0 else axis + rank
    return axis + tf.cast(axis < 0, tf.int32) * rank


def max_rank(*ranks: Rank) -> Rank:
    """The largest of the ranks."""
    return max(ranks) if all(isinstance(r, int) for r in ranks) else tf.reduce_max(ranks)


def are_equal(a: Size, b: Size) -> bool | tf.Tensor:
    """For sizes or ranks. In a v1 graph, `==` on a tensor compares identities."""
    if is_known([a, b]):
        return a == b
    return tf.equal(a, b) if is_tensor(a) else tf.equal(b, a)


def shape_of(tensor: tf.Tensor) -> Shape:
    """The shape as an int64 vector. A static one does not keep `tensor` alive."""
    if tensor.shape.is_fully_defined():
        return np.array(tensor.shape.as_list(), np.int64)
    return tf.shape(tensor, out_type=tf.int64)


def length_of(vector: Shape) -> Rank:
    """The number of entries, such as the rank that a shape describes."""
    known = tf.TensorShape(vector.shape).num_elements()
    return tf.size(vector, out_type=tf.int32) if known is None else known


def insert_ones(tensor: tf.Tensor, axis: Rank, count: Rank) -> tf.Tensor:
    """Inserts `count` dimensions of size 1 before dimension `axis`."""
    if isinstance(axis, int) and isinstance(count, int):
        for _ in range(count):
            tensor = tf.expand_dims(tensor, axis)
        return tensor
    shape = tf.shape(tensor, out_type=tf.int64)
    return reshape(tensor, tf.concat([shape[:axis], tf.ones([count], tf.int64), shape[axis:]], 0))


def align_leading(tensor: tf.Tensor, rank: Rank) -> tf.Tensor:
    """Appends dimensions of size 1, up to `rank`."""
    own = rank_of(tensor)
    return insert_ones(tensor, own, rank - own)


def dim(tensor: tf.Tensor, axis: Rank) -> Size:
    """The size of one dimension: an int if it is known, else an int64 scalar."""
    known = tensor.shape[axis] if isinstance(axis, int) and tensor.shape.rank is not None else None
    return tf.shape(tensor, out_type=tf.int64)[axis] if known is None else known


def sides_of(tensor: tf.Tensor) -> list[Size] | tf.Tensor:
    """The `dim` of each dimension, or the shape if the rank is not known."""
    rank = tensor.shape.rank
    return shape_of(tensor) if rank is None else [dim(tensor, axis) for axis in range(rank)]


def at_least_one(size: Size) -> Size:
    """A size that can be a divisor."""
    return max(size, 1) if isinstance(size, int) else tf.maximum(size, 1)


def split(shape: Shape, *cuts: Rank) -> list[Shape]:
    """Cuts a shape before each of the given dimensions."""
    if not all(isinstance(cut, int) for cut in cuts):
        shape = tf.convert_to_tensor(shape)
    return [shape[begin:end] for begin, end in zip((0, *cuts), (*cuts, None), strict=True)]


def join(*parts: Sizes) -> Shape:
    """The reverse of `split`."""
    if is_known(parts):
        return np.concatenate(parts, dtype=np.int64)
    return tf.concat([tf.convert_to_tensor(part, tf.int64) for part in parts], 0)


def as_sizes(sizes: Sizes | Size) -> tf.Tensor:
    """int64, but for XLA, whose dynamic sizes must be int32."""
    sizes = tf.convert_to_tensor(sizes, tf.int64)
    return tf.cast(sizes, tf.int32) if _tf_private.is_tracing_for_xla() else sizes


def reshape(tensor: tf.Tensor, shape: Sizes, name: str | None = None) -> tf.Tensor:
    """`tf.reshape` to an int64 shape."""
    if not is_known(shape):
        return tf.reshape(tensor, as_sizes(shape), name=name)
    if name is None and tensor.shape.rank is not None and tensor.shape.as_list() == list(shape):
        return tensor
    # With int32, XLA can resolve a -1 at run time, even in a graph that was not traced for it.
    dtype = tf.int32 if max(shape, default=0) <= 2**31 - 1 else tf.int64
    return tf.reshape(
        tensor, _tf_private.constant(np.array(shape, dtype.as_numpy_dtype), dtype), name=name
    )


def merge_leading(tensor: tf.Tensor, dims: Rank) -> tf.Tensor:
    """Folds the first `dims` dimensions into one."""
    if isinstance(dims, int) and dims == 1:
        return tensor
    leading, rest = split(shape_of(tensor), dims)
    merged = reshape(tensor, tf.concat([[tf.reduce_prod(leading)], rest], 0))
    if isinstance(dims, int):
        merged.set_shape(tf.TensorShape([tensor.shape[:dims].num_elements()]) + tensor.shape[dims:])
    return merged


def like(gradient: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    """Gives a gradient the static shape of its value."""
    if not tf.executing_eagerly():
        gradient.set_shape(value.shape)
    return gradient


def ones(shape: Sizes) -> tf.Tensor:
    """Bools that are all true, of an int64 shape."""
    return tf.ones(shape if is_known(shape) else as_sizes(shape), tf.bool)


def bound(size: Size) -> Size:
    """A size, or the most that it can be if XLA learns it only at run time."""
    if isinstance(size, int):
        return size
    # XLA evaluates this op while it compiles, on upper bounds.
    return tf.cast(tf.broadcast_dynamic_shape(as_sizes([size]), as_sizes([1]))[0], tf.int64)


def with_spare_row(tensor: tf.Tensor, axis: int = 0) -> tf.Tensor:
    """Appends zeros along an axis that may be empty at run time, ahead of a gather from it.

    For a tape outside, XLA compiles the gradient for the real sizes. It then refuses to scatter
    into a tensor with no rows.
    """
    rank = tensor.shape.rank
    if rank is None:
        return tf.pad(tensor, tf.pad([[0, 1]], [[axis, tf.rank(tensor) - axis - 1], [0, 0]]))
    if tensor.shape[axis] is not None:
        return tensor
    return tf.pad(tensor, [[0, int(each == axis)] for each in range(rank)])


def indices(count: Size) -> tf.Tensor:
    """`tf.range` up to an int64 count."""
    return tf.cast(tf.range(as_sizes(count)), tf.int64)
