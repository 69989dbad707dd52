"""Traces a user's function on the side, to learn what it does with its rows."""

import contextlib
import sys
import threading
from collections.abc import Iterator
from typing import NamedTuple

import tensorflow as tf

from tf_where._core import _tf_private
from tf_where._core._types import Nest, RowsFunction
from tf_where._lazy import mixing
from tf_where._lazy.callbacks import Callback


class _Thread(threading.local):
    is_examining = False


_thread = _Thread()


def is_examining() -> bool:
    """Whether the ops being traced will only be read. A nested lazy branch is then a plain call."""
    return _thread.is_examining


def trace(fn: RowsFunction, rows: Nest, count: int | None) -> Nest:
    """A concrete function of `fn`, for `count` rows like those given."""
    specs = [
        tf.TensorSpec(tf.TensorShape([count]) + each.shape[1:], each.dtype)
        for each in tf.nest.flatten(rows)
    ]
    return tf.function(
        lambda *flat: fn(tf.nest.pack_sequence_as(rows, list(flat))), autograph=False
    ).get_concrete_function(*specs)


@contextlib.contextmanager
def _examining() -> Iterator[tuple[list[tf.Tensor], list[tf.Tensor]]]:
    """Yields the losses that Keras layers add in the block, and the values that they assign."""
    _tf_private.retrace_functions_when(is_examining)
    keras, stored = sys.modules.get("keras"), list[tf.Tensor]()
    _thread.is_examining = True
    try:
        if keras is None:
            yield [], stored
        else:
            with keras.StatelessScope(collect_losses=True) as scope:
                # The read makes the graph capture the variable.
                scope.add_update = lambda pair: stored.extend(map(tf.convert_to_tensor, pair))
                yield scope.losses, stored
    finally:
        _thread.is_examining = False


class Findings(NamedTuple):
    """Why a function must get exactly the selected rows, if it must; and its trace, if any."""

    obstacle: str | None
    graph: tf.Graph | None = None
    adds_loss: bool = False


def examine(user: Callback, fn: RowsFunction, rows: Nest) -> Findings:
    """Raises a `ValueError` if `fn` pairs its rows with those of a tensor that it captures."""
    try:
        with _examining() as (losses, stored):
            graph = trace(fn, rows, mixing.ROWS).graph
    except _tf_private.UnsupportedTensorFlowError:
        raise
    except Exception as error:
        is_mismatch = any(words in str(error) for words in ("must be equal", "not broadcast"))
        if isinstance(error, ValueError) and is_mismatch and str(mixing.ROWS) in str(error):
            raise ValueError(user.captures_rows) from error
        # It may need real values. A fault of its own shows in the real call.
        return Findings(f"fails on another number of rows, with {error!r:.300}")
    if losses:
        return Findings("adds a loss to a Keras layer, like an activity_regularizer", graph, True)
    kind = mixing.find(graph, stored)
    return Findings(kind and f"combines different rows, or may, in an op of type {kind}", graph)
