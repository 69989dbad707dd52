"""GPT-2 and OPT, which have a table of positions, and GPT-NeoX."""

import keras
import tensorflow as tf

from tf_where.keras._families.attention import by_method, nothing
from tf_where.keras._families.blocks import TRANSFORMER_DECODER, causal, decoder_trials
from tf_where.keras._families.decoder import Decoder, Pair
from tf_where.keras._families.record import Family
from tf_where.keras._generation.decoding import DecoderPass

_NEOX = {"rotary_percentage": 0.5}


class _Gpt2(Decoder):
    def embed(self, ids: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        x = self.backbone.token_embedding(ids)
        return x + self.backbone.position_embedding(x, positions=positions)


class _Opt(Decoder):
    def embed(self, ids: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        return self.backbone.embeddings(ids, positions=positions)


class _GptNeoX(Decoder):
    @property
    def prompt_differs(self) -> bool:
        return True

    def angles(self, rotary: keras.Layer, x: tf.Tensor, current: DecoderPass) -> Pair:
        """In a step, keras-hub turns the query as if it stood at position 0."""
        positions = current.positions
        if current.is_turning_query:
            positions = tf.where(current.is_prompt, positions, 0)
        cos, sin = rotary._compute_cos_sin_embedding(x, 0, positions)
        return cos, sin


GPT2 = Family("GPT2CausalLM", TRANSFORMER_DECODER, decoder=_Gpt2)
OPT = Family("OPTCausalLM", TRANSFORMER_DECODER, decoder=_Opt)
GPT_NEOX = Family(
    "GPTNeoXCausalLM",
    causal("GPTNeoXDecoder", trials=decoder_trials(_NEOX)),
    by_method(
        "GPTNeoXAttention",
        repeats=nothing,
        dropout=lambda layer: layer._attn_dropout_layer,
        settings=_NEOX,
    ),
    _GptNeoX,
    settings=_NEOX,
)
