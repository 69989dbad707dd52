"""The slices of a masked tensor, on stock ops: their checks, sums and shapes."""

import math
from collections.abc import Callable

import tensorflow as tf

from tf_where._core import _checks, _division, _dtypes, _shapes
from tf_where._core._types import Axes, TensorLike
from tf_where._select import stock as select_stock
from tf_where._truth.stock import plain_bools

# Stock ops broadcast no more dimensions than this.
_MAX_STOCK_RANK = 5


def function_of(reduction: str) -> str:
    """The public function's name, for errors."""
    return reduction if "softmax" in reduction or "arg" in reduction else f"reduce_{reduction}"


def select(condition: tf.Tensor, x: tf.Tensor, otherwise: TensorLike) -> tf.Tensor:
    """`tf.where`, at any rank. Each byte of the condition is 0 or 1."""
    return select_stock.select_plain(condition, x, tf.convert_to_tensor(otherwise, x.dtype), False)


def checked_axes(function: str, x: tf.Tensor, axes: Axes) -> list[int] | tf.Tensor:
    """The axes, counted from the front."""
    rank = _shapes.rank_of(x)
    if axes is None:
        return list(range(rank)) if isinstance(rank, int) else tf.range(rank)
    if isinstance(axes, tuple) and isinstance(rank, int):
        found = f"{function}: axis is {list(axes)}, and the input has shape {x.shape}."
        if not all(-rank <= axis < rank for axis in axes):
            _checks.fail(f"{found} Pass dimensions that it has.")
        if len({axis % rank for axis in axes}) < len(axes):
            _checks.fail(f"{found} Name each dimension once.")
        return [axis % rank for axis in axes]
    given = tf.reshape(tf.convert_to_tensor(axes, tf.int64), [-1])
    count = tf.cast(rank, tf.int64)
    counted = given + tf.cast(given < 0, tf.int64) * count
    # `tf.one_hot` needs a depth that XLA knows, which the rank is.
    uses = tf.reduce_sum(tf.one_hot(counted, rank, dtype=tf.int32), 0)
    fits = tf.equal(tf.reduce_sum(tf.minimum(uses, 1)), tf.size(given, tf.int32))
    message = f"{function}: pass dimensions that the input has, each once. axis is"
    return _checks.ensure(fits, message, tf.cast(counted, tf.int32), given)


class Slices:
    """A tensor, its mask and the axes to reduce. Every reduction here keeps its dimensions.

    Attributes:
        values: The tensor, in float32 if it has a half type.
        mask: It has the rank of `values`.
        axes: Those of `values` that are reduced.
    """

    def __init__(self, reduction: str, x: tf.Tensor, mask: tf.Tensor, axes: Axes) -> None:
        function = function_of(reduction)
        self._x, self._reduces_all = x, axes is None
        self._axes = self.axes = checked_axes(function, x, axes)
        mask = _checks.aligned_to(_shapes.sides_of(x), mask, function, "where", "the input")
        self.mask = plain_bools(mask)
        self.values = self._widened(x)
        self._order: list[int] | None = None
        if isinstance(self.axes, list) and x.shape.rank > _MAX_STOCK_RANK:
            self._order = [d for d in range(x.shape.rank) if d not in self.axes] + self.axes
            self.mask = self._as_matrix(select(self.mask, tf.ones_like(x, tf.bool), False))
            self.values = self._as_matrix(self.values)
            self.axes = [1]

    @staticmethod
    def _widened(tensor: tf.Tensor) -> tf.Tensor:
        return tf.cast(tensor, tf.float32) if tensor.dtype in _dtypes.HALF else tensor

    def _sides(self, order: list[int]) -> list[int | tf.Tensor]:
        return [_shapes.dim(self._x, d) for d in order]

    def _as_matrix(self, tensor: tf.Tensor) -> tf.Tensor:
        """One row for each slice."""
        assert self._order is not None
        sides = self._sides(self._order)
        kept = len(sides) - len(self._axes)
        shape = [math.prod(sides[:kept]), math.prod(sides[kept:])]
        return _shapes.reshape(tf.transpose(tensor, self._order), shape)

    def like_values(self, tensor: tf.Tensor) -> tf.Tensor:
        """Another tensor of the input's shape, in the form of `values`."""
        return self._widened(tensor if self._order is None else self._as_matrix(tensor))

    def keep(self, tensor: tf.Tensor, otherwise: TensorLike = 0) -> tf.Tensor:
        """`tensor` where the mask selects."""
        return select(self.mask, tensor, otherwise)

    def fold(self, reduce: Callable[..., tf.Tensor], tensor: tf.Tensor) -> tf.Tensor:
        """Applies a function like `tf.reduce_sum`."""
        return reduce(tensor, self.axes, keepdims=True)

    def spread(self, result: tf.Tensor) -> tf.Tensor:
        """A result of `fold`, in a form that broadcasts to `values`."""
        return result

    def places(self) -> tf.Tensor:
        """The position of each element along the one axis, as int64."""
        after = _shapes.rank_of(self.values) - 1 - self.axes[0]
        length = tf.cast(self.length(self.values), tf.int64)
        return _shapes.insert_ones(_shapes.indices(length), 1, after)

    def sum(self, tensor: tf.Tensor) -> tf.Tensor:
        """The sum of the selected elements of `tensor`."""
        return self.fold(tf.reduce_sum, self.keep(tensor))

    def length(self, tensor: tf.Tensor) -> int | tf.Tensor:
        """The product of the reduced sizes of `tensor`."""
        if isinstance(self.axes, list):
            return math.prod(_shapes.dim(tensor, axis) for axis in self.axes)
        return tf.reduce_prod(tf.gather(_shapes.shape_of(tensor), self.axes))

    def _repeats(self) -> int | tf.Tensor:
        """How many elements of a slice share each entry of the mask."""
        own, whole = self.length(self.mask), self.length(self.values)
        if isinstance(own, int) and isinstance(whole, int):
            return whole // max(own, 1)
        return _division.floor_divide(tf.cast(whole, tf.int64), _shapes.at_least_one(own))

    def count(self) -> tf.Tensor:
        """How many elements each slice selects, as int64. It broadcasts as the mask does."""
        length = self.length(self.mask)
        fits = isinstance(length, int) and length <= tf.int32.max
        ones = tf.cast(self.mask, tf.int32 if fits else tf.int64)
        return tf.cast(self.fold(tf.reduce_sum, ones), tf.int64) * self._repeats()

    def per_slice(self, result: tf.Tensor, keepdims: bool) -> tf.Tensor:
        """A reduction's result, in the shape that the caller asked for."""
        if self._order is not None:
            rank = len(self._order)
            sides = [1 if d in self._axes else _shapes.dim(self._x, d) for d in range(rank)]
            result = _shapes.reshape(result, sides)
        if keepdims:
            return result
        if self._reduces_all:
            return tf.reshape(result, [])
        if isinstance(self._axes, list):
            return tf.squeeze(result, self._axes) if self._axes else result
        # The shape of a reduction, which is never run, in a form that XLA knows while it compiles.
        shape = tf.shape(tf.reduce_any(tf.zeros_like(result, tf.bool), self._axes), tf.int64)
        return _shapes.reshape(result, shape)

    def per_element(self, result: tf.Tensor) -> tf.Tensor:
        """The reverse of `like_values`, but for the dtype."""
        if self._order is not None:
            result = _shapes.reshape(result, self._sides(self._order))
            result = tf.transpose(
                result, sorted(range(len(self._order)), key=self._order.__getitem__)
            )
        return _shapes.like(result, self._x)
