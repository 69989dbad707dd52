"""The little that XLA gets right after a run-time length on a GPU.

That is elementwise ops and sums on a length in the first axis, and their gradients. Other ops may
give wrong values there or fail inside XLA, and so may the repairs.
"""

import enum
from collections.abc import Iterable

import tensorflow as tf

from tf_where._core import _op_types, _subgraphs
from tf_where._core._lengths import flow, marks

# The name of the slices that only restate the length of a function's result.
RESTATED = "restated_length"

_ELEMENTWISE = _op_types.ELEMENTWISE | _op_types.named("Bitcast OnesLike TfWhere>BatchSelect")
_SELECT_GRADIENTS = _op_types.named("TfWhere>BatchSelectGrad TfWhere>SelectV2Grad")
# Which input is the shape of the result, or for a Tile in a sum's gradient, its multiples.
_SHAPED_BY = {"BroadcastTo": 1, "Fill": 0, "Tile": 1}
# No value of any input of these gives their results a run-time length.
_KEEP_SIZES = _ELEMENTWISE | _op_types.named("""
    BroadcastGradientArgs ConcatV2 DynamicStitch GatherNd GatherV2 IdentityN Pack
""")


class _Kind(enum.Enum):
    ROWS = "Its first axis has a run-time length."
    SIZE = "It has integers that may be computed from such a length, and a shape that XLA knows."


def _axes(op: tf.Operation) -> set[int] | None:
    """Those of a sum, counted from the front. None if they are not known while tracing."""
    axes, rank = tf.get_static_value(op.inputs[1]), op.inputs[0].shape.rank
    return None if axes is None or not rank else {int(axis) % rank for axis in axes.flat}


def _is_broadcast_sum(op: tf.Operation) -> bool:
    """Whether `op` sums the gradient for an operand that may have been broadcast."""
    return bool(op.type == "Sum" and op.inputs[1].op.type == "BroadcastGradientArgs")


class _Search:
    """Follows the lengths through a graph, and collects what a GPU cannot be trusted with."""

    def __init__(self) -> None:
        self.doubtful: set[str] = set()
        self._kinds: dict[int, _Kind] = {}

    def _has_rows(self, tensor: tf.Tensor) -> bool:
        return self._kinds.get(id(tensor)) is _Kind.ROWS

    def _is_shape_of_rows(self, shape: tf.Tensor) -> bool:
        op = shape.op
        if op.type in ("Cast", "Identity"):
            return self._is_shape_of_rows(op.inputs[0])
        return op.type in ("Shape", "ShapeN") and self._has_rows(op.inputs[shape.value_index])

    def _lines_up(self, op: tf.Operation) -> bool:
        """Whether each length that an elementwise op takes lies along its result's first axis."""
        shape = op.outputs[0].shape
        if not shape.rank or shape[0] is not None:
            return shape.rank is None and op.type in _op_types.UNARY
        inputs = op.inputs[1:] if op.type == "TfWhere>BatchSelect" else op.inputs
        return all(each.shape.rank == shape.rank for each in inputs if self._has_rows(each))

    def _after_rows(self, op: tf.Operation) -> list[bool] | None:
        """For an op that takes rows, which of its results have them. None if it is not trusted."""
        if op.type in _op_types.SHAPE_QUERIES:
            return [False] * len(op.outputs)
        if op.type in _ELEMENTWISE:
            return [True] if self._lines_up(op) else None
        if op.type == "IdentityN":
            return list(map(self._has_rows, op.inputs))
        if op.type in _SELECT_GRADIENTS:
            return list(map(self._is_shape_of_rows, op.inputs[2:]))
        if _is_broadcast_sum(op):
            axes = op.inputs[1]
            return [self._is_shape_of_rows(axes.op.inputs[axes.value_index])]
        if op.type in ("Mean", "Sum"):
            axes = _axes(op)
            return None if axes is None else [0 not in axes]
        if op.type == "BiasAddGrad":
            return [False]
        if op.type == "UnsortedSegmentSum":  # As the gradient of the mask, whose ids are its own.
            return None if any(id(each) in self._kinds for each in op.inputs[1:]) else [False]
        return [True] if self._keeps_rows(op) else None

    def _keeps_rows(self, op: tf.Operation) -> bool:
        """Whether `op` changes no more than the axes after the length."""
        if op.type in ("BroadcastTo", "Tile"):
            return self._is_shape_of_rows(op.inputs[1])
        if op.type == "Slice":
            return RESTATED in op.name
        if op.type not in ("ExpandDims", "Reshape", "Squeeze"):
            return False
        before, after = op.inputs[0].shape, op.outputs[0].shape
        if op.type == "Reshape":
            shape = op.inputs[1]
            # The gradient of a sum puts back the summed axes, with a shape that it stitches.
            if self._is_shape_of_rows(shape) or shape.op.type == "DynamicStitch":
                return True
            sizes = {each[1:].num_elements() for each in (before, after)} - {None}
            return bool(after.rank) and after[0] is None and len(sizes) < 2
        if op.type == "Squeeze":
            axes = op.get_attr("squeeze_dims")
            return bool(axes and before.rank) and all(axis % before.rank for axis in axes)
        return bool(after.rank) and after[0] is None

    def _after_sizes(self, op: tf.Operation) -> list[bool] | None:
        """As `_after_rows`, for an op that takes no rows, but integers computed from a length."""
        no_rows = [False] * len(op.outputs)
        if op.type in _KEEP_SIZES or all(each.shape.is_fully_defined() for each in op.outputs):
            return no_rows
        if op.type in _SHAPED_BY and id(shape := op.inputs[_SHAPED_BY[op.type]]) in self._kinds:
            return [True] if self._is_shape_of_rows(shape) else None
        if op.type in _SELECT_GRADIENTS:
            return list(map(self._is_shape_of_rows, op.inputs[2:]))
        if op.type == "Reshape":
            return [self._is_shape_of_rows(op.inputs[1])]
        if op.type in _op_types.REDUCTIONS or op.type == "Fill" or RESTATED in op.name:
            return no_rows
        takes_size = op.type == "Range" or _op_types.makes_values_to_size(op.type)
        return None if takes_size or any(id(t) in self._kinds for t in op.inputs[1:]) else no_rows

    def _doubt(self, op: tf.Operation) -> list[bool]:
        """Notes an op that is not trusted, and returns which of its results to follow."""
        self.doubtful.add(op.type)
        return [False] * len(op.outputs)

    def _pass_on(self, sources: Iterable[tf.Tensor], targets: Iterable[tf.Tensor]) -> None:
        for source, target in zip(sources, targets, strict=False):
            if kind := self._kinds.get(id(source)):
                self._kinds[id(target)] = kind

    def _visit(self, op: tf.Operation) -> None:
        if bodies := _subgraphs.bodies(op):
            for body, arguments in bodies:
                self._pass_on(arguments, body.inputs)
                self.walk(body)
                self._pass_on(body.outputs, op.outputs)
            if op.type not in _op_types.CALLS and any(
                map(self._has_rows, (*op.inputs, *op.outputs))
            ):
                self._doubt(op)
        elif any(id(each) in self._kinds for each in op.inputs):
            takes_rows = any(map(self._has_rows, op.inputs))
            have_rows = self._after_rows(op) if takes_rows else self._after_sizes(op)
            if have_rows is None:
                have_rows = self._doubt(op)
            for each, has_rows in zip(op.outputs, have_rows, strict=True):
                if has_rows:
                    self._kinds[id(each)] = _Kind.ROWS
                elif each.dtype.is_integer and op.type != "Rank":
                    self._kinds[id(each)] = _Kind.SIZE

    def _start_at(self, op: tf.Operation) -> None:
        for source in marks.sources_of(op):
            self._start_from(source)

    def _start_from(self, source: tf.Tensor) -> None:
        shape = source.shape
        if marks.is_count(source) or shape.is_fully_defined():
            self._kinds.setdefault(id(source), _Kind.SIZE)
        elif marks.needs_a_cpu(source) or (shape.rank and shape[0] is not None):
            self.doubtful.add("unique, or a boolean_mask along a later axis")
        else:
            self._kinds[id(source)] = _Kind.ROWS

    def walk(self, graph: tf.Graph) -> None:
        """Visits the ops of `graph`, and those of the functions that it calls."""
        for op in flow.in_order(graph):
            if not marks.is_replaced(op):
                self._visit(op)
                self._start_at(op)


class _StockSearch(_Search):
    """For the lengths that start at `tf.where`. Only the package's own ops are judged on those."""

    def _doubt(self, op: tf.Operation) -> list[bool]:
        if flow.is_gradient(op):
            return [False] * len(op.outputs)
        if op.type not in _ELEMENTWISE and flow.is_ours(op):
            return super()._doubt(op)
        return [not each.shape.is_fully_defined() for each in op.outputs]

    def _start_at(self, op: tf.Operation) -> None:
        if op.type == "Where" and not flow.is_ours(op):
            self._kinds[id(op.outputs[0])] = _Kind.ROWS


def _has_stock_lengths(graph: tf.Graph) -> bool:
    """Whether the graph calls `tf.where`, and an unknown size in it can have no other cause."""
    is_static = all(each.shape.is_fully_defined() for each in graph.inputs)
    return is_static and any(op.type == "Where" for op in graph.get_operations())


def objection(graph: tf.Graph, has_source: bool) -> str | None:
    """The error for a compiled function that may not run on a GPU. None if it may."""
    doubtful: set[str] = set()
    for search, applies in (_Search(), has_source), (_StockSearch(), _has_stock_lengths(graph)):
        if applies and not doubtful:
            search.walk(graph)
            doubtful = search.doubtful
    if not doubtful:
        return None
    return (
        f"tf_where: in the compiled function {graph.name}, a length that depends on the data "
        f"reaches {', '.join(sorted(doubtful))}. On a GPU, XLA is right on such a length only in "
        "the first axis, and only in elementwise ops and sums. Pass size= to tw.boolean_mask, "
        "argwhere, nonzero or unique, and use the count only to make a mask. If a lazy branch "
        "combines rows, move that step out of it. Or turn jit_compile off, or call the function "
        'inside tf.device("CPU").'
    )
