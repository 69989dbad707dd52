"""Runs a traced function's ops in the caller's thread."""

import contextlib

import tensorflow as tf

from tf_where._core import _tf_private


def on_one_thread() -> contextlib.AbstractContextManager[None]:
    """For tracing and calling a function whose ops all run in the caller's thread.

    A step is a chain of short ops, which lose time when they change threads. Each kernel still
    shares its work among all cores. Such an executor cannot run a loop that was traced for another.
    """
    if not _tf_private.is_eager_on_a_lone_cpu():
        return contextlib.nullcontext()
    scope: contextlib.AbstractContextManager[None]
    scope = tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR")
    return scope
