"""The derivatives of the kernels' activations, on stock ops."""

import math
from collections.abc import Callable

import tensorflow as tf

# The approximate GELU is x * sigmoid(_LINEAR * (x + _CUBIC * x^3)).
_LINEAR, _CUBIC = math.sqrt(8 / math.pi), 0.044715


def _of_sigmoid(x: tf.Tensor) -> tf.Tensor:
    return tf.sigmoid(x) * tf.sigmoid(-x)


def _of_gelu(x: tf.Tensor) -> tf.Tensor:
    return 0.5 * tf.math.erfc(x * -math.sqrt(0.5)) + x * tf.exp(-0.5 * x * x) / math.sqrt(math.tau)


def _of_approximate_gelu(x: tf.Tensor) -> tf.Tensor:
    inner = _LINEAR * (x + _CUBIC * x * x * x)
    return tf.sigmoid(inner) + _of_sigmoid(inner) * x * _LINEAR * (1 + 3 * _CUBIC * x * x)


_SMOOTH: dict[str, Callable[[tf.Tensor], tf.Tensor]] = {
    "gelu": _of_gelu,
    "gelu_approximate": _of_approximate_gelu,
    "silu": lambda x: tf.sigmoid(x) + x * _of_sigmoid(x),
    "tanh": lambda x: 4 * _of_sigmoid(2 * x),
    "sigmoid": _of_sigmoid,
}


def chained(activation: str, x: tf.Tensor, grad: tf.Tensor) -> tf.Tensor:
    """The gradient of `x`, if that of `activation(x)` is `grad`."""
    if activation == "relu":
        return tf.where(x <= 0, tf.zeros([], grad.dtype), grad)
    return grad * _SMOOTH[activation](x)
