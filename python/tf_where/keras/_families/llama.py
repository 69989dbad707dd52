"""Llama, and the families that differ from it only in a window or in their experts."""

import keras

from tf_where.keras._families.attention import by_method
from tf_where.keras._families.blocks import causal, decoder_trials
from tf_where.keras._families.record import Family

_EXPERTS = {
    "num_experts": 3,
    "top_k": 2,
    "moe_intermediate_dim": 4,
    "shared_expert_intermediate_dim": 4,
    "norm_top_k_prob": True,
    "decoder_sparse_step": 1,
}
# On TensorFlow, keras-hub's Qwen MoE cannot build the mask of a window.
_NO_WINDOW = {"use_sliding_window_attention": False}


def _mistral_window(block: keras.Layer) -> int | None:
    window: int | None = block.sliding_window
    return window


def _qwen_window(layer: keras.Layer) -> int | None:
    return layer.sliding_window_size if layer.use_sliding_window_attention else None


def _qwen3_window(layer: keras.Layer) -> int | None:
    return layer.sliding_window_size or None


LLAMA = Family("LlamaCausalLM", causal("LlamaTransformerDecoder"), by_method("LlamaAttention"))
MISTRAL = Family(
    "MistralCausalLM",
    causal("MistralTransformerDecoder", window=_mistral_window),
    by_method("CachedMistralAttention", repeats=lambda layer: layer._num_key_value_groups),
)
MIXTRAL = Family(
    "MixtralCausalLM",
    causal("MixtralTransformerDecoder", window=_mistral_window, trials=decoder_trials(_EXPERTS)),
    by_method("CachedMixtralAttention"),
    settings=_EXPERTS,
)
QWEN = Family(
    "QwenCausalLM",
    causal("QwenTransformerDecoder"),
    by_method("QwenAttention", window=_qwen_window),
)
QWEN_MOE = Family(
    "QwenMoeCausalLM",
    causal("QwenMoeTransformerDecoder", trials=decoder_trials(_EXPERTS | _NO_WINDOW)),
    by_method("QwenMoeAttention", window=_qwen_window, settings=_NO_WINDOW),
    settings=_EXPERTS | _NO_WINDOW,
)
QWEN3 = Family(
    "Qwen3CausalLM",
    causal("Qwen3TransformerDecoder"),
    by_method("Qwen3Attention", window=_qwen3_window),
)
QWEN3_MOE = Family(
    "Qwen3MoeCausalLM",
    causal("Qwen3MoeTransformerDecoder", trials=decoder_trials(_EXPERTS)),
    by_method("Qwen3MoeAttention", window=_qwen3_window),
    settings=_EXPERTS,
)
