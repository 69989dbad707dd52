"""`Slices`, where each lies along a row of a ragged tensor."""

import dataclasses
import math
from collections.abc import Callable

import tensorflow as tf

from tf_where._core import _ragged, _shapes
from tf_where._reductions.slices import Slices, function_of, select

_WIDER = {tf.float32: tf.float64, tf.complex64: tf.complex128}


@dataclasses.dataclass(frozen=True, slots=True)
class RaggedRows:
    """In place of axes: the first dimension is reduced in the parts that int64 `splits` cut."""

    splits: tf.Tensor


class Segments(Slices):
    """The flat values. A reduction has one entry for each row."""

    def __init__(self, reduction: str, x: tf.Tensor, mask: tf.Tensor, rows: RaggedRows) -> None:
        # With no axes listed, a high rank stays as it is.
        super().__init__(reduction, x, mask, tf.zeros([0], tf.int64))
        count = _shapes.dim(x, 0)
        self._splits = _ragged.chained(function_of(reduction), rows.splits[None], count)
        self._ids = _ragged.row_ids(self._splits, count)
        self._lengths = self._as_column(rows.splits[1:] - rows.splits[:-1])
        self.mask = select(self.mask, self._as_column(tf.ones_like(self._ids, tf.bool)), False)

    def _as_column(self, vector: tf.Tensor) -> tf.Tensor:
        return _shapes.align_leading(vector, _shapes.rank_of(self.values))

    def _in_rows(self, reduce: Callable[..., tf.Tensor], tensor: tf.Tensor) -> tf.Tensor:
        result = reduce(tensor, self._ids, _shapes.as_sizes(_shapes.dim(self._lengths, 0)))
        if not tf.executing_eagerly():
            result.set_shape(self._lengths.shape[:1] + tensor.shape[1:])
        return result

    def fold(self, reduce: Callable[..., tf.Tensor], tensor: tf.Tensor) -> tf.Tensor:
        if reduce is tf.reduce_sum:
            # This op adds one value after the other, so single precision would drift.
            wide = tf.cast(tensor, _WIDER.get(tensor.dtype, tensor.dtype))
            return tf.cast(self._in_rows(tf.math.unsorted_segment_sum, wide), tensor.dtype)
        if reduce is tf.reduce_any:
            return self._in_rows(tf.math.unsorted_segment_max, tf.cast(tensor, tf.int32)) > 0
        is_max = reduce is tf.reduce_max
        extreme = tf.math.unsorted_segment_max if is_max else tf.math.unsorted_segment_min
        best = self._in_rows(extreme, tensor)
        if not tensor.dtype.is_floating:
            return best
        # Those ops start from a finite number, and drop a NaN from the gradient. The mean has the
        # right value in both cases, and shares the gradient as ties do.
        worst = -math.inf if is_max else math.inf
        mean = self.fold(tf.reduce_sum, tensor) / tf.cast(tf.maximum(self._lengths, 1), best.dtype)
        is_plain = self.fold(tf.reduce_any, tf.not_equal(tensor, worst))
        is_plain &= ~self.fold(tf.reduce_any, tf.not_equal(tensor, tensor))
        return select(is_plain, best, mean + worst)

    def spread(self, result: tf.Tensor) -> tf.Tensor:
        return _ragged.gather(result, self._ids)

    def length(self, tensor: tf.Tensor) -> tf.Tensor:
        return self._lengths

    def places(self) -> tf.Tensor:
        return self._as_column(_ragged.places(self._splits, self._ids))

    def count(self) -> tf.Tensor:
        return self.fold(tf.reduce_sum, tf.cast(self.mask, tf.int64))

    def per_slice(self, result: tf.Tensor, keepdims: bool) -> tf.Tensor:
        return result
