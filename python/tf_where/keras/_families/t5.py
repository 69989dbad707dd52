"""T5, whose blocks hand on the sum of a mask and a bias for the distance."""

from typing import Any

import keras
import tensorflow as tf

from tf_where._padding.blind import Blind
from tf_where.keras import _patches
from tf_where.keras._families.attention import PAIRS, has_cache, trials
from tf_where.keras._families.blocks import VALID, causal
from tf_where.keras._families.decoder import Pair, Translator
from tf_where.keras._families.record import Family
from tf_where.keras._generation.decoding import DecoderPass
from tf_where.keras._layers import masks as _masks
from tf_where.keras._layers.kind import Kind, from_hub
from tf_where.keras._layers.masks import Masks
from tf_where.keras._layers.projection import reshape_last
from tf_where.keras._patches import Method

# The attribute by which the sum tells its two parts.
_NOTE = "_tf_where_bias"
_SETTINGS = {
    "key_value_dim": 4,
    "use_relative_attention_bias": True,
    "is_decoder": False,
    "activation": "relu",
    "layer_norm_epsilon": 1e-3,
}


def _noted_sum(layer: keras.Layer, mask: Any, queries: Any, keys: Any) -> tf.Tensor:
    """The sum is right without its note. A graph computes it only if something reads it so."""
    masks = _masks.noted(mask)
    if masks is None:
        masks = Masks(() if mask is None else (_masks.with_heads(tf.cast(mask, tf.bool)),))
    bias = layer.compute_bias(queries, keys) if layer.use_relative_attention_bias else None
    shape = [1, layer.num_heads, queries, keys]
    total = tf.zeros(shape, layer.compute_dtype) if bias is None else tf.identity(bias)
    if mask is not None:
        total += (1 - tf.cast(mask[:, None], total.dtype)) * tf.cast(-1e9, total.dtype)
    setattr(total, _NOTE, (bias, masks))
    return total


def _by_head(layer: keras.Layer, x: tf.Tensor) -> tf.Tensor:
    return reshape_last(x, 1, [layer.num_heads, layer.key_value_dim])


def _project(layer: keras.Layer, x: tf.Tensor) -> Pair:
    return _by_head(layer, layer.key_projector(x)), _by_head(layer, layer.value_projector(x))


def _call(layer: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
    x, other, mask = given["hidden_states"], given.get("key_value_states"), given.get("mask")
    other, training = x if other is None else other, given.get("training", False)
    training = _patches.is_training() if training is None else training
    # T5 turns a fraction into a bias.
    is_usual = mask is None or (isinstance(mask, tf.Tensor) and not mask.dtype.is_floating)
    can_attend = _masks.can_attend(layer, [x[None], other[None]], layer.dropout_layer, training)
    if has_cache(given) or not is_usual or not can_attend:
        return stock(**given)
    if (total := given.get("position_bias")) is None:
        total = _noted_sum(layer, mask, keras.ops.shape(x)[1], keras.ops.shape(other)[1])
    bias, masks = getattr(total, _NOTE, (total, Masks()))
    result = _masks.attend(
        [_by_head(layer, layer.query_projector(x)), *_project(layer, other)],
        masks,
        1.0,
        dropout=layer.dropout_layer if training else None,
        bias=bias,
        blind=Blind.ROUNDED,
    )
    return layer.output_projector(reshape_last(result, 2, [layer.inner_dim])), total, None


class _T5(Translator):
    def hidden(self, ids: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        x, bias = self.embed(ids, positions), None
        for block in self.blocks:
            x, bias = block(x, position_bias=bias, encoder_hidden_states=x, use_causal_mask=True)
        return self.backbone.decoder_layer_norm(x)

    def logits(self, hidden: tf.Tensor) -> tf.Tensor:
        return self.task._logits(hidden)

    def bias(self, block: keras.Layer, current: DecoderPass) -> tf.Tensor | None:
        layer, last = self.blocks[0].self_attention, current.length - 1

        def of_slots() -> tf.Tensor:
            """The query at the last position has each distance to one of its keys."""
            table = layer.compute_bias(1, current.length, last)[0, :, 0]
            distances = tf.maximum(current.tokens.positions[..., None] - current.key_positions, 0)
            return tf.transpose(tf.gather(table, last - distances, axis=1), [1, 0, 2, 3])

        return current.share("bias", of_slots) if layer.use_relative_attention_bias else None

    def encode(self, ids: tf.Tensor, mask: tf.Tensor) -> list[Pair]:
        states = self.task.call_encoder(ids, mask)
        return [_project(block.cross_attention, states) for block in self.blocks]


T5 = Family(
    "T5Seq2SeqLM",
    causal(
        "T5TransformerLayer",
        parts=lambda _, given: _masks.to_masks(given["attention_mask"], is_for_softmax=False),
        trials=trials(
            lambda: {"attention_mask": VALID[:, None], "use_causal_mask": True}, _SETTINGS
        ),
    ),
    Kind(
        "attention",
        from_hub("T5MultiHeadAttention"),
        {"call": _call},
        trials(lambda: {"mask": PAIRS}, _SETTINGS),
    ),
    _T5,
    settings=_SETTINGS,
)
