"""How a task of keras-hub gets from tokens to logits. A family overrides what differs."""

from typing import TYPE_CHECKING, Any

import keras
import tensorflow as tf

if TYPE_CHECKING:
    from tf_where.keras._generation.decoding import DecoderPass

# Keys and values; or cosines and sines.
Pair = tuple[tf.Tensor, tf.Tensor]


class Decoder:
    """Llama's way. The tokens of all rows come as one sequence, `[1, N]`."""

    # Of the names of the inputs that generation continues.
    prefix = ""
    # The task's method that takes keras-hub's cache, its name for the ids, and its prefix for that.
    with_cache = "call_with_cache", "token_ids", ""
    # What each block attends to, in the order of its calls.
    attends_to: tuple[str, ...] = ("cache",)
    # Whether the prompt's pass takes the padding mask, and no step rewrites a given token's keys.
    keeps_prompt = False

    def __init__(self, task: keras.Model) -> None:
        self.task, self.backbone = task, task.backbone

    @property
    def blocks(self) -> list[keras.Layer]:
        """The layers that have a cache."""
        return list(self.backbone.transformer_layers)

    @property
    def prompt_differs(self) -> bool:
        """Whether keras-hub computes other values for a token in the prompt than in a step."""
        return False

    def hidden(self, ids: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        """The last hidden states."""
        x = self.embed(ids, positions)
        for block in self.blocks:
            x = block(x)
        return self.norm(x)

    def embed(self, ids: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        """The input of the first block."""
        return self.backbone.token_embedding(ids)

    def norm(self, x: tf.Tensor) -> tf.Tensor:
        """What follows the last block."""
        return self.backbone.layer_norm(x)

    def logits(self, hidden: tf.Tensor) -> tf.Tensor:
        """The head."""
        return self.backbone.token_embedding(hidden, reverse=True)

    def angles(self, rotary: keras.Layer, x: tf.Tensor, current: "DecoderPass") -> Pair:
        """The cosines and sines by which a rotary embedding turns `x`."""
        cos, sin = rotary._compute_cos_sin_embedding(x, 0, current.positions)
        return cos, sin

    def bias(self, block: keras.Layer, current: "DecoderPass") -> tf.Tensor | None:
        """What a block adds to its scores `[batch, heads, T, slots]` for the positions."""
        return None

    def extras(self, inputs: dict[str, Any]) -> dict[str, Any] | None:
        """Further entries of the result, or None if these inputs need keras-hub's own code."""
        return {}

    def end_tokens(self, tokenizer: Any) -> list[int]:
        """What `generate` stops at by default."""
        names = "end_token_id", "end_token2_id"
        return [getattr(tokenizer, each) for each in names if hasattr(tokenizer, each)]

    def encode(self, ids: tf.Tensor, mask: tf.Tensor) -> list[Pair]:
        """For each block, the keys and values of the encoder's states."""
        return []


class Translator(Decoder):
    """A decoder whose blocks also attend to an encoder.

    A pass has the keys and values for that. So each block gets its own input in the place of the
    encoder's states, and a graph drops the projections of it.
    """

    prefix = "decoder_"
    with_cache = "call_decoder_with_cache", "decoder_token_ids", "self_attention_"
    attends_to = "cache", "encoder"

    @property
    def blocks(self) -> list[keras.Layer]:
        return list(self.backbone.decoder_transformer_layers)
