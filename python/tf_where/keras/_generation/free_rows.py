"""The loop in which each row of a batch moves on from its own position.

In each turn, a row computes all tokens up to the next that it must choose. So the first turn is
the prompts' pass, and the blocks are traced once.
"""

from typing import NamedTuple

import tensorflow as tf

from tf_where._core import _tf_private
from tf_where._core._types import Size
from tf_where.keras._generation.decoding import Tokens
from tf_where.keras._generation.request import Request, ends_of
from tf_where.keras._generation.samplers import Picker


class _State(NamedTuple):
    """What the loop carries.

    Attributes:
        ids: `[batch, length]`.
        done: For each row, how many tokens its cache holds.
        goals: For each row, the position to choose next; or 0 if it has ended.
        is_first: Whether no turn has run.
        cache: Empty outside XLA, where it is written in place.
    """

    ids: tf.Tensor
    done: tf.Tensor
    goals: tf.Tensor
    is_first: tf.Tensor
    cache: list[tf.Tensor]


class FreeRows:
    """For a sampler that `frees_rows`."""

    def __init__(self, request: Request) -> None:
        self._request, self._picker = request, Picker(request.sampler)
        self._decoding = request.decoding(request.length)
        self._is_open = ~request.given & (request.places >= request.start)

    def _goals(self, ids: tf.Tensor, done: tf.Tensor) -> tf.Tensor:
        r = self._request
        is_ahead = self._is_open & (r.places > done[:, None])
        goals = tf.reduce_min(tf.where(is_ahead, r.places, r.length), 1)
        has_stopped = tf.reduce_any(r.stops_in(ids) & (r.places < goals[:, None]), 1)
        return tf.where(has_stopped | tf.equal(goals, r.length), 0, goals)

    def _tokens(self, state: _State, counts: tf.Tensor, width: Size) -> Tokens:
        r, steps = self._request, tf.range(width)
        positions = tf.minimum(state.done[:, None] + steps, r.length - 1)
        where, ids = steps < counts[:, None], tf.gather(state.ids, positions, batch_dims=1)
        slots = tf.where(where, positions, -1)
        return Tokens(ids, positions, where, positions < r.start - 1, slots, state.done)

    def _keeping_prompt(self, tokens: Tokens, is_first: tf.Tensor, masks: tf.Tensor) -> Tokens:
        """The rows that `masks` selects see only given tokens, whose keys may then stay."""
        r, slots = self._request, tokens.slots
        if not r.rewrites_given:
            stays = ~is_first & tf.gather(r.given, tokens.positions, batch_dims=1)
            slots = tf.where(stays, -1, slots)
        visible = tf.pad(r.given | ~masks[:, None], [[0, 0], [0, 1]])
        return tokens._replace(slots=slots, visible=visible[:, None])

    def _turn(self, state: _State, most: Size | None = None) -> _State:
        """Computes the tokens before each row's goal, but at `most` so many."""
        r, (ids, done, goals, is_first, cache) = self._request, state
        counts, masks = tf.maximum(goals - done, 0), tf.zeros_like(goals, tf.bool)
        if r.decoder.keeps_prompt:  # A prompt with holes takes a turn of its own, under its mask.
            ends = ends_of(r.given)
            has_holes = ends > tf.reduce_sum(tf.cast(r.given, tf.int32), 1)
            masks = is_first & has_holes & (goals > 0)
            counts = tf.where(masks, ends, counts)
        width = tf.reduce_max(counts) if most is None else most
        counts = tf.minimum(counts, width)
        tokens = self._tokens(state, counts, width)
        if r.decoder.keeps_prompt:
            tokens = self._keeping_prompt(tokens, is_first, masks)
        hidden, cache = self._decoding.hidden(tokens, cache, packs=True)
        done = tf.where(masks, r.start - 1, done + counts)
        picks = (goals > 0) & tf.equal(done, goals)
        last = tf.gather(hidden, tf.maximum(counts - 1, 0), batch_dims=1)
        logits = self._decoding.logits(last, picks)
        new = tf.cast(self._picker.pick(logits, tf.where(picks, goals - r.start, -1)), ids.dtype)
        ids = tf.where(picks[:, None] & tf.equal(r.places, goals[:, None]), new[:, None], ids)
        cache = cache if _tf_private.is_tracing_for_xla() else []
        new_state = _State(ids, done, self._goals(ids, done), tf.constant(False), cache)
        for old, each in zip(state[:3], new_state[:3], strict=True):
            each.set_shape(old.shape)
        return new_state

    def _end(self, ids: tf.Tensor) -> tf.Tensor:
        """The position at which keras-hub's loop would find a stop token in every row.

        It also counts one that the input holds at a position which is still to be chosen.
        """
        r = self._request
        waits = tf.cumsum(tf.cast(r.stops_in(r.ids), tf.int32), 1, reverse=True) > 0
        ends = tf.reduce_all(r.stopped(ids) | waits, 0) & (r.places >= r.start)
        return tf.reduce_min(tf.where(ends, r.places, r.length))

    def run(self) -> tf.Tensor:
        """The ids. Behind a row's stop token, they are those of the input."""
        r, done, most = self._request, tf.zeros_like(self._request.ids[:, 0], tf.int32), None
        goals = tf.where(self._end(r.ids) > r.start, self._goals(r.ids, done), 0)
        state = _State(r.ids, done, goals, tf.constant(True), [])
        if _tf_private.is_tracing_for_xla():  # Its shapes are static.
            state, most = self._turn(state, r.length), 1
        (state,) = tf.while_loop(
            lambda state: tf.reduce_any(state.goals > 0),
            lambda state: [self._turn(state, most)],
            [state],
        )
        end = self._end(state.ids)
        self._picker.finish(end - r.start)
        return tf.where(r.places < end, state.ids, r.ids)
