"""Overrides methods of the model that was handed to `fuse`."""

import contextlib
import functools
import traceback
import warnings
import weakref
from typing import Any

import keras
import tensorflow as tf

from tf_where._core._backend import portable
from tf_where._padding.api import warn_of
from tf_where.keras import _eager, _patches, _traced
from tf_where.keras._patches import Method

# They write files for runtimes that cannot load our ops.
_CONVERTERS = (
    "tensorflow.lite.",
    "tf2onnx.",
    "openvino.",
    *(f"keras.src.export.{each}" for each in ("litert", "onnx", "openvino")),
)
_skipping: weakref.WeakSet[keras.Layer] = weakref.WeakSet()


def _for_converters(stock: Method, *args: Any, **kwargs: Any) -> Any:
    frames = () if tf.executing_eagerly() else traceback.walk_stack(None)
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in frames)
    is_converting = any(each.startswith(_CONVERTERS) for each in modules)
    with portable() if is_converting else contextlib.nullcontext():
        return stock(*args, **kwargs)


class _Overrides:
    """Those of one model."""

    def __init__(self, model: keras.Layer, skips_padding: bool) -> None:
        self._model, self._skips_padding = model, skips_padding
        self._eager, self._has_warned = _eager.Eager(model), False

    def call(self, stock: Method, *args: Any, **kwargs: Any) -> Any:
        """The model's `call`."""
        run = functools.partial(stock, *args, **kwargs)
        if _traced.is_inside():
            return run()
        if tf.executing_eagerly():
            return self._eager(stock, args, kwargs) if self._skips_padding else run()
        has_loss = getattr(self._model, "compiled", False)
        if not self._skips_padding:
            return _traced.watched(run) if has_loss else run()
        call = _traced.Call(self._model, run, has_loss)
        try:
            return call.without_padding()
        except Exception as error:
            warn_of(error)
            return call.results

    def score(self, stock: Method, *args: Any, **kwargs: Any) -> Any:
        """`compute_loss` and `compute_metrics`, which get stock's values wherever they read."""
        if tf.executing_eagerly():
            args, kwargs = keras.tree.map_structure(_eager.whole, (args, kwargs))
        if tf.executing_eagerly() or not (skipping := _traced.skipping_behind((args, kwargs))):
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


def install(model: keras.Layer, skips_padding: bool) -> None:
    """For a model that has no overrides of this kind yet."""
    overrides = _Overrides(model, skips_padding)
    _patches.wrap(model, "call", overrides.call)
    _patches.wrap(model, "call", _for_converters)
    for name in "compute_loss", "compute_metrics":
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
