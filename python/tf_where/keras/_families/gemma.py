"""Gemma, and the text of Gemma 3 and 4."""

import functools
import math
from typing import Any

import keras
import tensorflow as tf

from tf_where._core import _tf_private
from tf_where._padding.zeros import constant
from tf_where.keras._families import gemma_experts
from tf_where.keras._families.attention import by_method, nothing, trials
from tf_where.keras._families.blocks import VALID, causal, merged
from tf_where.keras._families.decoder import Decoder
from tf_where.keras._families.record import Family
from tf_where.keras._generation import decoding
from tf_where.keras._layers import masks as _masks
from tf_where.keras._layers.masks import Masks
from tf_where.keras._patches import Method

_SETTINGS = {"logit_soft_cap": 1.0, "image_size": None}


def _call(layer: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
    """Gemma asks its mask which queries see nothing. In a graph, the mask's parts answer that."""
    mask: Any = given.get("attention_mask")
    result, masks = stock(**given), _masks.noted(mask)
    is_plain = masks and masks.is_causal and masks.window is None and not decoding.current()
    if not (masks and is_plain and tf.is_symbolic_tensor(mask)):
        return result
    tests = [op for op in mask.consumers() if op.type == "Equal" and constant(op.inputs[1]) == 0]
    is_of_keys = all(each.shape[1:3] == [1, 1] for each in masks.parts)
    for op in [op for test in tests for op in test.outputs[0].consumers() if is_of_keys]:
        if op.type == "All" and constant(op.inputs[1]) in (-1, 2) and op.get_attr("keep_dims"):
            keys = tf.ones(tf.shape(given["x"])[:2], tf.int32)
            keys = math.prod((tf.cast(each[:, 0, 0], tf.int32) for each in masks.parts), start=keys)
            is_blind = tf.equal(tf.cumsum(keys, 1), 0)[..., None]
            _tf_private.reroute(op.outputs[0].consumers(), op.outputs[0], is_blind)
    return result


def _scale(layer: keras.Layer) -> float:
    has_own_depth = layer.query_head_dim_normalize
    depth = layer.head_dim if has_own_depth else layer.hidden_dim // layer.num_query_heads
    return float(depth**-0.5)


def _window(layer: keras.Layer) -> int | None:
    return layer.sliding_window_size if layer.use_sliding_window_attention else None


def _parts(block: keras.Layer, given: dict[str, Any]) -> Masks | None:
    """From Gemma 3 on, a block may open its mask for images, or for all tokens."""
    if given.get("vision_mask") is not None or getattr(block, "use_bidirectional_attention", False):
        return None
    return merged(given["x"], given.get("padding_mask"))


_attention = functools.partial(
    by_method,
    inputs=("q", "k", "v"),
    scale=_scale,
    repeats=nothing,
    window=_window,
    dropout=lambda layer: getattr(layer, "dropout_layer", None),
    soft_cap=lambda layer: layer.logit_soft_cap,
    call=_call,
    settings=_SETTINGS,
)
_block = functools.partial(
    causal,
    method="_compute_attention_mask",
    parts=_parts,
    trials=trials(lambda: {"padding_mask": VALID}, _SETTINGS),
)


def _has_some(media: Any) -> bool:
    """Whether `[batch, count, ...]` holds an image or a sound."""
    return len(getattr(media, "shape", ())) > 1 and media.shape[1] != 0


class _Gemma(Decoder):
    def embed(self, ids: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        x = self.backbone.token_embedding(ids)
        return x * tf.cast(keras.ops.sqrt(self.backbone.hidden_dim), x.dtype)


class _Gemma3(_Gemma):
    keeps_prompt = True

    def extras(self, inputs: dict[str, Any]) -> dict[str, Any] | None:
        is_text = self.backbone.text_only_model or not _has_some(inputs.get("images"))
        return {"images": inputs.get("images")} if is_text else None

    def end_tokens(self, tokenizer: Any) -> list[int]:
        return [tokenizer.end_token_id, tokenizer.token_to_id("<end_of_turn>")]


class _Gemma4(_Gemma):
    keeps_prompt = True

    def hidden(self, ids: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        """A block that shares another's keys gets those of the new tokens, for its own cache."""
        x = self.embed(ids, positions)
        pairs: list[tf.Tensor] = []
        for block, extra in zip(self.blocks, self._block_inputs(ids, x), strict=True):
            shared = pairs[block.kv_shared_layer_index] if block.is_kv_shared_layer else None
            x, pair = block(x, shared_kv=shared, per_layer_input=extra)
            pairs.append(pair)
        return self.norm(x)

    def _block_inputs(self, ids: tf.Tensor, x: tf.Tensor) -> list[tf.Tensor | None]:
        """What each block gets of the tokens themselves."""
        backbone, count = self.backbone, len(self.blocks)
        if (width := backbone.hidden_size_per_layer_input) <= 0:
            return [None] * count
        own = tf.cast(backbone.per_layer_token_embedding(ids), x.dtype) * width**0.5
        projected = backbone.per_layer_model_projection(x) * backbone.hidden_dim**-0.5
        parts = zip(tf.split(projected, count, 2), tf.split(own, count, 2), strict=True)
        return [(backbone.per_layer_projection_norm(a) + b) * 2**-0.5 for a, b in parts]

    def logits(self, hidden: tf.Tensor) -> tf.Tensor:
        logits, cap = super().logits(hidden), self.task.final_logit_cap
        return logits if cap is None else tf.tanh(logits / cap) * cap

    def extras(self, inputs: dict[str, Any]) -> dict[str, Any] | None:
        has_media = any(_has_some(inputs.get(name)) for name in ("pixel_values", "audio_mel"))
        return None if has_media and not self.backbone.text_only_model else {}

    def end_tokens(self, tokenizer: Any) -> list[int]:
        return [tokenizer.end_token_id, tokenizer.token_to_id("<turn|>")]


def _window_of_block(block: keras.Layer) -> int | None:
    is_local = block.use_sliding_window_attention and not block.is_global_attention
    return block.attention.sliding_window_size if is_local else None


GEMMA = Family(
    "GemmaCausalLM", _block("GemmaDecoderBlock"), _attention("CachedGemmaAttention"), _Gemma
)
GEMMA3 = Family(
    "Gemma3CausalLM",
    _block("Gemma3DecoderBlock"),
    _attention("CachedGemma3Attention"),
    _Gemma3,
    settings=_SETTINGS,
)
GEMMA4 = Family(
    "Gemma4CausalLM",
    _block("Gemma4TextDecoderBlock", window=_window_of_block),
    _attention("Gemma4TextAttention", scale=lambda _: 1.0, window=nothing),
    _Gemma4,
    experts=gemma_experts.BANK,
    router=gemma_experts.ROUTER,
    settings=_SETTINGS | {"hidden_size_per_layer_input": 2},
)
