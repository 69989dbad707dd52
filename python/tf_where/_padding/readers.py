"""Finds who reads a model's outputs. A reader that was not followed gets every token."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import tensorflow as tf

from tf_where._core import _op_types, _tf_private
from tf_where._core._subgraphs import ancestors
from tf_where._padding.outputs import Shown

_READ_A_SHAPE = _op_types.SHAPE_QUERIES | {"OnesLike", "ZerosLike"}


class Readers:
    """The readers in one graph.

    The ops of a model's call, of a loss and of a gradient are *closed*: what those read has been
    settled. All others are the user's own.

    Attributes:
        outputs: Those that may hold a fill, by their names.
    """

    def __init__(self) -> None:
        self.outputs: dict[str, Shown] = {}
        self._closed: list[range] = []
        self._behind: dict[str, tuple[Any, ...]] = {}

    @contextlib.contextmanager
    def closing(self) -> Iterator[int]:
        """Closes the ops of the block. Gives a number below theirs."""
        start = _tf_private.number_now()
        yield start
        self._closed.append(range(start, _tf_private.number_now()))

    def is_open(self, op: tf.Operation) -> bool:
        """Whether the op is outside all closed blocks."""
        number = _tf_private.number_of(op)
        return not any(number in each for each in self._closed)

    def settle(self, results: Iterable[tf.Tensor], behind: Iterable[Any] = ()) -> None:
        """Says that these results of a closed block are right whenever the tensors `behind` are."""
        self._behind |= dict.fromkeys((each.name for each in results), tuple(behind))

    def read_whole(self, tensors: Iterable[Any]) -> None:
        """Has each output that these tensors depend on computed at all its tokens."""

        def sources(tensor: tf.Tensor) -> Iterable[Any]:
            own = () if tensor.op.type in _READ_A_SHAPE else tensor.op.inputs
            return self._behind.get(tensor.name, own)

        for each in ancestors(tensors, sources) if self.outputs else ():
            if each.name in self.outputs:
                self.outputs[each.name].wanted.turn_on()
