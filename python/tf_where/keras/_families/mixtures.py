"""The layer of experts that Mixtral and the Qwens have, for a family to fill in."""

import importlib
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tf_where.keras import _patches
from tf_where.keras._families.attention import Getter
from tf_where.keras._layers import experts
from tf_where.keras._layers.experts import Choice, Formula, Product
from tf_where.keras._layers.kind import Kind
from tf_where.keras._patches import Method

GATE, DOWN = "_expert_feedforward_gate_dense", "_expert_feedforward_output_dense"


def in_float32(activation: Callable[[tf.Tensor], tf.Tensor], x: tf.Tensor) -> tf.Tensor:
    """An activation, as most families apply it."""
    return tf.cast(activation(tf.cast(x, tf.float32)), x.dtype)


def joined(activate: Callable[[keras.Layer, tf.Tensor], tf.Tensor]) -> Formula:
    """For experts whose gate and way up are the halves of one kernel."""

    def formula(bank: keras.Layer, product: Product, x: tf.Tensor) -> tf.Tensor:
        gate, up = tf.split(product(x, GATE), 2, -1)
        return product(up * activate(bank, gate), DOWN)

    return formula


def _balance(layer: keras.Layer, name: str, logits: tf.Tensor, mask: Any) -> tf.Tensor:
    """keras-hub's own auxiliary loss, in a way that shows a graph that it skips the padding."""
    if isinstance(mask, tf.Tensor) and mask.shape.is_compatible_with(logits.shape[:2]):
        logits = tf.where(tf.cast(mask, tf.bool)[..., None], logits, tf.zeros([], logits.dtype))
    loss = importlib.import_module(str(_patches.hub_class(layer, name).__module__))
    flat = tf.reshape(logits, [-1, layer.num_experts])
    return loss.compute_load_balancing_loss(flat, layer.num_experts, layer.top_k, mask)


def sparse_block(
    name: str,
    formula: Formula,
    *,
    router: Getter = lambda layer: layer._sparse_feedforward_gate_dense,
    normalizes: Getter = lambda _: True,
    coefficient: Getter = lambda layer: layer.router_aux_loss_coefficient,
    shared: Callable[[keras.Layer, tf.Tensor], tf.Tensor] | None = None,
    jitter: Getter = lambda _: 0,
) -> Kind:
    """A layer that picks from a softmax of all its experts, and adds a loss that balances them.

    Args:
        name: Of its class.
        formula: What one expert computes.
        router: The dense layer that scores the experts.
        normalizes: Whether the chosen weights are scaled to add up to 1.
        coefficient: Of the loss.
        shared: What an expert adds that every token goes through.
        jitter: The noise on its input in training, with which the layer runs its own code.
    """

    def call(layer: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
        x, training = given["hidden_states"], given.get("training")
        if not experts.fits(layer.expert_bank, x) or (training and jitter(layer) > 0):
            return stock(**given)
        x = tf.identity(x)  # As in keras-hub, the layers inside get no Keras mask.
        logits = router(layer)(x)
        choice = Choice.best(tf.nn.softmax(logits), layer.top_k)
        choice = choice.normalized() if normalizes(layer) else choice
        result = experts.mixture(layer.expert_bank, formula, x, choice)
        if training:
            balance = _balance(layer, name, logits, given.get("attention_mask"))
            layer.add_loss(coefficient(layer) * balance)
        result = result + shared(layer, x) if shared else result
        return result, tf.reshape(logits, [-1, layer.num_experts])

    return experts.kind(name, call)
