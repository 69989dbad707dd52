"""Stops XLA's analysis of values before it reaches a tensor with a run-time length.

To size the result of a `Where` or a slice, XLA evaluates the ops before it while it compiles. For a
tensor with a run-time length, that reads a size which was never set, and may abort the process.
The analysis skips any large tensor. So a fence pads a tensor until it is large, and cuts it back;
XLA's simplifier later removes both steps.
"""

import tensorflow as tf

from tf_where._core import _dtypes, _op_types, _subgraphs, _tf_private
from tf_where._core._lengths import flow, marks

# XLA's kLargeShapeElementLimit: the most elements of a tensor that it evaluates.
_MOST_EVALUATED = 10**6
_STOCK_SOURCES = _op_types.named("Unique UniqueV2 Where")
_DTYPES = _dtypes.INTEGER | _dtypes.REAL | _dtypes.COMPLEX | {tf.bool}


def fenced(x: tf.Tensor) -> tf.Tensor:
    """The same values behind a fence. XLA must know the shape."""
    is_known = x.shape.is_fully_defined()
    shape = x.shape.as_list() if is_known else tf.shape(x, out_type=tf.int32)
    size = x.shape.num_elements() if is_known else tf.size(x, tf.int32)
    large = tf.pad(tf.reshape(x, [-1]), [[0, _MOST_EVALUATED + 1]])
    result = tf.reshape(tf.slice(large, [0], [size]), shape)
    result.set_shape(x.shape)
    marks.mark_fenced(result)
    return result


def _exits(graph: tf.Graph, found: flow.Flow) -> list[tf.Tensor]:
    """The tensors of static shape that an op computes from values of a run-time length.

    Sizes that come from `tf.shape` are left out, because XLA needs their bounds.
    """
    values: set[int] = set()

    def has_values(tensor: tf.Tensor) -> bool:
        is_exempt = marks.is_count(tensor) or tensor.dtype in (tf.variant, tf.resource)
        return id(tensor) in values and not (is_exempt or tensor.shape.is_fully_defined())

    exits: list[tf.Tensor] = []
    for op in flow.in_order(graph):
        if op.type in _op_types.SHAPE_QUERIES or marks.is_replaced(op):
            continue
        inherits = op.type in _STOCK_SOURCES or any(id(each) in values for each in op.inputs)
        for each in op.outputs:
            is_data = not each.dtype.is_integer or marks.is_source(each) or _subgraphs.bodies(op)
            if inherits or (found.has_length(each) and is_data):
                values.add(id(each))
        if any(map(has_values, op.inputs)):
            exits += [each for each in op.outputs if each.shape.is_fully_defined()]
    return exits


def put_up(graph: tf.Graph, found: flow.Flow) -> None:
    """Fences each small tensor at which a run-time length ends. `graph` is the default one."""
    for each in _exits(graph, found):
        is_evaluated = each.dtype in _DTYPES and 0 < each.shape.num_elements() <= _MOST_EVALUATED
        # XLA does not look into a native op, and needs the bound that one gives its count.
        has_bound = marks.is_count(each) and each.op.type.startswith("TfWhere>")
        consumers = each.consumers()
        if is_evaluated and consumers and not (has_bound or marks.is_fenced(each)):
            _tf_private.reroute(consumers, each, fenced(each))
            marks.mark_fenced(each)
