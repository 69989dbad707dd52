"""The layer that stands for a call of a public function on `KerasTensor`s."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tf_where._core import _arguments, _public

# Where a function for a lazy branch may come from, besides what Keras can save by itself.
_MODULES = {"math": tf.math, "nn": tf.nn}


class _Input(int):
    """The place of an argument among the layer's inputs."""


def _encode(value: Any) -> Any:
    """A structure of arguments, as JSON. This format is stored in users' models."""
    if isinstance(value, _Input):
        return {"input": int(value)}
    if isinstance(value, tf.DType):
        return {"dtype": value.name}
    if isinstance(value, dict):
        return {"dict": {key: _encode(each) for key, each in value.items()}}
    if isinstance(value, tuple | list):
        kind = (
            type(value).__name__
            if type(value) in _public.TUPLES.values()
            else "tuple"
            if isinstance(value, tuple)
            else "list"
        )
        return {kind: [_encode(each) for each in value]}
    for prefix, module in _MODULES.items():
        if callable(value) and getattr(module, name := getattr(value, "__name__", ""), 0) is value:
            return {prefix: name}
    return {"value": keras.saving.serialize_keras_object(value)}


def _decode(encoded: dict[str, Any]) -> Any:
    ((kind, value),) = encoded.items()
    if kind in _MODULES:
        return getattr(_MODULES[kind], value)
    if kind in _public.TUPLES:
        return _public.TUPLES[kind](*map(_decode, value))
    decoders: dict[str, Callable[[Any], Any]] = {
        "input": _Input,
        "dtype": tf.as_dtype,
        "dict": lambda items: {key: _decode(each) for key, each in items.items()},
        "tuple": lambda items: tuple(map(_decode, items)),
        "list": lambda items: list(map(_decode, items)),
        "value": keras.saving.deserialize_keras_object,
    }
    return decoders[kind](value)


@keras.saving.register_keras_serializable("tf_where")
class Call(keras.Layer):
    """Calls a function of the package, with its inputs in the places of some arguments."""

    def __init__(self, function: str, arguments: Any, **kwargs: Any) -> None:
        super().__init__(**{"autocast": False} | kwargs)
        self.function = function
        # Keras would turn lists into its own kind, which a function may read differently.
        self._arguments: Callable[[], Any] = lambda: arguments
        self.branches = [
            each for each in tf.nest.flatten(arguments) if isinstance(each, keras.Layer)
        ]
        self.supports_masking = True

    def call(self, inputs: list[tf.Tensor]) -> Any:
        args, kwargs = tf.nest.map_structure(
            lambda each: inputs[each] if isinstance(each, _Input) else each, self._arguments()
        )
        return _public.FUNCTIONS[self.function](*args, **kwargs)

    def compute_output_spec(self, inputs: list[keras.KerasTensor]) -> Any:
        """Keras 3.15 calls `x * 2` sparse. What really is sparse is refused when the model runs."""
        dense = [keras.KerasTensor(x.shape, x.dtype) if x.sparse else x for x in inputs]
        return super().compute_output_spec(dense)

    def compute_mask(self, inputs: Any, previous_mask: Any) -> None:
        """Like an operation of `keras.ops`, it passes no mask on."""

    def get_config(self) -> dict[str, Any]:
        own = {"function": self.function, "arguments": _encode(self._arguments())}
        return {**super().get_config(), **own}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Call":
        return cls(**config | {"arguments": _decode(config["arguments"])})


def call(function: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Adds a call to a functional model."""
    inputs: list[keras.KerasTensor] = []

    def placed(value: Any) -> Any:
        if isinstance(value, keras.Variable | tf.Variable):
            raise TypeError(
                f"{function}: beside a KerasTensor, a variable would not belong to the model. Make "
                "the call in a layer that owns the variable."
            )
        if not isinstance(value, keras.KerasTensor):
            return value
        inputs.append(value)
        return _Input(len(inputs) - 1)

    _arguments.require_nest(function, "an argument", (args, kwargs))
    arguments = tf.nest.map_structure(placed, (args, kwargs))
    return Call(function, arguments, name=kwargs.get("name"))(inputs)
