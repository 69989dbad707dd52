"""Packs a batch's sequences side by side into fewer rows of the same length.

Every shape then follows from the number of rows, which `feeding` brings from outside. A sequence
lies in one row for all its layouts, so that its queries meet its keys. The gaps hold zeros.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tf_where._attention.problem import Problem
from tf_where._core import _shapes, _subgraphs, _tf_private
from tf_where._padding import plain_attention
from tf_where._padding.attention import Attention
from tf_where._padding.blind import Blind
from tf_where._padding.dims import Dim
from tf_where._padding.facts import Facts
from tf_where._padding.packing import Grid, Layout, Packed, Packing

_GAP = -1


class _Map(NamedTuple):
    """Where a layout's tokens lie. An index counts through all rows, and is `_GAP` for none.

    Attributes:
        tokens: `[rows, length]`, the token in each slot.
        slots: `[batch, length]`, the slot of each token.
        owners: `[rows, length]`, the sequence of each slot's token.
        positions: `[rows, length]`, its position there, or 0.
        fits: Whether the rows have room, as they do unless XLA has found other masks.
    """

    tokens: tf.Tensor
    slots: tf.Tensor
    owners: tf.Tensor
    positions: tf.Tensor
    fits: tf.Tensor


def _taken(values: tf.Tensor, indices: tf.Tensor, gap: int | None = None) -> tf.Tensor:
    """The entries of `values`, by indices into its first two axes. `gap` is zero by default."""
    found = tf.gather(_shapes.merge_leading(values, 2), tf.maximum(indices, 0))
    fill = tf.zeros([], values.dtype) if gap is None else gap
    found = tf.where(_shapes.align_leading(indices >= 0, values.shape.rank), found, fill)
    found.set_shape(indices.shape.concatenate(values.shape[2:]))
    return found


def _moved(values: tf.Tensor, sources: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """`_taken`, where `targets` is the inverse of `sources`. So the gradient needs no scatter."""

    @tf.custom_gradient
    def move(values: tf.Tensor, sources: tf.Tensor, targets: tf.Tensor) -> Any:
        def gradient(grad: tf.Tensor) -> tuple[tf.Tensor, None, None]:
            return _moved(tf.convert_to_tensor(grad), targets, sources), None, None

        return _taken(values, sources), gradient

    return move(values, sources, targets) if values.dtype.is_floating else _taken(values, sources)


def _clipped(indices: tf.Tensor, tensor: tf.Tensor, axis: int) -> tf.Tensor:
    """Indices for an axis that may be broadcast."""
    return tf.clip_by_value(indices, 0, tf.shape(tensor)[axis] - 1)


class _Rows:
    """The rows that one batch is packed into.

    Attributes:
        count: Their number, which XLA knows when it compiles.
        of_sequences: `[batch]`, the row of each.
    """

    def __init__(self, batch: int | tf.Tensor, ask: Callable[[tf.Tensor], tf.Tensor]) -> None:
        # It grows by a line for each layout, so its shape must stay open.
        empty = tf.zeros([0, batch + 1], tf.int32)
        self._table = tf.identity(tf.compat.v1.placeholder_with_default(empty, [None, None]))
        given = ask(self._table)
        self.count = tf.where(tf.size(given) > 0, tf.size(given) - batch, batch)
        self.of_sequences = tf.concat([given, tf.range(batch)], 0)[:batch]
        # The sequences, row after row.
        self._order = tf.math.top_k(-self.of_sequences, batch).indices

    def make_room(self, counts: tf.Tensor, length: int | tf.Tensor) -> tf.Tensor:
        """Takes the tokens of each sequence. Returns where in its row each sequence starts."""
        (before,) = self._table.op.inputs
        line = tf.concat([counts, [length]], 0)[None]
        _tf_private.reroute([self._table.op], before, tf.concat([before, line], 0))
        sums, rows = tf.math.unsorted_segment_sum, self.of_sequences
        ahead = tf.cumsum(tf.gather(counts, self._order), exclusive=True)
        of_rows = tf.cumsum(sums(counts, rows, self.count), exclusive=True)
        return sums(ahead, self._order, tf.size(counts)) - tf.gather(of_rows, rows)


class Bins:
    """The `Arrangement` for one call of a model. `ask` gives the rows for a `Sizer`'s table."""

    def __init__(
        self, facts: Facts, packing: Packing, ask: Callable[[tf.Tensor], tf.Tensor]
    ) -> None:
        self._facts, self._packing = facts, packing
        self._rows = functools.cache(lambda batch: _Rows(facts.size(batch), ask))
        self._map = functools.cache(self._make_map)
        self._is_fixed = functools.cache(self._is_known_to_xla)

    def _is_known_to_xla(self, dim: Dim) -> bool:
        origins = [self._facts.graph.get_tensor_by_name(name) for name, _ in dim.origins]
        return self._facts.is_early(dim) and not _subgraphs.may_be_sized_by_values(origins)

    def _make_map(self, layout: Layout) -> _Map:
        kept, rows = self._packing.kept(layout), self._rows(layout.grid[0])
        batch, length = self._packing.shape(layout.grid)
        ones = tf.cast(kept, tf.int32)
        counts = tf.reduce_sum(ones, 1)
        starts = rows.make_room(counts, length)
        first = rows.of_sequences * length + starts
        slots = tf.where(kept, first[:, None] + tf.cumsum(ones, 1) - 1, _GAP)
        numbers = tf.reshape(tf.range(batch * length) - _GAP, [batch, length])
        tokens = tf.math.unsorted_segment_sum(numbers, slots, rows.count * length) + _GAP
        tokens = tf.reshape(tokens, [rows.count, length])
        tokens.set_shape(self.static_sides(layout))
        owners, positions = tokens // length, tf.maximum(tokens, 0) % length
        return _Map(tokens, slots, owners, positions, tf.reduce_all(starts + counts <= length))

    def takes(self, layout: Layout) -> bool:
        return layout.grid[0].size != 1 and all(map(self._is_fixed, layout.grid))

    def can_attend(self, step: Attention, queries: Layout, keys: Layout) -> bool:
        return self.takes(keys)

    def static_sides(self, layout: Layout) -> list[int | None]:
        return [None, layout.grid[1].size]

    def sides(self, layout: Layout) -> list[int | tf.Tensor]:
        return [self._rows(layout.grid[0]).count, self._facts.size(layout.grid[1])]

    def is_token(self, layout: Layout) -> tf.Tensor:
        return self._map(layout).tokens >= 0

    def pack(self, batch: tf.Tensor, own: Grid, layout: Layout) -> tf.Tensor:
        found = self._map(layout)
        if own == layout.grid:
            return _moved(batch, found.tokens, found.slots)
        places = _clipped(found.owners, batch, 0) * tf.shape(batch)[1]
        places += _clipped(found.positions, batch, 1)
        return _taken(batch, tf.where(found.tokens >= 0, places, _GAP))

    def pack_pairs(self, pairs: tf.Tensor, queries: Layout, keys: Layout) -> tf.Tensor:
        own, theirs = self._map(queries), self._map(keys)
        places = [_clipped(own.owners, pairs, 0), _clipped(own.positions, pairs, 2)]
        by_query = tf.gather_nd(tf.transpose(pairs, [0, 2, 1, 3]), tf.stack(places, 2))
        by_key = tf.gather(by_query, _clipped(theirs.positions, pairs, 3), axis=3, batch_dims=1)
        return tf.transpose(by_key, [0, 2, 1, 3])

    def unpack(self, packed: Packed) -> tf.Tensor:
        found = self._map(packed.layout)
        batch = _moved(packed.values, found.slots, found.tokens)
        if batch.dtype.is_floating:
            batch *= tf.cast(tf.where(found.fits, 1.0, math.nan), batch.dtype)
        return batch

    def repack(self, packed: Packed, layout: Layout, is_within: bool) -> tf.Tensor:
        if packed.layout == layout:
            return packed.values
        old, new = self._map(packed.layout), self._map(layout)
        sources, targets = _taken(old.slots, new.tokens, _GAP), _taken(new.slots, old.tokens, _GAP)
        return _moved(packed.values, sources, targets)

    def sum_by_sequence(self, packed: Packed) -> tf.Tensor:
        return tf.reduce_sum(self.unpack(packed), 1)

    def attend(self, problem: Problem, blind: Blind, queries: Layout, keys: Layout) -> tf.Tensor:
        maps = self._map(queries), self._map(keys)
        problem = problem._replace(segment_ids=[each.owners for each in maps])
        return plain_attention.attend(problem, blind, [each.positions for each in maps])
