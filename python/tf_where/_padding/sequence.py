"""Packs tokens into one sequence, `[1, count, ...]`, whose length depends on the data."""

import functools

import tensorflow as tf

from tf_where._attention.problem import Problem
from tf_where._masks.api import boolean_mask, boolean_unmask
from tf_where._padding import attention, rows
from tf_where._padding.attention import Attention
from tf_where._padding.blind import Blind
from tf_where._padding.facts import Facts
from tf_where._padding.packing import Grid, Layout, Packed, Packing


class OneSequence:
    """The `Arrangement` for a plain graph on a CPU."""

    def __init__(self, facts: Facts, packing: Packing) -> None:
        self._facts, self._kept, self._shape = facts, packing.kept, packing.shape
        self._places = functools.cache(self._make_places)
        self._among = functools.cache(self._make_among)

    def _make_places(self, layout: Layout) -> tf.Tensor:
        """`[1, count, 2]`, the sequence and the position of each token."""
        return tf.where(self._kept(layout))[None]

    def _make_among(self, layout: Layout, other: Layout) -> tf.Tensor:
        """`[1, count]`, whether each token of `layout` is in `other`."""
        return boolean_mask(self._kept(other), self._kept(layout))[None]

    def takes(self, layout: Layout) -> bool:
        return True

    def can_attend(self, step: Attention, queries: Layout, keys: Layout) -> bool:
        """Packing keeps the order of the tokens, but not their distances."""
        p = step.problem
        if p.left >= 0 or p.right > 0 or (p.right == 0 and queries != keys):
            return False
        has_squares = any(1 not in each.shape[2:] for each in (*p.bias, *p.masks))
        return not has_squares and all(each.shape[1] == 1 for each in p.masks)

    def static_sides(self, layout: Layout) -> list[int | None]:
        return [1, None]

    def sides(self, layout: Layout) -> list[int | tf.Tensor]:
        return [1, -1]

    def is_token(self, layout: Layout) -> None:
        return None

    def pack(self, batch: tf.Tensor, own: Grid, layout: Layout) -> tf.Tensor:
        if own == layout.grid:
            return tf.expand_dims(boolean_mask(batch, self._kept(layout)), 0)
        steps = [
            int(a.size != 1) if a.size or a == b else tf.cast(self._facts.size(a) > 1, tf.int64)
            for a, b in zip(own, layout.grid, strict=True)
        ]
        return tf.gather_nd(batch, self._places(layout) * tf.convert_to_tensor(steps, tf.int64))

    def pack_pairs(self, pairs: tf.Tensor, queries: Layout, keys: Layout) -> tf.Tensor:
        raise ValueError("The pairs of one long sequence would outnumber those of the batch.")

    def unpack(self, packed: Packed) -> tf.Tensor:
        return boolean_unmask(tf.squeeze(packed.values, 0), self._kept(packed.layout))

    def repack(self, packed: Packed, layout: Layout, is_within: bool) -> tf.Tensor:
        old, values = packed
        if not rows.covers(layout.rows, old.rows):
            values = tf.expand_dims(boolean_mask(values, self._among(old, layout)), 0)
        if not (is_within or rows.covers(old.rows, layout.rows)):
            values = boolean_unmask(tf.squeeze(values, 0), self._among(layout, old))
        return values

    def sum_by_sequence(self, packed: Packed) -> tf.Tensor:
        owners, count = self._places(packed.layout)[0, :, 0], self._shape(packed.layout.grid)[0]
        return tf.math.unsorted_segment_sum(tf.squeeze(packed.values, 0), owners, count)

    def attend(self, problem: Problem, blind: Blind, queries: Layout, keys: Layout) -> tf.Tensor:
        ids = [self._places(each)[..., 0] for each in (queries, keys)]
        problem = problem._replace(segment_ids=ids)
        return attention.attend_packed(problem, blind, *self._shape(keys.grid))
