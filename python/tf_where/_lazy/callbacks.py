"""Calls users' functions, and checks what they return."""

from collections.abc import Callable

import tensorflow as tf

from tf_where._core import _checks, _operands, _shapes, _tf_private
from tf_where._core._types import Nest, TensorLike


class Callback:
    """A user's function, with the names by which errors point to it."""

    def __init__(
        self, function: str, argument: str, fn: Callable[..., Nest], rows_argument: str
    ) -> None:
        if not callable(fn):
            raise TypeError(f"{function}: {argument} is {fn!r:.60}. Pass a function.")
        self.function = function
        self.fn = fn
        self.label = f"{argument} ({getattr(fn, '__name__', type(fn).__name__)})"
        self.rows_argument = rows_argument
        self._converted = _tf_private.with_callers_autograph(fn)

    @property
    def captures_rows(self) -> str:
        """The error for a function that captures a tensor with an entry for each row."""
        return (
            f"{self.function}: {self.label} gets only what is selected, but pairs it with a tensor "
            f"that it captures, or one of another length. Pass that tensor in {self.rows_argument}."
        )

    def __call__(self, *args: Nest) -> Nest:
        if tf.executing_eagerly():
            return self.fn(*args)
        if isinstance(self.fn, tf.types.experimental.PolymorphicFunction) and (
            inlined := _tf_private.inlined(self.fn, _tf_private.is_tracing_for_xla())
        ):
            # Its ops are needed in this graph, to see what they do with the rows.
            self.fn.get_concrete_function(*args)  # Makes its variables, and checks its signature.
            return inlined(*args)
        return self._converted(*args)

    def check_rows(self, result: TensorLike, given: tf.Tensor, is_elementwise: bool) -> tf.Tensor:
        """Converts one result, which must have a row for each row of `given`."""
        result = _operands.to_tensor(self.function, f"the result of {self.label}", result)
        message = (
            f"{self.function}: {self.label} returned the shape {result.shape} for an input of "
            f"shape {given.shape}. It must return one {'value' if is_elementwise else 'row'} for "
            "each that it is given."
        )
        rank = result.shape.rank
        if rank == 0 or (is_elementwise and rank not in (1, None)):
            raise ValueError(message)
        if is_elementwise and rank is None:
            result = _checks.ensure(tf.equal(tf.rank(result), 1), message, result)
            result.set_shape([None])
        rows, expected = _shapes.dim(result, 0), _shapes.dim(given, 0)
        if isinstance(rows, int):  # TensorFlow would take it for the number that is given, too.
            if not isinstance(expected, int) or rows != expected:
                raise ValueError(message)
            return result
        return _checks.ensure(tf.equal(tf.cast(rows, tf.int64), expected), message, result)
