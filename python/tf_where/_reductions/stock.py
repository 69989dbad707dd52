"""The reductions on stock ops.

An unselected element is replaced before any arithmetic, and an empty slice divides by 1. So neither
can put a NaN into a derivative of any order.

The TFLite converter turns an infinite constant into the largest finite number. So a test for an
infinity also accepts what lies beyond that constant.
"""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_where._core import _division, _tf_private
from tf_where._core._pullback import pulled_back
from tf_where._core._types import Axes
from tf_where._reductions.matmul import widened
from tf_where._reductions.segments import RaggedRows, Segments
from tf_where._reductions.slices import Slices, select
from tf_where._truth.stock import plain_bools

# A result, and where the fill takes its place.
_Filled = tuple[tf.Tensor, tf.Tensor]


def _slices(reduction: str, x: tf.Tensor, mask: tf.Tensor, axes: Axes | RaggedRows) -> Slices:
    if isinstance(axes, RaggedRows):
        return Segments(reduction, x, mask, axes)
    return Slices(reduction, x, mask, axes)


def _is_compiled(slices: Slices) -> bool:
    """Whether XLA's shorter forms apply. Their custom gradients would not serve forward mode."""
    return _tf_private.is_tracing_for_xla() and not _tf_private.have_tangents([slices.values])


def _divided(total: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    divisor = tf.cast(tf.maximum(count, 1), total.dtype)
    return tf.truncatediv(total, divisor) if total.dtype.is_integer else total / divisor


def _mean(slices: Slices) -> _Filled:
    values, count = slices.values, slices.count()
    if not values.dtype.is_integer or values.dtype.size == 8:
        return _divided(slices.sum(values), count), tf.equal(count, 0)
    total = slices.sum(tf.cast(values, tf.int64))  # It may not fit the dtype.
    magnitude = _division.floor_divide(tf.maximum(total, -total), tf.maximum(count, 1))
    return select(total >= 0, magnitude, -magnitude), tf.equal(count, 0)


def _worst(dtype: tf.DType, is_max: bool) -> float:
    if dtype.is_integer:
        return dtype.min if is_max else dtype.max  # type: ignore[no-any-return]
    return -math.inf if is_max else math.inf


def _best(slices: Slices, kept: tf.Tensor, is_max: bool) -> tf.Tensor:
    """The maximum or the minimum. It passes a NaN on, which XLA's own does not.

    A GPU starts from a finite number, and returns that for a slice of the worst infinity alone.
    """
    best = slices.fold(tf.reduce_max if is_max else tf.reduce_min, kept)
    if not kept.dtype.is_floating:
        return best
    has_nan = slices.fold(tf.reduce_any, tf.not_equal(kept, kept))
    return best * select(~has_nan, tf.ones([], kept.dtype), math.nan)


def _beats(slices: Slices, kept: tf.Tensor, worst: float) -> tf.Tensor:
    """Whether a slice holds anything but the `worst` infinity."""
    return slices.fold(tf.reduce_any, tf.not_equal(kept, worst))


def _compiled_extreme(slices: Slices, is_max: bool) -> tf.Tensor:
    """XLA starts from an infinity, so one pass finds the value. Only the gradient needs ties."""

    @tf.custom_gradient
    def forward(values: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        kept = slices.keep(values, _worst(values.dtype, is_max))
        best = slices.fold(tf.reduce_max if is_max else tf.reduce_min, kept)
        # Only a NaN makes a sum of squares NaN.
        has_nan = tf.math.is_nan(slices.fold(tf.reduce_sum, kept * kept))
        factor = select(~has_nan, tf.ones([], values.dtype), math.nan)

        def backward(grad: tf.Tensor) -> tf.Tensor:
            is_tie = slices.mask & tf.equal(values, slices.spread(best))
            ties = slices.fold(tf.reduce_sum, tf.cast(is_tie, values.dtype))
            share = slices.spread(_divided(grad * factor, ties))
            # A NaN reaches all selected elements. XLA would drop it from a product with `is_tie`.
            return slices.keep(select(is_tie, share, 0 * share))

        return best * factor, backward

    return forward(slices.values)


def _extreme(slices: Slices, is_max: bool) -> _Filled:
    dtype, count = slices.values.dtype, slices.count()
    worst = _worst(dtype, is_max)
    kept = slices.keep(slices.values, worst)
    if not dtype.is_floating:
        return _best(slices, kept, is_max), tf.equal(count, 0)
    if _is_compiled(slices):
        return _compiled_extreme(slices, is_max), tf.equal(count, 0)
    # For a slice of that infinity alone, the mean is the value, and shares the gradient among the
    # selected elements. `_best` gets zeros there, or a GPU's gradient would divide by no ties.
    beats = _beats(slices, kept, worst)
    best = _best(slices, select(slices.spread(beats), kept, 0), is_max)
    return select(beats, best, _divided(slices.sum(slices.values), count)), tf.equal(count, 0)


def _variance(slices: Slices) -> _Filled:
    count, distances = slices.count(), slices.values
    # The second round takes out the rounding error of the first mean.
    for _ in range(2):
        distances = slices.keep(distances)
        distances -= slices.spread(_divided(slices.fold(tf.reduce_sum, distances), count))
    distances = slices.keep(distances)
    squares = tf.math.real(distances * tf.math.conj(distances))
    return _divided(slices.fold(tf.reduce_sum, squares), count), tf.equal(count, 0)


def _std(slices: Slices) -> _Filled:
    variance, is_empty = _variance(slices)
    is_spread = tf.not_equal(variance, 0)
    return select(is_spread, tf.sqrt(select(is_spread, variance, 1)), 0), is_empty


def _is_minus_infinity(x: tf.Tensor) -> tf.Tensor:
    # The TFLite converter would turn the negation of one `<=` into `>`, which a NaN fails.
    return tf.equal(x, -math.inf) | (x < -math.inf)


class _Exponentials:
    """The parts of a softmax. A slice is empty also if all that it selects is -inf.

    A slice with +inf has a `sum` of NaN, or else of +inf if it `keeps_infinity`.
    """

    def __init__(self, slices: Slices, keeps_infinity: bool = False) -> None:
        values = slices.keep(slices.values, -math.inf)
        if _tf_private.is_tracing_for_xla():  # A NaN that this misses still reaches the sum.
            top = slices.fold(tf.reduce_max, tf.stop_gradient(values))
        else:  # TFLite's exponential of a NaN is 0.
            top = _best(slices, tf.stop_gradient(values), True)
        self.is_infinite, is_unshifted = top >= math.inf, _is_minus_infinity(top)
        if keeps_infinity:
            is_unshifted |= self.is_infinite
        self.top = select(~is_unshifted, top, 0)
        self.shifted = values - slices.spread(self.top)
        self.terms = tf.exp(self.shifted)
        total = slices.fold(tf.reduce_sum, self.terms)
        # On a GPU, an empty slice has the lowest number as its `top`, but no term of 1.
        self.is_empty = (top <= values.dtype.min) & (total < 0.5)
        self.sum = select(~self.is_empty, total, 1)


def _logsumexp(slices: Slices) -> _Filled:
    e = _Exponentials(slices, keeps_infinity=True)
    # For a slice with +inf: TFLite's exponential stops short of it, and the gradient must be NaN.
    factor = select(~e.is_infinite, tf.ones([], e.sum.dtype), math.inf)
    return (e.top + tf.math.log(e.sum)) * factor, e.is_empty


def _softmax_gradient(
    slices: Slices, weights: tf.Tensor, has_any: tf.Tensor, grad: tf.Tensor
) -> tf.Tensor:
    is_live = slices.mask & slices.spread(has_any)
    terms = select(is_live, grad, 0) * weights
    return select(is_live, terms - weights * slices.spread(slices.fold(tf.reduce_sum, terms)), 0)


def softmax(slices: Slices, dtype: tf.DType) -> tuple[tf.Tensor, tf.Tensor]:
    """The weights, with the shape of `slices.values`, and which slices are not empty."""
    e = _Exponentials(slices)
    weights, has_any = e.terms / slices.spread(e.sum), ~e.is_empty
    if not _is_compiled(slices):
        return tf.cast(select(slices.mask & slices.spread(has_any), weights, 0), dtype), has_any

    # This gradient keeps only the result, where TensorFlow's would keep the terms too.
    @tf.custom_gradient
    def forward(_values: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        def backward(grad: tf.Tensor) -> tf.Tensor:
            return _softmax_gradient(slices, widened(result), has_any, widened(grad))

        return tf.cast(slices.keep(tf.stop_gradient(weights)), dtype), backward

    result = forward(slices.values)
    return result, has_any


def _log_softmax(slices: Slices) -> _Filled:
    e = _Exponentials(slices)
    return e.shifted - slices.spread(tf.math.log(e.sum)), ~slices.mask | slices.spread(e.is_empty)


_FORMULAS: dict[str, Callable[[Slices], _Filled]] = {
    "sum": lambda slices: (slices.sum(slices.values), tf.equal(slices.count(), 0)),
    "mean": _mean,
    "max": lambda slices: _extreme(slices, True),
    "min": lambda slices: _extreme(slices, False),
    "variance": _variance,
    "std": _std,
    "logsumexp": _logsumexp,
    "log_softmax": _log_softmax,
}


def _shaped(slices: Slices, result: tf.Tensor, reduction: str, keepdims: bool) -> tf.Tensor:
    if "softmax" in reduction:
        return slices.per_element(result)
    return slices.per_slice(result, keepdims)


def reduce(
    x: tf.Tensor,
    mask: tf.Tensor,
    axes: Axes | RaggedRows,
    fill: tf.Tensor,
    reduction: str,
    keepdims: bool,
    name: str | None = None,
) -> tf.Tensor:
    """A reduction or a softmax. `fill` is a scalar of the result's dtype."""
    slices = _slices(reduction, x, mask, axes)
    if reduction == "softmax":  # Its fill is always 0.
        result = softmax(slices, fill.dtype)[0]
    else:
        result, is_blank = _FORMULAS[reduction](slices)
        result = select(~is_blank, tf.cast(result, fill.dtype), fill)
    return tf.identity(_shaped(slices, result, reduction, keepdims), name=name)


def is_filled(
    x: tf.Tensor, mask: tf.Tensor, axes: Axes | RaggedRows, reduction: str, keepdims: bool
) -> tf.Tensor:
    """Where the result of `reduce` is its fill."""
    slices = _slices(reduction, x, mask, axes)
    if reduction in ("logsumexp", "softmax", "log_softmax"):
        counts = slices.keep(~_is_minus_infinity(slices.values), False)
    else:
        counts = slices.keep(tf.ones_like(slices.values, tf.bool), False)
    is_blank = ~slices.fold(tf.reduce_any, counts)
    if "softmax" in reduction:
        is_blank = slices.keep(tf.zeros_like(counts), True) | slices.spread(is_blank)
    return _shaped(slices, is_blank, reduction, keepdims)


def gradient(
    x: tf.Tensor,
    mask: tf.Tensor,
    axes: Axes | RaggedRows,
    grad: tf.Tensor,
    reduction: str,
    keepdims: bool,
) -> tf.Tensor:
    """The gradient of `reduce` for `x`. For a softmax, `x` is its result."""
    if reduction == "softmax":
        slices = _slices(reduction, x, mask, axes)
        weights = slices.keep(slices.values)
        has_any = tf.not_equal(slices.fold(tf.reduce_sum, weights), 0)
        result = _softmax_gradient(slices, weights, has_any, slices.like_values(grad))
        return tf.cast(slices.per_element(result), x.dtype)
    x, fill = tf.identity(x), tf.zeros([], x.dtype)
    return pulled_back(lambda: reduce(x, mask, axes, fill, reduction, keepdims), [x], grad)[0]


def position(x: tf.Tensor, mask: tf.Tensor, axes: Axes | RaggedRows, reduction: str) -> tf.Tensor:
    """`argmax` or `argmin`, as int64."""
    slices = _slices(reduction, x, mask, axes)
    values = tf.cast(plain_bools(x), tf.int32) if x.dtype == tf.bool else x
    values, is_max = tf.stop_gradient(slices.like_values(values)), reduction == "argmax"
    worst = _worst(values.dtype, is_max)
    kept = slices.keep(values, worst)
    best = slices.spread(_best(slices, kept, is_max))
    if values.dtype.is_floating:
        reaches = tf.greater_equal if is_max else tf.less_equal
        is_best = reaches(kept, best) | tf.not_equal(kept, kept)
        is_best |= reaches(tf.constant(worst, best.dtype), best)
        is_best |= ~slices.spread(_beats(slices, kept, worst))
    else:
        is_best = tf.equal(kept, best)
    # `tf.argmax` promises nothing about ties, and refuses an empty axis.
    length = tf.cast(slices.length(values), tf.int64)
    places = select(slices.keep(is_best, False), slices.places(), slices.spread(length))
    first = slices.fold(tf.reduce_min, places)
    return slices.per_slice(select(first < length, first, -1), False)
