"""Generation inside the sampler's own loop, in which all rows are at the same position.

The beams or candidates of a row share one row of the cache. It holds the prompt once, and then
a slot for each of them in each step. In place of the cache, the sampler gets a mask of the slots
that each beam sees. So it repeats and reorders that mask, and no key is ever copied.
"""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tf_where._core import _tf_private
from tf_where.keras._generation import samplers
from tf_where.keras._generation.decoding import Tokens
from tf_where.keras._generation.request import Request, columns_of


class _Carrying:
    """A sampler whose loop also carries a cache, since XLA cannot write to one outside the loop."""

    def __init__(self, sampler: Any, cache: list[tf.Tensor]) -> None:
        self._sampler, self._cache = sampler, cache

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sampler, name)

    @_tf_private.skip_autograph
    def run_loop(
        self, cond: Callable[..., Any], body: Callable[..., Any], loop_vars: Any, **options: Any
    ) -> Any:
        def packed(ids: tf.Tensor, sees: tf.Tensor, *rest: Any) -> Any:
            return ids, (sees, list(self._cache)), *rest

        def unpacked(ids: tf.Tensor, pair: Any, *rest: Any) -> Any:
            sees, self._cache[:] = pair
            return ids, sees, *rest

        results = _tf_private.with_callers_autograph(self._sampler.run_loop)(
            cond=_tf_private.skip_autograph(lambda *state: cond(*unpacked(*state))),
            body=_tf_private.skip_autograph(lambda *state: packed(*body(*unpacked(*state)))),
            loop_vars=packed(*loop_vars),
            **options,
        )
        return unpacked(*results)


class Lockstep:
    """Computes up to the end of the shortest prompt when it is made, and the rest in `run`.

    A longer prompt rides along with the steps. A beam's score needs the logits of its tokens.
    """

    def __init__(self, request: Request) -> None:
        r = self._request = request
        self._width = samplers.width(r.sampler)
        self._decoding = r.decoding(r.length + self._width * (r.length + 1))
        self._slots = tf.range(self._decoding.slots)
        where, visible = tf.ones_like(r.given) & (r.places < r.start), None
        # Whether the first step would only repeat the last token of the prompt's pass.
        self._repeats = tf.constant(not r.decoder.prompt_differs)
        if r.decoder.keeps_prompt:
            self._repeats &= tf.reduce_all(r.given | ~where)
            where |= r.given
            visible = tf.pad(r.given, [[0, 0], [0, self._decoding.slots - r.length]])[:, None]
        count = self._prompt_slots = columns_of(where)
        where, ids = where[:, :count], r.ids[:, :count]
        positions = tf.zeros_like(ids, tf.int32) + tf.range(count)
        tokens = Tokens(ids, positions, where, where, positions, positions[:, 0], visible)
        self._hidden, self._cache = self._decoding.hidden(tokens, [], packs=True)
        self._last = tf.gather(self._hidden, r.start[None] - 1, axis=1)
        later = r.start - 1 + (self._slots - count) // self._width
        self._key_positions = tf.where(self._slots < count, self._slots, later)

    def _next(
        self, ids: tf.Tensor, sees: tf.Tensor, index: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The logits for the tokens at `index`, the hidden states before them, and the mask."""
        r, position = self._request, index - 1
        sides = [r.batch, keras.ops.shape(ids)[0] // r.batch]
        first = self._prompt_slots + (index - r.start) * self._width
        fresh = tf.broadcast_to(first + tf.range(sides[1]), sides)
        # The prompt's pass has written such a token, to the slot of its position.
        stays = is_known = tf.equal(index, r.start) & self._repeats
        if not r.rewrites_given:
            stays |= tf.gather(r.given, position[None], axis=1)
        own = tf.reshape(tf.where(stays, position, fresh), [-1, 1])
        sees = tf.ensure_shape(sees | tf.equal(self._slots, own), sees.shape)
        tokens = Tokens(
            ids=tf.reshape(tf.gather(ids, position, axis=1), sides),
            positions=tf.fill(sides, position),
            where=tf.fill(sides, ~is_known),
            is_prompt=tf.fill(sides, False),
            slots=tf.where(stays, -1, fresh),
            offsets=fresh[:, 0],
            visible=tf.reshape(sees, [*sides, self._decoding.slots]),
            key_positions=self._key_positions,
        )
        hidden, cache = self._decoding.hidden(tokens, self._cache)
        if _tf_private.is_tracing_for_xla():
            self._cache[:] = cache
        hidden = tf.reshape(tf.where(is_known, self._last, hidden), [-1, hidden.shape[2]])
        with tf.control_dependencies([hidden]):  # The next step must wait for these writes.
            sees = tf.identity(sees)
        return self._decoding.logits(hidden), hidden, sees

    def run(self) -> tf.Tensor:
        """The ids."""
        r, sampler, step = self._request, self._request.sampler, self._next
        hidden = tf.pad(self._hidden, [[0, 0], [0, r.length - self._prompt_slots], [0, 0]])
        hidden.set_shape([*r.ids.shape, None])
        loop = type(sampler).__call__
        if not samplers.is_hubs_own(sampler):
            loop = _tf_private.with_callers_autograph(loop)
        return loop(
            _Carrying(sampler, self._cache) if _tf_private.is_tracing_for_xla() else sampler,
            next=_tf_private.skip_autograph(lambda *state: step(*state)),
            prompt=r.ids,
            cache=tf.ones_like(r.given[:, :1]) & (self._slots < r.start - 1),
            index=r.start,
            mask=r.mask,
            stop_token_ids=r.stops,
            hidden_states=hidden,
            model=r.decoder.task,
        )
