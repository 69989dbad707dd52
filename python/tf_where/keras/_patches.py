"""Overrides methods on one layer, and takes that back. Classes and configs are never touched."""

import contextlib
import functools
import inspect
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import keras

from tf_where._core import _tf_private

Method = Callable[..., Any]
# Takes the layer, the method that it overrides, and a call's arguments by name.
Override = Callable[[keras.Layer, Method, dict[str, Any]], Any]


class _Patch:
    def __init__(self, layer: keras.Layer, name: str, wrapper: Method) -> None:
        # Keras reads the name and the signature of a method.
        functools.update_wrapper(self, getattr(layer, name), updated=())
        self.replaced = vars(layer).get(name)
        self._layer, self._name, self._wrapper = layer, name, wrapper
        self._stock, self._of_class = getattr(layer, name), getattr(type(layer), name, None)

    @_tf_private.skip_autograph
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        now: Any = getattr(type(self._layer), self._name, None)  # Someone may patch the class.
        is_same = self.replaced is not None or now is self._of_class
        stock = self._stock if is_same else types.MethodType(now, self._layer)
        return self._wrapper(stock, *args, **kwargs)


def wrap(layer: keras.Layer, name: str, wrapper: Method) -> None:
    """Sends calls of a method to `wrapper(method, *args, **kwargs)`.

    The patch goes around the layer's `__setattr__`, which would track it as state.
    """
    vars(layer)[name] = _Patch(layer, name, wrapper)


def install(layer: keras.Layer, name: str, override: Override, holds: Callable[[], bool]) -> None:
    """Overrides a method whose arguments all have names, in each call in which `holds()`."""
    signature = inspect.signature(getattr(layer, name))
    rest = next((p.name for p in signature.parameters.values() if p.kind is p.VAR_KEYWORD), "")

    def by_name(stock: Method, *args: Any, **kwargs: Any) -> Any:
        if not holds():
            return stock(*args, **kwargs)
        named = signature.bind(*args, **kwargs).arguments
        return override(layer, stock, {**named.pop(rest, {}), **named})

    wrap(layer, name, by_name)


def has(layer: keras.Layer, name: str) -> bool:
    """Whether this method of the layer is overridden by us."""
    return isinstance(vars(layer).get(name), _Patch)


def has_any(layer: keras.Layer) -> bool:
    """Whether any method of the layer is overridden by us."""
    return any(has(layer, name) for name in vars(layer))


def _users(layer: keras.Layer, name: str) -> object:
    """What someone else has set on the instance, below our patches."""
    found = vars(layer).get(name)
    while isinstance(found, _Patch):
        found = found.replaced
    return found


def is_library(module: str | None) -> bool:
    """Whether a module of this name is part of Keras or keras-hub."""
    return str(module).startswith(("keras.", "keras_hub."))


def own_method(layer: keras.Layer, base: type, *names: str) -> str | None:
    """An objection, if one of these methods of `base` has been replaced, even on that class."""
    for name in names:
        method = getattr(type(layer), name, None)
        is_stock = method is None or is_library(getattr(method, "__globals__", {}).get("__name__"))
        own = _users(layer, name)  # Keras's calibration leaves the class's own method there.
        if (
            not (own is None or (callable(method) and own == types.MethodType(method, layer)))
            or method is not getattr(base, name, None)
            or not is_stock
        ):
            return f"it has its own {name}"
    return None


def remove_all(layer: keras.Layer) -> None:
    """Removes the patches of one layer, and not those of the layers inside it."""
    for name in [name for name in vars(layer) if has(layer, name)]:
        if (before := _users(layer, name)) is None:
            del vars(layer)[name]
        else:
            vars(layer)[name] = before


def walk(layer: keras.Layer, path: str = "") -> Iterator[tuple[str, keras.Layer]]:
    """The layer and all inside it, each with its path. A shared one comes more than once."""
    path = layer.path or f"{path}/{layer.name}".lstrip("/")
    yield path, layer
    # Keras gives a layer its path when it builds it, and leaves functional models out of that.
    prefix = "" if isinstance(layer, keras.Function) else path
    for inner in layer._flatten_layers(include_self=False, recursive=False):
        yield from walk(inner, prefix)


def layers_of(model: keras.Layer) -> list[keras.Layer]:
    """The model and each layer inside it, once."""
    return list(model._flatten_layers())


@contextlib.contextmanager
def unchanged(model: keras.Layer) -> Iterator[None]:
    """Takes back what a trial trace leaves on the built layers, such as tensors and losses."""
    saved: dict[int, tuple[Any, Any]] = {}
    stack = [vars(each) for each in layers_of(model) if each.built]
    while stack:
        if isinstance(each := stack.pop(), dict | list) and id(each) not in saved:
            saved[id(each)] = each, dict(each) if isinstance(each, dict) else list(each)
            stack += each.values() if isinstance(each, dict) else each
    try:
        yield
    finally:
        # Keras copies a list or a dict that is put into another, so only what differs is put back.
        for each, before in saved.values():
            if isinstance(each, dict):
                for key in each.keys() - before.keys():
                    del each[key]
                each.update({k: v for k, v in before.items() if k not in each or each[k] is not v})
            elif list(map(id, each)) != list(map(id, before)):
                each[:] = before


def hub_class(layer: keras.Layer, *names: str) -> type | None:
    """The class of keras-hub with one of these names, if the layer is one. It imports nothing."""
    found = (c for c in type(layer).__mro__ if c.__module__.startswith("keras_hub."))
    return next((each for each in found if each.__name__ in names), None)


def scope(name: str) -> Any:
    """One of Keras's scopes that is open in this thread, or None."""
    return keras.src.backend.common.global_state.get_global_attribute(name)


class Casts(NamedTuple):
    """How Keras casts variables. An open scope with no dtype differs from no scope."""

    is_open: bool
    dtype: str | None

    @classmethod
    def now(cls) -> "Casts":
        """That of this thread."""
        current = scope("autocast_scope")
        return cls(current is not None, current and current.dtype)

    @contextlib.contextmanager
    def again(self) -> Iterator[None]:
        """Casts in that way for the time of a block."""
        common = keras.src.backend.common
        with common.AutocastScope(self.dtype):
            if not self.is_open:
                common.global_state.set_global_attribute("autocast_scope", None)
            yield


def is_training() -> Any:
    """What a layer that is called now with no `training` argument would get."""
    context = scope("current_call_ctx")
    return None if context is None else context.get_value("training")


def mask_of(tensor: Any) -> Any:
    """The mask that Keras passes along with a tensor, or None."""
    return getattr(tensor, "_keras_mask", None)


def logits_of(tensor: Any) -> Any:
    """What Keras's losses use in place of these probabilities, or None."""
    return getattr(tensor, "_keras_logits", None)


def annotated(tensor: Any, mask: Any, logits: Any = None) -> Any:
    """The tensor, with that mask and those logits unless they are None."""
    if mask is not None:
        tensor._keras_mask = mask
    if logits is not None:
        tensor._keras_logits = logits
    return tensor
