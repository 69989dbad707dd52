"""The experts of Gemma 4, whose block calls the router and the bank apart, on flattened tokens."""

import sys
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from tf_where.keras._families.mixtures import in_float32
from tf_where.keras._layers import experts
from tf_where.keras._layers.experts import Choice, Product
from tf_where.keras._layers.kind import Trial, sequences, tiny
from tf_where.keras._patches import Method

# The attribute by which the router's true result tells its `Choice`. A changed result has none.
_NOTE = "_tf_where_choice"


def _choose(router: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
    if not experts.fits(router, x := given["x"]):
        return stock(**given)
    normed = router.rms_norm(tf.identity(x))
    normed *= tf.cast(router._scalar_root_size, normed.dtype)
    logits = router.proj(normed * tf.cast(router.per_dim_scale, normed.dtype))
    best = Choice.best(
        in_float32(tf.nn.softmax, tf.cast(logits, x.dtype)), router.num_experts_per_token
    )
    total = tf.maximum(tf.reduce_sum(best.weights, -1, True), tf.cast(1e-9, x.dtype))
    choice = best._replace(weights=best.weights / total)
    result = choice.spread(router.num_experts)
    setattr(result, _NOTE, choice)
    return result


def _formula(bank: keras.Layer, product: Product, x: tf.Tensor) -> tf.Tensor:
    gate = in_float32(lambda each: keras.activations.gelu(each, True), product(x, "gate_proj"))
    return product(gate * product(x, "up_proj"), "down_proj")


def _mix(bank: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
    flat, choice = given["x"], getattr(given["dispatch_weights"], _NOTE, None)
    if choice is None or not experts.fits(bank, flat[None]):
        return stock(**given)
    x = tf.reshape(flat, [*keras.ops.shape(choice.routes)[:2], bank.hidden_dim])
    scales = tf.gather(experts.weight(bank, "per_expert_scale", x.dtype), choice.routes)
    result = experts.mixture(bank, _formula, x, choice._replace(weights=choice.weights * scales))
    return tf.reshape(result, [-1, bank.hidden_dim])


def _trials(base: Any) -> Iterator[Trial]:
    """Either class is tried together with the other."""
    module = sys.modules[base.__module__]
    pair = keras.Layer(dtype="float32")
    pair.router = tiny(module.Gemma4Router, **experts.SMALL)
    pair.bank = tiny(module.Gemma4MoEBlock, **experts.SMALL)
    x = sequences()
    yield pair, lambda own: own.bank(tf.reshape(x, [-1, x.shape[2]]), own.router(x))


ROUTER = experts.kind("Gemma4Router", _choose, role="helper", trials=_trials)
BANK = experts.kind("Gemma4MoEBlock", _mix, trials=_trials)
