"""Makes each projection of an attention layer one matrix product.

Keras multiplies each batch row by the kernel on its own, and for the kernel's gradient then adds up
a product for each row. That takes nearly twice as long.
"""

import math
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tf_where._attention import api as attention
from tf_where.keras import _patches


def _contracted(layer: keras.layers.EinsumDense) -> int | None:
    """How many of the input's last axes meet the kernel's first, if that is all the layer does."""
    operands, result = layer.equation.split("->")
    inputs, kernel = operands.split(",")
    count = len(set(inputs) & set(kernel))
    is_product = inputs[-count:] == kernel[:count] and result == inputs[:-count] + kernel[count:]
    has_plain_bias = layer.bias is None or layer.bias.shape == layer.kernel.shape[count:]
    return count if is_product and has_plain_bias and "." not in inputs else None


def install(layer: keras.Layer) -> None:
    """For the projections that an attention layer has built."""
    kind = keras.layers.EinsumDense
    for _, inner in _patches.walk(layer):
        is_stock = type(inner) is kind and _patches.is_stock(inner, "call", kind)
        if is_stock and inner.built and inner.quantization_mode is None and _contracted(inner):
            _patches.install(inner, "call", _project)


def _project(layer: keras.Layer, stock: Callable[..., Any], given: dict[str, Any]) -> Any:
    x, kernel, count = given["inputs"], tf.convert_to_tensor(layer.kernel), _contracted(layer)
    if not (
        count and tf.is_tensor(x) and x.dtype == kernel.dtype and attention.runs_native(x.dtype)
    ):
        return stock(**given)
    inner, outer = kernel.shape[:count], kernel.shape[count:]
    if x.shape[-count:] != inner:
        return stock(**given)
    rows = tf.reshape(x, [-1, math.prod(inner)])
    result = tf.matmul(rows, tf.reshape(kernel, [math.prod(inner), -1]))
    if layer.bias is not None:
        # On a CPU, the gradient of `bias_add` sums bfloat16 in bfloat16, and stalls at 256 ones.
        add = tf.add if x.dtype == tf.bfloat16 else tf.nn.bias_add
        result = add(result, tf.reshape(layer.bias, [-1]))
    result = tf.reshape(result, tf.concat([tf.shape(x)[:-count], outer], 0))
    result.set_shape(x.shape[:-count].concatenate(outer))
    return result if layer.activation is None else layer.activation(result)
