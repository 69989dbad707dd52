"""Checks of the arguments that several functions share: `size`, `axis` and `batch_dims`."""

from typing import Any

import numpy as np
import tensorflow as tf

from tf_where import _shapes

# As kMaxElements in tf_ops/ops/sizes.h.
_MAX_SIZE = 2**48


def to_int(function: str, argument: str, value: Any) -> int:
    """An integer that is known while tracing."""
    known = tf.get_static_value(value) if _shapes.is_tensor(value) else value
    if isinstance(known, np.ndarray) and known.ndim == 0:
        known = known[()]
    if isinstance(known, bool) or not isinstance(known, int | np.integer):
        raise TypeError(f"{function}: {argument} is {value!r:.60}. Pass a constant integer.")
    return int(known)


def to_size(function: str, size: Any) -> Any:
    """None, an int, or an int64 scalar tensor whose value is not known while tracing."""
    if size is None:
        return None
    if _shapes.is_tensor(size):
        size = tf.convert_to_tensor(size)
        if not size.dtype.is_integer:
            raise TypeError(f"{function}: size has dtype {size.dtype.name}. Pass an integer.")
        if size.shape.rank not in (0, None):
            raise ValueError(f"{function}: size has shape {size.shape}. Pass a scalar.")
        if tf.get_static_value(size) is None:
            return tf.cast(size, tf.int64)
    size = to_int(function, "size", size)
    if not 0 <= size <= _MAX_SIZE:
        raise ValueError(
            f"{function}: size is {size}. Pass the number of entries to keep, from 0 to 2**48."
        )
    return size


def to_batch_dims(function: str, batch_dims: Any, has_size: bool) -> int:
    """The number of leading dimensions that are independent problems."""
    count = to_int(function, "batch_dims", batch_dims)
    if count < 0:
        raise ValueError(
            f"{function}: batch_dims is {count}. Pass the number of leading dimensions that are a "
            "batch."
        )
    if count > 0 and not has_size:
        raise ValueError(
            f"{function}: batch_dims is {count}, so results may differ in length. Pass a size."
        )
    return count
