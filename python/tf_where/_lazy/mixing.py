"""Finds an op that makes one row's result depend on the other rows.

The function is traced on a number of rows that no model uses as a size. So in its graph, the
dimensions that hold rows are those whose size is a multiple of that number.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from tf_where._core import _op_types, _subgraphs

ROWS = 4093  # A prime.

# Which input names the axes that an op works along.
_AXES_INPUT = dict.fromkeys(_op_types.REDUCTIONS | _op_types.SCANS, 1) | {
    "ConcatV2": -1,
    "ReverseV2": 1,
    "Roll": 2,
    **dict.fromkeys(_op_types.MASKED_REDUCTIONS, 2),
}
_ALONG_THE_LAST_AXIS = _op_types.named("LogSoftmax Softmax TopKV2")


def _row_axes(tensor: tf.Tensor) -> set[int]:
    sides = [] if tensor.shape.rank is None else tensor.shape.as_list()
    return {axis for axis, side in enumerate(sides) if side and side % ROWS == 0}


def _works_along_rows(op: tf.Operation) -> bool:
    """For the ops whose result may have the shape of a row-wise one."""
    x = op.inputs[0]
    axes: Any = None
    if op.type in _AXES_INPUT:
        axes = tf.get_static_value(op.inputs[_AXES_INPUT[op.type]])
    elif op.type in _ALONG_THE_LAST_AXIS:
        axes = -1
    elif op.type == "GatherV2" and x.shape.rank and ROWS in x.shape.as_list():
        axes = tf.get_static_value(op.inputs[2])
    elif op.type == "TfWhere>MaskedAttention":
        return any(1 in _row_axes(each) for each in op.inputs[1:3])
    elif op.type == "MatMul":
        axes = 0 if op.get_attr("transpose_a") else 1
    elif op.type.startswith("FusedBatchNorm") and op.get_attr("is_training"):
        axes = 0
    elif op.type == "StridedSlice" and _row_axes(x) == {0} and not op.get_attr("new_axis_mask") & 1:
        steps = tf.get_static_value(op.inputs[3])
        is_index = op.get_attr("shrink_axis_mask") & 1
        return bool(is_index or (steps is not None and steps[0] != 1))
    if axes is None or not x.shape.rank:
        return False
    return not _row_axes(x).isdisjoint((np.ravel(axes) % x.shape.rank).tolist())


def _is_count(x: tf.Tensor) -> bool:
    """Whether an integer scalar is computed from the number of rows."""
    op = x.op
    if op.type == "Size":
        return bool(_row_axes(op.inputs[0]))
    if op.type in _op_types.ELEMENTWISE:
        return any(map(_is_count, op.inputs))
    value = tf.get_static_value(x) if x.dtype.is_integer else None
    if op.type == "StridedSlice" and op.inputs[0].shape.rank == 1:
        sides, index = (tf.get_static_value(each) for each in op.inputs[:2])
        if op.inputs[0].op.type == "Shape" and op.inputs[0].op.inputs[0].shape.rank:
            sides = op.inputs[0].op.inputs[0].shape.as_list()
        value = None if sides is None or index is None else sides[index[0]]
    return bool(value and value % ROWS == 0)


def _computes_with_the_count(op: tf.Operation) -> bool:
    """Whether it turns the number of rows, or their positions, into floats."""
    if op.type != "Cast" or op.outputs[0].dtype.is_integer or not op.inputs[0].dtype.is_integer:
        return False
    x = op.inputs[0]
    return bool(_row_axes(x)) if x.op.type == "Range" else x.shape.rank == 0 and _is_count(x)


def _mixes(result: tf.Tensor) -> bool:
    op = result.op
    if _computes_with_the_count(op):
        return True
    before, after = max((len(_row_axes(each)) for each in op.inputs), default=0), _row_axes(result)
    if not before or result.dtype == tf.variant:
        return False
    has_lost_rows = not after and result.shape.is_fully_defined()
    return has_lost_rows or len(after) > before or _works_along_rows(op)


def find(graph: tf.Graph) -> str | None:
    """The type of an op that mixes rows, if what it makes is returned or stored in a variable."""
    pending = list(graph.outputs)
    pending += [op.inputs[1] for op in graph.get_operations() if op.type in _op_types.ASSIGNMENTS]
    seen: set[tf.Operation] = set()
    while pending:
        tensor = pending.pop()
        op = tensor.op
        if op.type in _op_types.SHAPE_QUERIES:
            continue
        bodies = _subgraphs.bodies(op)
        if not bodies and _mixes(tensor):
            return str(op.type)
        if op not in seen:
            seen.add(op)
            pending += op.inputs
            if found := next(filter(None, (find(body) for body, _ in bodies)), None):
                return found
    return None
