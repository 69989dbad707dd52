"""The record that says how one kind of layer is fused."""

import dataclasses
import inspect
from collections.abc import Callable, Iterable
from typing import Any, Literal

import keras
import numpy as np
import tensorflow as tf

from tf_where.keras import _patches

# A tiny layer, and a call of it that shows its values.
Trial = tuple[keras.Layer, Callable[[keras.Layer], Any]]
# Left padding, and a sequence that is nothing else.
TOKENS = np.array([[0, 1, 1, 1], [0, 0, 0, 0]], bool)
WIDTH = 8


@dataclasses.dataclass(frozen=True)
class Kind:
    """One row of the table.

    Attributes:
        role: What such a layer does. A "helper" prepares an attention's masks or positions.
        matches: The class that the overrides are written for, if the layer is one.
        overrides: For each method of that class, what takes its place.
        trials: Tiny layers of that class, on which the overrides must change no value.
        objects: Why such a layer must keep its stock path, besides having replaced a method.
        relies_on: Further methods that must be those of the class.
        is_optional: Whether it is usual for the layer to have no use for a kernel.
    """

    role: Literal[
        "attention", "dense", "dropout", "experts", "generation", "helper", "norm", "softmax"
    ]
    matches: Callable[[keras.Layer], type | None]
    overrides: dict[str, _patches.Override]
    trials: Callable[[Any], Iterable[Trial]]
    objects: Callable[[keras.Layer], str | None] = lambda _: None
    relies_on: tuple[str, ...] = ()
    is_optional: bool = False

    def objection(self, layer: keras.Layer) -> str | None:
        """Why a layer that matches must keep its stock path, or None."""
        base = self.matches(layer)
        assert base is not None
        names = *self.overrides, *self.relies_on
        return _patches.own_method(layer, base, *names) or self.objects(layer)

    def holds(self, layer: keras.Layer) -> bool:
        """Whether a layer that matches has these overrides, and its calls now reach them."""
        is_installed = all(_patches.has(layer, name) for name in self.overrides)
        return is_installed and self.objection(layer) is None

    def install(self, layer: keras.Layer) -> None:
        """Overrides a layer's methods. Each call asks anew, since settings and hooks may come."""

        def holds() -> bool:
            return self.matches(layer) is not None and self.objection(layer) is None

        for name, override in self.overrides.items():
            _patches.install(layer, name, override, holds)


def instance_of(base: type) -> Callable[[keras.Layer], type | None]:
    """Matches a class of Keras's."""
    return lambda layer: base if isinstance(layer, base) else None


def from_hub(*names: str) -> Callable[[keras.Layer], type | None]:
    """Matches classes of keras-hub's."""
    return lambda layer: _patches.hub_class(layer, *names)


def sequences(has_mask: bool = False) -> tf.Tensor:
    """The input of a trial."""
    x = 2 * tf.reshape(tf.sin(tf.range(float(TOKENS.size * WIDTH))), [*TOKENS.shape, WIDTH])
    return _patches.annotated(x, tf.constant(TOKENS) if has_mask else None)


def tiny(base: type, **settings: Any) -> keras.Layer:
    """A layer in float32, with those of the settings that its class has."""
    names = inspect.signature(base).parameters
    return base(**{k: v for k, v in settings.items() if k in names}, dtype="float32")
