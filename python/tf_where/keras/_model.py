"""Overrides methods of the model that was handed to `fuse`."""

import contextlib
import warnings
import weakref
from typing import Any

import keras
import tensorflow as tf

from tf_where._core._backend import portable
from tf_where._padding import api as padding
from tf_where.keras import _patches, _traced
from tf_where.keras._patches import Method

_skipping: weakref.WeakSet[keras.Layer] = weakref.WeakSet()


def _for_converters(stock: Method, *args: Any, **kwargs: Any) -> Any:
    callers = () if tf.executing_eagerly() else _traced.callers()
    is_converting = any(module.startswith(_traced.CONVERTERS) for module, _ in callers)
    with portable() if is_converting else contextlib.nullcontext():
        return stock(*args, **kwargs)


def _record() -> padding.Skipping | None:
    """None for an eager call, which runs the layers' Python code as it stands, on all tokens."""
    is_plain = tf.executing_eagerly() or _traced.outermost.value is not None
    return None if is_plain else padding.current(_traced.is_scored)


class _Overrides:
    """Those of one model."""

    def __init__(self, model: keras.Layer) -> None:
        self._model, self._has_warned = model, False

    def call(self, stock: Method, *args: Any, **kwargs: Any) -> Any:
        """The model's `call`."""
        if (skipping := _record()) is None:
            return stock(*args, **kwargs)
        with skipping.calling() as start:
            with _traced.outermost.of(self._model):
                returned = stock(*args, **kwargs)
            if not skips_padding(self._model):
                return returned
            try:
                return _traced.Results(self._model, returned).without_padding(skipping, start)
            except Exception as error:
                padding.warn_of(error)
                return returned

    def score(self, stock: Method, *args: Any, **kwargs: Any) -> Any:
        """`compute_loss` and `compute_metrics`, which get stock's values wherever they read."""
        if (skipping := _record()) is None:
            return stock(*args, **kwargs)
        result, reads_all = skipping.follow(lambda: stock(*args, **kwargs))
        if reads_all and not self._has_warned:
            self._has_warned = True
            what = "loss" if "loss" in stock.__name__ else "metrics"
            warnings.warn(
                f"tf_where: the padding of {self._model.name} is read by its {what}, so fit and "
                "evaluate compute it. To skip it, pass the padding mask as sample_weight, and list "
                "the metrics under weighted_metrics.",
                RuntimeWarning,
                stacklevel=2,
            )
        return result


def install(model: keras.Layer, skips_padding: bool, rewrites: bool = True) -> None:
    """For a model that has no overrides of this kind yet. `rewrites` is about its graphs."""
    overrides = _Overrides(model)
    if rewrites:
        _patches.wrap(model, "call", overrides.call)
    _patches.wrap(model, "call", _for_converters)
    for name in ("compute_loss", "compute_metrics") if rewrites else ():
        if hasattr(model, name):
            _patches.wrap(model, name, overrides.score)
    if skips_padding:
        _skipping.add(model)


def skips_padding(layer: keras.Layer) -> bool:
    """Whether the layer is a model that was fused with `skip_padding`."""
    return layer in _skipping


def forget(layer: keras.Layer) -> None:
    """For a layer whose overrides have been removed."""
    _skipping.discard(layer)
