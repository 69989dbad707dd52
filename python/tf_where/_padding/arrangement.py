"""What a rewrite asks of a way to pack tokens. `sequence` and `bins` are the two ways."""

from typing import Protocol

import tensorflow as tf

from tf_where._attention.problem import Problem
from tf_where._padding.attention import Attention
from tf_where._padding.blind import Blind
from tf_where._padding.packing import Grid, Layout, Packed


class Arrangement(Protocol):
    """Moves the tokens of a layout between the first two axes of a batch and packed ones."""

    def takes(self, layout: Layout) -> bool:
        """Whether these tokens can be packed."""

    def can_attend(self, step: Attention, queries: Layout, keys: Layout) -> bool:
        """Whether an attention can run on packed tokens."""

    def static_sides(self, layout: Layout) -> list[int | None]:
        """The first two sizes of a packed tensor, as far as the graph knows them."""

    def sides(self, layout: Layout) -> list[int | tf.Tensor]:
        """Those sizes, for a reshape."""

    def is_token(self, layout: Layout) -> tf.Tensor | None:
        """Packed bools that are false in the gaps between the tokens. None if there are no gaps."""

    def pack(self, batch: tf.Tensor, own: Grid, layout: Layout) -> tf.Tensor:
        """Packs a tensor. `own` is its grid, which broadcasts to that of the layout."""

    def pack_pairs(self, pairs: tf.Tensor, queries: Layout, keys: Layout) -> tf.Tensor:
        """Packs both sides of a mask or a bias, for an attention that `can_attend`."""

    def unpack(self, packed: Packed) -> tf.Tensor:
        """The batch, with zeros for the tokens that were left out."""

    def repack(self, packed: Packed, layout: Layout, is_within: bool) -> tf.Tensor:
        """Other tokens of the same grid. `is_within` says that they are known to be among these."""

    def sum_by_sequence(self, packed: Packed) -> tf.Tensor:
        """`[batch, ...]`, the sum of each sequence's tokens."""

    def attend(self, problem: Problem, blind: Blind, queries: Layout, keys: Layout) -> tf.Tensor:
        """Attention on packed tensors, which keeps the sequences apart."""
