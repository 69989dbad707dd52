"""The trace that all streams on one model share."""

import contextlib
import threading
from collections.abc import Hashable, Iterator
from typing import Any, NoReturn

import keras
import numpy as np
import tensorflow as tf

from tf_where._core._op_types import named
from tf_where._core._subgraphs import ancestors
from tf_where.keras import _patches, _self_check, _table
from tf_where.keras._generation import step
from tf_where.keras._generation.decoding import Decoding, Tokens, empty
from tf_where.keras._generation.one_thread import on_one_thread
from tf_where.keras._generation.passes import Kept, Make, NotOnTheKernelError

# The model's attribute that holds its trace.
_NOTE = "_tf_where_stream"
# With these alone, a weight is used where it lies.
_FREE = named("Const Identity Placeholder ReadVariableOp Reshape")
_tracing = threading.Lock()


def refuse(reason: str) -> NoReturn:
    """Raises the error for a model that cannot stream."""
    raise ValueError(f"Stream: the model cannot stream: {reason}. Use its generate().")


class _Prepared(Kept):
    """Keeps each weight that takes work, such as a kernel with LoRA, in a variable of its own."""

    def __init__(self) -> None:
        super().__init__()
        self._copies: dict[Hashable, tuple[tf.Variable, Make]] = {}

    def once(self, key: Hashable, make: Make) -> tf.Tensor:
        casts = _patches.Casts.now()

        def remake() -> tf.Tensor:
            with tf.init_scope(), casts.again():
                return make()

        if key not in self._copies:
            tensor = make()
            if all(each.op.type in _FREE for each in ancestors([tensor])):
                return tensor
            with tf.init_scope():
                self._copies[key] = tf.Variable(remake(), trainable=False), remake
        return tf.convert_to_tensor(self._copies[key][0])

    def refresh(self) -> None:
        """Makes each anew from the model's weights."""
        for variable, remake in self._copies.values():
            variable.assign(remake())


@contextlib.contextmanager
def _fused(model: keras.Layer) -> Iterator[None]:
    """Fuses the layers that are not, for the time of a block."""
    kinds = _table.matches(_patches.layers_of(model))
    failed = _self_check.of_layers(kinds)
    if model in kinds and (problem := failed.get(model) or kinds[model].objection(model)):
        refuse(problem)
    bare = {k: v for k, v in kinds.items() if k is not model and not _patches.has_any(k)}
    _table.install(bare, failed)
    try:
        yield
    finally:
        for layer in bare:
            _patches.remove_all(layer)


class Trace:
    """A pass over any number of new tokens of one sequence, for a cache of any length."""

    def __init__(self, model: keras.Model, origin: list[Any]) -> None:
        self.origin, self.prepared = origin, _Prepared()
        self._decoder, self._dtype = step.decoder_of(model), tf.as_dtype(model.compute_dtype)
        self.prompt_differs = self._decoder.prompt_differs
        self._shapes: list[tf.TensorShape] = []
        specs = tf.TensorSpec([None], tf.int32), tf.TensorSpec([], tf.variant)
        try:
            with on_one_thread():
                self._run = tf.function(self._logits, autograph=False).get_concrete_function(*specs)
        except NotOnTheKernelError:
            refuse("one of its attention layers does not run on the kernel")

    def _logits(self, numbers: tf.Tensor, bundle: tf.Tensor) -> tf.Tensor:
        count = 2 * len(self._decoder.blocks)
        cache = tf.raw_ops.OptionalGetValue(
            optional=bundle, output_types=[self._dtype] * count, output_shapes=[[None] * 3] * count
        )
        start, prompt_end, ids = numbers[0], numbers[1], numbers[None, 2:]
        positions, slots = start + tf.range(tf.size(ids))[None], tf.shape(cache[0])[0]
        tokens = Tokens(ids, positions, None, positions < prompt_end, positions, start[None])
        decoding = Decoding(self._decoder, self.prepared, 1, slots - 1, slots)
        hidden, written = decoding.hidden(tokens, cache)
        self._shapes = [each.shape[1:] for each in written]
        return decoding.logits(hidden[:, -1])

    def new_cache(self, length: int) -> tf.Tensor:
        """One for so many tokens. It is a single tensor, as each argument slows a call."""
        cache = [empty([length + 1, *each], self._dtype) for each in self._shapes]
        return tf.raw_ops.OptionalFromValue(components=cache)

    def logits(self, ids: np.ndarray, start: int, prompt_end: int, cache: tf.Tensor) -> tf.Tensor:
        """Writes the tokens from `start` on to the cache, and returns the logits after them.

        Those before `prompt_end` are computed as keras-hub computes a prompt.
        """
        with on_one_thread():
            return self._run(tf.constant(np.append([start, prompt_end], ids), tf.int32), cache)


def trace_of(model: keras.Model) -> Trace:
    """The trace for a model of a known family, with its weights as they are now."""
    with _tracing, _fused(model):
        if reason := step.obstacle_in_model(model):
            refuse(reason)
        # keras-hub drops its own function in `compile` and `quantize`. LoRA adds variables.
        origin = [model.make_generate_function(), *model.variables]
        trace: Trace | None = vars(model).get(_NOTE)
        if trace and list(map(id, trace.origin)) == list(map(id, origin)):
            trace.prepared.refresh()
        else:
            trace = vars(model)[_NOTE] = Trace(model, origin)
        return trace
