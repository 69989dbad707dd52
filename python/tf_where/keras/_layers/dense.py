"""The layers that multiply each token by a kernel."""

import functools
import math
import string
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from tf_where._padding import steps
from tf_where._rows import native
from tf_where.keras import _patches
from tf_where.keras._generation import passes
from tf_where.keras._layers.kind import WIDTH, Kind, Trial, instance_of, sequences
from tf_where.keras._patches import Method

# Not the sigmoid: Keras's losses want the logits before it.
_ACTIVATIONS = {getattr(keras.activations, name): name for name in ("relu", "gelu", "silu", "tanh")}


def _activation_name(activation: Any) -> str:
    """As the kernel knows it, or empty."""
    name = getattr(activation, "__name__", "")
    if name == "gelu_approximate" and activation.__module__.startswith("keras_hub."):
        return name
    return next((each for function, each in _ACTIVATIONS.items() if function is activation), "")


def _fits(x: Any, dtype: tf.DType, last: Any) -> bool:
    """Whether the kernel can run here, on an input that must end in these sizes."""
    if not isinstance(x, tf.Tensor) or x.dtype != dtype or (x.shape.rank or 0) <= len(last):
        return False
    return bool(x.shape[-len(last) :] == last and native.dense.runs_native(dtype))


def _multiply(
    x: tf.Tensor, kernel: tf.Tensor, bias: Any, name: str = "", transposes: bool = False
) -> tf.Tensor:
    bias = None if bias is None else tf.cast(bias, x.dtype)
    return native.dense.on(x.dtype)(
        x, kernel, bias, where=passes.rows_of(x), activation=name, transpose_kernel=transposes
    )


def _dense(layer: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
    # With LoRA or mixed precision, reading a kernel is a pass over all of it.
    x, kernel = given["inputs"], passes.once(layer, lambda: tf.convert_to_tensor(layer.kernel))
    if not _fits(x, kernel.dtype, kernel.shape[:1]):
        return stock(**given)
    name = _activation_name(layer.activation)
    result = _multiply(x, kernel, layer.bias, name)
    return result if name or layer.activation is None else layer.activation(result)


@functools.cache
def _parse(equation: str, bias_axes: str | None) -> tuple[str, str, str] | None:
    """The letters of the kernel, of the input's last axes, and of those that take their place."""
    inputs, kernel, result = equation.replace("->", ",").split(",")
    summed = "".join(each for each in inputs if each in kernel)
    rows, added = inputs.removesuffix(summed), result[len(inputs) - len(summed) :]
    is_product = result == rows + added and sorted(kernel) == sorted(set(summed + added))
    is_plain = set(kernel) <= set(string.ascii_letters) and not set(summed) & set(result)
    fits = is_product and is_plain and rows and summed and added
    return (kernel, summed, added) if fits and set(bias_axes or "") <= set(added) else None


def reshape_last(x: tf.Tensor, count: int, sizes: list[int]) -> tf.Tensor:
    """With these sizes in place of its last `count` axes."""
    if x.shape[-count:] == sizes:
        return x
    leading = x.shape[:-count]
    if passes.current.value and leading.as_list() == [1, None]:  # A constant saves three ops.
        return tf.reshape(x, [1, -1, *sizes])
    known = leading.as_list() if leading.is_fully_defined() else tf.shape(x)[:-count]
    result = tf.reshape(x, tf.concat([known, sizes], 0))
    result.set_shape(leading.concatenate(sizes))
    return result


def _einsum(layer: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
    x, shape = given["inputs"], layer._kernel.shape
    letters, summed, added = _parse(layer.equation, layer.bias_axes) or ("", "", "")
    inner, outer = ([shape[letters.index(c)] for c in each] for each in (summed, added))
    depth, units, transposes = math.prod(inner), math.prod(outer), letters == added + summed

    def flat_kernel() -> tf.Tensor:
        kernel = tf.convert_to_tensor(layer.kernel)
        if not transposes and letters != summed + added:
            kernel = tf.transpose(kernel, [letters.index(each) for each in summed + added])
        return tf.reshape(kernel, [units, depth] if transposes else [depth, units])

    def flat_bias() -> tf.Tensor:
        bias = layer.bias
        return tf.reshape(bias if bias.shape == outer else tf.broadcast_to(bias, outer), [units])

    matrix = passes.once(layer, flat_kernel)
    if not _fits(x, matrix.dtype, inner):
        return stock(**given)
    bias = None if layer.bias is None else passes.once((layer, "bias"), flat_bias)
    name = _activation_name(layer.activation)
    rows = _multiply(reshape_last(x, len(inner), [depth]), matrix, bias, name, transposes)
    result = reshape_last(rows, 1, outer)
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


def _quantized(layer: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
    """Keras's own product, which is marked so that it can run on the valid tokens alone."""
    args = given.pop("args", ())
    x = args[0] if args else given["inputs"]
    is_lookup = isinstance(layer, keras.layers.Embedding) and given.get("reverse") is not True
    # In float8, a layer keeps the greatest input of all.
    if is_lookup or layer.quantization_mode == "float8" or not tf.is_symbolic_tensor(x):
        return stock(*args, **given)
    letters = _parse(layer.equation, layer.bias_axes) if hasattr(layer, "equation") else None
    # The layer without its activation, which need not keep the tokens apart.
    bare, options = object.__new__(type(layer)), {k: v for k, v in given.items() if k != "inputs"}
    vars(bare).update(vars(layer), activation=None)
    casts = _patches.scope("autocast_scope")

    def product(rows: tf.Tensor) -> tf.Tensor:
        with keras.src.backend.common.AutocastScope(casts and casts.dtype):
            return type(layer).quantized_call(bare, rows, **options)

    result, activation = product(x), getattr(layer, "activation", None)
    count = (x.shape.rank or 0) - (len(letters[1]) if letters else 1)
    steps.mark_as_rowwise(result, [x], count, product)
    return result if activation is None else activation(result)


def is_quantized(layer: keras.Layer) -> bool:
    """Whether the layer runs its `quantized_call`."""
    return getattr(layer, "quantization_mode", None) is not None


QUANTIZED = "it is quantized, so its product is Keras's own. Only float weights reach the kernel"


def _objects(layer: keras.Layer) -> str | None:
    if hasattr(layer, "equation") and not _parse(layer.equation, layer.bias_axes):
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
    overrides = {"call": call, "quantized_call": _quantized}
    modes = "_int8_call", "_int4_call", "_gptq_call", "_awq_call"
    return Kind("dense", instance_of(base), overrides, _trials, _objects, modes, is_optional)


KINDS = [
    _kind(keras.layers.Dense, _dense),
    _kind(keras.layers.EinsumDense, _einsum),
    Kind("dense", _distributes_dense, {"call": _each_step}, _trials, is_optional=True),
    _kind(keras.layers.ReversibleEmbedding, _reversed, is_optional=True),
]
