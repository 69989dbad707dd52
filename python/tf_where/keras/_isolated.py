"""Runs a trial of Keras's internals so that the user's program sees nothing of it."""

import concurrent.futures
import random
import warnings
from collections.abc import Callable

import keras
import tensorflow as tf


def problem(name: str, compare: Callable[[], None]) -> str | None:
    """What to tell the user if `compare` raises an error, or else None."""

    def run() -> None:
        keras.config.set_dtype_policy("float32")
        with tf.device("CPU:0"):
            compare()

    # New layers draw their seeds from `random`. Some compute in `floatx`, whatever their dtype is.
    state, floatx = random.getstate(), keras.config.floatx()
    keras.config.set_floatx("float32")
    try:
        # A new thread is outside any scope of TensorFlow's or Keras's.
        with concurrent.futures.ThreadPoolExecutor(1) as pool, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            pool.submit(run).result()
    except Exception as error:
        is_wrong = isinstance(error, AssertionError)
        found = "gave other values" if is_wrong else f"raised {error!r:.200}"
        return f"Keras {keras.__version__} has changed inside: a trial of {name} {found}"
    finally:
        random.setstate(state)
        keras.config.set_floatx(floatx)
    return None
