"""Sets of a batch's tokens, and the masks that say at run time which tokens those are."""

import functools
from typing import NamedTuple

import tensorflow as tf

from tf_where._core import _tf_private
from tf_where._padding.dims import Dim
from tf_where._padding.facts import Facts
from tf_where._padding.rows import Factor, Rows, Term

# The sizes of the batch and of its sequences, each as its `key`.
Grid = tuple[Dim, Dim]


class Layout(NamedTuple):
    """Some tokens of a batch, in their order."""

    grid: Grid
    rows: Rows


class Packed(NamedTuple):
    """The values of a tensor at those tokens."""

    layout: Layout
    values: tf.Tensor


def grid_of(dims: list[Dim], axis: int = 1) -> Grid:
    """For a tensor that has its tokens along `axis`."""
    return dims[0].key, dims[axis].key


class Switch:
    """Bools of rank 2 that are false, until the rest of the graph turns out to need more."""

    def __init__(self) -> None:
        # TensorFlow would take the value and the shape of a constant for final.
        off, self._on = (
            tf.compat.v1.placeholder_with_default([[each]], [None, None]) for each in (False, True)
        )
        self.tensor = tf.identity(off)

    def add(self, more: tf.Tensor) -> None:
        """Makes them true wherever these are."""
        (before,) = self.tensor.op.inputs
        _tf_private.reroute([self.tensor.op], before, before | more)

    def turn_on(self) -> None:
        """Makes all of them true. That adds no op, so the graph may be finished."""
        _tf_private.reroute([self.tensor.op], self.tensor.op.inputs[0], self._on)


class Packing:
    """Computes the masks of layouts, once each.

    Attributes:
        floats: The floats whose zeros have served as masks, such as sample weights.
    """

    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self.floats: list[tf.Tensor] = []
        self._switches: list[Switch] = []
        self.kept = functools.cache(self._kept)
        self._factor = functools.cache(self._make_factor)
        self._term = functools.cache(self._make_term)

    def shape(self, grid: Grid) -> list[int | tf.Tensor]:
        """The two sizes."""
        return list(map(self._facts.size, grid))

    def ignore_floats(self) -> None:
        """Makes the `floats` select every token."""
        for each in self._switches:
            each.turn_on()

    def _make_factor(self, factor: Factor) -> tuple[tf.Tensor, Grid]:
        source = self._facts.graph.get_tensor_by_name(factor.name)
        is_bool = source.dtype == tf.bool
        mask = source if is_bool else tf.not_equal(source, tf.zeros([], source.dtype))
        mask = ~mask if factor.is_negated else mask
        if others := [i for i in range(1, mask.shape.rank) if i != factor.axis]:
            mask = tf.reduce_any(mask, others)
        if source.dtype.is_floating:
            self.floats.append(source)
            self._switches.append(Switch())
            mask |= tf.reduce_any(self._switches[-1].tensor)
        return mask, grid_of(self._facts.dims(source), factor.axis)

    def _fitted(self, mask: tf.Tensor, own: Grid, grid: Grid) -> tf.Tensor:
        """A mask that broadcasts to the grid.

        A mask is larger than a tensor that was broadcast on its way there. Then that is read whole.
        """
        if all(a.covers(b) for a, b in zip(grid, own, strict=True)):
            return mask
        (batch, length), sizes = self.shape(grid), tf.shape(mask)
        return mask[:batch, :length] | (sizes[0] > batch) | (sizes[1] > length)

    def _make_term(self, term: Term, grid: Grid) -> tf.Tensor:
        parts = [self._factor(each) for each in sorted(term.factors)]
        if term.is_whole:  # Its factors may be on another sequence, such as that of the queries.
            mask = functools.reduce(tf.logical_and, [mask for mask, _ in parts])
            if term.position is not None:
                mask &= _at(term.position, tf.shape(mask)[1])
            return self._fitted(tf.reduce_any(mask, 1, True), (Dim(None), Dim(1)), grid)
        masks = [self._fitted(*each, grid) for each in parts]
        if term.position is not None:
            masks.append(_at(term.position, self.shape(grid)[1]))
        return functools.reduce(tf.logical_and, masks) if masks else tf.ones([1, 1], tf.bool)

    def _kept(self, layout: Layout) -> tf.Tensor:
        """`[batch, length]`, true at the layout's tokens."""
        terms = sorted(layout.rows, key=lambda each: (sorted(each.factors), str(each[1:])))
        mask = functools.reduce(tf.logical_or, [self._term(each, layout.grid) for each in terms])
        mask = tf.broadcast_to(mask, self.shape(layout.grid))
        mask.set_shape([each.size for each in layout.grid])
        return mask


def _at(position: int, length: int | tf.Tensor) -> tf.Tensor:
    """`[1, length]`. A sequence that is too short was broadcast, from its only token."""
    index = tf.minimum(position, length - 1) if position >= 0 else tf.maximum(length + position, 0)
    return tf.equal(tf.range(length), index)[None]
