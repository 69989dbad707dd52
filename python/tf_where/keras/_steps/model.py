"""Overrides methods of the model that was handed to `fuse`."""

import contextlib
import functools
import warnings
import weakref
from typing import Any

import keras
import tensorflow as tf

from tf_where._core._backend import portable
from tf_where._padding import api as padding
from tf_where._padding import modes
from tf_where.keras import _patches
from tf_where.keras._patches import Method
from tf_where.keras._steps import traced

# The models that were fused with that option; and those that have been told of a slow loss.
skip_padding: weakref.WeakSet[keras.Layer] = weakref.WeakSet()
_warned: weakref.WeakSet[keras.Layer] = weakref.WeakSet()


def _for_converters(stock: Method, *args: Any, **kwargs: Any) -> Any:
    callers = () if tf.executing_eagerly() else traced.callers()
    is_converting = any(module.startswith(traced.CONVERTERS) for module, _ in callers)
    with portable() if is_converting else contextlib.nullcontext():
        return stock(*args, **kwargs)


def _record() -> padding.Skipping | None:
    """None for an eager call, which runs the layers' Python code as it stands, on all tokens."""
    is_plain = tf.executing_eagerly() or traced.outermost.value is not None
    return None if is_plain else padding.current(traced.CALLER)


def _call(model: keras.Layer, stock: Method, *args: Any, **kwargs: Any) -> Any:
    if (skipping := _record()) is None:
        return stock(*args, **kwargs)
    with skipping.calling() as start:
        is_binned = skipping.mode.has_bins and model in skip_padding
        with traced.outermost.of(model), modes.in_bins.of(is_binned):
            returned = stock(*args, **kwargs)
        try:
            if model in skip_padding:
                return traced.Results(model, returned).without_padding(skipping, start)
        except Exception as error:
            padding.warn_of(error)
        return returned


def _score(model: keras.Layer, stock: Method, *args: Any, **kwargs: Any) -> Any:
    """`compute_loss` and `compute_metrics`, which get stock's values wherever they read."""
    if (skipping := _record()) is None:
        return stock(*args, **kwargs)
    result, reads_all = skipping.follow(lambda: stock(*args, **kwargs))
    if reads_all and model not in _warned:
        _warned.add(model)
        what = "loss" if "loss" in stock.__name__ else "metrics"
        warnings.warn(
            f"tf_where: the padding of {model.name} is read by its {what}, so fit and evaluate "
            "compute it. To skip it, pass the padding mask as sample_weight, and list the metrics "
            "under weighted_metrics.",
            RuntimeWarning,
            stacklevel=2,
        )
    return result


def install(model: keras.Layer, skips_padding: bool, rewrites: bool = True) -> None:
    """For a model that has no overrides of this kind yet. `rewrites` is about its graphs."""
    overrides = {"call": _call, "compute_loss": _score, "compute_metrics": _score}
    for name, override in overrides.items() if rewrites else ():
        if hasattr(model, name):
            _patches.wrap(model, name, functools.partial(override, model))
    _patches.wrap(model, "call", _for_converters)
    _warned.discard(model)
    if skips_padding:
        skip_padding.add(model)
