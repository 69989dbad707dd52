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
from tf_where.keras import _passes, _patches
from tf_where.keras._kind import WIDTH, Kind, Trial, instance_of, sequences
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
    where = current.where if (current := _passes.current()) else None
    return native.dense.on(x.dtype)(
        x, kernel, bias, where=where, activation=name, transpose_kernel=transposes
    )


def _weight(layer: keras.Layer, name: str) -> tf.Tensor:
    """With LoRA or mixed precision, reading it is a pass over all of it."""
    return _passes.once((layer, name), lambda: tf.convert_to_tensor(getattr(layer, name)))


def _dense(layer: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
    x, kernel = given["inputs"], _weight(layer, "kernel")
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


def _reshape_last(x: tf.Tensor, count: int, sizes: list[int]) -> tf.Tensor:
    if x.shape[-count:] == sizes:
        return x
    leading = x.shape[:-count]
    known = leading.as_list() if leading.is_fully_defined() else tf.shape(x)[:-count]
    result = tf.reshape(x, tf.concat([known, sizes], 0))
    result.set_shape(leading.concatenate(sizes))
    return result


def _einsum(layer: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
    x, kernel = given["inputs"], _weight(layer, "kernel")
    letters, summed, added = _parse(layer.equation, layer.bias_axes) or ("", "", "")
    inner, outer = ([kernel.shape[letters.index(c)] for c in each] for each in (summed, added))
    if not _fits(x, kernel.dtype, inner):
        return stock(**given)
    depth, units, transposes = math.prod(inner), math.prod(outer), letters == added + summed

    def flat_weights() -> tuple[tf.Tensor, tf.Tensor | None]:
        matrix, bias = kernel, layer.bias
        if not transposes and letters != summed + added:
            matrix = tf.transpose(kernel, [letters.index(each) for each in summed + added])
        if bias is not None:
            bias = tf.reshape(
                bias if bias.shape == outer else tf.broadcast_to(bias, outer), [units]
            )
        return tf.reshape(matrix, [units, depth] if transposes else [depth, units]), bias

    name, (matrix, bias) = _activation_name(layer.activation), _passes.once(layer, flat_weights)
    rows = _multiply(_reshape_last(x, len(inner), [depth]), matrix, bias, name, transposes)
    result = _reshape_last(rows, 1, outer)
    return result if name or layer.activation is None else layer.activation(result)


def _reversed(layer: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
    """The head of a language model. A tied table is read as it lies, with no transpose."""
    x = given["inputs"]
    if _passes.current() and not given.get("reverse"):
        # A layer around this one may have turned Keras's own cast off.
        table = _passes.once(
            (layer, "embeddings"), lambda: tf.cast(layer.embeddings, layer.compute_dtype)
        )
        return keras.ops.take(table, tf.cast(x, tf.int32), axis=0)
    if given.get("reverse") is not True or not isinstance(x, tf.Tensor):
        return stock(**given)
    stored = _weight(layer, "embeddings" if layer.tie_weights else "reverse_embeddings")
    table = _passes.once(layer, lambda: tf.cast(stored, layer.reverse_dtype or stored.dtype))
    x = tf.cast(x, layer.reverse_dtype or x.dtype)
    if not _fits(x, table.dtype, [layer.output_dim]):
        return stock(**given)
    logits, cap = _multiply(x, table, None, "", layer.tie_weights), layer.logit_soft_cap
    return logits if cap is None else tf.tanh(logits / cap) * cap


def _each_step(layer: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
    """One product for all steps. Keras's own result has no logits behind it."""
    inner, x = layer.layer, given["inputs"]
    is_plain = _patches.has(inner, "call") and inner.activation.__module__.startswith("keras.")
    if not is_plain or not isinstance(x, tf.Tensor) or (x.shape.rank or 0) < 3:
        return stock(**given)
    # Each step has one axis less, which only a softmax over the last cannot tell.
    return tf.identity(inner.call(x))


def _distributes_dense(layer: keras.Layer) -> type | None:
    base = keras.layers.TimeDistributed
    return base if isinstance(layer, base) and isinstance(layer.layer, keras.layers.Dense) else None


def _quantized(layer: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
    """Keras's own product, which is marked so that it can run on the valid tokens alone."""
    args = given.pop("args", ())
    x, result = args[0] if args else given["inputs"], stock(*args, **given)
    letters = _parse(layer.equation, layer.bias_axes) if hasattr(layer, "equation") else None
    count = len(letters[1]) if letters else 1

    def again(rows: tf.Tensor) -> tf.Tensor:
        with keras.src.backend.common.AutocastScope(layer.compute_dtype):
            return stock(rows)

    if isinstance(x, tf.Tensor) and layer.activation.__module__.startswith("keras."):
        steps.mark_as_rowwise(result, x, (x.shape.rank or 0) - count, again)
    return result


def is_quantized(layer: keras.Layer) -> bool:
    """Whether the layer runs its `quantized_call`."""
    return getattr(layer, "quantization_mode", None) is not None


def _keeps_no_statistics(layer: keras.Layer) -> type | None:
    """A quantized layer. One in float8 is left out, as it keeps the greatest input of all."""
    if not is_quantized(layer) or layer.quantization_mode == "float8":
        return None
    if einsum := instance_of(keras.layers.EinsumDense)(layer):
        return einsum if _parse(layer.equation, layer.bias_axes) else None
    return instance_of(keras.layers.Dense)(layer)


def _plain(base: type) -> Any:
    return lambda layer: None if _keeps_no_statistics(layer) else instance_of(base)(layer)


QUANTIZED = "it is quantized, so its product is Keras's own. Only float weights reach the kernel"


def _objects(layer: keras.Layer) -> str | None:
    if is_quantized(layer):
        return QUANTIZED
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


KINDS = [
    Kind("dense", _plain(keras.layers.Dense), {"call": _dense}, _trials, _objects),
    Kind("dense", _plain(keras.layers.EinsumDense), {"call": _einsum}, _trials, _objects),
    Kind("dense", _keeps_no_statistics, {"quantized_call": _quantized}, lambda _: ()),
    Kind("dense", _distributes_dense, {"call": _each_step}, _trials, is_optional=True),
    Kind(
        "dense",
        instance_of(keras.layers.ReversibleEmbedding),
        {"call": _reversed},
        _trials,
        _objects,
        is_optional=True,
    ),
]
