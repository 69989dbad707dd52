"""Stands in for the `[batch, T, S]` mask that Keras would build for an attention layer."""

import dataclasses
import functools

import tensorflow as tf


@dataclasses.dataclass(frozen=True)
class Masks:
    """All of these must allow a pair.

    Attributes:
        parts: Bools of rank 4, by the name of the layer's argument that each came from.
        is_causal: As in `dot_product_attention`.
        window: Its `local_window_size`.
    """

    parts: dict[str, tf.Tensor]
    is_causal: bool = False
    window: int | None = None

    def product(self, query: tf.Tensor, key: tf.Tensor) -> tf.Tensor | None:
        """The one mask that Keras's own attention takes."""
        parts = list(self.parts.values())
        if self.is_causal or self.window is not None:
            ahead = (tf.range(tf.shape(key)[1]) - tf.range(tf.shape(query)[1])[:, None])[None, None]
            parts += [ahead <= 0] if self.is_causal else []
            parts += [tf.abs(ahead) <= self.window] if self.window is not None else []
        return functools.reduce(tf.logical_and, parts) if parts else None


def oriented(name: str, tokens: tf.Tensor) -> tf.Tensor:
    """A `[batch, length]` mask, along the queries or the keys."""
    tokens = tf.expand_dims(tf.cast(tokens, tf.bool), 1)
    return tf.expand_dims(tokens, 3 if name == "query_mask" else 2)


def with_heads(mask: tf.Tensor) -> tf.Tensor:
    """An `attention_mask` of rank 2 to 4, as Keras lines it up."""
    while mask.shape.rank < 4:
        mask = tf.expand_dims(mask, -3)
    return mask
