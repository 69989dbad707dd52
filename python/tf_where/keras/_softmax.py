"""Overrides the `call` of Keras's `Softmax` layer."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tf_where._core import _checks
from tf_where._reductions import api, native
from tf_where.keras import _patches


def _axis(layer: keras.layers.Softmax) -> int | None:
    axes = layer.axis if isinstance(layer.axis, tuple | list) else [layer.axis]
    return axes[0] if len(axes) == 1 else None


def objection(layer: keras.layers.Softmax) -> str | None:
    """Why the layer must keep its stock path, or None."""
    if not _patches.is_stock(layer, "call", keras.layers.Softmax):
        return "it has its own call"
    return "it works over several axes" if _axis(layer) is None else None


def install(layer: keras.layers.Softmax) -> None:
    """For a layer with no `objection`."""
    _patches.install(layer, "call", _call)


def _call(layer: keras.layers.Softmax, stock: Callable[..., Any], given: dict[str, Any]) -> Any:
    logits, mask = given["inputs"], given.get("mask")
    # With no mask, Keras's losses find the logits behind its result, and are more exact for it.
    if mask is None or not native.reduce.runs_native(logits.dtype):
        return stock(**given)
    mask = keras.ops.convert_to_tensor(mask)
    if not _checks.can_broadcast(list(mask.shape)[::-1], list(logits.shape)[::-1]):
        return stock(**given)  # For its error.
    where = mask if mask.dtype == tf.bool else mask > tf.cast(0.5, mask.dtype)
    return api.softmax(logits, _axis(layer), where=where)
