"""Norms and dropout on the selected rows, for Keras's layers. `where` is that of `dense`."""

import numpy as np
import tensorflow as tf

from tf_where._reductions.matmul import wide_dtype
from tf_where._rows import native


def _as_attr(number: float) -> float:
    """As an op will hold it, so that the stock form agrees."""
    return float(np.float32(number))


def _norm(
    inputs: tf.Tensor,
    weights: tuple[tf.Tensor | None, tf.Tensor | None],
    where: tf.Tensor | None,
    centers: bool,
    epsilon: float,
) -> tf.Tensor:
    wide = wide_dtype(inputs.dtype)
    scale, offset = (None if each is None else tf.cast(each, wide) for each in weights)
    return native.norm.on(inputs.dtype)(
        inputs, scale, offset, where=where, centers=centers, epsilon=_as_attr(epsilon)
    )


def layer_norm(
    inputs: tf.Tensor,
    scale: tf.Tensor | None = None,
    offset: tf.Tensor | None = None,
    *,
    epsilon: float,
    where: tf.Tensor | None = None,
) -> tf.Tensor:
    """`(x - mean) / sqrt(variance + epsilon) * scale + offset` for each row `x`."""
    return _norm(inputs, (scale, offset), where, True, epsilon)


def rms_norm(
    inputs: tf.Tensor,
    scale: tf.Tensor | None = None,
    *,
    epsilon: float,
    adds_one: bool = False,
    where: tf.Tensor | None = None,
) -> tf.Tensor:
    """`x / sqrt(mean(x^2) + epsilon)` for each row `x`, times `scale` or else `1 + scale`."""
    if adds_one and scale is not None:
        scale = 1 + tf.cast(scale, wide_dtype(inputs.dtype))
    return _norm(inputs, (scale, None), where, False, epsilon)


def dropout(
    inputs: tf.Tensor, rate: float, seed: tf.Tensor, *, where: tf.Tensor | None = None
) -> tf.Tensor:
    """Drops a share of the elements. The two integers of `seed` and the positions decide which."""
    rate = _as_attr(rate)
    if not 0 <= rate < 1:
        raise ValueError(f"dropout: rate is {rate}. Pass at least 0, and less than 1.")
    return native.dropout.on(inputs.dtype)(inputs, tf.cast(seed, tf.int64), where=where, rate=rate)
