"""What the public functions share: the conversion of their arguments, and the call."""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_where._core import _arguments, _checks, _dtypes, _operands, _ragged, _shapes
from tf_where._core._types import Axes, AxesLike, TensorLike
from tf_where._reductions import native, ragged, stock
from tf_where._reductions.segments import RaggedRows
from tf_where._reductions.slices import function_of
from tf_where._select.native import select
from tf_where._truth.api import to_condition, to_mask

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
# What TensorFlow's own function gives for an empty row. It has none for the other reductions.
_FOR_EMPTY_ROWS: dict[str, Callable[[tf.DType], float]] = {
    **dict.fromkeys(["sum", "softmax"], lambda dtype: 0),
    **dict.fromkeys(["mean", "variance", "std"], lambda dtype: math.nan),
    "max": lambda dtype: float(dtype.min),
    "min": lambda dtype: float(dtype.max),
}


def is_plain(reduction: str, values: Any, axis: AxesLike) -> bool:
    """Whether a call with no mask and no fill is left to TensorFlow's function.

    That is slow along the rows of a ragged tensor, if it takes one at all.
    """
    if type(values) is not tf.RaggedTensor:
        return True
    if reduction not in _FOR_EMPTY_ROWS:
        return False
    function = function_of(reduction)
    axes = _arguments.to_axes(function, -1 if axis is None and reduction == "softmax" else axis)
    return not (values.dtype in _dtypes.REAL and ragged.is_along_rows(function, values, axes))


def _operands_of(
    reduction: str, argument: str, values: TensorLike, where: TensorLike | None
) -> tuple[tf.Tensor, tf.Tensor]:
    function = function_of(reduction)
    dtypes, kinds = _DTYPES[reduction]
    x: tf.Tensor = values
    to_bools = to_condition
    if type(values) is not tf.RaggedTensor:
        x = _operands.to_tensor(function, argument, values, takes_integers=tf.int32 in dtypes)
        to_bools = to_mask
    if x.dtype not in dtypes:
        raise TypeError(
            f"{function}: {argument} has dtype {x.dtype.name}. Pass {kinds}, for example with "
            "tf.cast."
        )
    if where is None:
        return x, _operands.to_dtype(function, "where", True, tf.bool)
    mask = to_bools(function, "where", where)
    if type(x) is tf.RaggedTensor and isinstance(where, list | tuple):
        mask = _ragged.as_rows_of(function, argument, x, mask)
    return x, mask


def _filled(
    function: str, result: tf.Tensor, is_filled: tf.Tensor, fill: tf.Tensor, name: str | None
) -> tf.Tensor:
    if isinstance(result, tf.RaggedTensor):
        fill = _ragged.flat_like(function, "fill_value", fill, result, "the result")
        flat = _filled(function, result.flat_values, is_filled.flat_values, fill, name)
        return result.with_flat_values(flat)
    fill = _operands.require_dense(function, "fill_value", fill)
    fill = _checks.aligned_to(_shapes.sides_of(result), fill, function, "fill_value", "the result")
    return _shapes.like(select.on(result.dtype)(is_filled, fill, result, False, name), result)


def _as_it_is(result: tf.Tensor) -> tf.Tensor:
    return result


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
    axes: Axes | RaggedRows
    if is_softmax:
        axes = _arguments.to_one_axis(function, -1 if axis is None else axis)
    else:
        axes = _arguments.to_axes(function, axis)
    dtype = x.dtype.real_dtype if reduction in ("variance", "std") else x.dtype
    default = -math.inf if reduction in ("logsumexp", "log_softmax") else 0
    if where is None and reduction in _FOR_EMPTY_ROWS:
        default = _FOR_EMPTY_ROWS[reduction](dtype)
    if type(x) is tf.RaggedTensor and fill_value is not None:
        fill = _ragged.to_tensor(lambda each: _operands.to_fill(function, each, dtype), fill_value)
    else:
        fill = _operands.to_fill(function, default if fill_value is None else fill_value, dtype)
    form, keepdims = native.reduce.on(x.dtype), bool(keepdims)
    restore: Callable[[tf.Tensor], tf.Tensor] = _as_it_is
    if type(x) is tf.RaggedTensor:
        x, mask, axes, keepdims, restore = ragged.flatten(reduction, x, mask, axes, keepdims)
    if fill_value is None or fill.shape.rank == 0:
        return restore(form(x, mask, axes, fill, reduction, keepdims, name))
    result = form(x, mask, axes, tf.zeros([], dtype), reduction, keepdims)
    is_filled = stock.is_filled(x, mask, axes, reduction, keepdims)
    return _filled(function, restore(result), restore(is_filled), fill, name)


def position(
    reduction: str,
    values: TensorLike,
    axis: AxesLike,
    output_type: tf.DType,
    name: str | None,
    where: TensorLike | None,
) -> tf.Tensor:
    """`argmax` or `argmin`."""
    if tf.as_dtype(output_type) not in (tf.int16, tf.int32, tf.int64):
        raise TypeError(
            f"{reduction}: output_type is {tf.as_dtype(output_type).name}. Pass int16, int32 or "
            "int64, which can hold the -1 of a slice that selects nothing."
        )
    x, mask = _operands_of(reduction, "input", values, where)
    axes: Axes | RaggedRows = _arguments.to_one_axis(reduction, 0 if axis is None else axis)
    restore: Callable[[tf.Tensor], tf.Tensor] = _as_it_is
    if type(x) is tf.RaggedTensor:
        x, mask, axes, _, restore = ragged.flatten(reduction, x, mask, axes, False)
    result = native.position.on(x.dtype)(x, mask, axes, reduction)
    if output_type != tf.int64:
        if isinstance(axes, RaggedRows):
            length = tf.reduce_max(tf.pad(axes.splits[1:] - axes.splits[:-1], [[1, 0]]))
        else:
            assert axes is not None
            length = _shapes.dim(
                x, axes[0] if isinstance(axes, tuple) else tf.cast(axes[0], tf.int32)
            )
        message = f"{reduction}: output_type is too small. Pass int64 for positions up to"
        fits = length - 1 <= tf.as_dtype(output_type).max
        result = tf.cast(_checks.ensure(fits, message, result, length - 1), output_type)
    return restore(result if name is None else tf.identity(result, name=name))
