"""Notes the parts of the causal masks that keras-hub's decoder blocks build."""

import dataclasses
import importlib
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from tf_where.keras._families.hub_attention import SMALL
from tf_where.keras._layers import masks as _masks
from tf_where.keras._layers.kind import TOKENS, Kind, Trial, from_hub, sequences, tiny
from tf_where.keras._patches import Method


def _is_causal_alone(block: keras.Layer, given: dict[str, Any]) -> bool:
    """With a cache the diagonal moves, and Gemma 3 opens the mask for images."""
    caches = [each for name, each in given.items() if "cache" in name and each is not None]
    is_open = given.get("vision_mask") is not None or given.get("use_causal_mask", True) is not True
    is_open = is_open or getattr(block, "use_bidirectional_attention", False)
    return not is_open and all(isinstance(each, int) and each == 0 for each in caches)


def _collect_masks(block: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
    product = stock(**given)
    if not _masks.replaces_attention() or not _is_causal_alone(block, given):
        return product
    if "hidden_states" in given:  # T5 has merged its masks before.
        masks = _masks.to_masks(given["attention_mask"], is_for_softmax=False)
    else:
        utilities = importlib.import_module("keras_hub.src.layers.modeling.transformer_layer_utils")
        merged = utilities.merge_padding_and_attention_mask(
            given.get("decoder_sequence", given.get("x")),
            given.get("decoder_padding_mask", given.get("padding_mask")),
            given.get("decoder_attention_mask"),
        )
        masks = _masks.to_masks(merged)
    if masks is None:
        return product
    if (window := getattr(block, "sliding_window", None)) is not None:
        masks = masks.within(window - 1)
    return dataclasses.replace(masks, is_causal=True).noted_on(product)


def _trials(base: Any) -> Iterator[Trial]:
    tokens, extra = TOKENS.astype(np.int32), {}
    if base.__name__.startswith("T5"):
        extra = {"is_decoder": False, "activation": "relu", "layer_norm_epsilon": 1e-3}
        arguments = {"attention_mask": tokens[:, None], "use_causal_mask": True}
    else:
        arguments = {("" if "Gemma" in base.__name__ else "decoder_") + "padding_mask": tokens}

    def call(layer: keras.Layer) -> Any:
        return keras.tree.flatten(layer(sequences(), **arguments))[0]

    # Keras's attention, inside `TransformerDecoder`, has another path for no dropout.
    for dropout in (0.0, 0.1) if base.__name__ == "TransformerDecoder" else (0.1,):
        yield tiny(base, **SMALL | {"dropout": dropout}, **extra), call


_BLOCKS = {
    "_compute_self_attention_mask": from_hub(
        "TransformerDecoder",
        "LlamaTransformerDecoder",
        "MistralTransformerDecoder",
        "Phi3Decoder",
        "QwenTransformerDecoder",
        "Qwen3TransformerDecoder",
        "GPTNeoXDecoder",
        "T5TransformerLayer",
    ),
    "_compute_attention_mask": from_hub(
        "GemmaDecoderBlock", "Gemma3DecoderBlock", "BloomDecoder", "FalconTransformerDecoder"
    ),
}
KINDS = [
    Kind("helper", matches, {name: _collect_masks}, _trials, relies_on=("call",), is_optional=True)
    for name, matches in _BLOCKS.items()
]
