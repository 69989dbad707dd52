"""Refuses the ops that XLA is not known to get right on a run-time length."""

import tensorflow as tf

from tf_where._core import _compatibility, _op_axes, _op_table, _op_types
from tf_where._core._lengths import slices
from tf_where._core._op_table import Lengths

_HAS_INCLUSIVE_SCANS = _compatibility.TENSORFLOW >= (2, 22)


def _fits_its_attrs(op: tf.Operation) -> bool:
    if op.type in _op_types.SCANS:
        return _HAS_INCLUSIVE_SCANS and not op.get_attr("exclusive")
    if op.type == "Squeeze":  # With no axis, the rank would depend on the length.
        return bool(op.get_attr("squeeze_dims"))
    return slices.is_safe(op)


def is_trusted(op: tf.Operation) -> bool:
    """Whether XLA gets `op` right as it is."""
    lengths = _op_table.entry_of(op.type).lengths
    if lengths is Lengths.IN_A_BATCH and (shape := op.inputs[0].shape).rank:
        return all(shape[axis] is not None for axis in _op_axes.worked_along(op, 0))
    return lengths is Lengths.ANYWHERE or (lengths is Lengths.BY_ATTRS and _fits_its_attrs(op))


def check(graph: tf.Graph, consumers: list[tf.Operation]) -> None:
    """Refuses a compiled function in which such a length reaches any other op."""
    if doubtful := sorted({op.type for op in consumers if not is_trusted(op)}):
        raise ValueError(
            f"tf_where: in the compiled function {graph.name}, a length that depends on the data "
            f"reaches {', '.join(doubtful)}, where XLA may silently get it wrong. Pass size= to "
            "boolean_mask, argwhere, nonzero or unique, and an axis to tf.squeeze. If the op is in "
            "a lazy branch, move it out of that, or turn jit_compile off."
        )
