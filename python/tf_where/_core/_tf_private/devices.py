"""Where a new op will run, and a fast way to make a constant there."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tf_where._core._tf_private.lookup import Feature, find, member
from tf_where._core._tf_private.values import EagerTensor

_CONTEXT = Feature(
    "eager calls are slower, and a tf.device scope does not affect the choice of form"
)


def _context() -> Any:
    return find("python.eager.context:context")()


@_CONTEXT.or_else(tf.constant)
def constant(array: np.ndarray, dtype: tf.DType) -> tf.Tensor:
    """`tf.constant` for a NumPy array of that dtype, at a tenth of the cost in eager mode."""
    context = _context()
    if not context.executing_eagerly() or EagerTensor is None:
        return tf.constant(array, dtype)
    context.ensure_initialized()
    return EagerTensor(array, context.device_name, dtype.as_datatype_enum)


@_CONTEXT.or_return(None)
def eager_placement() -> tuple[object, str] | None:
    """The runtime and device of a new eager tensor. None while a graph is being built."""
    context = _context()
    return (context, context.device_name) if context.executing_eagerly() else None


@functools.lru_cache(maxsize=256)
def _device_type(name: str) -> str | None:
    device_type: str | None = tf.DeviceSpec.from_string(name).device_type
    return device_type


def _graph_device_names(graph: tf.Graph) -> Iterator[str]:
    for scope in member(graph, "_device_function_stack.peek_objs")():
        given = member(scope, "_device_name_or_function")
        if given is None:  # `tf.device(None)` hides the scopes around it.
            return
        if isinstance(given, find("python.framework.device:MergeDevice")):
            given = member(given, "_spec")
        if not callable(given):
            yield given if isinstance(given, str) else given.to_string()


def _visible_device_types() -> set[str]:
    return {each.device_type for each in tf.config.get_visible_devices()}


@_CONTEXT.or_else(lambda: (None, None, _visible_device_types()))
def device_types() -> tuple[str | None, str | None, set[str]]:
    """Where a new op may run. This does not start the runtime, which would fix its settings.

    Returns:
        The device type that `tf.device` sets for the op, the one that it sets around the outermost
        `tf.function`, and the types of all devices in use.
    """
    context = _context()
    scoped = call_site = _device_type(context.device_name)
    if not context.executing_eagerly():
        names = _graph_device_names(tf.compat.v1.get_default_graph())
        scoped = next(filter(None, map(_device_type, names)), None)
    # Before the runtime starts, the attribute does not exist.
    devices = getattr(context, "_logical_devices", None)
    in_use = {each.device_type for each in devices} if devices else _visible_device_types()
    return scoped, call_site, in_use


@_CONTEXT.or_return(False)
def is_eager_on_a_lone_cpu() -> bool:
    """Whether an op runs at once, with no device scope and no other device. It is fast to ask."""
    context = find("python.eager.context:context")()
    devices = getattr(context, "_logical_devices", None) or ()
    return len(devices) == 1 and context.executing_eagerly() and not context.device_name
