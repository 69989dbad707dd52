"""The layers that multiply each token by a kernel."""

from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from tf_where._rows import native
from tf_where.keras import _patches
from tf_where.keras._generation import passes
from tf_where.keras._layers import projection, quantized
from tf_where.keras._layers.kind import WIDTH, Kind, Trial, instance_of, sequences
from tf_where.keras._layers.projection import Projection
from tf_where.keras._patches import Method


def _fits(x: Any, dtype: tf.DType, last: Any) -> bool:
    """Whether the kernel can run here, on an input that must end in these sizes."""
    return projection.ends_in(x, last) and x.dtype == dtype and native.dense.runs_native(dtype)


def _multiply(
    x: tf.Tensor, kernel: tf.Tensor, bias: Any, name: str = "", transposes: bool = False
) -> tf.Tensor:
    return native.dense.on(x.dtype)(
        x, kernel, bias, where=passes.rows_of(x), activation=name, transpose_kernel=transposes
    )


def _project(layer: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
    x, product = given["inputs"], Projection.of(layer, layer._kernel.shape)
    # With LoRA or mixed precision, reading a kernel is a pass over all of it.
    matrix = passes.once(layer, lambda: product.matrix(layer.kernel))
    if not _fits(x, matrix.dtype, product.inner):
        return stock(**given)
    bias, name = product.bias(layer, x.dtype), projection.activation_name(layer.activation)
    rows = _multiply(product.rows(x), matrix, bias, name, product.is_transposed)
    result = projection.reshape_last(rows, 1, product.outer)
    return result if name or layer.activation is None else layer.activation(result)


def _reversed(layer: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
    """The head of a language model. A tied table is read as it lies, with no transpose."""
    x = given["inputs"]
    if passes.current.value and not given.get("reverse"):
        # A layer around this one may have turned Keras's own cast off.
        table = passes.once(
            (layer, "embeddings"), lambda: tf.cast(layer.embeddings, layer.compute_dtype)
        )
        return keras.ops.take(table, tf.cast(x, tf.int32), axis=0)
    if given.get("reverse") is not True or not isinstance(x, tf.Tensor):
        return stock(**given)

    def read() -> tf.Tensor:
        stored = layer.embeddings if layer.tie_weights else layer.reverse_embeddings
        stored = tf.convert_to_tensor(stored)
        return tf.cast(stored, layer.reverse_dtype or stored.dtype)

    table, x = passes.once(layer, read), tf.cast(x, layer.reverse_dtype or x.dtype)
    if not _fits(x, table.dtype, [layer.output_dim]):
        return stock(**given)
    logits, cap = _multiply(x, table, None, "", layer.tie_weights), layer.logit_soft_cap
    return logits if cap is None else tf.tanh(logits / cap) * cap


def _each_step(layer: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
    """One product for all steps. Keras's own result has no logits behind it."""
    inner, x = layer.layer, given["inputs"]
    # Each step has one axis less. Keras's functions work on the last, but a layer may name another.
    is_known = str(getattr(inner.activation, "__module__", "")).startswith("keras.src.activations")
    has_steps = isinstance(x, tf.Tensor) and (x.shape.rank or 0) >= 3
    if not (is_known and has_steps and _patches.has(inner, "call")):
        return stock(**given)
    return tf.identity(inner.call(x))


def _distributes_dense(layer: keras.Layer) -> type | None:
    base = keras.layers.TimeDistributed
    return base if isinstance(layer, base) and isinstance(layer.layer, keras.layers.Dense) else None


def _objects(layer: keras.Layer) -> str | None:
    if not projection.letters_of(layer):
        return f"{layer.equation} is not one product, and one bias, for each token"
    return None


def _trials(base: Any) -> Iterator[Trial]:
    def call(layer: keras.Layer) -> Any:
        return layer(sequences())

    if base is keras.layers.Dense:
        yield base(3, "gelu", dtype="float32"), call
    elif base is keras.layers.EinsumDense:
        yield base("btd,ndh->btnh", (None, 2, 3), "relu", "h", dtype="float32"), call
    elif base is keras.layers.TimeDistributed:
        yield base(keras.layers.Dense(3, "softmax", dtype="float32"), dtype="float32"), call
    else:
        for ties in False, True:
            table = base(3, WIDTH, tie_weights=ties, logit_soft_cap=2.0, dtype="float32")
            yield table, lambda layer: layer(sequences(), reverse=True)


def _kind(base: type, call: _patches.Override, is_optional: bool = False) -> Kind:
    """A layer may be quantized at any time."""
    overrides = {"call": call, "quantized_call": quantized.call}
    return Kind(
        "dense", instance_of(base), overrides, _trials, _objects, quantized.RELIED_ON, is_optional
    )


KINDS = [
    _kind(keras.layers.Dense, _project),
    _kind(keras.layers.EinsumDense, _project),
    Kind("dense", _distributes_dense, {"call": _each_step}, _trials, is_optional=True),
    Kind(
        "helper",
        instance_of(keras.layers.Embedding),
        {"quantized_call": quantized.call},
        lambda _: (),
        relies_on=quantized.RELIED_ON,
    ),
    _kind(keras.layers.ReversibleEmbedding, _reversed, is_optional=True),
]
