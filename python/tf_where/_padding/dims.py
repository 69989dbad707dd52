"""Sizes that are known by where they come from, and the integer vectors that hold them."""

import math
import operator
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import tensorflow as tf


class Dim(NamedTuple):
    """The size of an axis.

    Attributes:
        size: The number, if it is static.
        origins: Axes of earlier tensors, as a name and an index. The size is their broadcast.
    """

    size: int | None
    origins: frozenset[tuple[str, int]] = frozenset()

    @property
    def key(self) -> "Dim":
        """Equal for two axes that are known to have one size."""
        return self if self.size is None else Dim(self.size)

    def covers(self, other: "Dim") -> bool:
        """Whether `other` is known to broadcast to this size."""
        if other.size is not None:
            return other.size in (1, self.size)
        return bool(other.origins) and other.origins <= self.origins


UNKNOWN = Dim(None)
# The entries of a scalar or a vector, or None if not even their number is known.
Entries = list[Dim] | None
# No tensor has more axes, so a longer vector is no shape.
_LONGEST = 16


def broadcast(dims: Iterable[Dim]) -> Dim:
    """The size that all of them broadcast to."""
    given = list(dims)
    longer = [each for each in given if each.size != 1] or given
    size = next((each.size for each in longer if each.size is not None), None)
    if UNKNOWN in longer:
        return Dim(size)
    return Dim(size, frozenset().union(*(each.origins for each in longer)))


def integers(entries: Entries) -> list[int] | None:
    """The entries, if all are static."""
    sizes = [each.size for each in entries or () if each.size is not None]
    return sizes if entries is not None and len(sizes) == len(entries) else None


def _sliced(op: tf.Operation, vector: list[Dim], bounds: list[list[int]]) -> Entries:
    if op.type == "GatherV2":
        return [vector[i] for i in bounds[0]]
    if op.type == "Slice":
        (begin,), (size,) = bounds
        return vector[begin:] if size < 0 else vector[begin : begin + size]
    if len(bounds[0]) != 1 or op.get_attr("ellipsis_mask") or op.get_attr("new_axis_mask"):
        return None
    (begin,), (end,), (step,) = bounds
    if op.get_attr("shrink_axis_mask"):
        return [vector[begin]]
    first = None if op.get_attr("begin_mask") else begin
    return vector[first : None if op.get_attr("end_mask") else end : step]


_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "AddV2": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Maximum": max,
}


def _combined(op_type: str, a: Dim, b: Dim) -> Dim:
    if a.size is not None and b.size is not None:
        return Dim(_ARITHMETIC[op_type](a.size, b.size))
    # Keras broadcasts two sizes by taking the greater.
    is_broadcast = op_type == "Maximum" and a.size is None and b.size is None
    return broadcast([a, b]) if is_broadcast else UNKNOWN


def evaluate(tensor: tf.Tensor, inputs: list[Entries]) -> Entries:
    """The entries of a small tensor, from those of its op's inputs."""
    op, count = tensor.op, tensor.shape.num_elements()
    is_number = tensor.dtype in (tf.int32, tf.int64) or tensor.dtype.is_floating
    if count is None or count > _LONGEST or not is_number:
        return None
    unknown: list[Dim] = [UNKNOWN] * count
    if op.type == "Const":
        values = np.ravel(tf.get_static_value(tensor)).astype(np.float64)
        return [Dim(int(each)) if each.is_integer() else UNKNOWN for each in values]
    if not inputs or any(each is None for each in inputs):
        return unknown
    first, *others = known = [each or [] for each in inputs]
    bounds = [each for each in map(integers, others) if each is not None]
    is_flat = all(each.shape.rank <= 1 for each in op.inputs)
    found: Entries = None
    if op.type in ("Identity", "Reshape", "ExpandDims", "Squeeze"):
        found = first
    elif op.type == "Cast":
        found = first if tensor.dtype.size >= 4 else None
    elif op.type in ("Pack", "ConcatV2") and tensor.shape.rank == 1:
        found = [each for part in known[: op.get_attr("N")] for each in part]
    elif op.type == "Unpack" and is_flat:
        found = [first[tensor.value_index]]
    elif op.type in ("StridedSlice", "Slice", "GatherV2") and is_flat:
        found = _sliced(op, first, bounds) if len(bounds) == len(others) else None
    elif op.type in _ARITHMETIC and len(first) == len(others[0]):
        found = [_combined(op.type, *pair) for pair in zip(first, others[0], strict=True)]
    elif op.type == "Prod" and count == 1 and (sizes := integers(first)) is not None:
        found = [Dim(math.prod(sizes))]
    elif op.type == "Range" and (limits := integers([d for part in known for d in part])):
        found = list(map(Dim, range(*limits)))
    elif op.type == "Fill":
        found = others[0] * count
    return found if found is not None and len(found) == count else unknown
