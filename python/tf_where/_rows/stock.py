"""The layers on stock ops. Their arguments are named as the native ops' inputs and attrs are."""

import functools
import math
from collections.abc import Callable

import tensorflow as tf

from tf_where._core import _dropout, _shapes
from tf_where._core._types import Size
from tf_where._rows.selection import Rows, checked, widened


def _gelu(x: tf.Tensor, approximate: bool = False) -> tf.Tensor:
    """TFLite knows the ops of `tf.nn.gelu`, but its constants have only 24 bits."""
    if x.dtype != tf.float64:
        return tf.nn.gelu(x, approximate)
    if approximate:
        return x * tf.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))
    return 0.5 * x * tf.math.erfc(x * -math.sqrt(0.5))


ACTIVATIONS: dict[str, Callable[[tf.Tensor], tf.Tensor]] = {
    "relu": tf.nn.relu,
    "gelu": _gelu,
    "gelu_approximate": functools.partial(_gelu, approximate=True),
    # Not `tf.nn.silu`, whose custom gradient is lost in a SavedModel, with a warning.
    "silu": lambda x: x * tf.sigmoid(x),
    "tanh": tf.tanh,
    "sigmoid": tf.sigmoid,
}


def dense(
    inputs: tf.Tensor,
    kernel: tf.Tensor,
    bias: tf.Tensor | None = None,
    *,
    where: tf.Tensor | None = None,
    activation: str,
    transpose_kernel: bool,
    name: str | None = None,
) -> tf.Tensor:
    """`activation` is empty for none."""
    rows = Rows("dense", inputs, where)
    sides: list[tuple[str, Size | None]] = [("depth", rows.depth), ("units", None)]
    kernel = checked("dense", "kernel", kernel, dict(sides[::-1] if transpose_kernel else sides))
    units = _shapes.dim(kernel, 0 if transpose_kernel else 1)
    result = tf.matmul(rows.fewest(units), widened(kernel), transpose_b=transpose_kernel)
    if bias is not None:
        result += widened(checked("dense", "bias", bias, {"units": units}))
    if activation:
        result = ACTIVATIONS[activation](rows.zeroed(result))
    return rows.restored(result, units, name)


def norm(
    inputs: tf.Tensor,
    scale: tf.Tensor | None = None,
    offset: tf.Tensor | None = None,
    *,
    where: tf.Tensor | None = None,
    centers: bool,
    epsilon: float,
) -> tf.Tensor:
    """A layer norm if it `centers`, and otherwise an RMS norm. The weights are in a wide dtype."""
    rows = Rows("norm", inputs, where)
    x = rows.all()
    if centers:
        x -= tf.reduce_mean(x, 1, keepdims=True)
    x = rows.zeroed(x * tf.math.rsqrt(tf.reduce_mean(tf.square(x), 1, keepdims=True) + epsilon))
    if scale is not None:
        x *= checked("norm", "scale", scale, {"depth": rows.depth})
    if offset is not None:
        x += checked("norm", "offset", offset, {"depth": rows.depth})
    return rows.restored(x, rows.depth)


def dropout(
    inputs: tf.Tensor, seed: tf.Tensor, *, where: tf.Tensor | None = None, rate: float
) -> tf.Tensor:
    """Drops the very elements that the kernel does."""
    rows = Rows("dropout", inputs, where)
    state = _dropout.state_of(checked("dropout", "seed", seed, {"2": 2}))
    of_columns = _dropout.draws(_dropout.mix(state, 0), rows.depth)
    of_rows = _dropout.draws(_dropout.mix(state, 1), rows.count)
    return rows.restored(_dropout.drop(rows.all(), of_rows, of_columns, rate), rows.depth)
