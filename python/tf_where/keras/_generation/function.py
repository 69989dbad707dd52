"""The function behind `generate`, which has one trace for all sizes."""

import contextlib
import inspect
from collections.abc import Hashable
from typing import Any

import keras
import tensorflow as tf

from tf_where._attention import api as attention
from tf_where._core import _tf_private
from tf_where.keras._generation import step
from tf_where.keras._generation.passes import NotOnTheKernelError
from tf_where.keras._generation.request import input_names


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


class AnySize:
    """keras-hub's `tf.function`, whose eager calls share a trace that knows no size."""

    def __init__(self, task: keras.Layer, function: Any) -> None:
        self._function, self._decoder = function, step.decoder_of(task)
        self._signature = inspect.signature(function.python_function)
        self._most = step.most_positions(task) or tf.int32.max
        # By the types of the inputs and the number of stop tokens. None where tracing failed.
        self._traces: dict[Hashable, Any] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._function, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given = self._signature.bind(*args, **kwargs)
        given.apply_defaults()
        is_usual = _tf_private.is_eager_on_a_lone_cpu() and attention.runs_native(tf.float32)
        result = self._run(*given.args) if is_usual else None
        return self._function(*args, **kwargs) if result is None else result

    def _run(self, inputs: dict[str, Any], stops: Any) -> dict[str, Any] | None:
        """None for a call that needs a trace of its own, if only for the error."""
        tensors = {name: tf.convert_to_tensor(inputs[name]) for name in input_names(self._decoder)}
        fits = all(x.shape.rank == 2 and 0 < x.shape[1] <= self._most for x in tensors.values())
        if not fits or (extras := self._decoder.extras(inputs)) is None:
            return None
        stops = None if stops is None else [tf.convert_to_tensor(each) for each in stops]
        key = tuple(x is None or x.dtype for x in tf.nest.flatten([tensors, stops]))
        with on_one_thread():
            if key not in self._traces:
                self._traces[key] = self._trace([tensors, stops])
            function = self._traces[key]
            return None if function is None else dict(function(tensors, stops), **extras)

    def _trace(self, arguments: list[Any]) -> Any:
        def spec(x: tf.Tensor | None) -> tf.TensorSpec | None:
            return None if x is None else tf.TensorSpec([None] * x.shape.rank, x.dtype)

        @tf.function
        @_tf_private.skip_autograph
        def generate(inputs: dict[str, Any], stops: Any) -> dict[str, tf.Tensor]:
            if step.obstacle(self._decoder.task):
                raise NotOnTheKernelError
            return step.generate(self._decoder, inputs, stops)

        try:
            return generate.get_concrete_function(*tf.nest.map_structure(spec, arguments))
        except (NotOnTheKernelError, TypeError, ValueError):  # A user's code may need the sizes.
            return None
