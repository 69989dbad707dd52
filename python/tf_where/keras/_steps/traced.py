"""Calls a model in a graph, with its padding left out."""

import traceback
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from tf_where._core import _tf_private
from tf_where._core._op_types import named
from tf_where._core._scopes import Scope
from tf_where._padding.api import Skipping
from tf_where._padding.modes import Caller
from tf_where._padding.outputs import Output
from tf_where.keras import _patches

# They write files for runtimes that cannot load our ops.
CONVERTERS = (
    "tensorflow.lite.",
    "tf2onnx.",
    "openvino.",
    *(f"keras.src.export.{each}" for each in ("litert", "onnx", "openvino")),
)
_EXPORTERS = *CONVERTERS, "keras.src.export.", "tensorflow.python.saved_model."
_TRAINER = "keras.src.backend.tensorflow.trainer"
# The methods of a model that run its steps, and whether those have a loss.
_JOBS = dict.fromkeys(["fit", "evaluate", "train_on_batch", "test_on_batch"], True)
_JOBS |= dict.fromkeys(["predict", "predict_on_batch"], False)
# The names of the `tf.function`s that those methods call. Keras never saves them.
_STEP_GRAPHS = named("""
    multi_step_on_data multi_step_on_iterator one_step_on_data one_step_on_data_distributed
""")
# Keras's losses take the logits from the input of such an op.
_ACTIVATIONS = "Sigmoid", "Softmax"
# The model that is being called. It decides which tokens the models inside it compute.
outermost = Scope[keras.Layer]()


def callers() -> Iterator[tuple[str, str]]:
    """The module and the name of each function on the stack, the innermost first."""
    for frame, _ in traceback.walk_stack(None):
        yield str(frame.f_globals.get("__name__")), frame.f_code.co_name


def is_scored() -> bool:
    """Whether the results of a `tf.function` that is called here may reach Keras's loss."""
    for module, name in callers():
        if module.startswith(_EXPORTERS):
            return False
        if module == _TRAINER and name in _JOBS:
            return _JOBS[name]
    return not tf.executing_eagerly()


def _is_exporting() -> bool:
    return any(module.startswith(_EXPORTERS) for module, _ in callers())


CALLER = Caller(is_scored, _is_exporting, _STEP_GRAPHS)


class Results:
    """What a model's call has returned in a graph, and what it has left on its layers.

    Attributes:
        outputs: The dense tensors that it returned, whose padding is not needed.
        others: Their masks, and the losses that its layers added.
    """

    def __init__(self, model: keras.Layer, returned: Any) -> None:
        self._returned, self._graph = returned, tf.compat.v1.get_default_graph()
        self._losses = [each._losses for each in _patches.layers_of(model) if each._losses]
        own = list(filter(self.is_own, keras.tree.flatten(returned)))
        self.outputs = list({id(self._source(x)): self._output(x) for x in own}.values())
        others = [*map(_patches.mask_of, own), *(x for each in self._losses for x in each)]
        # A softmax along the tokens reads all of its logits.
        others += [self._source(x) for x in own if x.op.type == "Softmax" and x.shape.rank == 2]
        if model.activity_regularizer is not None:
            others += [x for each in self.outputs for x in each.tensors]
        self.others = list(filter(self.is_own, others))
        whole = set(map(id, self.others))
        self.outputs = [each for each in self.outputs if id(each.tensor) not in whole]

    def is_own(self, tensor: Any) -> bool:
        """Whether a value is a dense tensor of the call's graph."""
        return tf.is_symbolic_tensor(tensor) and tensor.graph is self._graph

    @staticmethod
    def _source(tensor: tf.Tensor) -> tf.Tensor:
        """The tensor; or its logits, if only the type of its op tells Keras about those."""
        is_bare = tensor.op.type in _ACTIVATIONS and _patches.logits_of(tensor) is None
        return tensor.op.inputs[0] if is_bare else tensor

    def _output(self, tensor: tf.Tensor) -> Output:
        notes = _patches.mask_of(tensor), _patches.logits_of(tensor)
        return Output(self._source(tensor), *(x if self.is_own(x) else None for x in notes))

    def without_padding(self, skipping: Skipping, start: int) -> Any:
        """The results, computed anew. The layers' added losses are replaced too."""
        flat = keras.tree.flatten(self._returned)
        bare = [x for x in flat if self.is_own(x) and self._source(x) is not x]
        if any(each.consumers() for each in bare):  # A copy would not be on their way.
            return self._returned
        found = skipping.apply(start, self.outputs, self.others)
        for old in [each for each in bare if id(self._source(each)) in found]:
            (copy,) = _tf_private.copy_op(old.op, [found[id(self._source(old))]])
            found[id(old)] = skipping.gradients.aliases[id(old)] = copy

        def new(old: Any) -> Any:
            return found.get(id(old), old)

        for old in [each for each in flat if id(each) in found]:
            _patches.annotated(new(old), new(_patches.mask_of(old)), new(_patches.logits_of(old)))
        for losses in self._losses:
            losses[:] = map(new, list(losses))
        return keras.tree.pack_sequence_as(self._returned, list(map(new, flat)))
