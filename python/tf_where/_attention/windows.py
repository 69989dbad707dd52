"""Ragged attention as a dense one, for the stock form.

The flat queries are cut into blocks, and each block gathers the stretch of keys that it sees. XLA
needs static sizes, so there all queries are one block.
"""

from typing import NamedTuple

import tensorflow as tf

from tf_where._attention import dropout
from tf_where._attention.problem import FUNCTION, Problem
from tf_where._core import _dropout, _ragged, _shapes, _tf_private

_BLOCK = 64


class _Tokens(NamedTuple):
    """The queries or the keys of the whole batch, one after the other."""

    values: tf.Tensor
    splits: tf.Tensor
    rows: tf.Tensor
    places: tf.Tensor


def _tokens(values: tf.Tensor, splits: tf.Tensor) -> _Tokens:
    splits = _ragged.chained(FUNCTION, splits, _shapes.dim(values, 1))
    values = _shapes.merge_leading(values, 2)
    rows = _ragged.row_ids(splits, _shapes.dim(values, 0))
    return _Tokens(values, splits, rows, _ragged.places(splits, rows))


class Windows:
    """A ragged problem in blocks.

    Attributes:
        problem: The dense one, whose batch is the blocks.
    """

    def __init__(self, p: Problem, edges: list[int | tf.Tensor | None]) -> None:
        """`edges` say how far ahead of a query its first and last key lie, if it has a limit."""
        self._ragged = p
        self._queries, self._keys = map(_tokens, (p.query, p.key), p.segment_ids)
        self._count, keys = (_shapes.dim(each.values, 0) for each in (self._queries, self._keys))
        self._is_whole = (
            _tf_private.is_tracing_for_xla() or _tf_private.is_tracing_for_vectorized_map()
        )
        first, end = (tf.expand_dims(self._in_blocks(each), 2) for each in self._seen(*edges))
        if self._is_whole:
            self._window = tf.expand_dims(_shapes.indices(keys), 0)
        else:
            start = tf.reduce_min(tf.where(first < end, first, tf.cast(keys, tf.int64)), 1)
            widths = tf.reduce_max(tf.where(first < end, end, tf.zeros([], tf.int64)), 1) - start
            self._window = start + tf.range(tf.reduce_max(tf.pad(widths[:, 0], [[1, 0]])))
        window = tf.expand_dims(self._window, 1)
        self.problem = p._replace(
            query=self._in_blocks(self._queries.values),
            key=self._in_windows(self._keys.values),
            value=self._in_windows(_shapes.merge_leading(p.value, 2)),
            masks=[tf.expand_dims((first <= window) & (window < end), 1)],
            segment_ids=[],
            offsets=[],
            left=-1,
            right=-1,
            is_ragged=False,
        )

    def _seen(
        self, first: int | tf.Tensor | None, last: int | tf.Tensor | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Where the keys of each query start and end."""
        rows, splits = self._queries.rows, self._keys.splits
        start, end = tf.gather(splits, rows), tf.gather(splits, rows + 1)

        def at(edge: int | tf.Tensor) -> tf.Tensor:
            if not isinstance(edge, int):
                edge = tf.gather(tf.cast(tf.reshape(edge, [-1]), tf.int64), rows)
            return start + self._queries.places + edge

        return (
            start if first is None else tf.maximum(start, at(first)),
            end if last is None else tf.minimum(end, at(last) + 1),
        )

    def _in_blocks(self, tensor: tf.Tensor) -> tf.Tensor:
        if self._is_whole:
            return tf.expand_dims(tensor, 0)
        blocks, rest = (self._count + _BLOCK - 1) // _BLOCK, _shapes.sides_of(tensor)[1:]
        padded = tf.pad(tensor, [[0, blocks * _BLOCK - self._count], *[[0, 0]] * len(rest)])
        return _shapes.reshape(padded, [blocks, _BLOCK, *rest])

    def _in_windows(self, tensor: tf.Tensor) -> tf.Tensor:
        if self._is_whole:
            return tf.expand_dims(tensor, 0)
        return _ragged.gather(tensor, tf.minimum(self._window, _shapes.dim(tensor, 0) - 1))

    def drop(self, weights: tf.Tensor) -> tf.Tensor:
        """Drops what the padded problem would."""
        p, queries, keys = self._ragged, self._queries, self._keys
        count = _shapes.dim(queries.splits, 0) - 1
        # TensorFlow pads no unsigned integers, so the draws come after the blocks.
        rows, places = (self._in_blocks(each)[:, None] for each in (queries.rows, queries.places))
        heads = _shapes.indices(_shapes.dim(p.query, 2))[:, None]
        of_queries = _dropout.draws_at(
            _dropout.mix(dropout.states(p.seeds, count, rows), heads + 1), places
        )
        rows, places = (self._in_windows(each)[:, None] for each in (keys.rows, keys.places))
        of_keys = _dropout.draws_at(_dropout.mix(dropout.states(p.seeds, count, rows), 0), places)
        return _dropout.drop(weights, of_queries, of_keys, p.dropout_rate)

    def restored(self, result: tf.Tensor) -> tf.Tensor:
        """A result for the blocks, as one for the queries."""
        flat = _shapes.merge_leading(result, 2)[: self._count]
        sides = [*_shapes.sides_of(self._ragged.query)[:2], *_shapes.sides_of(result)[2:]]
        return _shapes.reshape(flat, sides)
