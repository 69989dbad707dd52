"""The products of quantized layers, on the kernel."""

import functools
from typing import Any

import keras
import tensorflow as tf

from tf_where._rows import quantized
from tf_where.keras._generation import passes
from tf_where.keras._layers import codes, projection
from tf_where.keras._layers.codes import Stored, UnknownLayoutError


def _multiply(
    layer: keras.Layer, stored: Stored, x: tf.Tensor, bias: Any = None, activation: str = ""
) -> tf.Tensor:
    run = functools.partial(
        quantized.dense.on(x.dtype), x, where=passes.rows_of(x), activation=activation
    )
    biases = [bias] * stored.heads
    if bias is not None and stored.heads > 1:
        biases = tf.split(bias, stored.heads)
    pairs = zip(stored.kernels(layer), biases, strict=True)
    results = [run(kernel, stored.layout, own) for kernel, own in pairs]
    return results[0] if stored.heads == 1 else tf.concat(results, -1)


def _has_lora(layer: keras.Layer) -> bool:
    """Whether Keras adds it to this product."""
    if isinstance(layer, keras.layers.Embedding):
        return bool(layer.lora_enabled and layer.tie_weights and codes.HAS_STRATEGIES)
    return bool(layer.lora_enabled and layer.quantization_mode not in codes.CALIBRATED)


def _with_lora(layer: keras.Layer, result: tf.Tensor, change: tf.Tensor) -> tf.Tensor:
    return result + tf.cast(layer.lora_alpha / layer.lora_rank * change, result.dtype)


def _project(layer: keras.Layer, stored: Stored, x: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    product = codes.projection_of(layer)
    rows = product.rows(x)
    if layer.quantization_mode == "awq":
        rows /= tf.cast(layer.awq_scales, x.dtype)
    name = "" if _has_lora(layer) else projection.activation_name(layer.activation)
    rows = _multiply(layer, stored, rows, product.bias(layer, x.dtype), name)
    result = projection.reshape_last(tf.cast(rows, dtype), 1, product.outer)
    if _has_lora(layer):
        if hasattr(layer, "equation"):
            narrow = keras.ops.einsum(layer.equation, x, layer.lora_kernel_a)
        else:
            narrow = keras.ops.matmul(x, layer.lora_kernel_a)
        result = _with_lora(layer, result, keras.ops.matmul(narrow, layer.lora_kernel_b))
    return result if name or layer.activation is None else layer.activation(result)


def _logits(layer: keras.Layer, stored: Stored, x: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    x = tf.cast(x, dtype) if codes.HAS_STRATEGIES else x
    logits, cap = tf.cast(_multiply(layer, stored, x), dtype), layer.logit_soft_cap
    if _has_lora(layer):
        a, b = map(keras.ops.transpose, (layer.lora_embeddings_a, layer.lora_embeddings_b))
        logits = _with_lora(layer, logits, keras.ops.matmul(keras.ops.matmul(x, b), a))
    return logits if cap is None else tf.tanh(logits / cap) * cap


def run(layer: keras.Layer, stored: Stored, x: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """The layer's result, for an input that ends in its `input_sizes`."""
    is_head = isinstance(layer, keras.layers.Embedding)
    return (_logits if is_head else _project)(layer, stored, x, dtype)


def input_sizes(layer: keras.Layer) -> list[int]:
    """Those of the axes that the product sums."""
    is_head = isinstance(layer, keras.layers.Embedding)
    return [layer.output_dim] if is_head else codes.projection_of(layer).inner


def stored_of(layer: keras.Layer) -> Stored:
    """Raises `UnknownLayoutError` if Keras's own product must run."""
    if isinstance(layer, keras.layers.Embedding):
        return codes.of_head(layer)
    stored, product = codes.of_projection(layer), codes.projection_of(layer)
    if _has_lora(layer) and product.letters[-1] != product.added[-1]:
        raise UnknownLayoutError("its LoRA does not end on the last axis of its result")
    return stored
