"""Overrides methods on one layer, and takes that back. Classes and configs are never touched."""

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import keras

# Takes the layer, the method that it overrides, and a call's arguments by name.
Override = Callable[[keras.Layer, Callable[..., Any], dict[str, Any]], Any]


class _Patch:
    def __init__(self, layer: keras.Layer, name: str, override: Override) -> None:
        stock = getattr(layer, name)
        # Keras reads the name and the signature of a method.
        functools.update_wrapper(self, stock, updated=())
        self._run = functools.partial(override, layer, stock)
        self._signature = inspect.signature(stock)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._run(bind(self._signature, args, kwargs))


def bind(signature: inspect.Signature, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments that a call gives, by name."""
    named = signature.bind(*args, **kwargs).arguments
    rest = (each.name for each in signature.parameters.values() if each.kind is each.VAR_KEYWORD)
    return {**named.pop(next(rest, ""), {}), **named}


def install(layer: keras.Layer, name: str, override: Override) -> None:
    """It goes around the layer's `__setattr__`, which would track the patch as state."""
    if not has(layer, name):
        vars(layer)[name] = _Patch(layer, name, override)


def has(layer: keras.Layer, name: str) -> bool:
    """Whether this method of the layer is overridden by us."""
    return isinstance(vars(layer).get(name), _Patch)


def is_stock(layer: keras.Layer, name: str, base: type) -> bool:
    """Whether the method is that of `base`, or our override of it."""
    is_own = name in vars(layer) and not has(layer, name)
    return not is_own and getattr(type(layer), name, None) is getattr(base, name, None)


def remove_all(layer: keras.Layer) -> None:
    """From this layer alone."""
    for name in [name for name in vars(layer) if has(layer, name)]:
        del vars(layer)[name]


def walk(layer: keras.Layer, path: str = "") -> Iterator[tuple[str, keras.Layer]]:
    """The layer and all inside it, each with its path. A shared one comes more than once."""
    path = layer.path or f"{path}/{layer.name}".lstrip("/")
    yield path, layer
    # Keras gives a layer its path when it builds it, and leaves functional models out of that.
    prefix = "" if isinstance(layer, keras.Function) else path
    for inner in layer._flatten_layers(include_self=False, recursive=False):
        yield from walk(inner, prefix)


def hub_class(layer: keras.Layer, name: str) -> type | None:
    """The class of keras-hub with this name, if the layer is one. It imports nothing."""
    found = (c for c in type(layer).__mro__ if c.__module__.startswith("keras_hub."))
    return next((each for each in found if each.__name__ == name), None)


def mask_of(tensor: Any) -> Any:
    """The mask that Keras passes along with a tensor, or None."""
    return getattr(tensor, "_keras_mask", None)


def set_mask(tensor: Any, mask: Any) -> None:
    """None removes it."""
    if mask is not None:
        tensor._keras_mask = mask
    elif mask_of(tensor) is not None:
        del tensor._keras_mask
