"""Gives keras-hub's rotary embedding the positions of a decoder's pass."""

from typing import Any

import keras
import tensorflow as tf

from tf_where.keras._generation import decoding
from tf_where.keras._generation.cache_write import Turn
from tf_where.keras._generation.passes import NotOnTheKernelError
from tf_where.keras._layers.kind import Kind, from_hub
from tf_where.keras._patches import Method


def _turn(layer: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
    """keras-hub's values from a fifth of its ops, with the angles once for all blocks."""
    if (current := decoding.current()) is None:
        return stock(**given)
    x = given["inputs"]
    if (layer.sequence_axis, layer.feature_axis) != (1, -1):
        raise NotOnTheKernelError

    def angles() -> tuple[tf.Tensor, tf.Tensor]:
        cos, sin = current.decoder.angles(layer, x, current)
        first, second = tf.split(sin, 2, -1)
        return cos, tf.concat([-first, second], -1)

    settings = repr((type(layer), layer.get_config() | {"name": ""}))
    key = settings, x.shape.rank, x.shape[-1], current.is_turning_query
    cos, sin = current.share(key, angles)
    current.is_turning_query = False
    return Turn(x, cos, sin).result()


# The trial of generation covers it.
ROTARY = Kind(
    "helper",
    from_hub("RotaryEmbedding"),
    {"call": _turn},
    lambda _: (),
    relies_on=("_apply_rotary_pos_emb",),
)
