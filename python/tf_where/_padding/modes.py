"""Chooses how a graph leaves out its padding, by where it runs and who calls it."""

import enum
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tf_where._core import _backend, _tf_private
from tf_where._core._scopes import Scope
from tf_where._rows import native

# Whether the layers that are being called belong to a model whose tokens go into bins.
in_bins = Scope[bool]()


class Mode(enum.Enum):
    """The ways to leave out the padding."""

    MASKS = "Tensors keep their shapes, and any kernels of ours get a mask."
    SEQUENCE = "The tokens go into one sequence, whose length depends on the data."
    BINS = "The sequences go into fewer rows, which Python chooses while the graph runs."
    COMPILED_BINS = "The sequences go into fewer rows, which Python chooses before each call."

    @property
    def has_bins(self) -> bool:
        """Whether the sequences go into fewer rows."""
        return self in (Mode.BINS, Mode.COMPILED_BINS)


class Caller(NamedTuple):
    """What the framework around a model knows of the place where a function is called.

    Attributes:
        is_scored: Whether its results may reach a loss, where no fill may be.
        is_exporting: Whether it is being saved or converted.
        steps: The names of the framework's own functions, which are never saved.
    """

    is_scored: Callable[[], bool]
    is_exporting: Callable[[], bool]
    steps: frozenset[str]


def may_run_python(caller: Caller) -> bool:
    """Whether what calls a compiled function here may run Python: it is not compiled or saved."""
    names = {each.name for each in _tf_private.enclosing_graphs()[:-1]}
    return tf.executing_eagerly() or bool(names & caller.steps and not _tf_private.is_xla_above(1))


def has_kernels() -> bool:
    """Whether the layers' kernels run here. They do not on a GPU, or inside `portable()`."""
    return native.dense.runs_native(tf.float32)


def of_step(is_compiled: bool) -> Mode:
    """For one of the framework's own functions, if it were traced here."""
    if is_compiled:
        return Mode.MASKS if has_kernels() else Mode.COMPILED_BINS
    return Mode.SEQUENCE if _backend.runs_on_a_cpu() else Mode.BINS


def of_trace(caller: Caller) -> Mode:
    """For the function that is being traced."""
    graph, mode = tf.compat.v1.get_default_graph(), of_step(_tf_private.is_tracing_for_xla())
    if mode is Mode.COMPILED_BINS:
        return Mode.MASKS if _tf_private.is_xla_above(2) or caller.is_exporting() else mode
    return Mode.MASKS if mode is Mode.BINS and graph.name not in caller.steps else mode
