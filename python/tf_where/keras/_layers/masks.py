"""The parts of an attention mask, which the kernel takes in place of their `[batch, T, S]` product.

Keras always gets that product, with a note of its parts. Code that changes the mask makes a new
tensor with no note. If nothing but the kernel's call reads it, a graph never computes it.
"""

import dataclasses
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_where._attention import api
from tf_where._attention.problem import Problem
from tf_where._padding import attention, modes
from tf_where._padding.blind import Blind
from tf_where.keras import _patches
from tf_where.keras._generation import passes

_NOTE = "_tf_where_masks"


@dataclasses.dataclass(frozen=True)
class Masks:
    """All of these must allow a pair.

    Attributes:
        parts: Bools of rank 4.
        is_causal: As in `dot_product_attention`.
        window: Its `local_window_size`.
    """

    parts: tuple[tf.Tensor, ...] = ()
    is_causal: bool = False
    window: int | None = None

    def within(self, window: int) -> "Masks":
        """With one more limit on the distance."""
        own = window if self.window is None else self.window
        return dataclasses.replace(self, window=min(own, window))

    def noted_on(self, product: tf.Tensor) -> tf.Tensor:
        """A copy of the mask that allows just what these parts do, with a note for `noted`."""
        tensor = tf.identity(product)
        setattr(tensor, _NOTE, self)
        return tensor


def noted(mask: Any) -> Masks | None:
    """The parts, if the mask comes from `noted_on`."""
    return getattr(mask, _NOTE, None)


def with_heads(mask: tf.Tensor) -> tf.Tensor:
    """An `attention_mask` of rank 2 to 4, as Keras lines it up."""
    while mask.shape.rank < 4:
        mask = tf.expand_dims(mask, -3)
    return mask


def to_masks(mask: Any, is_for_softmax: bool = True) -> Masks | None:
    """From a mask as a layer takes it. None if Keras would make something else of it.

    Its `Softmax` layer reads numbers above a half as true, and its other code all but zero.
    """
    if mask is None:
        return Masks()
    if found := noted(mask):
        return found
    mask = keras.ops.convert_to_tensor(mask)
    if mask.shape.rank not in (2, 3, 4):
        return None
    if mask.dtype != tf.bool:
        mask = mask > tf.cast(0.5, mask.dtype) if is_for_softmax else tf.cast(mask, tf.bool)
    return Masks((with_heads(mask),))


def _is_plain(part: Any) -> bool:
    """Whether the kernel may take the place of an attention's softmax or dropout layer."""
    kind = type(part)
    if kind not in (keras.layers.Softmax, keras.layers.Dropout) or part.activity_regularizer:
        return False
    is_usual = getattr(part, "noise_shape", None) is None
    is_usual &= np.ravel(getattr(part, "axis", -1)).tolist() in ([-1], [3])
    return is_usual and not _patches.own_method(part, kind, "call")


def replaces_attention(dtype: tf.DType = tf.float32) -> bool:
    """Whether attention goes through `attend` here. On stock ops that pays only for packed rows."""
    return api.runs_native(dtype) or bool(modes.in_bins.value and dtype.is_floating)


def can_attend(layer: keras.Layer, inputs: list[Any], dropout: Any, training: Any) -> bool:
    """Whether the kernel can take an attention's query, key and value, here and now."""
    if not all(isinstance(each, tf.Tensor) and each.shape.rank == 4 for each in inputs):
        return False
    parts = dropout, getattr(layer, "_softmax", getattr(layer, "softmax", None))
    if not all(_is_plain(each) for each in parts if each is not None):
        return False
    is_known = isinstance(training, bool | None)
    if dropout is not None and (not is_known or (training and np.float32(dropout.rate) >= 1)):
        return False
    return len({each.dtype for each in inputs}) == 1 and replaces_attention(inputs[0].dtype)


def _before_repeat(x: tf.Tensor, group: int) -> tf.Tensor:
    """The keys or values that a graph has repeated for each head of a group, if it shows them."""
    source = x
    while group > 1 and tf.is_symbolic_tensor(source):
        if source.op.type not in ("Reshape", "Tile", "ExpandDims", "Identity"):
            break
        source = source.op.inputs[0]
        if source.shape.rank == 4 and source.shape[2:] == [x.shape[2] // group, x.shape[3]]:
            return source
    return x


def attend(
    inputs: list[tf.Tensor],
    masks: Masks,
    scale: float,
    *,
    dropout: keras.layers.Dropout | None = None,
    bias: tf.Tensor | None = None,
    soft_cap: float | None = None,
    repeats: int = 1,
    blind: Blind = Blind.ZEROS,
) -> tf.Tensor:
    """Attention on the kernel, for inputs that `can_attend`.

    Args:
        inputs: The query, the key and the value.
        masks: What each query sees.
        scale: Of the dot products.
        dropout: The layer whose rate and seed apply to the weights, in training.
        bias: Of rank 4.
        soft_cap: As in `dot_product_attention`.
        repeats: How often the layer has just repeated each head of the keys and values.
        blind: What a query gets that sees nothing.
    """
    query, *pair = inputs
    sources = [_before_repeat(each, repeats) for each in pair]
    key, value = sources if sources[0].shape[2] == sources[1].shape[2] else pair
    if (current := passes.current.value) and repeats > 1 and key is pair[0]:
        key, value = (each[:, :, ::repeats] for each in pair)
    rate = 0.0 if dropout is None else float(np.float32(dropout.rate))
    seeds = dropout.seed_generator.next() if dropout and rate else [0, 0]
    window = -1 if masks.window is None else masks.window
    problem = Problem(
        query,
        key,
        value,
        scale=tf.constant(float(scale), tf.float64),
        seeds=tf.reshape(tf.cast(seeds, tf.int64), [1, 2]),
        bias=[] if bias is None else [tf.cast(bias, query.dtype)],
        masks=list(masks.parts),
        segment_ids=[],
        offsets=[],
        left=window,
        right=0 if masks.is_causal else window,
        dropout_rate=rate,
        soft_cap=float(np.float32(soft_cap or 0)),
    )
    return (current.attend if current else attention.attend)(problem, blind)
