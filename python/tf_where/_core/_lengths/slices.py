"""A strided slice and its gradient, written as gathers.

XLA counts a negative index from the largest length that a dimension can have, and refuses a step.
"""

import dataclasses

import tensorflow as tf

from tf_where._core import _checks
from tf_where._core._types import Size


@dataclasses.dataclass(frozen=True)
class _Cut:
    """What a slice does to one dimension. A bound is None, an int or an int32 scalar."""

    begin: Size | None = None
    end: Size | None = None
    step: int = 1
    is_index: bool = False

    def is_whole(self) -> bool:
        return self.begin is None and self.end is None and self.step == 1

    def is_prefix(self) -> bool:
        """Whether it is `[:k]` for a k that is not negative, which XLA gets right."""
        has_plain_end = self.end is None or (isinstance(self.end, int) and self.end >= 0)
        return self.begin is None and self.step == 1 and has_plain_end

    def has_run_time_size(self) -> bool:
        return not self.is_index and any(tf.is_tensor(each) for each in (self.begin, self.end))

    def span(self, length: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The first position and how many there are, by Python's rules."""
        low, high = (0, length) if self.step > 0 else (-1, length - 1)

        def place(bound: Size | None, default: Size) -> Size:
            if bound is None:
                return default
            bound += tf.cast(bound < 0, tf.int32) * length
            return tf.minimum(tf.maximum(bound, low), high)

        first = place(self.begin, low if self.step > 0 else high)
        if self.is_index:
            return first, tf.constant(1)
        last = place(self.end, high if self.step > 0 else low)
        distance = last - first if self.step > 0 else first - last
        return first, tf.maximum(distance + abs(self.step) - 1, 0) // abs(self.step)

    def positions(self, length: tf.Tensor) -> tf.Tensor:
        first, count = self.span(length)
        if self.is_index:
            exists = (-length <= self.begin) & (length > self.begin)
            message = "an index is out of range for a length that depends on the data, which is"
            return tf.expand_dims(_checks.ensure(exists, message, first, length), 0)
        return first + self.step * tf.slice(tf.range(self._most(length)), [0], [count])

    def _most(self, length: tf.Tensor) -> tf.Tensor:
        """No less than the count, in a form whose largest value XLA can work out.

        That is the room it reserves, and two tensors with different room do not combine.
        """
        if self.step < 0:
            return length
        if isinstance(self.begin, int):
            length = length - self.begin if self.begin >= 0 else tf.minimum(length, -self.begin)
        if isinstance(self.end, int) and self.end < 0:
            length += self.end
        return tf.maximum(length, 0)


def _entry(vector: tf.Tensor, i: int) -> Size:
    """One of a slice's arguments, as an int if it is known."""
    entry = vector.op.inputs[i] if vector.op.type == "Pack" else None
    known = tf.get_static_value(vector if entry is None else entry)
    limit = tf.int32.max // 2  # Past any length, with room for sums.
    if known is not None:
        return max(-limit, min(int(known[i] if entry is None else known), limit))
    entry = vector[i] if entry is None else entry
    return tf.cast(tf.minimum(tf.maximum(entry, -limit), limit), tf.int32)


def _parse(op: tf.Operation, rank: int | None) -> list[_Cut | None] | None:
    """A cut for each dimension of the input, with None for each new axis between them.

    Nothing if the rank or a step is unknown.
    """
    begins, ends, steps = op.inputs[1:4]
    count = begins.shape.num_elements()
    if rank is None or count is None:
        return None

    def has(mask: str, i: int) -> bool:
        return bool(op.get_attr(f"{mask}_mask") >> i & 1)

    cuts: list[_Cut | None] = []
    ellipsis = count
    for i in range(count):
        if has("ellipsis", i):
            ellipsis = i
        elif has("new_axis", i):
            cuts.append(None)
        elif has("shrink_axis", i):
            cuts.append(_Cut(_entry(begins, i), is_index=True))
        elif isinstance(step := _entry(steps, i), int):
            begin = None if has("begin", i) else _entry(begins, i)
            is_start = isinstance(begin, int) and begin == 0 and step > 0
            end = None if has("end", i) else _entry(ends, i)
            cuts.append(_Cut(None if is_start else begin, end, step))
        else:
            return None
    cuts[ellipsis:ellipsis] = [_Cut()] * (rank - sum(cut is not None for cut in cuts))
    return cuts


def _is_safe(op: tf.Operation, cuts: list[_Cut | None] | None) -> bool:
    if cuts is None:
        return False
    pairs = list(zip((cut for cut in cuts if cut is not None), _whole(op).shape, strict=True))
    if op.type == "StridedSliceGrad" and any(cut.has_run_time_size() for cut, _ in pairs):
        return False
    return all(side is not None or cut.is_prefix() for cut, side in pairs)


def _whole(op: tf.Operation) -> tf.Tensor:
    """The tensor that is sliced, or its gradient."""
    return op.inputs[0] if op.type == "StridedSlice" else op.outputs[0]


def is_safe(op: tf.Operation) -> bool:
    """Whether XLA gets this StridedSlice or StridedSliceGrad right as it is."""
    with op.graph.as_default():
        return _is_safe(op, _parse(op, _whole(op).shape.rank))


def rewrite(op: tf.Operation) -> list[tf.Tensor] | None:
    """What replaces a StridedSlice or StridedSliceGrad, if it needs and has a replacement."""
    cuts = _parse(op, _whole(op).shape.rank)
    if cuts is None or _is_safe(op, cuts):
        return None
    return [(_take if op.type == "StridedSlice" else _spread)(op, cuts)]


def _take(op: tf.Operation, cuts: list[_Cut | None]) -> tf.Tensor:
    result, axis = op.inputs[0], 0
    for cut in cuts:
        if cut is None:
            result = tf.expand_dims(result, axis)
        elif not cut.is_whole():
            length = tf.shape(result, out_type=tf.int32)[axis]
            result = tf.gather(result, cut.positions(length), axis=axis)
            if cut.is_index:
                result = tf.squeeze(result, axis)
                continue
        axis += 1
    return result


def _spread(op: tf.Operation, cuts: list[_Cut | None]) -> tf.Tensor:
    lengths, result, axis = tf.cast(op.inputs[0], tf.int32), op.inputs[4], 0
    rank = op.outputs[0].shape.rank
    for cut in cuts:
        if cut is None:
            result = tf.squeeze(result, axis)
            continue
        if cut.is_index:
            result = tf.expand_dims(result, axis)
        if not cut.is_whole():
            first, count = cut.span(lengths[axis])
            offsets = tf.range(lengths[axis]) - first
            sources = offsets // cut.step
            is_taken = tf.equal(sources * cut.step, offsets) & (sources >= 0) & (sources < count)
            # A position that the slice did not take reads one more row, of zeros.
            padded = tf.concat([result, _zero_row(result, axis)], axis)
            result = tf.gather(padded, tf.where(is_taken, sources, count), axis=axis)
        axis += 1
    result.set_shape([None] * rank)
    return result


def _zero_row(tensor: tf.Tensor, axis: int) -> tf.Tensor:
    return tf.zeros_like(tf.reduce_sum(tensor, axis, keepdims=True))
