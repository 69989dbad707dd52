"""keras-hub's own attention layers, in groups that share their code."""

import math
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_where._core import _tf_private
from tf_where._padding.attention import Blind
from tf_where._padding.zeros import constant
from tf_where.keras import _patches
from tf_where.keras._generation import passes
from tf_where.keras._layers import masks as _masks
from tf_where.keras._layers.attention import ATTEND
from tf_where.keras._layers.dense import reshape_last
from tf_where.keras._layers.kind import TOKENS, WIDTH, Kind, Trial, from_hub, sequences, tiny
from tf_where.keras._layers.masks import Masks
from tf_where.keras._patches import Method

# The settings of a trial. Each class takes those that it has.
SMALL = {
    "hidden_dim": WIDTH,
    "intermediate_dim": WIDTH,
    "head_dim": 4,
    "key_value_dim": 4,
    "num_heads": 2,
    "num_attention_heads": 2,
    "num_query_heads": 2,
    "num_key_value_heads": 1,
    "dropout": 0.1,
    "attention_dropout_rate": 0.1,
    "sliding_window": 2,
    "sliding_window_size": 2,
    "use_sliding_window_attention": True,
    "use_relative_attention_bias": True,
    "logit_soft_cap": 1.0,
    "rotary_percentage": 0.5,
}
# The attribute by which T5's sum of a bias and a mask tells its two parts.
_NOTE = "_tf_where_bias"


def _part(layer: keras.Layer, *names: str) -> Any:
    """The attribute that has one of these names, which differ between families, or None."""
    return next((getattr(layer, each) for each in names if hasattr(layer, each)), None)


def _windowed(layer: keras.Layer, given: dict[str, Any]) -> Masks | None:
    """The masks, with the window that some families add inside their attention."""
    mask, index = given.get("attention_mask"), given.get("cache_update_index")
    has_window = hasattr(layer, "_mask_sliding_window") and _part(
        layer, "use_sliding_window_attention", "sliding_window_size"
    )
    if not has_window or mask is None:
        return _masks.to_masks(mask)
    if parts := _masks.noted(mask):
        return parts.within(layer.sliding_window_size - 1)
    return _masks.to_masks(layer._mask_sliding_window(mask, 0 if index is None else index))


def _attend(layer: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
    """Llama and its kin, GPT-NeoX, and Gemma."""
    is_gemma = "q" in given
    inputs = [given[name] for name in ("qkv" if is_gemma else ("query", "key", "value"))]
    # The others drop elements of the result, later on.
    dropout = _part(layer, "dropout_layer" if is_gemma else "_attn_dropout_layer")
    training = given.get("training")
    training = _patches.is_training() if training is None else training
    can_attend = _masks.can_attend(layer, inputs, dropout, training)
    if not can_attend or not (masks := _windowed(layer, given)):
        return stock(**given)
    if is_gemma:
        has_own_depth = layer.query_head_dim_normalize
        scale = (
            layer.head_dim if has_own_depth else layer.hidden_dim // inputs[0].shape[2]
        ) ** -0.5
    else:
        scale = layer._inv_norm_factor
    groups = None if is_gemma else _part(layer, "num_key_value_groups", "_num_key_value_groups")
    return _masks.attend(
        inputs,
        masks,
        scale,
        dropout=dropout if training else None,
        soft_cap=layer.logit_soft_cap if is_gemma else None,
        repeats=groups or 1,
    )


def _call_gemma(layer: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
    """Gemma asks its mask which queries see nothing. In a graph, the mask's parts answer that."""
    mask: Any = given.get("attention_mask")
    result, masks = stock(**given), _masks.noted(mask)
    if not (masks and tf.is_symbolic_tensor(mask) and masks.is_causal and masks.window is None):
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


def _has_cache(given: dict[str, Any]) -> bool:
    return any(given.get(name) is not None for name in ("cache", "cache_update_index"))


def _call_with_alibi(layer: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
    """Bloom and Falcon, which attend in their `call`."""
    x = given["inputs" if "inputs" in given else "hidden_states"]
    names = "query_dense", "key_dense", "value_dense", "output_dense"
    *projections, output = (_part(layer, each, f"_{each}") for each in names)
    dropout, training = _part(layer, "_dropout_layer", "attention_dropout"), _patches.is_training()
    masks = _masks.to_masks(given.get("attention_mask"))
    if _has_cache(given) or not masks or not _masks.can_attend(layer, [x[None]], dropout, training):
        return stock(**given)
    if is_falcon := "alibi" in given:
        bias = given["alibi"] * layer.inv_norm_factor
    else:
        bias = layer._alibi_layer._get_alibi_bias(layer.num_heads, keras.ops.shape(x)[1])
    result = _masks.attend(
        [each(x) for each in projections],
        masks,
        layer.inv_norm_factor,
        dropout=dropout if training else None,
        bias=bias,
    )
    result = output(reshape_last(result, 2, [layer.num_heads * layer.head_dim]))
    return result if is_falcon else dropout(result)


def _t5_bias(layer: keras.Layer, mask: Any, queries: Any, keys: Any) -> tf.Tensor:
    """The sum that T5 hands from layer to layer, with a note of its parts.

    The sum is right without the note. A graph computes it only if something reads it so.
    """
    masks = _masks.noted(mask)
    if masks is None:
        masks = Masks(() if mask is None else (_masks.with_heads(tf.cast(mask, tf.bool)),))
    bias, step = None, passes.current.value
    if layer.use_relative_attention_bias and isinstance(step, passes.Step):
        keys = step.length + 1
        bias = layer.compute_bias(queries, keys, step.position)
    elif layer.use_relative_attention_bias:
        bias = layer.compute_bias(queries, keys)
    shape = [1, layer.num_heads, queries, keys]
    total = tf.zeros(shape, layer.compute_dtype) if bias is None else tf.identity(bias)
    if mask is not None:
        total += (1 - tf.cast(mask[:, None], total.dtype)) * tf.cast(-1e9, total.dtype)
    setattr(total, _NOTE, (bias, masks))
    return total


def _call_t5(layer: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
    x, other, mask = given["hidden_states"], given.get("key_value_states"), given.get("mask")
    other, training = x if other is None else other, given.get("training", False)
    training = _patches.is_training() if training is None else training
    # T5 turns a fraction into a bias.
    is_usual = mask is None or (isinstance(mask, tf.Tensor) and not mask.dtype.is_floating)
    can_attend = _masks.can_attend(layer, [x[None], other[None]], layer.dropout_layer, training)
    if _has_cache(given) or not is_usual or not can_attend:
        return stock(**given)
    if (total := given.get("position_bias")) is None:
        total = _t5_bias(layer, mask, keras.ops.shape(x)[1], keras.ops.shape(other)[1])
    bias, masks = getattr(total, _NOTE, (total, Masks()))
    inputs = layer.query_projector(x), layer.key_projector(other), layer.value_projector(other)
    result = _masks.attend(
        [reshape_last(each, 1, [layer.num_heads, layer.key_value_dim]) for each in inputs],
        masks,
        1.0,
        dropout=layer.dropout_layer if training else None,
        bias=bias,
        blind=Blind.ROUNDED,
    )
    return layer.output_projector(reshape_last(result, 2, [layer.inner_dim])), total, None


def _trials(base: Any) -> Iterator[Trial]:
    pairs = (TOKENS[:, None] & np.tri(TOKENS.shape[1], dtype=bool)).astype(np.int32)
    arguments: dict[str, Any] = {"attention_mask": pairs}
    if base.__name__.startswith("Falcon"):
        arguments["alibi"] = tf.reshape(sequences()[..., :2], [2, 2, 1, 4])
    elif base.__name__.startswith("T5"):
        arguments = {"mask": pairs}

    def call(layer: keras.Layer) -> Any:
        return keras.tree.flatten(layer(sequences(), **arguments))[0]

    yield tiny(base, **SMALL, is_decoder=False), call


_BY_METHOD = from_hub(
    "LlamaAttention",
    "CachedMistralAttention",
    "CachedMixtralAttention",
    "Phi3Attention",
    "QwenAttention",
    "QwenMoeAttention",
    "Qwen3Attention",
    "Qwen3MoeAttention",
    "GPTNeoXAttention",
)
_GEMMA = from_hub("CachedGemmaAttention", "CachedGemma3Attention")
_BETWEEN = "call", "_masked_softmax", "_mask_sliding_window"
KINDS = [
    Kind("attention", _BY_METHOD, {ATTEND: _attend}, _trials, relies_on=_BETWEEN),
    Kind("attention", _GEMMA, {ATTEND: _attend, "call": _call_gemma}, _trials, relies_on=_BETWEEN),
    Kind(
        "attention",
        from_hub("BloomAttention", "FalconAttention"),
        {"call": _call_with_alibi},
        _trials,
    ),
    Kind("attention", from_hub("T5MultiHeadAttention"), {"call": _call_t5}, _trials),
]
