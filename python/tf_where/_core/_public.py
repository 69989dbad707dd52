"""What every public function on tensors has in common."""

import functools
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

import tensorflow as tf

from tf_where._core import _backend, _tf_private, _unchecked
from tf_where._results import Padded, Unique

_F = TypeVar("_F", bound=Callable[..., Any])

# By name, for a Keras model that is loaded.
FUNCTIONS: dict[str, Callable[..., Any]] = {}
TUPLES = {"Padded": Padded, "Unique": Unique}
_AsLayer = Callable[[str, Any, dict[str, Any]], Any]
_as_layer: list[_AsLayer] = []


def on_keras_tensors(call: _AsLayer) -> None:
    """Sets what takes a function's name and arguments, if any of those is a `KerasTensor`."""
    _as_layer[:] = [call]


def _has_keras_tensor(arguments: object) -> bool:
    """`tf.nest` would fail on a dict whose keys do not sort, and so hide the real error."""
    if isinstance(arguments, Mapping):
        arguments = list(arguments.values())
    if isinstance(arguments, list | tuple):
        return any(map(_has_keras_tensor, arguments))
    return isinstance(arguments, getattr(sys.modules.get("keras"), "KerasTensor", ()))


def _guarded(plain: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """The guard may add ops, and a `name` belongs to the last."""
    name = kwargs.get("name")
    inner = kwargs | {"name": f"{name}/unchecked"} if name else kwargs
    result = _unchecked.guarded(lambda: plain(*args, **inner), _backend.is_portable())
    return tf.identity(result, name) if name and isinstance(result, tf.Tensor) else result


def function(plain: _F) -> _F:
    """Keeps AutoGraph out of a function, guards its results, and lets it take `KerasTensor`s."""

    @functools.wraps(plain)
    def public(*args: Any, **kwargs: Any) -> Any:
        try:
            if tf.executing_eagerly() or _backend.keeps_assertions():
                return plain(*args, **kwargs)
            return _guarded(plain, args, kwargs)
        except (TypeError, ValueError):
            # A KerasTensor refuses to convert. To look for one first would slow each eager call.
            if not _has_keras_tensor((args, kwargs)):
                raise
        return _as_layer[0](plain.__name__, args, kwargs)

    FUNCTIONS[plain.__name__] = public
    return cast(_F, _tf_private.skip_autograph(public))
