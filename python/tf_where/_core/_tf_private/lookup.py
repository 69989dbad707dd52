"""Reaches TensorFlow's private names when they are needed, and says what a missing one costs."""

import functools
import operator
import pkgutil
import warnings
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

_P = ParamSpec("_P")
_R = TypeVar("_R")


class MissingNameError(Exception):
    """This TensorFlow lacks a private name."""


class UnsupportedTensorFlowError(RuntimeError):
    """A private name is missing, without which a value could be wrong."""


def required(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Decorates a function that has no safe fallback."""

    @functools.wraps(function)
    def guarded(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        try:
            return function(*args, **kwargs)
        except MissingNameError as error:
            raise UnsupportedTensorFlowError(
                f"tf_where: this TensorFlow has no {error}, and without it this call could give a "
                "wrong value. Install TensorFlow 2.20, 2.21 or 2.22, or a newer tf_where."
            ) from None

    return guarded


@functools.cache
def find(name: str) -> Any:
    """What `tensorflow.<name>` is, for a name of the form `module:attribute`."""
    try:
        return pkgutil.resolve_name(f"tensorflow.{name}")
    except (ImportError, AttributeError) as error:
        raise MissingNameError(f"tensorflow.{name}") from error


def member(owner: object, name: str) -> Any:
    """A private attribute of one of TensorFlow's objects."""
    try:
        return operator.attrgetter(name)(owner)
    except AttributeError as error:
        raise MissingNameError(f"{type(owner).__name__}.{name}") from error


class Feature:
    """Something that no value depends on. If a name is missing, it is off, with one warning."""

    def __init__(self, loss: str) -> None:
        self._loss = loss
        self._is_lost = False

    def or_else(
        self, fallback: Callable[..., Any]
    ) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
        """Decorates a function of the feature. Once that is lost, `fallback` runs in its place."""

        def decorate(function: Callable[_P, _R]) -> Callable[_P, _R]:
            @functools.wraps(function)
            def guarded(*args: _P.args, **kwargs: _P.kwargs) -> _R:
                if not self._is_lost:
                    try:
                        return function(*args, **kwargs)
                    except MissingNameError as error:
                        self._lose(error)
                result: _R = fallback(*args, **kwargs)
                return result

            return guarded

        return decorate

    def or_return(self, value: object) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
        """`or_else`, with a fallback that returns `value`."""
        return self.or_else(lambda *_args, **_kwargs: value)

    def _lose(self, error: MissingNameError) -> None:
        self._is_lost = True
        message = f"tf_where: this TensorFlow has no {error}. So {self._loss}."
        warnings.warn(message, RuntimeWarning, stacklevel=1)
