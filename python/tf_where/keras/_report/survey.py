"""Traces a fused model once, to learn what each of its layers really does."""

import collections
import functools
from typing import Any

import keras
import tensorflow as tf

from tf_where._core import _tf_private
from tf_where._core._op_types import named
from tf_where._core._subgraphs import ancestors
from tf_where._padding import attention, axes, modes, steps
from tf_where._padding.api import Skipping
from tf_where._padding.facts import Depends
from tf_where._padding.modes import Mode
from tf_where._padding.steps import Step
from tf_where.keras import _patches
from tf_where.keras._patches import Method
from tf_where.keras._steps import traced

_PRODUCTS = axes.PRODUCTS | named("""
    Conv1D Conv2D Conv3D DepthwiseConv2dNative TfWhere>Dense TfWhere>QuantizedDense
    TfWhere>RoutedDense
""")
# The steps that stand for several ops.
_COMPOSITE = attention.KIND, steps.EXPERTS, steps.ROWWISE
# The steps that are worth skipping.
_WORK = {*axes.PRODUCTS, *axes.ROW_LAYERS, *_COMPOSITE, "MatMulOnRows"}


def inputs_of(model: keras.Layer, sample: Any) -> Any:
    """The structure of tensors or arrays that the model takes, or None if that is not known."""
    graph = model._functional if isinstance(model, keras.Sequential) else model
    if isinstance(graph, keras.Function):
        return graph.input if sample is None else sample
    return sample


def _placeholder(like: Any) -> tf.Tensor:
    if not isinstance(like, keras.KerasTensor):
        like = keras.ops.convert_to_tensor(like)
    tensor = tf.compat.v1.placeholder(like.dtype, like.shape)
    mask = _patches.mask_of(like)
    return _patches.annotated(tensor, None if mask is None else _placeholder(mask))


class Survey:
    """One trace for inference, which is never run. `mode` is that of the model's own steps."""

    def __init__(self, model: keras.Layer, inputs: Any, mode: Mode) -> None:
        self.mode = mode
        # For the number of each op: the layers that were being called, the outermost first.
        self._owners: dict[int, list[keras.Layer]] = collections.defaultdict(list)
        self.called: set[keras.Layer] = set()
        with _patches.unchanged(model), _tf_private.new_function_graph("survey").as_default():
            given = keras.tree.map_structure(lambda x: x if x is None else _placeholder(x), inputs)
            for layer in _patches.layers_of(model):
                for name in ("call", "quantized_call") if layer.built else ():
                    _patches.wrap(layer, name, functools.partial(self._watch, layer))
            skipping, start = Skipping(mode), _tf_private.number_now()
            with traced.outermost.of(model), modes.in_bins.of(mode.has_bins):
                returned = model(given)
            results = traced.Results(model, returned)
            self._plan = skipping.plan(start, results.outputs, results.others)
            self._facts, self._skipping = skipping.facts, skipping.skipping_steps(self._plan)
            outputs = list(filter(results.is_own, keras.tree.flatten(returned)))
            self._heads = list(filter(None, map(skipping.heads.find, outputs)))
        self._ops: dict[keras.Layer, list[tf.Operation]] = collections.defaultdict(list)
        found = ancestors(outputs, lambda x: x.op.inputs if self._facts.is_activation(x) else ())
        self._live = list(dict.fromkeys(x.op for x in found if self._facts.is_activation(x)))
        for op in self._live:
            for layer in self._layers_at(op):
                self._ops[layer].append(op)

    def _watch(self, layer: keras.Layer, stock: Method, *args: Any, **kwargs: Any) -> Any:
        graph = tf.compat.v1.get_default_graph()
        start, result = _tf_private.number_now(), stock(*args, **kwargs)
        self.called.add(layer)
        for number in range(start, _tf_private.number_now()) if graph.name == "survey" else ():
            self._owners[number].insert(0, layer)
        return result

    def _layers_at(self, op: tf.Operation) -> list[keras.Layer]:
        return self._owners.get(_tf_private.number_of(op), [])

    def runs_a_kernel(self, layer: keras.Layer, role: str) -> bool:
        """Whether the layer's call has an op of ours, or for attention the very one."""
        prefix = "TfWhere>MaskedAttention" if role == "attention" else "TfWhere>"
        return any(op.type.startswith(prefix) for op in self._ops.get(layer, ()))

    def classes(self) -> int:
        """Those of the widest output that is a product with weights, or 0."""
        return max((each.classes for each in self._heads), default=0)

    def matters(self, layer: keras.Layer) -> bool:
        """Whether an output needs something that the layer computes."""
        return layer in self._ops

    def _work(self, layer: keras.Layer) -> list[Step]:
        ops = self._ops.get(layer, ())
        inner = {x.op.name for op in ops for x in self._inner_tensors(self._facts.step(op))}
        found = [self._facts.step(op) for op in ops if op.name not in inner]
        return [each for each in found if each.kind in _WORK and each.outputs[0].shape.rank != 2]

    @staticmethod
    def _inner_tensors(step: Step) -> list[tf.Tensor]:
        """Those that a step of several ops computes on its way."""
        if step.kind not in _COMPOSITE:
            return []
        ends, number = set(map(id, step.inputs)), _tf_private.number_of

        def inner(op: tf.Operation) -> list[tf.Tensor]:
            later = (x for x in op.inputs if number(x.op) > number(step.inputs[0].op))
            return [each for each in later if id(each) not in ends]

        return ancestors(inner(step.op), lambda x: inner(x.op))

    def skips_padding(self, layer: keras.Layer) -> bool:
        """Whether the layer has work on tokens, and does none of it on all of them."""
        work = self._work(layer)
        return bool(work) and self._skipping.issuperset(work)

    def cannot_pack(self, layer: keras.Layer) -> bool:
        """Whether the layer computes some padding that nothing reads."""
        return any(self._plan.of_step.get(x) and x not in self._skipping for x in self._work(layer))

    def reader(self, layer: keras.Layer) -> tuple[keras.Layer | None, str | None] | None:
        """If the layer computes all tokens: the layer and the type of op that read them, if any."""
        step = next((each for each in self._work(layer) if not self._plan.of_step.get(each)), None)
        if step is None:
            return None
        op = self._plan.readers.get(step.outputs[0].name)
        if op is None:
            return None, None
        return (self._layers_at(op) or [None])[-1], self._facts.step(op).kind

    def own_attentions(self) -> list[keras.Layer]:
        """The layers that compute attention with their own code."""
        found = []
        for op in self._live:
            is_masked = op.type == "TfWhere>MaskedReduce" and op.get_attr("reduction") == b"softmax"
            layers = [x for x in self._layers_at(op) if not isinstance(x, keras.layers.Softmax)]
            if (is_masked or op.type == "Softmax") and layers:
                rank = op.outputs[0].shape.rank or 0
                found += layers[-1:] if rank > 3 or "Attention" in type(layers[-1]).__name__ else []
        return found

    def shares(self) -> tuple[float, float] | None:
        """Of the weights in products: the shares that are on our kernels, and skip padding."""
        total = native = skipping = 0
        skips = {
            _tf_private.number_of(x.op)
            for step in self._skipping
            for x in (*step.outputs, *self._inner_tensors(step), *step.op.inputs[:1])
        }
        for op in self._live:
            weights = [x for x in op.inputs if self._facts.depends(x) == Depends.WEIGHTS]
            if op.type in _PRODUCTS and weights:
                size = weights[0].shape.num_elements() or 0
                total += size
                native += size * op.type.startswith("TfWhere>")
                skipping += size * (_tf_private.number_of(op) in skips)
        return (native / total, skipping / total) if total else None
