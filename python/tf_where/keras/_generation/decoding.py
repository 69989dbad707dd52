"""A decoder's pass over some new tokens of each row, with the cache of those before them.

The blocks are called as in training, with no cache, on all rows' tokens as one sequence. Their
rotary embeddings ask the pass for the positions, and their attention is the pass's, which takes
the rows apart again. So the same ops serve a prompt and a step.
"""

import dataclasses
import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import keras
import tensorflow as tf

from tf_where._attention import native
from tf_where._attention.problem import Problem
from tf_where._core import _tf_private
from tf_where._core._types import Size
from tf_where._padding import attention
from tf_where._padding.blind import Blind
from tf_where.keras._families.decoder import Decoder, Pair
from tf_where.keras._generation import cache_write, passes
from tf_where.keras._generation.passes import Kept, NotOnTheKernelError, Pass

_T = TypeVar("_T")


class Tokens(NamedTuple):
    """What a pass computes. The first five are `[batch, T]`.

    Attributes:
        ids: Those that are not selected may be anything.
        positions: Likewise, but below the length.
        where: The selection, or None for all.
        is_prompt: Whether keras-hub would compute the token in its first pass alone.
        slots: Where in its row of the cache the token is written. -1 for nowhere.
        offsets: `[batch]`. A row's first token sees up to this slot, and each other one more.
        visible: `[batch, T or 1, slots]`, a further limit on what a token sees.
        key_positions: The position in each slot. By default that is the slot's number.
    """

    ids: tf.Tensor
    positions: tf.Tensor
    where: tf.Tensor | None
    is_prompt: tf.Tensor
    slots: tf.Tensor
    offsets: tf.Tensor
    visible: tf.Tensor | None = None
    key_positions: tf.Tensor | None = None


class Encoded(NamedTuple):
    """What a decoder reads of its encoder: a pair for each block, and their `[batch, S]` mask."""

    pairs: list[Pair]
    mask: tf.Tensor


@dataclasses.dataclass(eq=False)
class Decoding:
    """What the passes over one cache have in common.

    A cache is a list with the keys and then the values of each block, each of the shape
    `[batch * slots, kv_heads, depth]`. Outside XLA, a pass writes into those very tensors.

    Attributes:
        decoder: The model.
        kept: Its prepared weights.
        batch: The cache's rows.
        length: That of a whole sequence.
        slots: Those of each row. The last takes the writes that go nowhere, and is never read.
        encoded: The encoder's results, if there is one.
    """

    decoder: Decoder
    kept: Kept
    batch: Size
    length: Size
    slots: Size
    encoded: Encoded | None = None

    def hidden(
        self, tokens: Tokens, cache: list[tf.Tensor], packs: bool = False
    ) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """The last hidden states `[batch, T, width]`, and the cache.

        Args:
            tokens: What to compute.
            cache: Empty for the one that `kept` holds, which is made when it is first needed.
            packs: Whether to gather the selected tokens, of which there must be one.

        Raises:
            NotOnTheKernelError: If the model's own code must be used after all.
        """
        this = DecoderPass(self, tokens, cache, packs and not _tf_private.is_tracing_for_xla())
        with passes.current.of(this):
            hidden = self.decoder.hidden(this.flat(tokens.ids)[None], this.positions[None])
        if this.attentions != len(self.decoder.blocks) * len(self.decoder.attends_to):
            raise NotOnTheKernelError
        return this.by_row(hidden), this.cache

    def logits(self, hidden: tf.Tensor, where: tf.Tensor | None = None) -> tf.Tensor:
        """Those of the selected rows of `[rows, width]`."""
        with passes.current.of(Pass(None if where is None else where[:, None], self.kept)):
            return tf.squeeze(self.decoder.logits(hidden[:, None]), 1)


class DecoderPass(Pass):
    """The pass, as the layers and the family see it.

    Attributes:
        tokens: Row by row.
        length: That of a whole sequence.
        positions: `[N]`, in the order in which the blocks get the tokens.
        is_turning_query: Whether no rotary embedding has run since the last attention.
        attentions: How many have run.
        cache: As far as they have written it.
    """

    def __init__(
        self, decoding: Decoding, tokens: Tokens, cache: list[tf.Tensor], packs: bool
    ) -> None:
        self.decoder, self.tokens, self.length = decoding.decoder, tokens, decoding.length
        self.is_turning_query, self.attentions = True, 0
        self.cache: list[tf.Tensor] = []
        self._decoding, self._before, self._blocks = decoding, cache, self.decoder.blocks
        self._shared: dict[Hashable, Any] = {}
        self._sides = list(keras.ops.shape(tokens.ids))
        where = None if tokens.where is None else tf.reshape(tokens.where, [-1])
        super().__init__(None if packs or where is None else where[None], decoding.kept)
        self._picks = self._sources = None
        if packs:
            self._picks = tf.where(where)[:, 0]
            ranks = tf.maximum(tf.cumsum(tf.cast(where, tf.int32)) - 1, 0)
            self._sources = tf.reshape(ranks, self._sides)
        self.positions = self.flat(tokens.positions)
        starts = tf.range(decoding.batch)[:, None] * decoding.slots
        self._places = self.flat(starts + tokens.slots % decoding.slots)
        self._offsets = tf.cast(tokens.offsets, tf.int64)

    @functools.cached_property
    def is_prompt(self) -> tf.Tensor:
        """`[N]`, as in `Tokens`."""
        return self.flat(self.tokens.is_prompt)

    @functools.cached_property
    def key_positions(self) -> tf.Tensor:
        """`[slots]`, each below the length."""
        own = self.tokens.key_positions
        return tf.minimum(tf.range(self._decoding.slots) if own is None else own, self.length - 1)

    def share(self, key: Hashable, make: Callable[[], _T]) -> _T:
        """A value that the blocks of this pass compute alike."""
        if key not in self._shared:
            self._shared[key] = make()
        result: _T = self._shared[key]
        return result

    def flat(self, x: tf.Tensor) -> tf.Tensor:
        """`[N, ...]` from `[batch, T, ...]`."""
        x = tf.reshape(x, [-1, *x.shape[2:]])
        return x if self._picks is None else tf.gather(x, self._picks)

    def by_row(self, x: tf.Tensor) -> tf.Tensor:
        """`[batch, T, ...]` from `[1, N, ...]`."""
        if self._sources is None:
            return self._reshaped(x, "tokens", self._sides, x.shape[2:])
        return tf.gather(tf.squeeze(x, 0), self._sources)

    def _reshaped(self, x: tf.Tensor, name: str, sides: list[Size], rest: Any) -> tf.Tensor:
        return tf.reshape(x, self.share((name, *rest), lambda: tf.stack([*sides, *rest])))

    def attend(self, problem: Problem, blind: Blind) -> tf.Tensor:
        """Each block's calls come in the order of the decoder's `attends_to`."""
        block, turn = divmod(self.attentions, len(self.decoder.attends_to))
        self.attentions, self.is_turning_query = self.attentions + 1, True
        if block >= len(self._blocks) or problem.masks:
            raise NotOnTheKernelError
        if self.decoder.attends_to[turn] == "encoder":
            result = self._to_encoder(block, problem, blind)
        else:
            result = self._to_cache(block, problem)
        if self._picks is None:
            return tf.reshape(result, [1, -1, *result.shape[2:]])
        return tf.gather_nd(result, self.share("picks", lambda: tf.where(self.tokens.where)[None]))

    def _to_encoder(self, block: int, problem: Problem, blind: Blind) -> tf.Tensor:
        assert self._decoding.encoded is not None
        pairs, mask = self._decoding.encoded
        key, value = pairs[block]
        query = self.by_row(problem.query)
        problem = problem._replace(query=query, key=key, value=value, masks=[mask[:, None, None]])
        return attention.attend(problem, blind, self.tokens.where)

    def _to_cache(self, block: int, problem: Problem) -> tf.Tensor:
        if problem.right != 0:  # It would see the future.
            raise NotOnTheKernelError
        problem, dtype = self._written(problem), problem.key.dtype
        bias = self.decoder.bias(self._blocks[block], self)
        problem = problem._replace(
            bias=[] if bias is None else [tf.cast(bias, dtype)],
            masks=self.share(("masks", problem.left), lambda: self._masks(problem.left)),
            offsets=[self._offsets],
            left=problem.left if self.tokens.key_positions is None else -1,
        )
        return native.attend.on(dtype)(problem)[0]

    def _masks(self, window: int) -> list[tf.Tensor]:
        tokens = self.tokens
        masks = [tokens.visible, None if tokens.where is None else tokens.where[..., None]]
        if window >= 0 and tokens.key_positions is not None:
            masks.append(tokens.positions[..., None] - tokens.key_positions <= window)
        return [each[:, None] for each in masks if each is not None]

    def _next_cache(self, x: tf.Tensor, index: int) -> tf.Tensor:
        """The tensor of the cache that takes these keys or values."""
        if self._before:
            cache = self._before[index]
        else:
            sides = [self._decoding.batch, self._decoding.slots]
            cache = self.kept.once(
                index, lambda: empty([sides[0] * sides[1], *x.shape[2:]], x.dtype)
            )
        if cache.dtype != x.dtype:
            raise NotOnTheKernelError
        return cache

    def _written(self, problem: Problem) -> Problem:
        """With its queries by row, and the cache as `[batch, slots]` keys and values."""
        pair, sides = (problem.key, problem.value), [self._decoding.batch, self._decoding.slots]
        caches = [self._next_cache(x, len(self.cache) + i) for i, x in enumerate(pair)]
        if _tf_private.is_tracing_for_xla():
            key, value = (
                self._reshaped(
                    tf.tensor_scatter_nd_update(old, self._places[:, None], x[0]),
                    "cache",
                    sides,
                    x.shape[2:],
                )
                for old, x in zip(caches, pair, strict=True)
            )
            problem = problem._replace(query=self.by_row(problem.query), key=key, value=value)
        else:
            problem = cache_write.write(problem, caches, self._places, self._token_of_each_query)
        self.cache += [tf.reshape(x, [-1, *x.shape[2:]]) for x in (problem.key, problem.value)]
        return problem

    @functools.cached_property
    def _token_of_each_query(self) -> tf.Tensor:
        if self._sources is not None:
            return self._sources
        return tf.reshape(tf.range(tf.size(self._places)), self._sides)


def empty(sides: list[Size], dtype: tf.DType) -> tf.Tensor:
    """A tensor whose pages cost nothing until they are written."""
    # `Empty` has no kernel for bfloat16.
    result = tf.raw_ops.Empty(shape=sides, dtype=tf.float16 if dtype == tf.bfloat16 else dtype)
    result.set_shape([each if isinstance(each, int) else None for each in sides])
    return tf.bitcast(result, dtype)


def current() -> DecoderPass | None:
    """The decoder's pass that this thread is in, if any."""
    found = passes.current.value
    return found if isinstance(found, DecoderPass) else None
