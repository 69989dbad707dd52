"""Calls a model in a graph, with its padding left out."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf

from tf_where._padding.api import Output, Skipping
from tf_where._padding.demands import Demands
from tf_where.keras import _patches

# The attribute by which an output leads its loss back to the call.
_NOTE = "_tf_where_skipping"


class _Thread(threading.local):
    is_inside = False


_thread = _Thread()


def is_inside() -> bool:
    """Whether a model around this one decides which tokens are computed."""
    return _thread.is_inside


@contextlib.contextmanager
def inside() -> Iterator[None]:
    """Models that are called in the block keep their padding."""
    before, _thread.is_inside = _thread.is_inside, True
    try:
        yield
    finally:
        _thread.is_inside = before


class Call:
    """Runs `call`, and keeps what is needed to leave out its padding.

    Attributes:
        results: What it returned.
        outputs: For each of those results when flat, None if it is no dense tensor of this graph.
        skipping: The record of the call.
    """

    def __init__(self, model: keras.Layer, call: Callable[[], Any], has_loss: bool = False) -> None:
        self.skipping = Skipping()
        with inside():
            self.results = call()
        self._holders = [each._losses for each in _patches.layers_of(model) if each._losses]
        self.outputs = [self._output(each) for each in keras.tree.flatten(self.results)]
        self._model, self._has_loss = model, has_loss

    def plan(self) -> Demands:
        """Finds what the call reads, and sets the `shown` of its outputs."""
        outputs = list(filter(None, self.outputs))
        others = [each.mask for each in outputs] + [x for each in self._holders for x in each]
        if self._model.activity_regularizer is not None:
            others += [x for each in outputs for x in each.tensors]
        return self.skipping.plan(outputs, list(filter(self._is_own, others)), self._has_loss)

    def _is_own(self, tensor: Any) -> bool:
        return tf.is_symbolic_tensor(tensor) and tensor.graph is self.skipping.facts.graph

    def _output(self, tensor: Any) -> Output | None:
        if not self._is_own(tensor):
            return None
        notes = _patches.mask_of(tensor), _patches.logits_of(tensor)
        return Output(tensor, *(each if self._is_own(each) else None for each in notes))

    def without_padding(self) -> Any:
        """The results, computed anew. The layers' added losses are replaced too."""
        rewritten = self.skipping.apply(self.plan())

        def new(old: Any) -> Any:
            return rewritten(old) if self._is_own(old) else old

        flat = []
        for old, output in zip(keras.tree.flatten(self.results), self.outputs, strict=True):
            tensor = new(old)
            if tensor is not old:
                _patches.annotated(tensor, new(_patches.mask_of(old)), new(_patches.logits_of(old)))
            if output:
                setattr(tensor, _NOTE, self.skipping)
            flat.append(tensor)
        for losses in self._holders:
            losses[:] = map(new, list(losses))
        return keras.tree.pack_sequence_as(self.results, flat)


def watched(call: Callable[[], Any]) -> Any:
    """The results of `call` as they are, with a note that leads their loss back to it."""
    skipping = Skipping()
    results = call()
    for each in keras.tree.flatten(results):
        if getattr(each, "graph", None) is skipping.facts.graph and not hasattr(each, _NOTE):
            setattr(each, _NOTE, skipping)
    return results


def skipping_behind(arguments: Any) -> Skipping | None:
    """The call that some of these tensors are outputs of, in the graph that is being built."""
    graph = tf.compat.v1.get_default_graph()
    found = (getattr(each, _NOTE, None) for each in keras.tree.flatten(arguments))
    return next((each for each in found if each and each.facts.graph is graph), None)
