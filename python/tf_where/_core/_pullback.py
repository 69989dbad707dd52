"""Differentiates a stock form inside the gradient of a native op."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf


def pulled_back(fn: Callable[[], Any], sources: list[tf.Tensor], grad: Any) -> list[tf.Tensor]:
    """The gradients of `sources`, if the results of `fn` have `grad`.

    Pass an identity of each source. Otherwise the gradients of two that are one tensor add up.
    """
    if not tf.executing_eagerly():
        # A tape records nothing while forward mode works on a call of a `tf.function`.
        return list(tf.gradients(fn(), sources, grad, unconnected_gradients="zero"))
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(sources)
        result = fn()
    return list(tape.gradient(result, sources, grad, tf.UnconnectedGradients.ZERO))
