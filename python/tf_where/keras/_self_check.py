"""Tries the overrides on tiny layers, since they rely on internals that Keras may change."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_where.keras import _isolated, _patches, _table
from tf_where.keras._layers.kind import TOKENS, WIDTH, Kind, Trial
from tf_where.keras._steps import model as _model


def _randomize(layer: keras.Layer) -> None:
    """The initial weights would hide a fault."""
    rng = np.random.default_rng(0)
    for weight in layer.trainable_weights:
        weight.assign(rng.normal(0, 0.4, weight.shape))


def _compare(trials: Iterable[Trial]) -> None:
    for layer, call in trials:
        call(layer)
        _randomize(layer)
        wanted = call(layer)
        _table.install(_table.matches(_patches.layers_of(layer)), {})
        np.testing.assert_allclose(call(layer), wanted, 1e-3, 1e-3)


class _Tagger(keras.Model):
    def __init__(self) -> None:
        super().__init__(name="trial")
        self.table, self.head = (
            keras.layers.Embedding(2, WIDTH, mask_zero=True),
            keras.layers.Dense(3),
        )

    def call(self, ids: tf.Tensor) -> tf.Tensor:
        return self.head(self.table(ids))

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        """With a reader of the padding that is no loss."""
        return {"total": tf.reduce_sum(self(data[0])), **super().train_step(data)}


def _compare_steps() -> None:
    """A traced step of the fused model, against an eager one of the stock model."""
    ids, figures = TOKENS.astype(np.int32), []
    for fuses in False, True:
        model, loss = _Tagger(), keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model(ids)
        _randomize(model)
        model.compile(
            "sgd", loss, weighted_metrics=["accuracy"], run_eagerly=not fuses, jit_compile=False
        )
        if fuses:
            kinds = _table.matches(_patches.layers_of(model))
            _table.install(kinds, of_layers(kinds))
            _model.install(model, skips_padding=True)
        logs = model.train_on_batch(ids, ids[::-1], np.float32(ids + 1), return_dict=True)
        figures.append(np.hstack([*logs.values(), *map(np.ravel, model.get_weights())]))
    np.testing.assert_allclose(figures[1], figures[0], 1e-3, 1e-4)


@functools.cache
def _of_class(trials: Callable[[Any], Iterable[Trial]], base: type) -> str | None:
    return _isolated.problem(base.__name__, lambda: _compare(trials(base)))


def of_layers(kinds: dict[keras.Layer, Kind]) -> dict[keras.Layer, str]:
    """The layers whose class cannot be fused, each with the reason."""
    found = {layer: _of_class(kind.trials, kind.matches(layer)) for layer, kind in kinds.items()}
    return {layer: problem for layer, problem in found.items() if problem}


@functools.cache
def of_steps() -> str | None:
    """Why the traced steps of a model cannot be rewritten, or None."""
    return _isolated.problem("a training step", _compare_steps)
