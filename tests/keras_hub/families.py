"""A small model of each family that the docs list."""

import inspect

import keras_hub
import numpy as np

from tests.keras.compare import TOKENS, VALID

SETTINGS = {
    "vocabulary_size": 9,
    "num_layers": 2,
    "hidden_dim": 8,
    "intermediate_dim": 16,
    "embedding_dim": 4,
    "num_heads": 2,
    "num_attention_heads": 2,
    "num_query_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 4,
    "max_sequence_length": 8,
    "bucket_size": 4,
    "rotary_percentage": 0.5,
    "sliding_window": 3,
    "sliding_window_size": 3,
    "use_sliding_window_attention": True,
    "attention_logit_soft_cap": 2.0,
    "final_logit_soft_cap": 3.0,
    "image_size": None,
    "num_mels": 4,
    "max_encoder_sequence_length": 10,
    "max_decoder_sequence_length": 8,
    "num_experts": 4,
    "top_k": 2,
    "moe_intermediate_dim": 4,
    "shared_expert_intermediate_dim": 4,
    "attention_bias": True,
    "attention_dropout": 0.0,
    "rope_layer_enabled_list": [True, False],
    "layer_types": ["attention"] * 2,
    "mlp_bias": False,
    "max_position_embeddings": 8,
    "rope_theta": 100.0,
    "partial_rotary_factor": 1.0,
}
# Where a backbone differs from those settings. None leaves one out.
_OWN = {
    "Gemma3": {"embedding_dim": None},
    "Gemma4": {
        "embedding_dim": None,
        "num_experts": None,
        "num_layers": 4,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "num_kv_shared_layers": 2,
        "global_head_dim": 8,
        "global_rope_partial_rotary_factor": 0.5,
        "hidden_size_per_layer_input": 3,
    },
    "QwenMoe": {"use_sliding_window_attention": None},
    "SmolLM3": {"layer_norm_epsilon": 1e-5},
}
# As the docs name each: its classes' prefix, and the task that is tested.
FAMILIES = {
    "BERT": ("Bert", "TextClassifier"),
    "DistilBERT": ("DistilBert", "MaskedLM"),
    "RoBERTa": ("Roberta", "TextClassifier"),
    "ALBERT": ("Albert", "MaskedLM"),
    "DeBERTa": ("DebertaV3", "TextClassifier"),
    "GPT-2": ("GPT2", "CausalLM"),
    "OPT": ("OPT", "CausalLM"),
    "GPT-NeoX": ("GPTNeoX", "CausalLM"),
    "Bloom": ("Bloom", "CausalLM"),
    "Falcon": ("Falcon", "CausalLM"),
    "Llama": ("Llama", "CausalLM"),
    "Mistral": ("Mistral", "CausalLM"),
    "Qwen": ("Qwen", "CausalLM"),
    "Qwen3": ("Qwen3", "CausalLM"),
    "Phi3": ("Phi3", "CausalLM"),
    "Gemma": ("Gemma", "CausalLM"),
    "Gemma 3": ("Gemma3", "CausalLM"),
    "T5": ("T5", "Seq2SeqLM"),
    "BART": ("Bart", "Seq2SeqLM"),
    "Whisper": ("Whisper", None),
}
# Those that only docs/generation.md lists.
GENERATING = {
    "Mixtral": ("Mixtral", "CausalLM"),
    "Qwen MoE": ("QwenMoe", "CausalLM"),
    "Qwen3 MoE": ("Qwen3Moe", "CausalLM"),
    "SmolLM3": ("SmolLM3", "CausalLM"),
    "Gemma 4": ("Gemma4", "CausalLM"),
}
# An encoder's sequences have the decoder's length, but another padding.
_INPUTS = {
    "token_ids": TOKENS,
    "padding_mask": VALID,
    "segment_ids": TOKENS % 2,
    "position_ids": np.tile(np.arange(TOKENS.shape[1]), [len(TOKENS), 1]),
    "mask_positions": np.tile([0, 3], [5, 1]),
    "encoder_token_ids": TOKENS[::-1],
    "encoder_padding_mask": VALID[::-1],
    "encoder_features": np.random.default_rng(0).normal(size=(5, 10, 4)),
    "decoder_token_ids": TOKENS,
    "decoder_padding_mask": VALID,
}


def backbone(prefix, **changes):
    kind = getattr(keras_hub.models, f"{prefix}Backbone")
    names = inspect.signature(kind).parameters
    own = _OWN.get(prefix, {})
    known = {k: v for k, v in (SETTINGS | own).items() if k in names and own.get(k, 0) is not None}
    return kind(**known | changes)


def task(family, **changes):
    prefix, name = (FAMILIES | GENERATING)[family]
    inner = backbone(prefix, **changes)
    if name is None:
        return inner
    options = {"num_classes": 3} if name == "TextClassifier" else {}
    return getattr(keras_hub.models, prefix + name)(backbone=inner, preprocessor=None, **options)


def inputs_of(model):
    return {name: _INPUTS[name].astype(each.dtype) for name, each in model.input.items()}
