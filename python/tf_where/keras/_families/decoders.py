"""How each family of keras-hub that `fuse` generates with gets from tokens to logits."""

from typing import Any

import keras
import tensorflow as tf

from tf_where._core import _shapes
from tf_where._core._types import Size
from tf_where.keras._generation.passes import Pair


class Decoder:
    """Llama and its kin. The other families say where they differ."""

    # Of the names of the inputs that generation continues.
    prefix = ""
    # Whether the prompt's pass takes the padding mask, and no step rewrites a given token's keys.
    keeps_prompt = False

    def __init__(self, task: keras.Model) -> None:
        self.task, self.backbone = task, task.backbone

    @property
    def blocks(self) -> list[keras.Layer]:
        """The layers that have a cache."""
        return list(self.backbone.transformer_layers)

    def hidden(self, ids: tf.Tensor, position: Size, **masks: tf.Tensor) -> tf.Tensor:
        """The last hidden states of tokens, the first of which stands at `position`."""
        x = self._embed(ids, position)
        for block in self.blocks:
            x = block(x, **masks)
        return self.backbone.layer_norm(x)

    def logits(self, hidden: tf.Tensor) -> tf.Tensor:
        """The head."""
        return self.backbone.token_embedding(hidden, reverse=True)

    def extras(self, inputs: dict[str, Any]) -> dict[str, Any] | None:
        """Further entries of the result, or None if these inputs need keras-hub's own code."""
        return {}

    def _embed(self, ids: tf.Tensor, position: Size) -> tf.Tensor:
        return self.backbone.token_embedding(ids)


class _Gpt2(Decoder):
    def _embed(self, ids: tf.Tensor, position: Size) -> tf.Tensor:
        x = self.backbone.token_embedding(ids)
        return x + self.backbone.position_embedding(x, start_index=position)


class _Opt(Decoder):
    def _embed(self, ids: tf.Tensor, position: Size) -> tf.Tensor:
        return self.backbone.embeddings(ids, start_index=position)


class _Gemma(Decoder):
    def _embed(self, ids: tf.Tensor, position: Size) -> tf.Tensor:
        x = self.backbone.token_embedding(ids)
        return x * tf.cast(keras.ops.sqrt(self.backbone.hidden_dim), x.dtype)


class _Gemma3(_Gemma):
    keeps_prompt = True

    def extras(self, inputs: dict[str, Any]) -> dict[str, Any] | None:
        images: Any = inputs.get("images")
        has_none = len(getattr(images, "shape", ())) < 2 or images.shape[1] == 0
        is_text = has_none or self.backbone.text_only_model
        return {"images": images} if is_text else None


class Translator(Decoder):
    """A decoder whose blocks also attend to an encoder.

    A pass has the keys and values for that. So each block gets its own input in the place of the
    encoder's states, and a graph drops the projections of it.
    """

    prefix = "decoder_"

    @property
    def blocks(self) -> list[keras.Layer]:
        return list(self.backbone.decoder_transformer_layers)

    def project(self, block: keras.Layer, states: tf.Tensor) -> Pair:
        """What a block's cross-attention reads of the encoder's states."""
        layer = block._cross_attention_layer
        return layer._key_dense(states), layer._value_dense(states)


class _Bart(Translator):
    def hidden(self, ids: tf.Tensor, position: Size, **masks: tf.Tensor) -> tf.Tensor:
        x = self._embed(ids, position)
        x += self.backbone.decoder_position_embedding(x, start_index=position)
        x = self.backbone.decoder_embeddings_layer_norm(x)
        for block in self.blocks:
            x = block(x, x)
        return x


class _T5(Translator):
    def hidden(self, ids: tf.Tensor, position: Size, **masks: tf.Tensor) -> tf.Tensor:
        x, bias = self._embed(ids, position), None
        for block in self.blocks:
            x, bias = block(x, position_bias=bias, encoder_hidden_states=x, use_causal_mask=True)
        return self.backbone.decoder_layer_norm(x)

    def logits(self, hidden: tf.Tensor) -> tf.Tensor:
        return self.task._logits(hidden)

    def project(self, block: keras.Layer, states: tf.Tensor) -> Pair:
        layer = block.cross_attention
        sides = [*_shapes.sides_of(states)[:2], layer.num_heads, layer.key_value_dim]
        key, value = layer.key_projector(states), layer.value_projector(states)
        return _shapes.reshape(key, sides), _shapes.reshape(value, sides)


# By the name of the task's class.
FAMILIES: dict[str, type[Decoder]] = {
    "GPT2CausalLM": _Gpt2,
    "OPTCausalLM": _Opt,
    "LlamaCausalLM": Decoder,
    "MistralCausalLM": Decoder,
    "QwenCausalLM": Decoder,
    "Qwen3CausalLM": Decoder,
    "Phi3CausalLM": Decoder,
    "GemmaCausalLM": _Gemma,
    "Gemma3CausalLM": _Gemma3,
    "BartSeq2SeqLM": _Bart,
    "T5Seq2SeqLM": _T5,
}
