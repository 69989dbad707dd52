"""Mixtral and the Qwens that have experts."""

import keras
import tensorflow as tf

from tf_where.keras._families import llama
from tf_where.keras._families.attention import by_method
from tf_where.keras._families.blocks import causal, decoder_trials
from tf_where.keras._families.mixtures import DOWN, GATE, in_float32, joined, sparse_block
from tf_where.keras._families.record import Family
from tf_where.keras._layers import experts
from tf_where.keras._layers.experts import Product

_SMALL = experts.SMALL | {"decoder_sparse_step": 1}
# On TensorFlow, keras-hub's Qwen MoE cannot build the mask of a window.
_NO_WINDOW = {"use_sliding_window_attention": False}


def _mixtral(bank: keras.Layer, product: Product, x: tf.Tensor) -> tf.Tensor:
    gate = in_float32(bank.activation, product(x, GATE))
    return product(product(x, "_expert_feedforward_intermediate_dense") * gate, DOWN)


_qwen = joined(lambda bank, gate: bank.activation(gate))

MIXTRAL = Family(
    "MixtralCausalLM",
    causal("MixtralTransformerDecoder", window=llama.mistral_window, trials=decoder_trials(_SMALL)),
    by_method("CachedMixtralAttention"),
    experts=sparse_block(
        "MixtralSparseMoeBlock",
        _mixtral,
        coefficient=lambda layer: layer.router_aux_loss_coef,
        jitter=lambda layer: layer.router_jitter_noise,
    ),
    settings=_SMALL,
)
QWEN_MOE = Family(
    "QwenMoeCausalLM",
    causal("QwenMoeTransformerDecoder", trials=decoder_trials(_SMALL | _NO_WINDOW)),
    by_method("QwenMoeAttention", window=llama.qwen_window, settings=_NO_WINDOW),
    experts=sparse_block(
        "QwenSparseMoeBlock",
        _qwen,
        normalizes=lambda layer: layer.norm_top_k_prob,
        shared=lambda own, x: (
            own.shared_expert_dense(x) * tf.sigmoid(own.shared_expert_gate_dense(x))
        ),
    ),
    settings=_SMALL | _NO_WINDOW,
)
QWEN3_MOE = Family(
    "Qwen3MoeCausalLM",
    causal("Qwen3MoeTransformerDecoder", trials=decoder_trials(_SMALL)),
    by_method("Qwen3MoeAttention", window=llama.qwen3_window),
    experts=sparse_block("Qwen3SparseMoeBlock", _qwen, normalizes=lambda x: x.norm_top_k_prob),
    settings=_SMALL,
)
# Most of its blocks have a recurrence in place of attention.
QWEN3_5_MOE = Family(
    "Qwen3_5MoeCausalLM",
    decoder=None,
    experts=sparse_block(
        "Qwen3_5MoeSparseMoeBlock",
        joined(lambda _, gate: in_float32(keras.ops.silu, gate)),
        router=lambda layer: layer._router_gate,
        shared=lambda layer, x: layer.shared_expert(x) * tf.sigmoid(layer._shared_expert_gate(x)),
    ),
)
