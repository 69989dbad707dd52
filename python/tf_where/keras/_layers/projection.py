"""What the product of a `Dense` or an `EinsumDense` is, whatever type its weights have."""

import functools
import math
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tf_where.keras._generation import passes
from tf_where.keras._layers import gates

# Not the sigmoid: Keras's losses want the logits before it.
_ACTIVATIONS = {getattr(keras.activations, name): name for name in ("relu", "gelu", "silu", "tanh")}


def activation_name(activation: Any) -> str:
    """As the kernel knows it, or empty."""
    name = getattr(activation, "__name__", "")
    if name == "gelu_approximate" and activation.__module__.startswith("keras_hub."):
        return name
    return next((each for function, each in _ACTIVATIONS.items() if function is activation), "")


def ends_in(x: Any, last: list[int]) -> bool:
    """Whether `x` is a tensor of rows, each with these sizes."""
    is_rows = isinstance(x, tf.Tensor) and (x.shape.rank or 0) > len(last)
    return is_rows and bool(x.shape[-len(last) :] == last)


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


@functools.cache
def _parse(equation: str, bias_axes: str | None) -> tuple[str, str, str] | None:
    inputs, kernel, result = equation.replace("->", ",").split(",")
    summed = "".join(each for each in inputs if each in kernel)
    rows, added = inputs.removesuffix(summed), result[len(inputs) - len(summed) :]
    is_product = result == rows + added and sorted(kernel) == sorted(set(summed + added))
    is_plain = set(kernel) <= set(string.ascii_letters) and not set(summed) & set(result)
    fits = is_product and is_plain and rows and summed and added
    return (kernel, summed, added) if fits and set(bias_axes or "") <= set(added) else None


def letters_of(layer: keras.Layer) -> tuple[str, str, str] | None:
    """The first three fields of a `Projection`. None if the layer is not one product."""
    return _parse(getattr(layer, "equation", "...d,du->...u"), getattr(layer, "bias_axes", None))


class Projection(NamedTuple):
    """One matrix product for each token.

    Attributes:
        letters: Those of the kernel.
        summed: Those of the input's last axes.
        added: Those of the axes that take their place.
        inner: The sizes of `summed`.
        outer: The sizes of `added`.
    """

    letters: str
    summed: str
    added: str
    inner: list[int]
    outer: list[int]

    @classmethod
    def of(cls, layer: keras.Layer, shape: Sequence[int]) -> "Projection":
        """That of a layer that has one, and a kernel of this shape."""
        letters, summed, added = letters_of(layer) or ("", "", "")
        inner, outer = ([shape[letters.index(c)] for c in each] for each in (summed, added))
        return cls(letters, summed, added, inner, outer)

    @property
    def depth(self) -> int:
        """How many values each sum has."""
        return math.prod(self.inner)

    @property
    def units(self) -> int:
        """How many sums each token has."""
        return math.prod(self.outer)

    @property
    def is_transposed(self) -> bool:
        """Whether the kernel lies as `[units, depth]`."""
        return self.letters == self.added + self.summed

    def matrix(self, kernel: Any) -> tf.Tensor:
        """The kernel as `[depth, units]`, unless it `is_transposed`."""
        kernel, order = tf.convert_to_tensor(kernel), self.summed + self.added
        if not self.is_transposed and self.letters != order:
            kernel = tf.transpose(kernel, [self.letters.index(each) for each in order])
        sides = [self.depth, self.units][:: -1 if self.is_transposed else 1]
        return kernel if kernel.shape.rank == 2 else tf.reshape(kernel, sides)

    def bias(self, layer: keras.Layer, dtype: tf.DType) -> tf.Tensor | None:
        """The layer's, as `[units]`."""

        def flat() -> tf.Tensor:
            bias = tf.cast(layer.bias, dtype)
            bias = bias if bias.shape == self.outer else tf.broadcast_to(bias, self.outer)
            return bias if len(self.outer) == 1 else tf.reshape(bias, [self.units])

        return None if layer.bias is None else passes.once((layer, "bias"), flat)

    def rows(self, x: tf.Tensor) -> tf.Tensor:
        """An input as `[..., depth]`."""
        x = gates.with_fewer_ops(x) if passes.current.value else x
        return reshape_last(x, len(self.inner), [self.depth])
