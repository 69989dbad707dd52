"""What takes the place of a quantized layer's `quantized_call`."""

import contextlib
import functools
from typing import Any

import keras
import tensorflow as tf

from tf_where._padding import steps
from tf_where._rows import quantized
from tf_where.keras import _patches
from tf_where.keras._layers import codes, projection, quantized_products, quantized_trial
from tf_where.keras._layers.codes import Stored, UnknownLayoutError
from tf_where.keras._patches import Method

# The methods that decide the values, in one version of Keras or another.
RELIED_ON = "_int8_call", "_int4_call", "_gptq_call", "_awq_call", "_quantization_geometry"


def _copy(layer: keras.Layer, **changes: Any) -> keras.Layer:
    """A shallow one, for Keras's own code to run on."""
    copy = object.__new__(type(layer))
    vars(copy).update(vars(layer), **changes)
    return copy


def _checked(layer: keras.Layer, dtype: tf.DType) -> tuple[Stored, tf.DType]:
    """The weights, and the dtype of the result for inputs of `dtype`.

    Raises:
        UnknownLayoutError: If Keras's own product must run.
    """
    dtypes = dtype, layer.compute_dtype, getattr(layer, "reverse_dtype", None) or dtype
    if not all(quantized.dense.runs_native(tf.as_dtype(each)) for each in dtypes):
        raise UnknownLayoutError("the kernels do not run on a GPU, in portable() or in float64")
    try:
        stored = quantized_products.stored_of(layer)
    except AttributeError as error:
        raise UnknownLayoutError(f"Keras {keras.__version__} has changed inside") from error
    return stored, quantized_trial.result_dtype(layer, stored, dtype)


def objection(layer: keras.Layer) -> str | None:
    """Why a quantized layer keeps Keras's own product here, or None. Also None for any other."""
    if not (isinstance(layer, quantized_trial.CLASSES) and layer.quantization_mode and layer.built):
        return None
    try:
        is_mixed = layer.compute_dtype != layer.variable_dtype
        with _patches.Casts(is_mixed, layer.compute_dtype).again():
            _checked(layer, tf.as_dtype(layer.compute_dtype))
    except UnknownLayoutError as error:
        return f"it is quantized, and its product is Keras's own: {error}"
    return None


def _by_token(function: Method, x: tf.Tensor, axes: int) -> tf.Tensor:
    """A function of the last `axes` of `x`, marked so that it can run on the valid tokens alone."""
    casts = _patches.Casts.now()

    def run(rows: tf.Tensor) -> tf.Tensor:
        with casts.again():
            return function(rows)

    result = run(x)
    steps.mark_as_rowwise(result, [x], (x.shape.rank or 0) - axes, run)
    return result


def _by_keras(layer: keras.Layer, x: tf.Tensor, options: dict[str, Any]) -> tf.Tensor:
    """Keras's own product, and then the activation, which need not keep the tokens apart."""
    bare, activation = _copy(layer, activation=None), getattr(layer, "activation", None)
    _, summed, _ = projection.letters_of(layer) or ("", "", "")
    result = _by_token(
        functools.partial(type(layer).quantized_call, bare, **options), x, len(summed)
    )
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
        if not (unpacks_all and is_lookup):
            return stock(*args, **given)
        return _by_token(functools.partial(_look_up, layer), x, 0)
    with contextlib.suppress(UnknownLayoutError):
        stored, dtype = _checked(layer, x.dtype)
        if projection.ends_in(x, quantized_products.input_sizes(layer)):
            return quantized_products.run(layer, stored, x, dtype)
    if not (tf.is_symbolic_tensor(x) and codes.keeps_tokens_apart(layer)):
        return stock(*args, **given)
    return _by_keras(layer, x, {k: v for k, v in given.items() if k != "inputs"})
