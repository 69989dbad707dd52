"""A dense layer with a quantized kernel, on stock ops. Names are those of the native op."""

from typing import NamedTuple

import tensorflow as tf

from tf_where._core import _shapes
from tf_where._rows import stock

# The greatest magnitude of a rounded input.
LEVELS = 127


class Kernel(NamedTuple):
    """A weight is `(code - zero) * scale`, or with no groups `code / scale`.

    Attributes:
        codes: A matrix of int8 or uint8.
        scales: float32. With groups it has the shape of the codes, and the groups along the
            `group_axis`. Without, it has one element for each index of the other axis.
        zeros: Of the dtype of the codes, and the shape of the scales.
        groups: float32: the group of each index along the `group_axis`.
    """

    codes: tf.Tensor
    scales: tf.Tensor
    zeros: tf.Tensor | None = None
    groups: tf.Tensor | None = None


class Layout(NamedTuple):
    """The attrs that say how a kernel is stored, and how inputs meet it.

    Attributes:
        units: The last size of the result.
        transpose_kernel: Whether the codes are `[units, depth]`.
        packed_axis: Along this axis a byte holds two codes. -1 for none.
        group_axis: Along this axis codes share a scale.
        rounds_inputs: Whether each row is scaled to `LEVELS` and rounded.
        epsilon: It is added to a row's greatest magnitude for that.
        straight_through: Whether the gradient ignores the rounding, and leaves out the scales.
    """

    units: int
    transpose_kernel: bool = False
    packed_axis: int = -1
    group_axis: int = 0
    rounds_inputs: bool = False
    epsilon: float = 0.0
    straight_through: bool = True


def greatest(inputs: tf.Tensor, layout: Layout) -> tf.Tensor:
    """For each row, the magnitude that rounding turns into `LEVELS`."""
    return tf.reduce_max(tf.abs(inputs), -1, keepdims=True) + layout.epsilon


def _weights(kernel: Kernel, layout: Layout, depth: int) -> tf.Tensor:
    codes, axis = kernel.codes, layout.packed_axis
    if axis >= 0:
        sides = [depth, layout.units][:: -1 if layout.transpose_kernel else 1]
        four = tf.constant(4, codes.dtype)
        halves = tf.bitwise.right_shift([tf.bitwise.left_shift(codes, four), codes], four)
        places = tf.range(sides[axis])
        joined = tf.concat(tf.unstack(halves), axis)
        codes = tf.gather(joined, places % 2 * _shapes.dim(codes, axis) + places // 2, axis=axis)
    codes, axis = tf.cast(codes, tf.float32), layout.group_axis
    if kernel.groups is None:
        return codes / tf.expand_dims(tf.reshape(kernel.scales, [-1]), axis)
    zeros, scales = (
        tf.gather(tf.cast(each, tf.float32), tf.cast(kernel.groups, tf.int32), axis=axis)
        for each in (kernel.zeros, kernel.scales)
    )
    return (codes - zeros) * scales


def dense(
    inputs: tf.Tensor,
    kernel: Kernel,
    layout: Layout,
    bias: tf.Tensor | None = None,
    *,
    where: tf.Tensor | None = None,
    activation: str = "",
) -> tf.Tensor:
    """It makes the whole kernel in floats, so it serves only what the native op cannot do."""
    if layout.straight_through:
        kernel = kernel._replace(scales=tf.stop_gradient(kernel.scales))
    if layout.rounds_inputs:
        scale = LEVELS / greatest(inputs, layout)
        levels = tf.clip_by_value(tf.round(inputs * scale), -LEVELS, LEVELS)
        rounded = tf.stop_gradient(levels) / scale
        inputs = inputs + tf.stop_gradient(rounded - inputs) if layout.straight_through else rounded
    weights = tf.cast(_weights(kernel, layout, _shapes.dim(inputs, -1)), inputs.dtype)
    transposes = layout.transpose_kernel
    return stock.dense(
        inputs, weights, bias, where=where, activation=activation, transpose_kernel=transposes
    )
