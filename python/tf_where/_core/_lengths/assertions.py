"""Checks run-time lengths against each other, as TensorFlow's kernels do and XLA does not."""

import collections
from collections.abc import Callable, Iterator

import tensorflow as tf

from tf_where._core import _checks, _op_types
from tf_where._core._lengths import flow, marks

_Origins = dict[int, frozenset[int]]
# A tensor of known rank, and one of its axes.
_Side = tuple[tf.Tensor, int]
# For an op, groups of sides that must have one size.
_Groups = Iterator[list[_Side]]


def _size(side: _Side) -> tf.Tensor:
    return tf.shape(side[0], out_type=tf.int32)[side[1]]


def _lined_up(tensors: list[tf.Tensor], but: int | None = None) -> _Groups:
    """At their last axes. `but` is an axis to leave out."""
    rank = max(each.shape.rank for each in tensors)
    for axis in range(-rank, 0):
        if but is None or (axis - but) % rank:
            yield [(each, axis) for each in tensors if each.shape.rank >= -axis]


def _all_axes(op: tf.Operation) -> _Groups:
    return _lined_up(list(op.inputs))


def _concat(op: tf.Operation) -> _Groups:
    *parts, axis = op.inputs
    if (known := tf.get_static_value(axis)) is not None:
        yield from _lined_up(parts, int(known))


def _product(op: tf.Operation) -> _Groups:
    names = ("transpose_a", "transpose_b") if op.type == "MatMul" else ("adj_x", "adj_y")
    left, right = map(op.get_attr, names)
    yield [(op.inputs[0], -2 if left else -1), (op.inputs[1], -1 if right else -2)]


def _einsum(op: tf.Operation) -> _Groups:
    groups = collections.defaultdict(list)
    operands = tf.compat.as_str(op.get_attr("equation")).partition("->")[0].split(",")
    for tensor, names in zip(op.inputs, operands, strict=True):
        head, _, tail = names.partition("...")
        for axis, name in [*enumerate(head), *enumerate(tail, -len(tail))]:
            groups[name].append((tensor, axis))
    yield from groups.values()


def _first_axes(op: tf.Operation) -> _Groups:
    yield [(each, 0) for each in op.inputs if each.shape.rank]


_MUST_AGREE: dict[str, Callable[[tf.Operation], _Groups]] = {
    "AddN": _all_axes,
    "BatchMatMulV2": _product,
    "ConcatV2": _concat,
    "Einsum": _einsum,
    "InTopKV2": _first_axes,
    "MatMul": _product,
    "Pack": _all_axes,
    "Select": _first_axes,
    "SparseSoftmaxCrossEntropyWithLogits": _first_axes,
    "UnsortedSegmentSum": _first_axes,
} | dict.fromkeys(_op_types.BROADCASTING, _all_axes)


def _origins(graph: tf.Graph, found: flow.Flow) -> _Origins:
    """By id, the tensors at which the length of each tensor may have been set.

    A stock form keeps its lengths consistent, so there they differ only if its arguments' do.
    """
    origins: _Origins = collections.defaultdict(frozenset)
    for op in flow.in_order(graph):
        is_elementwise = op.type in _op_types.ELEMENTWISE
        inputs = [each for each in op.inputs if is_elementwise and found.has_length(each)]
        inherited = frozenset[int]().union(*(origins[id(each)] for each in inputs or op.inputs))
        for each in op.outputs:
            is_new = found.has_length(each) and (
                marks.is_source(each) or not (inherited and (is_elementwise or flow.is_ours(op)))
            )
            origins[id(each)] = frozenset([id(each)]) if is_new else inherited
    return origins


def _compare(op: tf.Operation, sides: list[_Side], found: flow.Flow, origins: _Origins) -> None:
    broadcasts = op.type in _op_types.BROADCASTING
    if broadcasts:  # A repair checks a length against a static size.
        sides = [(each, axis) for each, axis in sides if each.shape[axis] is None]
    is_open = any(found.has_length(each) and each.shape[axis] is None for each, axis in sides)
    if not is_open or len({origins[id(each)] for each, _ in sides}) < 2:
        return
    sizes = tf.stack([_size(side) for side in sides])
    is_skipped = tf.equal(sizes, 1) & broadcasts
    fits = tf.equal(sizes, tf.reduce_max(tf.where(is_skipped, 0, sizes))) | is_skipped
    message = f"{op.type} got lengths that depend on the data and do not match:"
    _checks.ensure(tf.reduce_all(fits), message, sizes, sizes)


def _check_new_shape(op: tf.Operation) -> None:
    """For a Reshape or BroadcastTo whose shape comes from another length, as that of a mask may."""
    own, wanted = tf.shape(op.inputs[0], out_type=tf.int32), tf.cast(op.inputs[1], tf.int32)
    if op.type == "Reshape":
        fits = tf.equal(tf.reduce_prod(own), tf.reduce_prod(wanted)) | tf.reduce_any(wanted < 0)
    else:
        last = wanted[tf.size(wanted, tf.int32) - op.inputs[0].shape.rank :]
        fits = tf.reduce_all(tf.equal(own, last) | tf.equal(own, 1))
    message = f"{op.type} got lengths that depend on the data and do not match:"
    _checks.ensure(fits, message, own, own, wanted)


def _check_room(op: tf.Operation) -> None:
    """For the ops that take a constant number of elements from a length."""
    x, result = op.inputs[0], op.outputs[0]
    message = f"{op.type} does not fit a length that depends on the data. Its input has the shape"
    if op.type == "Reshape" and result.shape.is_fully_defined():
        fits = tf.equal(tf.size(x, tf.int32), result.shape.num_elements())
    elif op.type == "TopKV2" and (k := tf.get_static_value(op.inputs[1])) is not None:
        fits = _size((x, -1)) >= int(k)
    elif op.type == "Slice" and all(tf.get_static_value(t) is not None for t in op.inputs[1:]):
        begin, size = map(tf.get_static_value, op.inputs[1:])
        fits = tf.reduce_all(tf.shape(x, out_type=tf.int32) >= (begin + size.clip(0)).tolist())
    else:
        return
    _checks.ensure(fits, message, x, tf.shape(x, out_type=tf.int32))


def add(graph: tf.Graph, found: flow.Flow) -> None:
    """Adds assertions for the consumers of lengths in `graph`, which is the default one."""
    origins = _origins(graph, found)
    for op in found.consumers:
        # A native op has checks of its own, and a gradient has the lengths of its value.
        is_covered = op.type.startswith("TfWhere>") or flow.is_gradient(op)
        has_ranks = all(each.shape.rank is not None for each in op.inputs)
        if op.graph is not graph or is_covered or marks.is_checked(op) or not has_ranks:
            continue
        if op.type in _MUST_AGREE:
            for sides in _MUST_AGREE[op.type](op):
                _compare(op, sides, found, origins)
        elif op.type in ("BroadcastTo", "Reshape") and origins[id(op.inputs[1])]:
            own, wanted = (origins[id(each)] for each in op.inputs)
            if own != wanted and op.inputs[0].shape.rank:
                _check_new_shape(op)
        elif op.type in ("Reshape", "Slice", "TopKV2") and not flow.is_ours(op):
            _check_room(op)
        marks.mark_checked(op)
