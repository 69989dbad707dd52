"""The axes along which an op moves or combines elements, by its form."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tf_where._core import _op_table, _op_types
from tf_where._core._op_table import Form

SHOWN_BY_SIZE = _op_table.of_form(*_op_table.SHOWN_BY_SIZE)
# Gives axes of an op's input, by that input's index and rank. None stands for all of them.
_Rule = Callable[[tf.Operation, int, int], Any]


def _reversed_axes(op: tf.Operation) -> list[int] | None:
    """Of a strided slice. Past an ellipsis they count from the end."""
    if (steps := tf.get_static_value(op.inputs[3])) is None:
        return None
    taking = [i for i in range(len(steps)) if not op.get_attr("new_axis_mask") >> i & 1]
    ellipsis = op.get_attr("ellipsis_mask") or 1 << len(steps)
    return [n - len(taking) * (1 << i > ellipsis) for n, i in enumerate(taking) if steps[i] < 0]


def _summed_axes(op: tf.Operation, index: int) -> list[int]:
    """Of an einsum. Past an ellipsis they count from the end."""
    operands, kept = tf.compat.as_str(op.get_attr("equation")).split("->")
    head, _, tail = operands.split(",")[index].partition("...")
    return [i for i, name in [*enumerate(head), *enumerate(tail, -len(tail))] if name not in kept]


def _n(op: tf.Operation) -> int:
    return _op_table.entry_of(op.type).n


def _named_by(op: tf.Operation, index: int) -> Any:
    return tf.get_static_value(op.inputs[index])


def _of_a_product(op: tf.Operation, index: int, _: int) -> list[int]:
    if op.type == "MatMul" and index == 0:
        return [0 if op.get_attr("transpose_a") else 1]
    return _summed_axes(op, index) if op.type == "Einsum" else []


def _of_rows(op: tf.Operation, index: int, _: int) -> list[int] | None:
    if index <= op.get_attr("num_masks"):
        return [] if index else [-1]
    has_classes = _op_table.entry_of(op.type).form is Form.ROWS_WITH_CLASSES
    return [] if has_classes and index == len(op.inputs) - 1 else None


def _of_a_batch_norm(op: tf.Operation, _: int, rank: int) -> list[int]:
    """A layer norm puts its rows in the place of the channels."""
    channels = 1 if op.get_attr("data_format").startswith(b"NC") else rank - 1
    return [i for i in range(rank) if op.get_attr("is_training") and rank > 1 and i != channels]


def _of_any_other(op: tf.Operation, _: int, rank: int) -> range | None:
    has_a_batch = op.type.startswith("TfWhere>") and "batch_dims" in op.node_def.attr
    return range(op.get_attr("batch_dims"), rank) if has_a_batch else None


_ALONG_NONE = Form.ELEMENTWISE, Form.UNMIXED, Form.UNIT_AXES, Form.BITCAST, Form.ONE_HOT, Form.STACK
_RULES: dict[Form, _Rule] = {
    **dict.fromkeys([*_ALONG_NONE, *_op_table.SHOWN_BY_SIZE], lambda *_: []),
    Form.CONCAT: lambda op, *_: _named_by(op, -1),
    Form.REDUCTION: lambda op, *_: _named_by(op, 1),
    Form.MASKED_REDUCTION: lambda op, *_: _named_by(op, 2),
    Form.ALONG_NAMED: lambda op, *_: _named_by(op, _n(op)),
    Form.GATHER: lambda op, index, _: [] if index == 1 else _named_by(op, 2),
    Form.LOOKUP: lambda op, index, _: range(-_n(op), 0) if index == 1 else None,
    Form.SOFTMAX: lambda *_: [-1],
    Form.ALONG_THE_LAST: lambda op, *_: range(-_n(op), 0),
    Form.BATCHED: lambda _op, _, rank: range(1, rank),
    Form.IMAGES: lambda op, index, rank: range(1, rank) if index == _n(op) else None,
    Form.BATCH_NORM: _of_a_batch_norm,
    Form.ROW_LAYER: _of_rows,
    Form.ROWS_WITH_CLASSES: _of_rows,
    Form.PRODUCT: _of_a_product,
    Form.SLICE: lambda op, *_: [0] if op.type == "TensorListFromTensor" else [],
    Form.STRIDED_SLICE: lambda op, *_: _reversed_axes(op),
}
_ON_ROWS = _op_table.of_form(Form.ROW_LAYER, Form.ROWS_WITH_CLASSES)
# The first axis of their result is that of their input, unless they work along it.
_WITH_A_BATCH = _ON_ROWS | _op_types.REDUCTIONS | _op_table.of_form(Form.BATCHED, Form.IMAGES)


def worked_along(op: tf.Operation, index: int) -> set[int]:
    """Those axes of an input of known rank. For an op that is not known, all of them.

    For the ops in `SHOWN_BY_SIZE`, it leaves out the axes whose size changes.
    """
    rank = op.inputs[index].shape.rank
    rule: _Rule = _RULES.get(_op_table.entry_of(op.type).form, _of_any_other)
    axes = rule(op, index, rank)
    return set(range(rank)) if axes is None else {int(axis) % rank for axis in np.ravel(axes)}


def keeps_first_axis(op: tf.Operation, index: int) -> bool:
    """Whether the first axis of an input is known to be the first of the only result, whole."""
    is_alone = len(op.outputs) == 1 or op.type in _ON_ROWS
    before, after = op.inputs[index].shape, op.outputs[0].shape if is_alone else None
    if not (after and before.rank and after.rank and before[0] == after[0]):
        return False
    if op.type == "Einsum":
        operands, kept = tf.compat.as_str(op.get_attr("equation")).split("->")
        return bool(operands.split(",")[index][0] == kept[0] != ".")
    if op.type in ("Pad", "Transpose"):
        values = tf.get_static_value(op.inputs[1])
        return values is not None and not np.any(values[0])
    if op.type.startswith("BatchMatMul"):
        return bool(before.rank == after.rank > 2)
    if op.type == "StridedSlice":
        is_whole = op.get_attr("begin_mask") & op.get_attr("end_mask") & 1
        steps = tf.get_static_value(op.inputs[3])
        return bool(is_whole and steps is not None and steps[0] == 1)
    if op.type in ("ExpandDims", "Reshape", "Squeeze"):
        return before[0] is not None
    is_batch = op.type in _WITH_A_BATCH | {"MatMul", "Softmax"}
    return is_batch and (op.type, index) != ("MatMul", 1) and 0 not in worked_along(op, index)
