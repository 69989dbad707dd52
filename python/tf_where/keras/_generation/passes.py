"""One pass of generation through a stack of blocks, as the fused layers inside it see it.

The blocks are called as in training, with no cache. Their products, their rotary embeddings and
their attention ask `current` which tokens to compute, where those stand, and what came before.
"""

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import keras
import tensorflow as tf

from tf_where._attention.problem import Problem
from tf_where._core import _shapes, _tf_private
from tf_where._core._scopes import Scope
from tf_where._core._types import Size
from tf_where._padding import attention
from tf_where._padding.attention import Blind

_T = TypeVar("_T")
# Keys and values, each `[batch, length, kv_heads, depth]`.
Pair = tuple[tf.Tensor, tf.Tensor]


class NotOnTheKernelError(Exception):
    """An attention did not reach its pass as expected, so the pass is worthless."""


@dataclasses.dataclass
class Encoded:
    """What a decoder reads of its encoder: a pair for each block, and their `[batch, S]` mask."""

    pairs: list[Pair]
    mask: tf.Tensor


@dataclasses.dataclass(eq=False)
class Pass:
    """Computes the selected tokens. An encoder and a head need no more than this.

    Attributes:
        where: `[batch, T]`, or None for all tokens.
        kept: What the passes of one call share.
    """

    where: tf.Tensor | None
    kept: dict[Hashable, Any]

    def once(self, key: Hashable, make: Callable[[], _T]) -> _T:
        """A value that depends on the weights alone. The passes before the loop make it."""
        if key not in self.kept:
            self.kept[key] = make()
        result: _T = self.kept[key]
        return result

    def attend(self, problem: Problem, blind: Blind) -> tf.Tensor:
        """Takes the place of each attention."""
        return attention.attend(problem, blind, self.where)


@dataclasses.dataclass(eq=False)
class Prompt(Pass):
    """A decoder's first pass, which fills new caches.

    Attributes:
        length: That of the whole generation. A cache has one more place, which is never read.
        encoded: The encoder's results, if there is one.
        caches: A pair for each block that has attended.
        shared: What the blocks of this pass compute alike.
    """

    length: Size
    encoded: Encoded | None
    caches: list[Pair] = dataclasses.field(default_factory=list, init=False)
    shared: dict[Hashable, Any] = dataclasses.field(default_factory=dict, init=False)
    _crossed: int = dataclasses.field(default=0, init=False)

    def attend(self, problem: Problem, blind: Blind) -> tf.Tensor:
        if problem.right != 0:
            return self._across(problem, blind)
        return super().attend(self._cached(problem), blind)

    def require_all_of(self, blocks: int) -> None:
        """Raises unless each block has attended here."""
        if (len(self.caches), self._crossed) != (blocks, blocks if self.encoded else 0):
            raise NotOnTheKernelError

    def _cached(self, problem: Problem) -> Problem:
        self.caches.append((self._new_cache(problem.key), self._new_cache(problem.value)))
        return problem

    def _new_cache(self, rows: tf.Tensor) -> tf.Tensor:
        sides = [_shapes.dim(rows, 0), self.length + 1, *rows.shape[2:]]
        # Pages that are never written cost nothing. `Empty` has no kernel for bfloat16.
        dtype = tf.float16 if rows.dtype == tf.bfloat16 else rows.dtype
        cache = tf.raw_ops.Empty(shape=[tf.cast(each, tf.int32) for each in sides], dtype=dtype)
        cache.set_shape([each if isinstance(each, int) else None for each in sides])
        return _written(tf.bitcast(cache, rows.dtype), 0, rows)

    def _across(self, problem: Problem, blind: Blind) -> tf.Tensor:
        """The beams of a row become its queries, so that its keys are never repeated."""
        if self.encoded is None or self._crossed == len(self.encoded.pairs):
            raise NotOnTheKernelError
        (key, value), query = self.encoded.pairs[self._crossed], problem.query
        self._crossed += 1
        batch = _shapes.dim(key, 0)
        problem = problem._replace(
            query=_shapes.reshape(query, [batch, -1, *query.shape[2:]]),
            key=key,
            value=value,
            masks=[self.encoded.mask[:, None, None]],
        )
        where = None if self.where is None else _shapes.reshape(self.where, [batch, -1])
        result = attention.attend(problem, blind, where)
        return _shapes.reshape(result, [*_shapes.sides_of(query)[:3], value.shape[3]])


@dataclasses.dataclass(eq=False)
class Step(Prompt):
    """A decoder's pass for one token of each row.

    Attributes:
        before: The caches so far.
        position: That of the tokens.
        place: Where they are written to.
        writes: `[batch, 1]`, the rows that are written. None for all.
    """

    before: list[Pair]
    position: tf.Tensor
    place: tf.Tensor
    writes: tf.Tensor | None

    def _cached(self, problem: Problem) -> Problem:
        old_keys, old_values = self.before[len(self.caches)]
        key, value = self._updated(old_keys, problem.key), self._updated(old_values, problem.value)
        self.caches.append((key, value))
        if "offsets" not in self.shared:
            self.shared["offsets"] = tf.fill(tf.shape(key)[:1], tf.cast(self.position, tf.int64))
        return problem._replace(key=key, value=value, offsets=[self.shared["offsets"]])

    def _updated(self, cache: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        if self.writes is not None:
            old = tf.gather(cache, self.place[None], axis=1)
            rows = tf.where(self.writes[:, :, None, None], rows, old)
        return _written(cache, self.place, rows)


def _written(cache: tf.Tensor, place: Size, rows: tf.Tensor) -> tf.Tensor:
    """The cache with these rows. Each of the two ops works in place if nothing else holds it."""
    if _tf_private.is_tracing_for_xla():
        return keras.ops.slice_update(cache, [0, place, 0, 0], rows)
    return tf.raw_ops.TensorStridedSliceUpdate(
        input=cache,
        begin=[0, place],
        end=[0, place + keras.ops.shape(rows)[1]],
        strides=[1, 1],
        value=rows,
        begin_mask=1,
        end_mask=1,
    )


# Fused layers that are called in a block of this belong to its pass.
current = Scope[Pass]()


def once(key: Hashable, make: Callable[[], _T]) -> _T:
    """`Pass.once`, or outside any pass just the value."""
    return make() if current.value is None else current.value.once(key, make)
