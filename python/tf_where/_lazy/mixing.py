"""Finds an op that may make one row's result depend on the other rows, or on their number.

The function is traced on a number of rows that no model uses as a size. So in its graph, the
dimensions that hold rows are those whose size is a multiple of that number. Where the graph
forgets that size, as a loaded model does, the rows are followed only in the first dimension.
"""

from collections.abc import Iterable

import tensorflow as tf

from tf_where._core import _op_axes, _op_types, _subgraphs, _unchecked

ROWS = 4093  # A prime.


def _sized_axes(tensor: tf.Tensor) -> list[int]:
    sides = [] if tensor.shape.rank is None else tensor.shape.as_list()
    return [axis for axis, side in enumerate(sides) if side and side % ROWS == 0]


def _may_have_rows(tensor: tf.Tensor) -> bool:
    return bool(tensor.shape.rank) and tensor.shape[0] is None


def _is_count(x: tf.Tensor) -> bool:
    """Whether a tensor is a scalar that may be computed from the number of rows."""
    op = x.op
    if x.shape.rank != 0 or op.type in _op_types.ELEMENTWISE:
        return x.shape.rank == 0 and any(map(_is_count, op.inputs))
    if op.type == "Size":
        return bool(_sized_axes(op.inputs[0])) or _may_have_rows(op.inputs[0])
    value = tf.get_static_value(x) if x.dtype.is_integer or x.dtype.is_floating else None
    if op.type == "StridedSlice" and x.dtype.is_integer and op.inputs[0].shape.rank == 1:
        sides, index = (tf.get_static_value(each) for each in op.inputs[:2])
        if (source := op.inputs[0].op).type == "Shape" and source.inputs[0].shape.rank:
            first, *rest = source.inputs[0].shape
            sides = [first or ROWS, *rest]
        value = None if sides is None or index is None else sides[index[0]]
    return bool(value and abs(float(value)) < 2**40 and float(value) % ROWS == 0)


def _keeps_apart(op: tf.Operation, index: int, result: tf.Tensor) -> bool:
    """Whether each row of the result is known to come from the same row of an input alone."""
    x, after = op.inputs[index], _sized_axes(result)
    if result.dtype != tf.variant and (len(after) > 1 or not (after or _may_have_rows(result))):
        return False
    (axis,), (new_axis,) = _sized_axes(x)[:1] or [0], after or [0]
    if op.type == "Reshape":
        before, rows = x.shape[:axis].num_elements(), result.shape[:new_axis].num_elements()
        own, new = x.shape[axis + 1 :].num_elements(), result.shape[1:].num_elements()
        return bool(before and before == rows and (after or not (own and new and own % new)))
    if result.dtype == tf.variant:
        is_same = x.shape[axis] is not None
    elif x.shape[axis] is None or not after:
        is_same = x.shape.rank == result.shape.rank or op.type not in _op_types.BROADCASTING
        is_same &= op.type not in _op_axes.SHOWN_BY_SIZE or _op_axes.keeps_first_axis(op, index)
    else:
        is_same = x.shape[axis] == result.shape[new_axis]
    return is_same and axis not in _op_axes.worked_along(op, index)


def _mixes(op: tf.Operation, sources: list[int], result: tf.Tensor) -> bool:
    """`sources` are the indices of the inputs that have rows."""
    is_arithmetic = op.type in _op_types.BROADCASTING and bool(sources)
    is_to_floats = op.type == "Cast" and not result.dtype.is_integer
    if (is_arithmetic or is_to_floats) and any(map(_is_count, op.inputs)):
        return True
    if not sources:  # Rows that differ by their position, and not by their values.
        return bool(_sized_axes(result)) and op.type in ("Const", "Range")
    return not all(_keeps_apart(op, index, result) for index in sources)


def find(graph: tf.Graph, stored: Iterable[tf.Tensor] = (), is_nested: bool = False) -> str | None:
    """The type of such an op, if what it makes is returned, `stored` or put in a variable."""
    unsized = {id(each) for each in graph.inputs if is_nested and _may_have_rows(each)}
    culprits: dict[int, str | None] = {}
    for op in graph.get_operations():
        if op.type in _op_types.SHAPE_QUERIES or _unchecked.VERDICT in op.name:
            continue
        sources = [
            i for i, each in enumerate(op.inputs) if _sized_axes(each) or id(each) in unsized
        ]
        found = [culprits.get(id(each)) for each in op.inputs]
        for body, arguments in (bodies := _subgraphs.bodies(op)):
            found.append(find(body, (), bool(sources)))
            for outer, inner in zip(arguments, body.inputs, strict=False):
                has_rows = _sized_axes(outer) or [0] * (id(outer) in unsized)
                if has_rows and has_rows != (_sized_axes(inner) or [0] * _may_have_rows(inner)):
                    found.append(op.type)
        culprit = next(filter(None, found), None)
        if _op_types.writes_a_variable(op.type) and (culprit or sources):
            return culprit or str(op.type)
        for each in op.outputs:
            is_own = not (culprit or bodies) and _mixes(op, sources, each)
            culprits[id(each)] = op.type if is_own else culprit
            if sources and _may_have_rows(each) and not _sized_axes(each):
                unsized.add(id(each))
    return next(filter(None, (culprits.get(id(each)) for each in [*graph.outputs, *stored])), None)
