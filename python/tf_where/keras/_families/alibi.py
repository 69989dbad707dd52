"""Bloom and Falcon, which add a multiple of each key's position to its scores."""

from typing import Any

import keras
import tensorflow as tf

from tf_where.keras._families.attention import PAIRS, trials, with_alibi
from tf_where.keras._families.blocks import causal, decoder_trials
from tf_where.keras._families.decoder import Decoder
from tf_where.keras._families.record import Family
from tf_where.keras._generation.decoding import DecoderPass
from tf_where.keras._layers.kind import Kind, from_hub, sequences
from tf_where.keras._patches import Method

_MASK = "_compute_attention_mask"
_FALCON = {"attention_dropout_rate": 0.1}


def _call_bloom(layer: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
    x, dropout = given["hidden_states"], layer._dropout_layer
    dense = [layer._query_dense, layer._key_dense, layer._value_dense, layer._output_dense]

    def bias() -> tf.Tensor:
        return layer._alibi_layer._get_alibi_bias(layer.num_heads, keras.ops.shape(x)[1])

    result = with_alibi(layer, x, given, dense, dropout, bias)
    return stock(**given) if result is None else dropout(result)


class _Bloom(Decoder):
    def embed(self, ids: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        return self.backbone.embeddings_layer_norm(self.backbone.token_embedding(ids))

    def bias(self, block: keras.Layer, current: DecoderPass) -> tf.Tensor:
        layer = block._self_attention_layer
        alibi = layer._alibi_layer

        def of_slots() -> tf.Tensor:
            table = alibi._get_alibi_bias(layer.num_heads, current.length)
            return tf.gather(table, current.key_positions, axis=3)

        return current.share(("bias", layer.num_heads, alibi.alibi_bias_max), of_slots)


def _call_falcon(layer: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
    dense = [layer.query_dense, layer.key_dense, layer.value_dense, layer.output_dense]

    def bias() -> tf.Tensor:
        return given["alibi"] * layer.inv_norm_factor

    result = with_alibi(layer, given["inputs"], given, dense, layer.attention_dropout, bias)
    return stock(**given) if result is None else result


def _falcon_arguments() -> dict[str, Any]:
    return {"attention_mask": PAIRS, "alibi": tf.reshape(sequences()[..., :2], [2, 2, 1, 4])}


class _Falcon(Decoder):
    def norm(self, x: tf.Tensor) -> tf.Tensor:
        return self.backbone.final_layernorm(x)

    def bias(self, block: keras.Layer, current: DecoderPass) -> tf.Tensor:
        heads, scale = block.num_attention_heads, block.attention_layer.inv_norm_factor

        def of_slots() -> tf.Tensor:
            table = block._build_alibi_tensor(heads, tf.ones([1, current.length], tf.int32))
            return tf.gather(table * scale, current.key_positions, axis=3)

        return current.share(("bias", heads, scale), of_slots)


BLOOM = Family(
    "BloomCausalLM",
    causal("BloomDecoder", method=_MASK),
    Kind(
        "attention",
        from_hub("BloomAttention"),
        {"call": _call_bloom},
        trials(lambda: {"attention_mask": PAIRS}, {}),
    ),
    _Bloom,
)
FALCON = Family(
    "FalconCausalLM",
    causal("FalconTransformerDecoder", method=_MASK, trials=decoder_trials(_FALCON)),
    Kind(
        "attention",
        from_hub("FalconAttention"),
        {"call": _call_falcon},
        trials(_falcon_arguments, _FALCON),
    ),
    _Falcon,
)
