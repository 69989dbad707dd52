"""Turns what users pass into tensors, by one set of dtype rules in every mode."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tf_where._core import _checks, _dtypes, _shapes, _tf_private
from tf_where._core._literals import Literal, LiteralKind, classify, common_dtype
from tf_where._core._tf_private import EagerTensor
from tf_where._core._types import TensorLike

_NUMBERS = (float, int, bool)
# Programs use a handful of constants. The limit is for those that never repeat one.
_MAX_CONSTANTS = 256
_constants: dict[tuple[object, ...], tf.Tensor] = {}


def _to_tensor(
    operand: tf.Tensor | Literal, dtype: tf.DType, function: str, argument: str
) -> tf.Tensor:
    if not isinstance(operand, Literal):
        return operand
    return _tf_private.constant(operand.to_array(dtype, function, argument), dtype)


def _kept(key: object, make: Callable[[], tf.Tensor]) -> tf.Tensor:
    """A constant. Making one costs more than a small op, so eager mode keeps them."""
    placement = _tf_private.eager_placement()
    constant = _constants.get((key, placement))
    if constant is None:
        constant = make()
        if placement is not None:
            if len(_constants) >= _MAX_CONSTANTS:
                _constants.clear()
            _constants[key, placement] = constant
    return constant


def _to_scalar(value: TensorLike, dtype: tf.DType, function: str, argument: str) -> tf.Tensor:
    """Converts a Python number."""

    def make() -> tf.Tensor:
        return _to_tensor(classify(value, function, argument), dtype, function, argument)

    # Unlike the value, its repr tells 1 from True and 0.0 from -0.0. NaNs all look alike.
    return _kept((repr(value), dtype), make) if value == value else make()


def to_small_constant(integers: int | tuple[Any, ...]) -> tf.Tensor:
    """An int64 tensor of an int or nested tuples, such as the axes of a reduction."""
    return _kept(integers, lambda: _tf_private.constant(np.array(integers, np.int64), tf.int64))


def to_values(function: str, x: Any, y: Any) -> tuple[tf.Tensor, tf.Tensor]:
    """Converts the two branches of a select to tensors of one dtype."""
    if type(x) is EagerTensor:
        if type(y) is EagerTensor and x.dtype is y.dtype:
            return x, y
        if type(y) in _NUMBERS:
            return x, _to_scalar(y, x.dtype, function, "y")
    elif type(y) is EagerTensor and type(x) in _NUMBERS:
        return _to_scalar(x, y.dtype, function, "x"), y
    x, y = to_common_dtype(function, {"x": x, "y": y})
    return x, y


def to_common_dtype(function: str, arguments: dict[str, TensorLike]) -> list[tf.Tensor]:
    """Converts the values among which a select chooses to tensors of one dtype."""
    operands = {name: classify(value, function, name) for name, value in arguments.items()}
    dtypes = {name: each.dtype for name, each in operands.items() if not isinstance(each, Literal)}
    first = next(iter(dtypes), None)
    dtype = common_dtype(*operands.values()) if first is None else dtypes[first]
    for name, other in dtypes.items():
        if other != dtype:
            raise TypeError(
                f"{function}: {first} has dtype {dtype.name} and {name} has dtype {other.name}. "
                "Give them one dtype with tf.cast."
            )
    return [_to_tensor(each, dtype, function, name) for name, each in operands.items()]


def require_dense(function: str, argument: str, tensor: tf.Tensor) -> tf.Tensor:
    """Refuses a ragged tensor."""
    if type(tensor) is tf.RaggedTensor:
        raise TypeError(f"{function}: {argument} is ragged. Pass its flat_values or to_tensor().")
    return tensor


def to_tensor(
    function: str, argument: str, value: TensorLike, takes_integers: bool = True
) -> tf.Tensor:
    """Converts values that have no other operand to take a dtype from.

    For a function that takes no integers, those of Python become float32.
    """
    operand = classify(value, function, argument)
    if isinstance(operand, Literal):
        widens = (
            not takes_integers and operand.dtype is None and operand.kind == LiteralKind.INTEGER
        )
        return _to_tensor(
            operand, tf.float32 if widens else common_dtype(operand), function, argument
        )
    return require_dense(function, argument, operand)


def to_fill(function: str, value: TensorLike | None, dtype: tf.DType) -> tf.Tensor:
    """Converts a `fill_value` to the dtype of a result. None is that dtype's zero."""
    if value is None:
        if dtype is tf.variant or dtype is tf.resource:
            raise TypeError(f"{function}: the dtype {dtype.name} is not supported. Use tf.gather.")
        value = b"" if dtype == tf.string else 0
    return to_dtype(function, "fill_value", value, dtype)


def to_dtype(function: str, argument: str, value: TensorLike, dtype: tf.DType) -> tf.Tensor:
    """Converts a value to the dtype of a result. A tensor must have it already."""
    if type(value) in _NUMBERS:
        return _to_scalar(value, dtype, function, argument)
    tensor = _to_tensor(classify(value, function, argument), dtype, function, argument)
    if tensor.dtype != dtype:
        raise TypeError(
            f"{function}: {argument} has dtype {tensor.dtype.name}, but the result has "
            f"{dtype.name}. Convert it with tf.cast."
        )
    return require_dense(function, argument, tensor)


def to_floats(function: str, arguments: dict[str, TensorLike]) -> list[tf.Tensor]:
    """Converts operands to the float dtype of the first that is a tensor, or else of the first."""
    tensors = (name for name, each in arguments.items() if _shapes.is_tensor(each))
    first = next(tensors, next(iter(arguments)))
    leader = to_tensor(function, first, arguments[first], takes_integers=False)
    if leader.dtype not in _dtypes.REAL:
        raise TypeError(f"{function}: {first} has dtype {leader.dtype.name}. Pass floats.")
    return [
        leader if name == first else to_dtype(function, name, each, leader.dtype)
        for name, each in arguments.items()
    ]


def to_int64(function: str, argument: str, value: TensorLike) -> tf.Tensor:
    """Converts integers of any dtype. One that a cast would wrap around is an error."""
    message = f"{function}: {argument} must be from -2**63 to 2**63 - 1, but holds"
    operand = classify(value, function, argument)
    if isinstance(operand, Literal) and (bad := operand.outside(tf.int64)) is not None:
        raise ValueError(f"{message} {bad}.")
    tensor = to_tensor(function, argument, value if isinstance(operand, Literal) else operand)
    if not tensor.dtype.is_integer:
        raise TypeError(f"{function}: {argument} has dtype {tensor.dtype.name}. Pass integers.")
    result = tf.cast(tensor, tf.int64)
    if tensor.dtype != tf.uint64:
        return result
    if (known := tf.get_static_value(tensor)) is None:
        return _checks.ensure(tf.reduce_all(result >= 0), f"{message} more.", result)
    if (most := int(np.max(known, initial=0))) > tf.int64.max:
        raise ValueError(f"{message} {most}.")
    return result
