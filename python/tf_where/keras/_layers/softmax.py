"""Overrides the `call` of Keras's `Softmax` layer."""

from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from tf_where._core import _checks
from tf_where._reductions import api, native
from tf_where.keras._layers.kind import TOKENS, Kind, Trial, instance_of, sequences
from tf_where.keras._patches import Method


def _axis(layer: keras.layers.Softmax) -> int | None:
    axes = layer.axis if isinstance(layer.axis, tuple | list) else [layer.axis]
    return axes[0] if len(axes) == 1 else None


def _objects(layer: keras.layers.Softmax) -> str | None:
    return "it works over several axes" if _axis(layer) is None else None


def _call(layer: keras.layers.Softmax, stock: Method, given: dict[str, Any]) -> Any:
    logits, mask = given["inputs"], given.get("mask")
    # With no mask, Keras's losses find the logits behind its result, and are more exact for it.
    if mask is None or not native.reduce.runs_native(logits.dtype):
        return stock(**given)
    mask = keras.ops.convert_to_tensor(mask)
    if not _checks.can_broadcast(list(mask.shape)[::-1], list(logits.shape)[::-1]):
        return stock(**given)  # For its error.
    where = mask if mask.dtype == tf.bool else mask > tf.cast(0.5, mask.dtype)
    return api.softmax(logits, _axis(layer), where=where)


def _trials(base: Any) -> Iterator[Trial]:
    mask = tf.constant(TOKENS[..., None] * 0.5 + 0.25, tf.float32)
    yield base(1, dtype="float32"), lambda layer: layer(sequences(), mask=mask)


KINDS = [
    Kind(
        "softmax",
        instance_of(keras.layers.Softmax),
        {"call": _call},
        _trials,
        _objects,
        is_optional=True,
    )
]
