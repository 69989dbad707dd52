"""Spoils the results of a call that fails a check, where the check's assertion may be dropped.

XLA drops assertions on a GPU and in a process without the library, and so does the TFLite
converter. There the condition of each assertion also flows into the results of the call.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_where._core import _bits, _dtypes, _subgraphs, _tf_private
from tf_where._core._scopes import Scope
from tf_where._results import Padded, Unique

# The name of the op that says whether all checks held. It is no part of a good result's value.
VERDICT = "tf_where_verdict"
# The conditions that the innermost open call has noted.
_conditions = Scope[list[tf.Tensor]]()


def note(condition: tf.Tensor) -> None:
    """Takes the condition of an assertion, which the open call's results may have to obey."""
    if _conditions.value is not None:
        _conditions.value.append(condition)


def _spoiled_tensor(tensor: tf.Tensor, holds: tf.Tensor) -> tf.Tensor:
    """NaN, or the integer that is farthest from 0. Other dtypes have no value to spare."""
    dtype = tensor.dtype
    if dtype in _dtypes.INTEGER:
        least, most = (tf.constant(each, dtype) for each in (dtype.min, dtype.max))
        if dtype.is_unsigned:
            return tf.maximum(tensor, tf.where(holds, least, most))
        return tf.minimum(tensor, tf.where(holds, most, least))
    if dtype in _dtypes.REAL | _dtypes.COMPLEX:
        # The product spoils the gradient too, and the select keeps the bits of a good result.
        factor = tf.cast(tf.where(holds, 1.0, math.nan), dtype)
        return _bits.move_exactly(lambda *pair: tf.where(holds, *pair), tensor, tensor * factor)
    if dtype in _dtypes.FLOAT8 and _tf_private.is_tracing_for_xla():
        return tf.where(holds, tensor, tf.cast(math.nan, dtype))
    return tensor


def _spoiled(result: Any, holds: tf.Tensor) -> Any:
    """Counts and row splits stay, since they are the sizes of other tensors."""
    if isinstance(result, tf.Tensor):
        return _spoiled_tensor(result, holds)
    if isinstance(result, tf.RaggedTensor):
        return result.with_flat_values(_spoiled_tensor(result.flat_values, holds))
    if isinstance(result, Padded | Unique):
        return result._replace(values=_spoiled(result.values, holds))
    if not tf.nest.is_nested(result):
        return result
    if isinstance(result, dict):  # `tf.nest` needs keys that sort.
        copy = result.copy()
        copy.update({key: _spoiled(each, holds) for key, each in result.items()})
        return copy
    return tf.nest.map_structure(lambda each: _spoiled(each, holds), result)


def guarded(call: Callable[[], Any], is_portable: bool) -> Any:
    """The result of `call()` in a graph, spoiled at run time unless all that it notes holds."""
    noted: list[tf.Tensor] = []
    with _conditions.of(noted):
        result = call()
    # The conditions of a loop's body or of a trial trace are out of reach.
    graph = tf.compat.v1.get_default_graph()
    conditions = [each for each in noted if each.graph is graph]
    if conditions and not (is_portable or _tf_private.is_tracing_for_xla()):
        # This graph most likely keeps its assertions, and most calls would pay a pass for a shape.
        conditions = list(filter(_subgraphs.reads_values, conditions))
    if not (conditions and graph.building_function):
        return result
    return _spoiled(result, tf.identity(functools.reduce(tf.logical_and, conditions), VERDICT))
