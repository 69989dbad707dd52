"""What takes the place of a quantized layer's `quantized_call`."""

import functools
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_where._padding import steps
from tf_where._rows import quantized
from tf_where.keras import _isolated, _patches
from tf_where.keras._generation import passes
from tf_where.keras._layers import codes, projection
from tf_where.keras._layers.codes import Stored, UnknownLayoutError
from tf_where.keras._layers.kind import WIDTH, sequences
from tf_where.keras._patches import Method

# The methods that decide the values, in one version of Keras or another.
RELIED_ON = "_int8_call", "_int4_call", "_gptq_call", "_awq_call", "_quantization_geometry"
_CLASSES = keras.layers.Dense, keras.layers.EinsumDense, keras.layers.ReversibleEmbedding


def _copy(layer: keras.Layer, **changes: Any) -> keras.Layer:
    """A shallow one, for Keras's own code to run on."""
    copy = object.__new__(type(layer))
    vars(copy).update(vars(layer), **changes)
    return copy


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


def _project(layer: keras.Layer, stored: Stored, x: Any) -> tf.Tensor | None:
    product = codes.projection_of(layer)
    if not projection.ends_in(x, layer.compute_dtype, product.inner):
        return None
    rows = product.rows(x)
    if layer.quantization_mode == "awq":
        rows /= tf.cast(layer.awq_scales, x.dtype)
    name = "" if _has_lora(layer) else projection.activation_name(layer.activation)
    rows = _multiply(layer, stored, rows, product.bias(layer, x.dtype), name)
    result = projection.reshape_last(rows, 1, product.outer)
    if _has_lora(layer):
        if hasattr(layer, "equation"):
            narrow = keras.ops.einsum(layer.equation, x, layer.lora_kernel_a)
        else:
            narrow = keras.ops.matmul(x, layer.lora_kernel_a)
        result = _with_lora(layer, result, keras.ops.matmul(narrow, layer.lora_kernel_b))
    return result if name or layer.activation is None else layer.activation(result)


def _logits(layer: keras.Layer, stored: Stored, x: Any) -> tf.Tensor | None:
    dtype = tf.as_dtype((codes.HAS_STRATEGIES and layer.reverse_dtype) or layer.compute_dtype)
    x = tf.cast(x, dtype) if codes.HAS_STRATEGIES else x
    if not projection.ends_in(x, dtype, [layer.output_dim]) or dtype == tf.float64:
        return None
    logits, cap = _multiply(layer, stored, x), layer.logit_soft_cap
    if _has_lora(layer):
        a, b = map(keras.ops.transpose, (layer.lora_embeddings_a, layer.lora_embeddings_b))
        logits = _with_lora(layer, logits, keras.ops.matmul(keras.ops.matmul(x, b), a))
    return logits if cap is None else tf.tanh(logits / cap) * cap


def _run(layer: keras.Layer, stored: Stored, x: Any) -> tf.Tensor | None:
    """None for an input that Keras's own code must get."""
    return (_logits if isinstance(layer, keras.layers.Embedding) else _project)(layer, stored, x)


def _stored(layer: keras.Layer) -> Stored:
    if isinstance(layer, keras.layers.Embedding):
        return codes.of_head(layer)
    stored, product = codes.of_projection(layer), codes.projection_of(layer)
    if _has_lora(layer) and product.letters[-1] != product.added[-1]:
        raise UnknownLayoutError("its LoRA does not end on the last axis of its result")
    return stored


def _compare(base: type, mode: str, is_grouped: bool, has_lora: bool, ties: bool) -> None:
    """Raises an error unless a tiny layer of that kind gets Keras's values from us."""
    sizes = {"int4": "/4" if is_grouped else "/-1", "gptq": "/4/4", "awq": "/4/4"}
    dtype, options = f"{mode}{sizes.get(mode, '')}_from_float32", {}
    if base is keras.layers.ReversibleEmbedding:
        layer, options = base(6, WIDTH, tie_weights=ties, dtype=dtype), {"reverse": True}
    elif base is keras.layers.EinsumDense:
        layer = base("btd,dnh->btnh", (None, 2, 3), bias_axes="nh", dtype=dtype)
    else:
        layer = base(6, dtype=dtype)
    layer.build(sequences().shape)
    vars(layer)[f"is_{mode}_calibrated"] = True
    if has_lora:
        layer.enable_lora(2)
    rng = np.random.default_rng(0)
    for weight in layer.weights:
        low, high = (0, 2) if weight.name == "g_idx" else (1, 127)
        weight.assign(rng.integers(low, high, weight.shape))
    wanted = layer(sequences(), **options)
    found = _run(layer, _stored(layer), sequences())
    assert found is not None
    np.testing.assert_allclose(found, wanted, 0, 1e-4 * np.abs(wanted).max())


@functools.cache
def _trial(base: type, mode: str, *settings: bool) -> str | None:
    name = f"{base.__name__} in {mode}"
    return _isolated.problem(name, lambda: _compare(base, mode, *settings))


def _checked(layer: keras.Layer) -> Stored:
    """Raises `UnknownLayoutError` if Keras's own product must run."""
    if not quantized.dense.runs_native(tf.as_dtype(layer.compute_dtype)):
        raise UnknownLayoutError("the kernels do not run on a GPU, in portable() or in float64")
    base, mode = next(each for each in _CLASSES if isinstance(layer, each)), layer.quantization_mode
    try:
        stored = _stored(layer)
    except AttributeError as error:
        raise UnknownLayoutError(f"Keras {keras.__version__} has changed inside") from error
    has_lora = bool(layer.lora_enabled) and mode not in codes.CALIBRATED
    settings = stored.variables[2] is not None, has_lora, getattr(layer, "tie_weights", False)
    if problem := _trial(base, mode, *settings):
        raise UnknownLayoutError(problem)
    return stored


def objection(layer: keras.Layer) -> str | None:
    """Why a quantized layer keeps Keras's own product here, or None. Also None for any other."""
    if not isinstance(layer, _CLASSES) or layer.quantization_mode is None or not layer.built:
        return None
    try:
        _checked(layer)
    except UnknownLayoutError as error:
        return f"it is quantized, and its product is Keras's own: {error}"
    return None


def _by_keras(layer: keras.Layer, x: tf.Tensor, options: dict[str, Any]) -> tf.Tensor:
    """Keras's own product, which is marked so that it can run on the valid tokens alone."""
    # The activation need not keep the tokens apart.
    bare, casts = _copy(layer, activation=None), _patches.scope("autocast_scope")

    def product(rows: tf.Tensor) -> tf.Tensor:
        with keras.src.backend.common.AutocastScope(casts and casts.dtype):
            return type(layer).quantized_call(bare, rows, **options)

    result, activation = product(x), getattr(layer, "activation", None)
    _, summed, _ = projection.letters_of(layer) or ("", "", "")
    steps.mark_as_rowwise(result, [x], (x.shape.rank or 0) - len(summed), product)
    return result if activation is None else activation(result)


def _look_up(layer: keras.Layer, ids: tf.Tensor) -> tf.Tensor:
    """Keras 3.15 would unpack the whole table of int4. So it gets a table of the wanted rows."""
    flat = tf.reshape(ids if ids.dtype == tf.int64 else tf.cast(ids, tf.int32), [-1])
    names = "_embeddings", "embeddings_scale", "embeddings_zero", "lora_embeddings_a"
    tables = {k: v for k in names if (v := getattr(layer, k, None)) is not None}
    few = _copy(layer, **{k: keras.ops.take(v, flat, axis=0) for k, v in tables.items()})
    rows = keras.layers.Embedding._int4_call(few, tf.range(tf.size(flat)))
    result = tf.reshape(rows, tf.concat([tf.shape(ids), [layer.output_dim]], 0))
    result.set_shape(ids.shape.concatenate([layer.output_dim]))
    return result


def call(layer: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
    """The override, for the classes with a product and for `Embedding`."""
    args = given.pop("args", ())
    x = args[0] if args else given["inputs"]
    if len(args) > 1 or not isinstance(x, tf.Tensor):
        return stock(*args, **given)
    if isinstance(layer, keras.layers.Embedding) and given.get("reverse") is not True:
        unpacks_all = layer.quantization_mode == "int4" and not codes.HAS_STRATEGIES
        is_lookup = given.get("reverse", False) is False
        return _look_up(layer, x) if unpacks_all and is_lookup else stock(*args, **given)
    try:
        stored = _checked(layer)
    except UnknownLayoutError:
        pass
    else:
        if (result := _run(layer, stored, x)) is not None:
            return result
    if not (tf.is_symbolic_tensor(x) and codes.keeps_tokens_apart(layer)):
        return stock(*args, **given)
    return _by_keras(layer, x, {k: v for k, v in given.items() if k != "inputs"})
