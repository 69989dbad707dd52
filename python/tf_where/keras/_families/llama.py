"""Llama, and the families that differ from it only in a window."""

import keras

from tf_where.keras._families.attention import by_method
from tf_where.keras._families.blocks import causal
from tf_where.keras._families.record import Family


def mistral_window(block: keras.Layer) -> int | None:
    """How many keys a query sees, by the block's mask."""
    window: int | None = block.sliding_window
    return window


def qwen_window(layer: keras.Layer) -> int | None:
    """How many keys a query sees, if the attention's window is turned on."""
    return layer.sliding_window_size if layer.use_sliding_window_attention else None


def qwen3_window(layer: keras.Layer) -> int | None:
    """How many keys a query sees, if the attention has a window."""
    return layer.sliding_window_size or None


LLAMA = Family("LlamaCausalLM", causal("LlamaTransformerDecoder"), by_method("LlamaAttention"))
MISTRAL = Family(
    "MistralCausalLM",
    causal("MistralTransformerDecoder", window=mistral_window),
    by_method("CachedMistralAttention", repeats=lambda layer: layer._num_key_value_groups),
)
QWEN = Family(
    "QwenCausalLM",
    causal("QwenTransformerDecoder"),
    by_method("QwenAttention", window=qwen_window),
)
QWEN3 = Family(
    "Qwen3CausalLM",
    causal("Qwen3TransformerDecoder"),
    by_method("Qwen3Attention", window=qwen3_window),
)
