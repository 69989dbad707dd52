"""AutoGraph, and the inside of a `tf.function`."""

from collections.abc import Callable
from typing import Any, TypeVar

import tensorflow as tf

from tf_where._core._tf_private.lookup import Feature, find, member

_F = TypeVar("_F", bound=Callable[..., Any])

_AUTOGRAPH = Feature("AutoGraph does not convert the function of a lazy branch")
_INLINING = Feature("a tf.function is not inlined as a lazy branch, which is slower")


def skip_autograph(function: _F) -> _F:
    """Like `do_not_convert`, but with no wrapper, which would slow each eager call."""
    function.autograph_info__ = None  # type: ignore[attr-defined]
    return function


@_AUTOGRAPH.or_else(lambda fn: fn)
def with_callers_autograph(fn: _F) -> _F:
    """A user's function, converted by AutoGraph if the code that called us is."""
    if tf.executing_eagerly():
        return fn
    status = find("python.autograph.core.ag_ctx:control_status_ctx")()
    converted: _F = find("python.autograph.impl.api:tf_convert")(fn, status, False)
    return converted


@_INLINING.or_return(None)
def inlined(function: tf.types.experimental.PolymorphicFunction, in_xla: bool) -> Any:
    """What adds the ops of a `tf.function` to the caller's graph. None if it must stay compiled."""
    if member(function, "_jit_compile") and not in_xla:
        return None
    if not member(function, "_autograph"):
        return function.python_function
    return find("python.autograph.impl.api:convert")(recursive=True)(function.python_function)
