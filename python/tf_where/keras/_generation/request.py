"""The arguments of one call of `generate_step`, as both of its loops need them."""

from typing import Any

import keras
import tensorflow as tf

from tf_where._core import _checks, _tf_private
from tf_where._core._types import Size
from tf_where.keras._families.decoder import Decoder
from tf_where.keras._generation import passes
from tf_where.keras._generation.decoding import Decoding, Encoded
from tf_where.keras._generation.passes import Kept, Pass


def input_names(decoder: Decoder) -> list[str]:
    """Those of the ids and the mask that are continued, and then any encoder's."""
    prefixes = [decoder.prefix, *(["encoder_"] if "encoder" in decoder.attends_to else [])]
    return [prefix + name for prefix in prefixes for name in ("token_ids", "padding_mask")]


def ends_of(where: tf.Tensor) -> tf.Tensor:
    """For each row, the position after the last that is selected."""
    return tf.reduce_max(tf.range(1, tf.shape(where)[1] + 1) * tf.cast(where, tf.int32), 1)


def columns_of(where: tf.Tensor) -> Size:
    """How many it takes to hold all that is selected. XLA needs a static number."""
    if _tf_private.is_tracing_for_xla():
        return keras.ops.shape(where)[1]
    return tf.maximum(tf.reduce_max(ends_of(where)), 1)


class Request:
    """Checks the prompts, and runs any encoder.

    Attributes:
        ids: `[batch, length]`.
        mask: As it was passed.
        given: That mask as bools.
        places: The positions of a row.
        start: The first position at which keras-hub chooses a token for any row.
        rewrites_given: Whether a step writes the keys of a given token anew.
    """

    def __init__(self, decoder: Decoder, inputs: dict[str, Any], stops: Any) -> None:
        self.decoder, self.sampler, self.stops = decoder, decoder.task.sampler, stops
        self._names = input_names(decoder)
        self.ids, self.mask, *encoder = (tf.convert_to_tensor(inputs[k]) for k in self._names)
        self.given = tf.cast(self.mask, tf.bool)
        self.batch, self.length = keras.ops.shape(self.ids)
        self.places = tf.range(self.length)
        start = tf.reduce_min(tf.reduce_sum(tf.cast(self.given, tf.int32), 1))
        message = f"generate: a row of {self._names[1]} is all false. Give each prompt a token."
        self.start = _checks.ensure(start > 0, message, tf.minimum(start, self.length))
        # keras-hub inverts the mask bit by bit, which leaves every integer true.
        self.rewrites_given = not (decoder.keeps_prompt and self.mask.dtype == tf.bool)
        self._kept = Kept()
        self._encoded = self._encode(*encoder) if encoder else None

    def _encode(self, ids: tf.Tensor, mask: tf.Tensor) -> Encoded:
        mask = tf.cast(mask, tf.bool)
        # An attention that sees nothing may take the mean of all values.
        where = mask | ~tf.reduce_any(mask, 1, keepdims=True)
        count = columns_of(where)
        with passes.current.of(Pass(where[:, :count], self._kept)):
            return Encoded(self.decoder.encode(ids[:, :count], mask[:, :count]), mask[:, :count])

    def decoding(self, slots: Size) -> Decoding:
        """For a cache in which each row has so many slots to read."""
        return Decoding(self.decoder, self._kept, self.batch, self.length, slots + 1, self._encoded)

    def stops_in(self, ids: tf.Tensor) -> tf.Tensor:
        """The stop tokens that no prompt gave."""
        found = tf.zeros_like(self.given)
        for each in () if self.stops is None else self.stops:
            found |= keras.ops.equal(ids, each)
        return found & ~self.given

    def stopped(self, ids: tf.Tensor) -> tf.Tensor:
        """The positions after each row's first stop token."""
        return tf.cumsum(tf.cast(self.stops_in(ids), tf.int32), 1, exclusive=True) > 0

    def result(self, ids: tf.Tensor) -> dict[str, tf.Tensor]:
        """The tokens, and a mask that ends after each row's stop token."""
        return {self._names[0]: ids, self._names[1]: ~self.stopped(ids)}
