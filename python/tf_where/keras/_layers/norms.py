"""Layer norms, RMS norms and dropout."""

import functools
import inspect
import weakref
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_where._padding import modes, steps
from tf_where._rows import layers, native
from tf_where.keras._generation import passes
from tf_where.keras._layers.kind import WIDTH, Kind, Trial, instance_of, sequences
from tf_where.keras._patches import Method

# For each of keras-hub's RMS norms: whether it weights by `1 + scale`.
_adds_one: weakref.WeakKeyDictionary[keras.Layer, bool] = weakref.WeakKeyDictionary()


def _is_rows(layer: keras.Layer, x: Any) -> bool:
    return isinstance(x, tf.Tensor) and bool(x.shape.rank) and x.dtype == layer.compute_dtype


def _fits(layer: keras.Layer, x: Any, *weights: Any) -> bool:
    if not _is_rows(layer, x):
        return False
    is_whole = all(each is None or each.shape == x.shape[-1:] for each in weights)
    return is_whole and native.norm.runs_native(x.dtype)


def _read(weight: Any) -> tf.Tensor | None:
    return (
        None
        if weight is None
        else passes.once(("norm", id(weight)), lambda: tf.convert_to_tensor(weight))
    )


def _is_along_the_last(layer: keras.Layer, x: tf.Tensor) -> bool:
    return [each % x.shape.rank for each in np.ravel(layer.axis)] == [x.shape.rank - 1]


def _layer_norm(layer: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
    x = given["inputs"]
    if not _fits(layer, x, layer.gamma, layer.beta) or not _is_along_the_last(layer, x):
        return stock(**given)
    return layers.layer_norm(x, _read(layer.gamma), _read(layer.beta), epsilon=layer.epsilon)


def _rms_norm(layer: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
    x = given["x"]
    if not _fits(layer, x, layer.scale) or not _is_along_the_last(layer, x):
        return stock(**given)
    epsilon = keras.config.epsilon() if layer.epsilon is None else layer.epsilon
    return layers.rms_norm(x, _read(layer.scale), epsilon=epsilon)


def _epsilon(layer: keras.Layer) -> Any:
    return getattr(layer, "epsilon", getattr(layer, "eps", None))


def _hub_norm(layer: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
    (x,), scale = given.values(), next(iter(layer.weights), None)
    if not _fits(layer, x, scale):
        return stock(**given)
    return layers.rms_norm(x, _read(scale), epsilon=_epsilon(layer), adds_one=_adds_one[layer])


def _may_be_rms_norm(layer: keras.Layer) -> type | None:
    """keras-hub has a class for each family. A trial of the layer itself finds its formula."""
    base = type(layer)
    if not base.__module__.startswith("keras_hub.") or "Norm" not in base.__name__:
        return None
    is_plain = len(inspect.signature(base.call).parameters) == 2 and not layer._layers
    ranks = [each.ndim for each in layer.weights]
    return base if is_plain and ranks in ([], [1]) and isinstance(_epsilon(layer), float) else None


def _find_formula(layer: keras.Layer) -> str | None:
    if layer in _adds_one:
        return None
    if not layer.built:
        return "it is not built. Call the model once before fuse"
    rng, epsilon = np.random.default_rng(0), _epsilon(layer)
    width = layer.weights[0].shape[0] if layer.weights else WIDTH
    scale = rng.normal(size=width) if layer.weights else 1
    # The small row shows where the epsilon goes, and the offset that nothing is centred.
    x = (1 + rng.normal(size=(1, 2, 2, width))) * np.array([[epsilon**0.5], [30]])
    normed = x / np.sqrt(np.mean(x**2, -1, keepdims=True) + epsilon)
    dtype = layer.compute_dtype
    with tf.init_scope(), keras.StatelessScope([(each, scale) for each in layer.weights]):
        try:
            found = tf.cast(layer(tf.constant(x, dtype)), tf.float64).numpy()
        except (ValueError, tf.errors.InvalidArgumentError):
            found = np.nan
    tolerance = 0.05 if tf.as_dtype(dtype).size == 2 else 1e-4
    for adds_one in (False, True) if layer.weights else (False,):
        if np.allclose(found, normed * (scale + adds_one), tolerance, tolerance):
            _adds_one[layer] = adds_one
            return None
    return "it is no plain RMS norm"


def _dropout(layer: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
    x, drops = given["inputs"], given.get("training") is True
    is_usual = isinstance(layer.rate, float) and 0 < np.float32(layer.rate) < 1
    if not (
        drops and is_usual and (_fits(layer, x) or (modes.in_bins.value and _is_rows(layer, x)))
    ):
        return stock(**given)
    drop = functools.partial(layers.dropout, rate=layer.rate, seed=layer.seed_generator.next())
    result = drop(x)
    if modes.in_bins.value:  # As one step, it draws for the packed tokens alone.
        steps.mark_as_rowwise(result, [x], x.shape.rank, drop, steps.DROPOUT)
    return result


def _matches_dropout(layer: keras.Layer) -> type | None:
    """Not the spatial ones, nor any other that shares its draws."""
    base = keras.layers.Dropout
    return base if isinstance(layer, base) and layer.noise_shape is None else None


def _trials(base: Any) -> Iterator[Trial]:
    yield base(epsilon=0.5, dtype="float32"), lambda layer: layer(sequences())


def _dropout_trials(base: Any) -> Iterator[Trial]:
    """What is kept must be scaled alike."""
    ones = tf.ones([64, WIDTH])
    yield base(0.25, dtype="float32"), lambda layer: tf.reduce_max(layer(ones, training=True))


def _layer_norm_objects(layer: keras.Layer) -> str | None:
    if layer.rms_scaling:
        return "rms_scaling is neither a layer norm nor an RMS norm. Use RMSNormalization"
    return "it works over several axes" if np.size(layer.axis) > 1 else None


KINDS = [
    Kind(
        "norm",
        instance_of(keras.layers.LayerNormalization),
        {"call": _layer_norm},
        _trials,
        _layer_norm_objects,
    ),
    Kind("norm", instance_of(keras.layers.RMSNormalization), {"call": _rms_norm}, _trials),
    Kind("norm", _may_be_rms_norm, {"call": _hub_norm}, lambda _: (), _find_formula),
    Kind("dropout", _matches_dropout, {"call": _dropout}, _dropout_trials),
]
