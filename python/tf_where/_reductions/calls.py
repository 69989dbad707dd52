"""What the public functions share: the conversion of their arguments, and the call."""

import math

import tensorflow as tf

from tf_where._core import _arguments, _checks, _dtypes, _operands, _shapes
from tf_where._core._types import AxesLike, TensorLike
from tf_where._reductions import native, stock
from tf_where._reductions.slices import function_of
from tf_where._select.native import select
from tf_where._truth.api import to_mask

# The dtypes that each takes, which are those of TensorFlow's function, and their name.
_FLOATS = _dtypes.REAL, "floats"
_ORDERED = _dtypes.REAL | _dtypes.INTEGER, "floats or integers"
_INEXACT = _dtypes.REAL | _dtypes.COMPLEX, "floats or complex numbers"
_NUMBERS = _ORDERED[0] | _dtypes.COMPLEX, "numbers"
_DTYPES = {
    "sum": _NUMBERS,
    "mean": _NUMBERS,
    "max": _ORDERED,
    "min": _ORDERED,
    "variance": _INEXACT,
    "std": _INEXACT,
    "logsumexp": _FLOATS,
    "softmax": _FLOATS,
    "log_softmax": _FLOATS,
    "argmax": (_ORDERED[0] | {tf.bool}, "floats, integers or bools"),
    "argmin": (_ORDERED[0] | {tf.bool}, "floats, integers or bools"),
}


def _operands_of(
    reduction: str, argument: str, values: TensorLike, where: TensorLike | None
) -> tuple[tf.Tensor, tf.Tensor]:
    function = function_of(reduction)
    dtypes, kinds = _DTYPES[reduction]
    x = _operands.to_tensor(function, argument, values, takes_integers=tf.int32 in dtypes)
    if x.dtype not in dtypes:
        raise TypeError(
            f"{function}: {argument} has dtype {x.dtype.name}. Pass {kinds}, for example with "
            "tf.cast."
        )
    return x, to_mask(function, "where", True if where is None else where)


def reduce(
    reduction: str,
    values: TensorLike,
    axis: AxesLike,
    keepdims: bool,
    name: str | None,
    where: TensorLike | None,
    fill_value: TensorLike | None = None,
) -> tf.Tensor:
    """Any of the functions but `argmax` and `argmin`."""
    function, is_softmax = function_of(reduction), "softmax" in reduction
    x, mask = _operands_of(reduction, "logits" if is_softmax else "input_tensor", values, where)
    if is_softmax:
        axes = _arguments.to_one_axis(function, -1 if axis is None else axis)
    else:
        axes = _arguments.to_axes(function, axis)
    default = -math.inf if reduction in ("logsumexp", "log_softmax") else 0
    dtype = x.dtype.real_dtype if reduction in ("variance", "std") else x.dtype
    fill = _operands.to_fill(function, default if fill_value is None else fill_value, dtype)
    form, keepdims = native.reduce.on(x.dtype), bool(keepdims)
    if fill_value is None or fill.shape.rank == 0:
        return form(x, mask, axes, fill, reduction, keepdims, name)
    result = form(x, mask, axes, tf.zeros([], dtype), reduction, keepdims)
    is_filled = stock.is_filled(x, mask, axes, reduction, keepdims)
    fill = _checks.aligned_to(_shapes.sides_of(result), fill, function, "fill_value", "the result")
    return _shapes.like(select.on(dtype)(is_filled, fill, result, False, name), result)


def position(
    reduction: str,
    values: TensorLike,
    axis: AxesLike,
    output_type: tf.DType,
    name: str | None,
    where: TensorLike,
) -> tf.Tensor:
    """`argmax` or `argmin`."""
    if tf.as_dtype(output_type) not in (tf.int16, tf.int32, tf.int64):
        raise TypeError(
            f"{reduction}: output_type is {tf.as_dtype(output_type).name}. Pass int16, int32 or "
            "int64, which can hold the -1 of a slice that selects nothing."
        )
    x, mask = _operands_of(reduction, "input", values, where)
    axes = _arguments.to_one_axis(reduction, 0 if axis is None else axis)
    result = native.position.on(x.dtype)(x, mask, axes, reduction)
    if output_type != tf.int64:
        last = (
            _shapes.dim(x, axes[0] if isinstance(axes, tuple) else tf.cast(axes[0], tf.int32)) - 1
        )
        message = f"{reduction}: output_type is too small. Pass int64 for positions up to"
        result = _checks.ensure(last <= tf.as_dtype(output_type).max, message, result, last)
        result = tf.cast(result, output_type)
    return result if name is None else tf.identity(result, name=name)
