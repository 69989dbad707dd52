"""Phi3, whose rotary embedding may have a second set of frequencies for long sequences."""

from typing import Any

import keras
import tensorflow as tf

from tf_where.keras import _patches
from tf_where.keras._families.attention import by_method
from tf_where.keras._families.blocks import causal
from tf_where.keras._families.decoder import Decoder, Pair
from tf_where.keras._families.record import Family
from tf_where.keras._generation.decoding import DecoderPass
from tf_where.keras._layers.kind import from_hub

_has_two_sets = from_hub("Phi3SuScaledRotaryEmbedding")


class _Phi3(Decoder):
    @property
    def prompt_differs(self) -> bool:
        return any(map(_has_two_sets, _patches.layers_of(self.backbone)))

    def angles(self, rotary: keras.Layer, x: tf.Tensor, current: DecoderPass) -> Pair:
        """keras-hub chooses the set by `max_length` in the prompt, and then by the position."""
        if not _has_two_sets(rotary):
            return super().angles(rotary, x, current)
        limit, positions = rotary.pretraining_sequence_length, current.positions
        is_long = tf.where(current.is_prompt, current.length, positions + 1) > limit
        # Beside `positions`, the start index does nothing but choose the set.
        long, short = (
            rotary._compute_cos_sin_embedding(x, start, positions)
            for start in (limit, -tf.size(positions))
        )
        cos, sin = (tf.where(is_long[:, None, None], *x) for x in zip(long, short, strict=True))
        return cos, sin

    def end_tokens(self, tokenizer: Any) -> list[int]:
        end_of_turn = tokenizer.token_to_id("<|end|>")
        return [tokenizer.end_token_id, *([end_of_turn] if end_of_turn else [])]


PHI3 = Family("Phi3CausalLM", causal("Phi3Decoder"), by_method("Phi3Attention"), _Phi3)
