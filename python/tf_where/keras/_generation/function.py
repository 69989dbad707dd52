"""The function behind `generate`, which has one trace for all sizes."""

import inspect
from collections.abc import Hashable
from typing import Any

import keras
import tensorflow as tf

from tf_where._attention import api as attention
from tf_where._core import _tf_private
from tf_where.keras._generation import samplers, step
from tf_where.keras._generation.one_thread import on_one_thread
from tf_where.keras._generation.passes import NotOnTheKernelError
from tf_where.keras._generation.request import input_names


class AnySize:
    """keras-hub's `tf.function`, whose eager calls share a trace that knows no size."""

    def __init__(self, task: keras.Layer, function: Any) -> None:
        self._function, self._decoder = function, step.decoder_of(task)
        self._signature = inspect.signature(function.python_function)
        self._most = step.most_positions(task) or tf.int32.max
        # By the sampler, and the types of the inputs and stop tokens. None where tracing failed.
        self._traces: dict[Hashable, Any] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._function, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given = self._signature.bind(*args, **kwargs)
        given.apply_defaults()
        result = self._run(*given.args) if self._is_usual() else None
        return self._function(*args, **kwargs) if result is None else result

    def _is_usual(self) -> bool:
        is_traced = _tf_private.is_eager_on_a_lone_cpu() and not tf.config.functions_run_eagerly()
        is_hubs = samplers.chooses_as_hub_does(self._decoder.task.sampler)
        return is_traced and is_hubs and attention.runs_native(tf.float32)

    def _run(self, inputs: dict[str, Any], stops: Any) -> dict[str, Any] | None:
        """None for a call that needs a trace of its own, if only for the error."""
        tensors = {name: tf.convert_to_tensor(inputs[name]) for name in input_names(self._decoder)}
        fits = all(x.shape.rank == 2 and 0 < x.shape[1] <= self._most for x in tensors.values())
        if not fits or (extras := self._decoder.extras(inputs)) is None:
            return None
        stops = None if stops is None else [tf.convert_to_tensor(each) for each in stops]
        dtypes = (x is None or x.dtype for x in tf.nest.flatten([tensors, stops]))
        key = self._decoder.task.sampler, *dtypes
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
