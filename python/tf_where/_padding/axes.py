"""Which axes of its inputs an op carries to its result, index for index.

An axis is carried if the result at index `i` of it depends on the input only at index `i`, and the
two have one size but for broadcasting. An op that is not known here carries none, so it counts as
reading everything.
"""

import math
import string
from collections.abc import Callable, Collection
from typing import NamedTuple

import tensorflow as tf

from tf_where._core import _op_table
from tf_where._core._op_table import Form
from tf_where._core._op_types import named
from tf_where._padding.dims import UNKNOWN, Dim, Entries, broadcast, integers

# For an axis of the result, the axis of one input that it comes from.
Carried = dict[int, int]

ROW_LAYERS = _op_table.of_form(Form.ROW_LAYER, Form.DROPOUT)
LOSS = "TfWhere>LinearCrossEntropy"
PRODUCTS = _op_table.of_form(Form.PRODUCT)
RESHAPES = _op_table.of_form(Form.RESHAPE, Form.UNIT_AXES)
# No stand-in for an unread element keeps these and their gradients finite along with the others.
_NEVER_PARTLY = named("Acosh CheckNumerics EuclideanNorm")
ELEMENTWISE = _op_table.of_form(Form.ELEMENTWISE) - _NEVER_PARTLY


class Operands(NamedTuple):
    """An op whose tensors all have known ranks, and what is known of its inputs."""

    op: tf.Operation
    dims: list[list[Dim]]
    entries: list[Entries]

    @property
    def rank(self) -> int:
        return int(self.op.outputs[0].shape.rank)

    def axes(self, index: int, of: int = 0) -> set[int] | None:
        """The axes of input `of` that another input names."""
        given = integers(self.entries[index])
        return None if given is None else {each % max(len(self.dims[of]), 1) for each in given}


def _all_but(rank: int, lost: Collection[int]) -> Carried:
    return {axis: axis for axis in range(rank) if axis not in lost}


def _from_the_right(o: Operands, index: int) -> Carried:
    extra = o.rank - len(o.dims[index])
    return {extra + axis: axis for axis in range(len(o.dims[index]))}


def _elementwise(o: Operands) -> list[Carried]:
    if o.op.type == "BiasAdd" and o.op.get_attr("data_format") != b"NHWC":
        return []
    if o.op.type == "Select" and len(o.dims[0]) not in (0, o.rank):  # It selects whole rows.
        return []
    return [_from_the_right(o, index) for index in range(len(o.dims))]


def _reduced(o: Operands, axes: set[int] | None, rank: int) -> Carried:
    if axes is None:
        return {}
    kept = _all_but(rank, axes)
    return kept if rank == o.rank else dict(enumerate(kept))


def _masked_reduction(o: Operands) -> list[Carried]:
    rank = len(o.dims[0])
    own, extra = _reduced(o, o.axes(2), rank), rank - len(o.dims[1])
    return [own, {out: axis - extra for out, axis in own.items() if axis >= extra}]


def _stacked(o: Operands) -> list[Carried]:
    axis = o.op.get_attr("axis") % o.rank
    return [{out: i for i, out in enumerate(_all_but(o.rank, [axis]))}] * len(o.dims)


def _in_order(before: list[Dim], after: list[Dim]) -> Carried:
    """The leading axes that a reshape leaves alone, with any axes of size 1 between them."""
    carried: Carried = {}
    out = own = 0
    while out < len(after) and own < len(before):
        a, b = before[own], after[out]
        # The number of elements stays, so an axis that can only have grown has not.
        if a.key == b.key or (b.size is None and a.size is None and a.covers(b)):
            carried[out], out, own = own, out + 1, own + 1
        elif a.size == 1:
            own += 1
        elif b.size == 1:
            out += 1
        else:
            break
    return carried


def _solved(before: list[Dim], after: list[Dim]) -> list[Dim]:
    """With the one size that a reshape leaves open, if that is a size of its input."""
    left = [each for each in before if each.size is None]
    for dim in after:
        if dim.size is None and (match := next((d for d in left if d.covers(dim)), None)):
            left.remove(match)
    products = {math.prod(d.size for d in each if d.size is not None) for each in (before, after)}
    is_solved = len(left) == after.count(UNKNOWN) == len(products) == 1
    return [left[0] if is_solved and each == UNKNOWN else each for each in after]


def stated_dims(o: Operands) -> list[Dim]:
    """The sizes of the result as far as its static shape, or a shape among the inputs, has them."""
    op = o.op
    index = {"Reshape": 1, "BroadcastTo": 1, "Fill": 0, "Slice": 2}.get(op.type)
    given = None if index is None else o.entries[index]
    if op.type == "Range" and [integers(o.entries[i]) for i in (0, 2)] == [[0], [1]]:
        given = o.entries[1]
    elif op.type == "Tile" and o.entries[1] is not None:
        pairs = zip(o.dims[0], o.entries[1], strict=True)
        given = [times if own.size == 1 else UNKNOWN for own, times in pairs]
    return [
        Dim(size, stated.origins) if size is not None else UNKNOWN if stated.size == -1 else stated
        for size, stated in zip(op.outputs[0].shape, given or [UNKNOWN] * o.rank, strict=True)
    ]


def _reshaped(o: Operands) -> list[Carried]:
    if o.op.type == "Reshape":
        return [_in_order(o.dims[0], _solved(o.dims[0], stated_dims(o)))]
    rank = len(o.dims[0])
    if o.op.type == "Squeeze":
        axes = {each % rank for each in o.op.get_attr("squeeze_dims")}
        return [_reduced(o, axes or {i for i, d in enumerate(o.dims[0]) if d.size == 1}, rank)]
    new = integers(o.entries[1])
    return [{out: i for i, out in enumerate(_all_but(o.rank, [new[0] % o.rank]))} if new else {}]


def slice_parts(o: Operands) -> tuple[Carried, dict[int, range]]:
    """The axes that a strided slice takes whole, and those of which it takes one fixed index."""
    begins, ends, steps = o.entries[1:]
    if begins is None or ends is None or steps is None:
        return {}, {}
    names = "begin", "end", "ellipsis", "new_axis", "shrink_axis"
    opens, closes, dots, adds, shrinks = (o.op.get_attr(f"{each}_mask") for each in names)
    taking = sum(not (dots | adds) >> i & 1 for i in range(len(begins)))
    rest = len(o.dims[0]) - taking
    whole: Carried = {}
    picks: dict[int, range] = {}
    out = own = 0
    for i in range(len(begins) + (not dots)):
        if dots >> i & 1 or i == len(begins):
            whole |= {out + n: own + n for n in range(rest)}
            out, own = out + rest, own + rest
            continue
        if adds >> i & 1:
            out += 1
            continue
        begin = 0 if opens >> i & 1 and not shrinks >> i & 1 else begins[i].size
        is_open, is_plain = closes >> i & 1, steps[i].size == 1 and begin is not None
        if begin is not None and shrinks >> i & 1:
            picks[own] = range(begin, begin + 1)
        elif is_plain and begin == 0 and is_open:
            whole[out] = own
        elif is_plain and begin is not None and (0 if is_open else ends[i].size) == begin + 1:
            picks[own] = range(begin, begin + 1)
        out, own = out + (not shrinks >> i & 1), own + 1
    return whole, picks


def _gathered(o: Operands) -> list[Carried]:
    if not (axes := o.axes(2)):
        return []
    (axis,), batch = axes, o.op.get_attr("batch_dims")
    if batch < 0:
        return []
    own, added = len(o.dims[0]), len(o.dims[1]) - batch
    table = _all_but(axis, ()) | {n - 1 + added: n for n in range(axis + 1, own)}
    return [table, _all_but(batch, ()) | {axis + n: batch + n for n in range(added)}]


def labels(op: tf.Operation) -> list[str]:
    """A letter for each axis of a product's inputs, and then of its result."""
    ranks = [each.shape.rank for each in (*op.inputs, op.outputs[0])]
    if op.type == "Einsum":
        parts = tf.compat.as_str(op.get_attr("equation")).replace("->", ",").split(",")
    else:
        names = ("transpose_a", "transpose_b") if op.type == "MatMul" else ("adj_x", "adj_y")
        left, right = map(op.get_attr, names)
        parts = ["...ji" if left else "...ij", "...kj" if right else "...jk", "...ik"]
    # Digits stand for the axes of an ellipsis, which line up at their right.
    return [
        part.replace("...", string.digits[: rank - len(part) + 3][::-1])
        for part, rank in zip(parts, ranks, strict=True)
    ]


def _product(o: Operands) -> list[Carried]:
    *inputs, result = labels(o.op)
    return [
        {out: own.index(name) for out, name in enumerate(result) if own.count(name) == 1}
        for own in inputs
    ]


def _row_layer(o: Operands) -> list[Carried]:
    leading = _all_but(o.rank - (o.op.type != "TfWhere>Dropout"), ())
    masks = o.dims[1 : 1 + o.op.get_attr("num_masks")]
    return [leading, *(_all_but(min(len(each), o.rank - 1), ()) for each in masks)]


def _rows_with_classes(o: Operands) -> list[Carried]:
    rows, masks = _all_but(len(o.dims[0]) - 1, ()), o.op.get_attr("num_masks")
    of_masks = [_all_but(min(len(each), len(rows)), ()) for each in o.dims[1 : 1 + masks]]
    return [rows, *of_masks, *({} for _ in o.dims[1 + masks : -1]), rows]


def _where(entries: Entries, size: int, step: int = 1) -> Carried:
    """The axes for which a list has only this number, with `step` entries for each axis."""
    sizes = [each.size for each in entries or ()]
    return {
        i // step: i // step
        for i in range(0, len(sizes), step)
        if set(sizes[i : i + step]) == {size}
    }


def _along(index: int, of: int = 0) -> Callable[[Operands], Carried]:
    return lambda o: _reduced(o, o.axes(index, of), len(o.dims[of]))


_RULES: dict[Form, Callable[[Operands], list[Carried]]] = {
    Form.ELEMENTWISE: _elementwise,
    Form.RESHAPE: _reshaped,
    Form.UNIT_AXES: _reshaped,
    Form.BITCAST: lambda o: [_all_but(min(o.rank, len(o.dims[0])), ())],
    Form.ONE_HOT: lambda o: [_all_but(o.rank - 1, ()) if o.op.get_attr("axis") == -1 else {}],
    Form.STACK: _stacked,
    Form.CONCAT: lambda o: [_along(-1)(o)] * (len(o.dims) - 1),
    Form.REDUCTION: lambda o: [_along(1)(o)],
    Form.MASKED_REDUCTION: _masked_reduction,
    Form.GATHER: _gathered,
    Form.SOFTMAX: lambda o: [_all_but(o.rank - 1, ())],
    Form.IMAGES: lambda o: [] if _op_table.entry_of(o.op.type).n else [{0: 0}],
    Form.ROW_LAYER: _row_layer,
    Form.DROPOUT: _row_layer,
    Form.ROWS_WITH_CLASSES: _rows_with_classes,
    Form.PRODUCT: _product,
    Form.BROADCAST: lambda o: [_from_the_right(o, 0)],
    Form.TILE: lambda o: [_where(o.entries[1], 1)],
    Form.PAD: lambda o: [_where(o.entries[1], 0, 2)],
    Form.STRIDED_SLICE: lambda o: [slice_parts(o)[0]],
    Form.SPLIT: lambda o: [{}, _along(0, 1)(o)],
    Form.SPLIT_UNEVENLY: lambda o: [_along(2)(o)],
    Form.TRANSPOSE: lambda o: [dict(enumerate(i % o.rank for i in integers(o.entries[1]) or ()))],
    Form.UNSTACK: lambda o: [_reduced(o, {o.op.get_attr("axis") % (o.rank + 1)}, o.rank + 1)],
}


def carried(o: Operands) -> list[Carried]:
    """One entry for each input. An axis of size 1 that is broadcast is left out."""
    rule = _RULES.get(_op_table.entry_of(o.op.type).form)
    found = rule(o) if rule and o.op.type not in _NEVER_PARTLY else []
    sizes = o.op.outputs[0].shape
    found = [
        {out: axis for out, axis in each.items() if dims[axis].size != 1 or sizes[out] == 1}
        for each, dims in zip(found, o.dims, strict=False)
    ]
    return found + [{} for _ in o.dims[len(found) :]]


def result_dims(o: Operands, axes: list[Carried]) -> list[Dim]:
    """The sizes of an op's first result. One that has no known origin is `UNKNOWN`, or static."""
    results = []
    for out, stated in enumerate(stated_dims(o)):
        sources = [dims[each[out]] for dims, each in zip(o.dims, axes, strict=True) if out in each]
        if not sources or o.op.type == "BroadcastTo":
            sources.append(stated)
        merged = broadcast(sources)
        results.append(merged if stated.size is None else Dim(stated.size, merged.origins))
    return results
