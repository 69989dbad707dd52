"""Checks of the arguments that hold no values. Each integer passes through `to_int`."""

import numbers
from typing import Any

import numpy as np
import tensorflow as tf

from tf_where._core import _operands, _shapes
from tf_where._core._types import Axes, Size

# The most dimensions that a tensor can have.
_MAX_RANK = 254
# The least and the most that each argument may be, and what it means. TensorFlow ends the process
# on an attr that is no int64. The limit of `size` is kMaxElements in tf_ops/common/op/sizes.h.
_RANGES = {
    "axis": (-_MAX_RANK, _MAX_RANK - 1, "the number of a dimension"),
    "batch_dims": (0, _MAX_RANK - 1, "the number of leading dimensions that are a batch"),
    "chunk_size": (1, 2**63 - 1, "the number of rows for each call, 1 or more"),
    "local_window_size": (0, 2**63 - 1, "how many positions a query sees to that side, 0 or more"),
    "size": (0, 2**48, "the number of entries to keep, from 0 to 2**48"),
}


def to_int(function: str, argument: str, value: object) -> int:
    """An integer that is known while tracing, and lies in the range of this argument."""
    least, most, meaning = _RANGES[argument]
    if type(value) is int and least <= value <= most:
        return value
    known = tf.get_static_value(tf.convert_to_tensor(value)) if _shapes.is_tensor(value) else value
    if isinstance(known, np.ndarray) and known.ndim == 0:
        known = known[()]
    if isinstance(known, bool) or not isinstance(known, int | np.integer):
        raise TypeError(f"{function}: {argument} is {value!r:.60}. Pass a constant integer.")
    if not least <= int(known) <= most:
        raise ValueError(f"{function}: {argument} is {known}. Pass {meaning}.")
    return int(known)


def to_number(function: str, argument: str, given: object) -> float:
    """A real number that is known while tracing."""
    known = tf.get_static_value(tf.convert_to_tensor(given)) if _shapes.is_tensor(given) else given
    known = known[()] if isinstance(known, np.ndarray) else known
    if not isinstance(known, numbers.Real):
        raise TypeError(f"{function}: {argument} is {given!r:.60}. Pass a constant number.")
    return float(known)


def to_cap(function: str, cap: object) -> float:
    """A `soft_cap` as an op holds it: in float32, and 0 for none."""
    if cap is None:
        return 0.0
    known, limits = to_number(function, "soft_cap", cap), np.finfo(np.float32)
    if isinstance(cap, bool) or not float(limits.tiny) <= known <= float(limits.max):
        raise ValueError(f"{function}: soft_cap is {cap}. Pass a positive number, or None.")
    return float(np.float32(known))


def _to_optional_scalar(function: str, argument: str, value: object) -> Size | None:
    """None, an int, or an int64 scalar tensor whose value is not known while tracing."""
    if value is None:
        return None
    if _shapes.is_tensor(value):
        tensor = tf.convert_to_tensor(value)
        if not tensor.dtype.is_integer:
            raise TypeError(
                f"{function}: {argument} has dtype {tensor.dtype.name}. Pass an integer."
            )
        if tensor.shape.rank not in (0, None):
            raise ValueError(f"{function}: {argument} has shape {tensor.shape}. Pass a scalar.")
        if tf.get_static_value(tensor) is None:
            return _operands.to_int64(function, argument, tensor)
    return to_int(function, argument, value)


def to_size(function: str, size: object) -> Size | None:
    """None, an int, or an int64 scalar tensor."""
    return _to_optional_scalar(function, "size", size)


def to_axis(function: str, axis: object) -> Size | None:
    """None, an int, or an int32 scalar tensor."""
    axis = _to_optional_scalar(function, "axis", axis)
    if not _shapes.is_tensor(axis):
        return axis
    # A cast alone would wrap a huge axis around into a valid one.
    return tf.cast(tf.minimum(tf.maximum(axis, -_MAX_RANK - 1), _MAX_RANK), tf.int32)


def to_axes(function: str, axis: object) -> Axes:
    """One axis or several. None stays."""
    if axis is None:
        return None
    if type(axis) is int:
        return (to_int(function, "axis", axis),)
    if _shapes.is_tensor(axis) or not _shapes.is_known(axis):
        tensor = tf.convert_to_tensor(axis)
        if not tensor.dtype.is_integer:
            raise TypeError(f"{function}: axis has dtype {tensor.dtype.name}. Pass integers.")
        axis = tf.get_static_value(tensor)
        if axis is None:
            return tf.reshape(_operands.to_int64(function, "axis", tensor), [-1])
    if isinstance(axis, np.ndarray):
        axis = axis.tolist()
    listed = axis if isinstance(axis, list | tuple | range) else [axis]
    return tuple(to_int(function, "axis", each) for each in listed)


def to_one_axis(function: str, axis: object) -> tuple[int] | tf.Tensor:
    """`to_axes`, for a function that takes no list."""
    if type(axis) is int:
        return (to_int(function, "axis", axis),)
    one = _to_optional_scalar(function, "axis", axis)
    return (one,) if isinstance(one, int) else tf.reshape(one, [1])


def to_batch_dims(function: str, batch_dims: object, has_size: bool) -> int:
    """The number of leading dimensions that are independent problems."""
    count = to_int(function, "batch_dims", batch_dims)
    if count > 0 and not has_size:
        raise ValueError(
            f"{function}: batch_dims is {count}, so results may differ in length. Pass a size."
        )
    return count


def require_nest(function: str, argument: str, structure: object) -> None:
    """Fails for a structure that TensorFlow cannot flatten."""
    try:
        tf.nest.flatten(structure)
    except TypeError as error:
        raise TypeError(
            f"{function}: {argument} has a dict whose keys do not sort. Use keys of one type, such "
            f"as strings. ({error})"
        ) from None


def to_list(function: str, argument: str, entries: object) -> list[Any]:
    """The entries of a list or a tuple, or the rows of an array or a tensor."""
    if isinstance(entries, list | tuple) or (isinstance(entries, np.ndarray) and entries.ndim > 0):
        return list(entries)
    if _shapes.is_tensor(entries) and not isinstance(entries, tf.RaggedTensor):
        tensor = tf.convert_to_tensor(entries)
        if tensor.shape.rank and tensor.shape[0] is not None:
            return list(tf.unstack(tensor))
    raise TypeError(
        f"{function}: {argument} is {entries!r:.60}. Pass a list, or a tensor whose number of rows "
        "is known."
    )
