"""Notes the parts of the causal masks that keras-hub's decoder blocks build."""

import dataclasses
import importlib
from collections.abc import Callable, Iterable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_where.keras._families.attention import Getter, nothing, trials
from tf_where.keras._generation import decoding
from tf_where.keras._layers import masks as _masks
from tf_where.keras._layers.kind import TOKENS, Kind, Trial, from_hub
from tf_where.keras._layers.masks import Masks
from tf_where.keras._patches import Method

# The padding mask of a trial.
VALID = TOKENS.astype(np.int32)


def merged(x: tf.Tensor, padding_mask: Any, attention_mask: Any = None) -> Masks | None:
    """What keras-hub makes of a block's masks, with the one that Keras has put on `x`."""
    utilities = importlib.import_module("keras_hub.src.layers.modeling.transformer_layer_utils")
    mask = utilities.merge_padding_and_attention_mask(x, padding_mask, attention_mask)
    return _masks.to_masks(mask)


def decoder_masks(block: keras.Layer, given: dict[str, Any]) -> Masks | None:
    """The `parts` of a block with the arguments of `TransformerDecoder`."""
    if given.get("use_causal_mask", True) is not True:
        return None
    names = "decoder_padding_mask", "decoder_attention_mask"
    return merged(given["decoder_sequence"], *map(given.get, names))


def decoder_trials(*settings: dict[str, Any]) -> Callable[[Any], Iterable[Trial]]:
    """The trials of a block with the arguments of `TransformerDecoder`."""
    return trials(lambda: {"decoder_padding_mask": VALID}, *settings or [{}])


def _starts_at_zero(given: dict[str, Any]) -> bool:
    """With a cache the diagonal moves."""
    caches = [each for name, each in given.items() if "cache" in name and each is not None]
    return all(isinstance(each, int) and each == 0 for each in caches)


def causal(
    name: str,
    *,
    method: str = "_compute_self_attention_mask",
    parts: Callable[[keras.Layer, dict[str, Any]], Masks | None] = decoder_masks,
    window: Getter = nothing,
    trials: Callable[[Any], Iterable[Trial]] | None = None,
) -> Kind:
    """A block with a causal mask. The defaults are Llama's.

    Args:
        name: Of its class.
        method: The one that builds the mask.
        parts: From that method's arguments, what the mask holds besides the causal triangle.
            None if the mask is not causal.
        window: How many keys a query sees, if that method adds such a limit.
        trials: By default, `decoder_trials()`.
    """

    def collect(block: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
        is_usual = _masks.replaces_attention() and _starts_at_zero(given)
        if not is_usual or (masks := parts(block, given)) is None:
            return stock(**given)
        if (size := window(block)) is not None:
            masks = masks.within(size - 1)
        # A pass of generation is thrown away unless each attention reads the note alone.
        product = tf.ones([1, 1, 1], tf.int32) if decoding.current() else stock(**given)
        return dataclasses.replace(masks, is_causal=True).noted_on(product)

    return Kind(
        "helper",
        from_hub(name),
        {method: collect},
        trials or decoder_trials(),
        relies_on=("call",),
        is_optional=True,
    )


# Keras's attention, inside it, has another path for no dropout.
TRANSFORMER_DECODER = causal("TransformerDecoder", trials=decoder_trials({"dropout": 0.0}, {}))
