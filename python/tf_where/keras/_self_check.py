"""Tries the overrides on tiny layers, since they rely on internals that Keras may change."""

import concurrent.futures
import functools
import random
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_where.keras import _patches, _table
from tf_where.keras._kind import Trial


def _compare(trials: Iterable[Trial]) -> None:
    rng = np.random.default_rng(0)
    with tf.device("CPU:0"):
        for layer, call in trials:
            call(layer)
            for weight in layer.trainable_weights:  # The initial ones would hide a fault.
                weight.assign(rng.normal(0, 0.4, weight.shape))
            wanted = call(layer)
            _table.install(_table.matches(_patches.layers_of(layer)))
            np.testing.assert_allclose(call(layer), wanted, 1e-3, 1e-3)


@functools.cache
def problem(trials: Callable[[Any], Iterable[Trial]], base: type) -> str | None:
    """Why layers of this class of Keras's or keras-hub's cannot be fused, or None."""
    state = random.getstate()  # New layers draw their seeds from it.
    try:
        # A new thread is outside any scope of TensorFlow's or Keras's.
        with concurrent.futures.ThreadPoolExecutor(1) as pool, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            pool.submit(lambda: _compare(trials(base))).result()
    except Exception as error:
        found = (
            "gave other values" if isinstance(error, AssertionError) else f"raised {error!r:.200}"
        )
        return f"Keras {keras.__version__} has changed inside: a trial of {base.__name__} {found}"
    finally:
        random.setstate(state)
    return None
