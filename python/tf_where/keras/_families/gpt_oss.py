"""GPT-OSS. A learned sink takes part of each softmax, so its attention is not the kernel's."""

import functools
from typing import Any

import keras
import tensorflow as tf

from tf_where.keras._families.attention import PAIRS, trials
from tf_where.keras._families.blocks import causal, decoder_trials
from tf_where.keras._families.record import Family
from tf_where.keras._layers import experts
from tf_where.keras._layers import masks as _masks
from tf_where.keras._layers.attention import ATTEND
from tf_where.keras._layers.experts import Choice, Product
from tf_where.keras._layers.kind import Kind, from_hub
from tf_where.keras._patches import Method


def _formula(bank: keras.Layer, product: Product, x: tf.Tensor) -> tf.Tensor:
    both = product(x, "gate_up_proj", "gate_up_proj_bias")
    gate = keras.ops.clip(both[..., ::2], -1e9, bank.limit)
    up = keras.ops.clip(both[..., 1::2], -bank.limit, bank.limit)
    return product((up + 1) * gate * tf.sigmoid(gate * bank.alpha), "down_proj", "down_proj_bias")


def _route(layer: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
    if not experts.fits(layer.experts, x := given["hidden_states"]):
        return stock(**given)
    best = Choice.best(layer.router.router_dense(tf.identity(x)), layer.router.top_k)
    choice = best._replace(weights=tf.nn.softmax(best.weights))
    return experts.mixture(layer.experts, _formula, x, choice), choice.spread(layer.num_experts)


def _attend(layer: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
    """The same weights, from ops in which a graph shows that hidden keys are not read."""
    masks, start = _masks.noted(given.get("attention_mask")), given.get("start_index", 0)
    if not (masks and masks.is_causal and isinstance(start, int) and start == 0):
        return stock(**given)
    scores = tf.einsum(layer._dot_product_equation, given["query"], given["key"])
    scores *= tf.cast(layer._inv_norm_factor, scores.dtype)
    places = tf.range(tf.shape(given["query"])[1])
    behind = (places[:, None] - places)[None, None]
    band = (behind >= 0) & (behind <= (layer.sliding_window or tf.int32.max))
    visible = functools.reduce(tf.logical_and, masks.parts, band)
    sinks = tf.cast(layer.sinks, tf.float32)[:, None, None]
    scores = tf.where(visible, tf.cast(scores, tf.float32), tf.float32.min)
    top = tf.stop_gradient(tf.maximum(tf.reduce_max(scores, 3, True), sinks))
    terms = tf.where(visible, tf.exp(scores - top), 0.0)
    weights = terms / (tf.reduce_sum(terms, 3, True) + tf.exp(sinks - top))
    return tf.einsum(
        layer._combine_equation, tf.cast(weights, given["value"].dtype), given["value"]
    )


GPT_OSS = Family(
    "GptOssCausalLM",
    causal("GptOssTransformerDecoder", trials=decoder_trials(experts.SMALL)),
    Kind(
        "attention",
        from_hub("GptOssAttention"),
        {ATTEND: _attend},
        trials(lambda: {"attention_mask": PAIRS}, {}),
        relies_on=("call",),
    ),
    decoder=None,
    experts=experts.kind("GptOssSparseMoeBlock", _route),
)
