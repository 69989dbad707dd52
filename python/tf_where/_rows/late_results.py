"""Lets the gradient of the cross-entropy compute the losses too, so that the forward op never runs.

That saves one product of four. It is possible where the gradient that arrives at the losses does
not depend on their values, as with any weighted sum. It often depends on their shape, though, so
ops that ask for a shape are given one that comes from the labels.
"""

import graphlib
from collections.abc import Sequence

import tensorflow as tf

from tf_where._core import _op_types, _tf_private
from tf_where._core._op_types import named

# The shape of their result depends on the values of no input, or not on those of the first.
_BY_ANY = _op_types.ELEMENTWISE | named("OnesLike Pack Select TfWhere>BatchSelect")
_BY_THE_FIRST = _op_types.REDUCTIONS | named("""
    BroadcastTo ExpandDims GatherNd GatherV2 Reshape Squeeze StridedSlice TfWhere>BooleanMask
    TfWhere>BooleanUnmask TfWhere>MaskedReduce Transpose UnsortedSegmentSum
""")
_READ_A_SHAPE = _op_types.SHAPE_QUERIES | named("OnesLike ZerosLike")


def _sources(op: tf.Operation) -> list[tf.Operation]:
    return [*(each.op for each in op.inputs), *op.control_inputs]


def _between(first: tf.Operation, last: tf.Operation) -> list[tf.Operation]:
    """The ops after `first` that `last` needs, and that one, each after its inputs."""
    start, stack, sources = _tf_private.number_of(first), [last], {}
    while stack:
        if (op := stack.pop()) not in sources:
            sources[op] = [each for each in _sources(op) if _tf_private.number_of(each) > start]
            stack += sources[op]
    return list(graphlib.TopologicalSorter(sources).static_order())


def _have_values(tensors: Sequence[tf.Tensor], reached: set[tf.Operation]) -> bool:
    """Whether any depends on the losses. The count of a `boolean_mask` comes from its mask."""
    return any(
        x.op in reached and (x.op.type, x.value_index) != ("TfWhere>BooleanMask", 1)
        for x in tensors
    )


def _reads_only_shapes(op: tf.Operation, reached: set[tf.Operation]) -> bool:
    if op.type == "TfWhere>MaskedReduceGrad" and op.get_attr("reduction") in (b"sum", b"mean"):
        return not _have_values(op.inputs[1:], reached)
    return op.type in _READ_A_SHAPE or not _have_values(op.inputs, reached)


def _keeps_its_shape(op: tf.Operation, reached: set[tf.Operation]) -> bool:
    """Whether zeros in place of what the losses reach give a result of the same shape."""
    is_by_first = op.type in _BY_THE_FIRST and not _have_values(op.inputs[1:], reached)
    return (op.type in _BY_ANY or is_by_first) and op.outputs[0].dtype.is_floating


def free_from(forward: tf.Operation, grad: tf.Tensor, labels: tf.Tensor) -> bool:
    """Makes `grad` independent of the forward op, if it can. Returns whether it has.

    The op's first output is the losses, which have the shape of `labels`.
    """
    graph = tf.compat.v1.get_default_graph()
    if getattr(grad, "graph", None) is not graph:
        return False
    # A session may have run a plain graph. A Jacobian's `grad` is only that of one iteration.
    is_open = forward.graph is graph and graph.building_function
    if not is_open or _tf_private.is_tracing_for_vectorized_map():
        return False
    reached, carriers, queries = {forward}, [], []
    # The identity has any control inputs that the op of the gradient will have.
    for op in _between(forward, tf.identity(grad).op):
        # TensorFlow may order an op with state after one that reads the losses.
        if op.op_def.is_stateful or reached.intersection(op.control_inputs):
            return False
        if not reached.intersection(_sources(op)):
            continue
        if _reads_only_shapes(op, reached):
            queries.append(op)
        elif _keeps_its_shape(op, reached):
            reached.add(op)
            carriers.append(op)
        else:
            return False
    others = (user for each in forward.outputs[1:] for user in each.consumers())
    if grad.op in reached or any(each in carriers or each in queries for each in others):
        return False
    losses = forward.outputs[0]
    blanks = {losses.name: tf.zeros_like(labels, losses.dtype)}
    for op in carriers if queries else ():
        copies = _tf_private.copy_op(op, [blanks.get(each.name, each) for each in op.inputs])
        blanks |= {old.name: new for old, new in zip(op.outputs, copies, strict=True)}
    for op in queries:
        for each in [each for each in op.inputs if each.name in blanks]:
            _tf_private.reroute([op], each, blanks[each.name])
    return True
