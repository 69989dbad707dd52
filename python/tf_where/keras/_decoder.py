"""Keeps keras-hub's `TransformerDecoder` from building its causal mask."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tf_where._attention import api as attention
from tf_where.keras import _attention, _patches

_METHOD = "_compute_self_attention_mask"


def is_stock(layer: keras.Layer) -> bool:
    """Whether it is that class, whose mask goes straight to its attention."""
    base = _patches.hub_class(layer, "TransformerDecoder")
    return type(layer) is base and all(_patches.is_stock(layer, n, base) for n in (_METHOD, "call"))


def install(layer: keras.Layer) -> None:
    """For a layer that `is_stock`."""
    _patches.install(layer, _METHOD, _collect_masks)


def _collect_masks(layer: keras.Layer, stock: Callable[..., Any], given: dict[str, Any]) -> Any:
    inner = layer._self_attention_layer
    # With a cache, the diagonal moves, and the mask has few queries anyway.
    has_cache = any(
        given[f"self_attention_cache{each}"] is not None for each in ("", "_update_index")
    )
    is_fused = _attention.is_fused(inner) and attention.runs_native(tf.float32)
    if has_cache or given["use_causal_mask"] is not True or not is_fused:
        return stock(**given)
    masks = _attention.to_masks(inner, stock(**given | {"use_causal_mask": False}), True)
    return masks or stock(**given)
