"""Sends each token through the experts that it has chosen, and through no other."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tf_where._core import _checks, _shapes
from tf_where._padding import steps
from tf_where._rows.routed_api import routed_dense
from tf_where.keras import _patches
from tf_where.keras._generation import passes
from tf_where.keras._layers.kind import WIDTH, Kind, Trial, from_hub, sequences, tiny

# The settings of a trial. Each class takes those that it has.
SMALL = {
    "hidden_dim": WIDTH,
    "num_experts": 3,
    "top_k": 2,
    "num_experts_per_token": 2,
    "intermediate_dim": 4,
    "moe_intermediate_dim": 4,
    "expert_intermediate_dim": 4,
    "shared_expert_intermediate_dim": 4,
    "shared_expert_intermediate_size": 4,
    "norm_top_k_prob": True,
}
# Multiplies rows by their experts' parts of a bank's weights: a kernel and perhaps a bias, by name.
Product = Callable[..., tf.Tensor]
# What an expert of a bank makes of a row.
Formula = Callable[[keras.Layer, Product, tf.Tensor], tf.Tensor]


class Choice(NamedTuple):
    """A router's decision, as two tensors of the shape `[batch, length, chosen]`."""

    weights: tf.Tensor
    routes: tf.Tensor

    @classmethod
    def best(cls, scores: tf.Tensor, count: int) -> "Choice":
        """The experts with the greatest scores, weighted by those."""
        return cls(*keras.ops.top_k(scores, count))

    def normalized(self) -> "Choice":
        """With weights that add up to 1."""
        return self._replace(weights=self.weights / tf.reduce_sum(self.weights, -1, True))

    def spread(self, experts: int) -> tf.Tensor:
        """`[tokens, experts]`, as keras-hub hands it on. A graph drops it unless that is read."""
        each = tf.one_hot(self.routes, experts, dtype=self.weights.dtype) * self.weights[..., None]
        return tf.reshape(tf.reduce_sum(each, -2), [-1, experts])


def fits(bank: keras.Layer, x: Any) -> bool:
    """Whether `x` is a batch of sequences that the bank would take as it is."""
    return isinstance(x, tf.Tensor) and x.shape.rank == 3 and x.dtype == bank.compute_dtype


def weight(bank: keras.Layer, name: str, dtype: tf.DType) -> tf.Tensor:
    """With mixed precision, reading a weight is a pass over all of it."""
    return passes.once((bank, name), lambda: tf.cast(getattr(bank, name), dtype))


def mixture(bank: keras.Layer, formula: Formula, x: tf.Tensor, choice: Choice) -> tf.Tensor:
    """The weighted sum of the chosen experts' results. A graph sees it as one step."""
    read = functools.cache(lambda name: weight(bank, name, x.dtype))

    def mix(rows: tf.Tensor, routes: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        def product(inputs: tf.Tensor, kernels: str, biases: str | None = None) -> tf.Tensor:
            return routed_dense(inputs, read(kernels), routes, biases and read(biases))

        with _checks.trusted.of(True):
            results = formula(bank, product, rows[..., None, :])
        return tf.reduce_sum(results * weights[..., None], -2)

    routes = choice.routes
    if (wanted := passes.rows_of(x)) is not None:
        routes = tf.where(_shapes.align_leading(wanted, 3), routes, -1)
    inputs = [x, routes, tf.cast(choice.weights, x.dtype)]
    result = mix(*inputs)
    result.set_shape(x.shape)
    steps.mark_as_rowwise(result, inputs, 2, mix, steps.EXPERTS)
    return result


def _objects(layer: keras.Layer) -> str | None:
    """The layers inside it get other shapes, or are not called at all."""
    for inner in _patches.layers_of(layer):
        code = getattr(inner, "activation", None) or keras.activations.linear
        is_stock = all(_patches.is_library(getattr(x, "__module__", "")) for x in (inner, code))
        if inner is not layer and (not is_stock or _patches.own_method(inner, type(inner), "call")):
            return f"{inner.name} has code of its own, which may count on seeing every expert"
        if inner is not layer and inner.activity_regularizer:
            return f"{inner.name} has an activity_regularizer"
    return None


def _trials(base: Any) -> Iterator[Trial]:
    def call(layer: keras.Layer) -> tf.Tensor:
        results = keras.tree.flatten(layer(sequences(), training=True)) + layer.losses
        return tf.concat([tf.reshape(each, [-1]) for each in results], 0)

    yield tiny(base, **SMALL), call


def kind(name: str, call: _patches.Override, **changes: Any) -> Kind:
    """For the `call` of keras-hub's layer of this name. `changes` are fields of the `Kind`."""
    fields: dict[str, Any] = {"role": "experts", "trials": _trials, "objects": _objects} | changes
    return Kind(matches=from_hub(name), overrides={"call": call}, **fields)


def has_experts(layer: keras.Layer) -> bool:
    """Whether a layer's name and its own weights are those of a bank of experts."""
    is_named = any(each in type(layer).__name__.lower() for each in ("expert", "moe"))
    own = *layer._trainable_variables, *layer._non_trainable_variables
    return is_named and any(each.ndim == 3 for each in own)
