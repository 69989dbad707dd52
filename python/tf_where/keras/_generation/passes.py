"""One pass of generation through some layers, as the fused layers inside it see it."""

import contextlib
import dataclasses
from collections.abc import Callable, Hashable

import tensorflow as tf

from tf_where._attention.problem import Problem
from tf_where._core._scopes import Scope
from tf_where._padding import attention
from tf_where._padding.blind import Blind

Make = Callable[[], tf.Tensor]


class NotOnTheKernelError(Exception):
    """A layer did not reach its pass as expected, so the pass is worthless."""


class Kept:
    """The tensors that all passes of one call share, such as a kernel with LoRA added."""

    def __init__(self) -> None:
        self._tensors: dict[Hashable, tf.Tensor] = {}
        self._graph = None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()

    def once(self, key: Hashable, make: Make) -> tf.Tensor:
        """The tensor of that key. Even from inside a loop, its ops go before the loop."""
        if key not in self._tensors:
            with self._graph.as_default() if self._graph else contextlib.nullcontext():
                self._tensors[key] = make()
        return self._tensors[key]


@dataclasses.dataclass(eq=False)
class Pass:
    """Computes the selected tokens. An encoder and a head need no more than this.

    Attributes:
        where: `[batch, T]`, or None for all tokens.
        kept: What the passes of one call share.
    """

    where: tf.Tensor | None
    kept: Kept

    def attend(self, problem: Problem, blind: Blind) -> tf.Tensor:
        """Takes the place of each attention."""
        return attention.attend(problem, blind, self.where)


# Fused layers that are called in a block of this belong to its pass.
current = Scope[Pass]()


def once(key: Hashable, make: Make) -> tf.Tensor:
    """`Kept.once`, or outside any pass just the tensor. `make` may read nothing but weights."""
    return make() if current.value is None else current.value.kept.once(key, make)


def rows_of(x: tf.Tensor) -> tf.Tensor | None:
    """Which rows of a product's input the pass needs, or None for all."""
    if current.value is None or (where := current.value.where) is None:
        return None
    # A layer of experts has flattened its tokens.
    return tf.reshape(where, [-1]) if x.shape.rank == 2 else where
