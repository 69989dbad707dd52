"""The valid tokens of a batch, as one sequence of the shape `[1, count, ...]`.

Keras's per-token layers run on that as they are. Attention alone goes back to the batch's layout.
"""

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Collection, Iterator
from typing import NamedTuple

import tensorflow as tf

from tf_where._masks.api import boolean_mask, boolean_unmask
from tf_where.keras._masks import Masks, oriented


class Tokens:
    """Which tokens are computed.

    A row is computed whole if its masks disagree, or if a padded position of it is read. Either way
    its padding may reach a value, and a whole row is right whatever the masks are.

    Attributes:
        valid: `[batch, length]`, true where all masks are.
        kept: The same, with those rows all true.
        keras_mask: The one among the masks that Keras passes along, or None.
    """

    def __init__(
        self,
        x: tf.Tensor,
        masks: list[tf.Tensor],
        keras_mask: tf.Tensor | None,
        positions: Collection[int],
    ) -> None:
        self.keras_mask = keras_mask
        masks = masks + ([] if keras_mask is None else [keras_mask])
        flat = [
            tf.squeeze(each, list(range(1, len(each.shape) - 1))) if len(each.shape) > 2 else each
            for each in masks
        ]
        truths = [tf.cast(each, tf.bool) for each in flat]
        self.valid = tf.broadcast_to(functools.reduce(tf.logical_and, truths), tf.shape(x)[:2])
        self.valid.set_shape(x.shape[:2])
        # Keras reads a number other than 0 and 1 in two ways, so that counts as disagreement.
        doubts = [
            tf.reduce_any(tf.not_equal(each, tf.cast(self.valid, each.dtype)), 1) for each in flat
        ]
        doubts += [~self.valid[:, position] for position in sorted(positions)]
        # Keras 3.15 cannot add two empty tensors, so a batch of nothing but padding stays whole.
        doubts.append(~tf.reduce_any(self.valid))
        self.kept = self.valid | functools.reduce(tf.logical_or, doubts)[:, None]

    def pack(self, batch: tf.Tensor) -> tf.Tensor:
        return boolean_mask(batch, self.kept)[None]

    def unpack(self, packed: tf.Tensor) -> tf.Tensor:
        """With zeros for the tokens that were left out."""
        return boolean_unmask(tf.squeeze(packed, 0), self.kept)


class PackedCall(NamedTuple):
    """An attention on packed tokens.

    Attributes:
        tokens: How they are packed.
        passed: The names of the masks that the model passes, which are not packed. Any other mask
            is the Keras mask.
    """

    tokens: Tokens
    passed: Collection[str]

    def unpack_masks(self, masks: Masks) -> Masks:
        """The masks of the stock call, and one that hides the queries that are left out."""
        parts = {
            name: mask if name in self.passed else oriented(name, self.tokens.keras_mask)
            for name, mask in masks.parts.items()
        }
        return dataclasses.replace(
            masks, parts=parts | {"kept": oriented("query_mask", self.tokens.kept)}
        )


class _State(threading.local):
    call: PackedCall | None = None


_state = _State()


def current() -> PackedCall | None:
    """The call that this thread is in, if it is packed."""
    return _state.call


@contextlib.contextmanager
def during(call: PackedCall) -> Iterator[None]:
    """Tells the attention layer inside how its inputs are packed."""
    _state.call = call
    try:
        yield
    finally:
        _state.call = None
