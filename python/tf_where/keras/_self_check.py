"""Tries the overrides on tiny layers, since they rely on internals that Keras may change."""

import concurrent.futures
import functools
import itertools
import random
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import keras
import numpy as np
import tensorflow as tf

from tf_where.keras import _attention, _decoder, _patches, _softmax

_T = TypeVar("_T")
_TOKENS = np.array([[0, 1, 1, 1], [0, 0, 0, 0]], bool)


def aside(work: Callable[[], _T]) -> _T:
    """Runs `work` in a thread of its own, away from any scope of TensorFlow's or Keras's."""
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def _inputs(has_mask: bool = False) -> tf.Tensor:
    x = tf.reshape(tf.sin(tf.range(32.0)), [2, 4, 4])
    _patches.set_mask(x, tf.constant(_TOKENS) if has_mask else None)
    return x


def _attention_trials(kind: Any) -> Iterator[tuple[keras.Layer, Callable[..., Any]]]:
    is_grouped = kind is keras.layers.GroupQueryAttention
    for dropout, has_masks in itertools.product((0.0, 0.5), (False, True)):
        options: dict[str, Any] = {"dropout": dropout, "dtype": "float32"}
        if has_masks and "sliding_window" in kind.__init__.__code__.co_varnames:
            options["sliding_window"] = 2
        layer = kind(2, 2, 1, **options) if is_grouped else kind(2, 2, **options)
        pairs = np.eye(4)[None, ::-1] == 0 if has_masks else None

        def call(layer: keras.Layer, has_masks: bool = has_masks, pairs: Any = pairs) -> Any:
            x = _inputs(has_masks)
            return layer(x, x, attention_mask=pairs, use_causal_mask=True)

        yield layer, call


def _trials(kind: Any) -> Iterator[tuple[keras.Layer, Callable[..., Any]]]:
    if kind in _attention.CLASSES:
        yield from _attention_trials(kind)
    elif kind is keras.layers.Softmax:
        mask = tf.constant(_TOKENS[:, None] * 0.5 + 0.25, tf.float32)
        yield kind(dtype="float32"), lambda layer: layer(_inputs(), mask=mask)
    else:
        for dropout in 0.0, 0.5:
            decoder = kind(2, 2, dropout, dtype="float32")
            yield decoder, lambda layer: layer(_inputs(), decoder_padding_mask=_TOKENS)


def _install(layer: keras.Layer) -> None:
    if isinstance(layer, keras.layers.Softmax):
        _softmax.install(layer)
    elif _attention.base_of(layer):
        _attention.install(layer)
    else:
        _decoder.install(layer)
        _attention.install(layer._self_attention_layer)


def _compare(kind: type) -> None:
    with tf.device("CPU:0"):
        for layer, call in _trials(kind):
            wanted = call(layer)
            _install(layer)
            np.testing.assert_allclose(call(layer), wanted, 1e-3, 1e-4)


@functools.cache
def problem(kind: type) -> str | None:
    """Why layers of this class of Keras's or keras-hub's cannot be fused, or None."""
    state = random.getstate()  # New layers draw their seeds from it.
    try:
        aside(lambda: _compare(kind))
    except Exception as error:
        found = (
            "gave other values" if isinstance(error, AssertionError) else f"raised {error!r:.200}"
        )
        return f"Keras {keras.__version__} has changed inside: a trial of {kind.__name__} {found}"
    finally:
        random.setstate(state)
    return None
