"""SmolLM3, which has a rotary embedding of its own."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from tf_where.keras._families.attention import by_method
from tf_where.keras._families.blocks import causal, decoder_trials
from tf_where.keras._families.decoder import Decoder
from tf_where.keras._families.record import Family
from tf_where.keras._generation import decoding
from tf_where.keras._layers.kind import WIDTH, Kind, Trial, from_hub
from tf_where.keras._patches import Method

_SETTINGS = {
    "hidden_size": WIDTH,
    "intermediate_size": WIDTH,
    "attention_bias": True,
    "attention_dropout": 0.0,
    "mlp_bias": True,
    "rope_layer_enabled_list": [True],
    "layer_types": ["attention"],
    "layer_idx": 0,
    "layer_norm_epsilon": 1e-3,
    "max_position_embeddings": 8,
    "rope_theta": 10.0,
    "partial_rotary_factor": 1.0,
}


def _angles(layer: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
    """The layer adds its start index to 0, 1, 2 and so on. So each token gets a start index."""
    if (current := decoding.current()) is None:
        return stock(**given)
    return stock(given["x"], current.positions - tf.range(tf.size(current.positions)))


_ATTENTION = by_method("SmolLM3Attention", settings=_SETTINGS)


def _trials(base: Any) -> Iterator[Trial]:
    """The attention cannot build itself in a call."""
    for layer, call in _ATTENTION.trials(base):
        layer.build([(None, None, WIDTH)])
        yield layer, call


class _SmolLm3(Decoder):
    def norm(self, x: tf.Tensor) -> tf.Tensor:
        return self.backbone.norm(x)


SMOLLM3 = Family(
    "SmolLM3CausalLM",
    causal("SmolLM3DecoderLayer", trials=decoder_trials(_SETTINGS)),
    dataclasses.replace(_ATTENTION, trials=_trials),
    _SmolLm3,
    Kind("helper", from_hub("SmolLM3RotaryEmbedding"), {"call": _angles}, lambda _: ()),
    settings=_SETTINGS,
)
