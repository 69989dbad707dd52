"""Turns what users pass as a condition or a mask into bools."""

import numpy as np
import tensorflow as tf

from tf_where._core import _operands, _ragged, _tf_private
from tf_where._core._literals import Literal, LiteralKind, classify, kind_of_dtype
from tf_where._core._types import TensorLike
from tf_where._truth import native


def _to_bools(function: str, argument: str, value: TensorLike) -> tf.Tensor:
    operand = classify(value, function, argument)
    is_literal = isinstance(operand, Literal)
    if not is_literal and operand.dtype is tf.bool:
        return operand
    kind = operand.kind if is_literal else kind_of_dtype(operand.dtype)
    if kind >= LiteralKind.STRING:
        found = "string" if is_literal else operand.dtype.name
        raise TypeError(
            f"{function}: {argument} has dtype {found}, which is neither true nor false. Pass "
            "bools or numbers, for example from a comparison."
        )
    if is_literal:
        return _tf_private.constant(np.asarray(np.not_equal(operand.value, 0), bool), tf.bool)
    is_nonzero = native.is_nonzero.on(operand.dtype)
    if isinstance(operand, tf.RaggedTensor):
        return operand.with_flat_values(is_nonzero(operand.flat_values))
    return is_nonzero(operand)


def to_condition(function: str, argument: str, value: TensorLike) -> tf.Tensor:
    """Converts numbers of any dtype to a bool tensor, ragged if they or their lists are."""
    if isinstance(value, list | tuple | np.ndarray):
        return _ragged.to_tensor(lambda each: _to_bools(function, argument, each), value)
    return _to_bools(function, argument, value)


def to_mask(function: str, argument: str, value: TensorLike) -> tf.Tensor:
    """`to_condition`, for a function that takes no ragged tensor."""
    return _operands.require_dense(function, argument, _to_bools(function, argument, value))
