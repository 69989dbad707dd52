"""Where Keras keeps the kernel of a quantized layer, and in what layout."""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tf_where._rows.quantized_stock import LEVELS, Kernel, Layout
from tf_where.keras._generation import passes
from tf_where.keras._layers.projection import Projection

# Keras 3.16 moved each mode out of the layers, and changed some of what they store and compute.
HAS_STRATEGIES = not hasattr(keras.layers.Dense, "_int8_call")
CALIBRATED = "gptq", "awq"


class UnknownLayoutError(Exception):
    """The kernels cannot read this layer's weights. The message says why."""


class Stored(NamedTuple):
    """A layer's variables, in the order of `Kernel`, and how the op reads them.

    Attributes:
        variables: The last two are None if there are no groups.
        layout: As the op takes it.
        to_matrix: Makes that of the first variable, if it is none.
        heads: Above 1, the codes are so many kernels, each of `layout.units`.
    """

    variables: tuple[Any, Any, Any, Any]
    layout: Layout
    to_matrix: Callable[[Any], tf.Tensor] = tf.convert_to_tensor
    heads: int = 1

    def kernels(self, layer: keras.Layer) -> list[Kernel]:
        """One for each head."""
        codes = passes.once((layer, "codes"), lambda: self.to_matrix(self.variables[0]))

        def read(index: int, dtype: tf.DType) -> Any:
            if (variable := self.variables[index]) is None:
                return None
            return passes.once((layer, index), lambda: tf.cast(variable, dtype))

        whole = Kernel(codes, read(1, tf.float32), read(2, codes.dtype), read(3, tf.float32))
        return [whole] if self.heads == 1 else _by_head(whole, self.heads, self.layout.units)


def _by_head(whole: Kernel, heads: int, units: int) -> list[Kernel]:
    """Keras quantizes a kernel `[heads, depth, units]` as if it were `[depth, heads * units]`.

    So each stored row holds `heads` rows of the real kernels, each with scales of its own.
    """
    assert whole.groups is not None
    scales, zeros = (tf.reshape(each, [-1, units]) for each in (whole.scales, whole.zeros))
    groups = tf.floor(whole.groups)[:, None] * heads + tf.range(heads, dtype=tf.float32)
    codes = tf.unstack(tf.reshape(whole.codes, [heads, -1, units // 2]))
    pairs = zip(codes, tf.unstack(tf.reshape(groups, [heads, -1])), strict=True)
    return [Kernel(own, scales, zeros, own_groups) for own, own_groups in pairs]


def keeps_tokens_apart(layer: keras.Layer) -> bool:
    """Whether it is sure that the layer quantizes each token by itself, if at all."""
    quantizer = getattr(layer, "inputs_quantizer", None)
    if not quantizer:
        return bool(layer.quantization_mode != "float8")  # That keeps the greatest input of all.
    # Only a head leaves the choice of axis to its quantizer.
    is_head = isinstance(layer, keras.layers.Embedding)
    is_known = type(quantizer) is keras.quantizers.AbsMaxQuantizer
    return is_known and (not is_head or quantizer.axis in (None, (-1,)))


def _layout(layer: keras.Layer, units: int, **attrs: Any) -> Layout:
    if layer.quantization_mode not in ("int8", "int4", *CALIBRATED):
        raise UnknownLayoutError(f"the kernels have no {layer.quantization_mode}")
    quantizer = getattr(layer, "inputs_quantizer", None)
    if not quantizer or layer.quantization_mode in CALIBRATED:
        return Layout(units, **attrs)
    is_usual = keeps_tokens_apart(layer) and quantizer.output_dtype == "int8"
    if not is_usual or tuple(quantizer.value_range) != (-LEVELS, LEVELS):
        raise UnknownLayoutError("its activations have a quantizer of their own")
    return Layout(units, rounds_inputs=True, epsilon=float(quantizer.epsilon), **attrs)


def projection_of(layer: keras.Layer) -> Projection:
    """That of a quantized `Dense` or `EinsumDense`."""
    shape = getattr(layer, "original_kernel_shape", None) or getattr(layer, "kernel_shape", None)
    if shape is None and not hasattr(layer, "equation"):
        shape = layer._kernel.shape[0], layer.units
    return Projection.of(layer, shape or layer._kernel.shape)


_SCRAMBLED = "its groups do not run along the axes that it sums"


def _of_calibrated(layer: keras.Layer, product: Projection) -> Stored:
    mode = layer.quantization_mode
    bits = getattr(layer.dtype_policy, "weight_bits", None)
    if not HAS_STRATEGIES and not getattr(layer, f"is_{mode}_calibrated"):
        raise UnknownLayoutError("it is not calibrated yet")
    if bits not in (3, 4, 8):
        raise UnknownLayoutError(f"the kernels have no codes of {bits} bits")
    if HAS_STRATEGIES:  # It stores `[depth, units]`, each in the order of the kernel's axes.
        order = sorted(product.letters, key=lambda each: each in product.added)
        columns, flips = product.units, False
    else:
        order, flips = list(product.letters), True
        columns = getattr(layer, f"{mode}_unpacked_column_size", product.units)
    if "".join(order) != product.summed + product.added or columns != product.units:
        raise UnknownLayoutError(_SCRAMBLED)
    layout = _layout(
        layer,
        product.units,
        transpose_kernel=flips,
        packed_axis=int(not flips) if bits == 4 else -1,
        group_axis=int(flips),
        straight_through=False,
    )
    variables = layer.quantized_kernel, layer.kernel_scale, layer.kernel_zero, layer.g_idx
    return Stored(variables, layout)


def _grouping(layer: keras.Layer, zeros: str) -> tuple[Any, Any]:
    found = getattr(layer, zeros, None)
    return found, None if found is None else layer.g_idx


def of_projection(layer: keras.Layer) -> Stored:
    """That of a `Dense` or an `EinsumDense`.

    Raises:
        UnknownLayoutError: If Keras's own product must run.
    """
    product = projection_of(layer)
    layout = _layout(layer, product.units)
    if layer.quantization_mode in CALIBRATED:
        return _of_calibrated(layer, product)
    variables = layer._kernel, layer.kernel_scale, *_grouping(layer, "kernel_zero")
    if layer.quantization_mode == "int8":
        flips = product.is_transposed
        layout = layout._replace(transpose_kernel=flips, group_axis=int(flips))
        return Stored(variables, layout, product.matrix)
    layout = layout._replace(packed_axis=1)
    if product.letters == product.summed + product.added:
        return Stored(variables, layout)
    has_heads = product.letters == product.added[0] + product.summed + product.added[1:]
    heads, units = product.outer[0], product.units // product.outer[0]
    if has_heads and (heads == 1 or (variables[2] is not None and units % 2 == 0)):
        return Stored(variables, layout._replace(units=units), heads=heads)
    raise UnknownLayoutError(_SCRAMBLED)


def of_head(layer: keras.Layer) -> Stored:
    """That of a `ReversibleEmbedding`, in reverse.

    Raises:
        UnknownLayoutError: If Keras's own product must run.
    """
    depth_axis, name = (1, "embeddings") if layer.tie_weights else (0, "reverse_embeddings")
    layout = _layout(
        layer,
        layer.input_dim,
        transpose_kernel=layer.tie_weights,
        packed_axis=depth_axis if layer.quantization_mode == "int4" else -1,
        group_axis=depth_axis,
        straight_through=False,
    )
    codes = layer._embeddings if layer.tie_weights else layer.reverse_embeddings
    scales = getattr(layer, f"{name}_scale")
    return Stored((codes, scales, *_grouping(layer, f"{name}_zero")), layout)
