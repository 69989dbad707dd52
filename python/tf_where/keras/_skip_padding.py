"""Runs a functional model by its plan, with each region on the valid tokens alone."""

import dataclasses
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tf_where._attention import api as attention
from tf_where._core import _tf_private
from tf_where._select.api import batch_select
from tf_where.keras import _attention, _graphs, _nodes, _packing, _patches
from tf_where.keras._packing import PackedCall, Tokens
from tf_where.keras._plan import NONE, Plan, Region


def _with_logits(new: tf.Tensor, old: Any, move: Callable[[tf.Tensor], tf.Tensor]) -> tf.Tensor:
    """`new`, with the logits behind `old`. Without those, a loss of Keras clips probabilities."""
    if hasattr(old, "_keras_logits"):
        new._keras_logits = move(old._keras_logits)
    return new


def _blanked(output: tf.Tensor, valid: tf.Tensor, activation: Callable[[Any], Any]) -> tf.Tensor:
    """With the activation of zeros at the padding. A loss makes NaN of probabilities of 0."""
    fill = activation(tf.zeros([1, 1, output.shape[-1] or tf.shape(output)[-1]], output.dtype))
    result = batch_select(valid, output, fill)
    _patches.set_mask(result, _patches.mask_of(output))
    return _with_logits(result, output, lambda logits: batch_select(valid, logits, 0))


@dataclasses.dataclass(eq=False)
class _Value:
    """A tensor of a region, in both layouts. Each is made when it is first needed."""

    tokens: Tokens
    packed: tf.Tensor | None = None
    batch: tf.Tensor | None = None

    def as_packed(self, has_mask: bool) -> tf.Tensor:
        if self.packed is None:
            self.packed = self.tokens.pack(self.batch)
        _patches.set_mask(
            self.packed, self.tokens.pack(self.tokens.keras_mask) if has_mask else None
        )
        return self.packed

    def as_batch(self, has_mask: bool) -> tf.Tensor:
        if self.batch is None:
            self.batch = _with_logits(
                self.tokens.unpack(self.packed), self.packed, self.tokens.unpack
            )
        _patches.set_mask(self.batch, self.tokens.keras_mask if has_mask else None)
        return self.batch


class _Run:
    """One run of a graph. Every node gets a Keras mask exactly where it does in a stock run."""

    def __init__(self, plan: Plan, packs: bool, is_outermost: bool) -> None:
        self._plan, self._packs, self._is_outermost = plan, packs, is_outermost
        self._tokens: dict[Region, Tokens] = {}
        self._entries: dict[tuple[int, Region], _Value] = {}
        # By the id of a symbolic tensor that has lost its padding: its valid positions.
        self._valid: dict[int, tf.Tensor | None] = {}

    def visit(self, index: int, caller: _graphs.Caller, args: Any, kwargs: dict[str, Any]) -> Any:
        plan, node = self._plan, self._plan.nodes[index]
        symbolic, region = _graphs.arguments_of(node), plan.regions.get(index)
        if region is not None and region.start == index:
            self._start(
                region, {id(key): value for key, value in _graphs.paired(symbolic, (args, kwargs))}
            )
        if index in plan.packed:
            assert region is not None
            self._valid[id(node.outputs[0])] = self._tokens[region].valid
            if self._packs:
                return self._run_packed(index, region, caller, (args, kwargs))
        elif index in plan.tokenwise and len(node.input_tensors) == 1:
            self._valid[id(node.outputs[0])] = self._valid.get(id(node.input_tensors[0]))

        args, kwargs = self._converted(index, symbolic, (args, kwargs), lambda _: None)
        if index not in plan.inner:
            return caller(node.operation)(*args, **kwargs)
        inner = _Run(plan.inner[index], self._packs, False)
        with _graphs.visited(inner._plan.graph, inner):
            outputs = caller(node.operation)(*args, **kwargs)
        for own, theirs in zip(node.outputs, inner._plan.graph.outputs, strict=True):
            self._valid[id(own)] = inner._valid.get(id(theirs))
        return outputs

    def finish(self, outputs: Any) -> Any:
        symbolic = self._plan.graph.outputs
        results = self._converted(-1, symbolic, keras.tree.flatten(outputs), lambda _: None)
        for i, key in enumerate(symbolic):
            if self._is_outermost and (valid := self._valid.get(id(key))) is not None:
                results[i] = _blanked(results[i], valid, _nodes.last_activation(key))
        return keras.tree.pack_sequence_as(outputs, results)

    def _start(self, region: Region, values: dict[int, Any]) -> None:
        first = self._plan.attentions[region.start]
        x, masks = values[id(first.tokens)], [values[id(each)] for each in first.masks.values()]
        keras_mask = _patches.mask_of(x) if region.keras_mask else None
        self._tokens[region] = Tokens(x, masks, keras_mask, region.positions)

    def _converted(
        self, index: int, symbolic: Any, real: Any, region_of: Callable[[Any], Region | None]
    ) -> Any:
        """The values of a node's arguments: packed where `region_of` gives one, else as a batch."""
        masks = self._plan.trace.masks[index]

        def convert(key: Any, value: Any) -> Any:
            if not isinstance(key, keras.KerasTensor):
                return value
            has_mask = masks[id(key)] is not None
            if region := region_of(key):
                if not isinstance(value, _Value):
                    value = self._entries.setdefault(
                        (id(key), region), _Value(self._tokens[region], batch=value)
                    )
                return value.as_packed(has_mask)
            if isinstance(value, _Value):
                return value.as_batch(has_mask)
            if not has_mask:  # A packed attention may have had to take it off.
                _patches.set_mask(value, None)
            return value

        pairs = zip(keras.tree.flatten(symbolic), keras.tree.flatten(real), strict=True)
        return keras.tree.pack_sequence_as(real, [convert(*pair) for pair in pairs])

    def _run_packed(self, index: int, region: Region, caller: _graphs.Caller, real: Any) -> _Value:
        node, tokens, found = (
            self._plan.nodes[index],
            self._tokens[region],
            self._plan.attentions.get(index),
        )
        args, kwargs = self._converted(
            index,
            _graphs.arguments_of(node),
            real,
            lambda key: region if not found or key is found.tokens else None,
        )
        if found:
            with _packing.during(PackedCall(tokens, found.masks)):
                return _Value(tokens, caller(node.operation)(*args, **kwargs))
        return _Value(tokens, _run_tokenwise(caller, node.operation, args, kwargs))


def _run_tokenwise(
    caller: _graphs.Caller, operation: Any, args: Any, kwargs: dict[str, Any]
) -> tf.Tensor:
    if not isinstance(operation, keras.Sequential):
        return caller(operation)(*args, **kwargs)
    # The model itself would insist on the length that it was built for.
    x = args[0] if args else kwargs.pop("inputs")
    for layer in operation.layers:
        x = _run_tokenwise(
            caller, layer, [x], {name: kwargs[name] for name in kwargs.keys() & {"training"}}
        )
    return x


def _can_pack(plan: Plan) -> bool:
    """XLA computes a length that depends on the data at its bound, and a batch allows none."""
    layers = [each.layer for inner in plan.all_plans() for each in inner.attentions.values()]
    return (
        all(map(_attention.is_fused, layers))
        and attention.runs_native(tf.float32)
        and not (_tf_private.is_tracing_for_xla() or _tf_private.is_tracing_for_vectorized_map())
    )


def install(model: keras.Layer) -> tuple[list[Any], dict[keras.Layer, str]]:
    """Returns the layers that skip their padding, and why others do not."""
    graph = _graphs.graph_of(model)
    if graph is None:
        return [], {model: "it is not a functional model. If it holds one, pass that to fuse"}
    plans: dict[object, Plan] = {}

    def plan_for(masks: tuple[int | None, ...], training: bool | None) -> Plan:
        if (masks, training) not in plans:
            plans[masks, training] = Plan(
                graph, _graphs.trace(graph, masks, training), [NONE] * len(graph.outputs)
            )
        return plans[masks, training]

    def call(_: keras.Layer, stock: Callable[..., Any], given: dict[str, Any]) -> Any:
        training = given.get("training")
        if _graphs.is_visited(graph) or not isinstance(training, bool | None):
            return stock(**given)
        inputs = graph._standardize_inputs(given["inputs"])
        for tensor, mask in zip(inputs, keras.tree.flatten(given.get("mask")), strict=False):
            if mask is not None:
                _patches.set_mask(tensor, mask)
        masks = tuple(
            None if mask is None else len(mask.shape) for mask in map(_patches.mask_of, inputs)
        )
        plan = plan_for(masks, bool(training))
        with _graphs.visited(graph, _Run(plan, _can_pack(plan), True)):
            return stock(
                **given | {"inputs": keras.tree.pack_sequence_as(graph._inputs_struct, inputs)}
            )

    _graphs.prepare(graph)
    try:
        outcomes = list(plan_for((None,) * len(graph.inputs), False).outcomes())
    except Exception as error:
        return [], {model: f"a trial trace raised {error!r:.200}"}
    _patches.install(graph, "call", call)
    packed = list(dict.fromkeys(layer for layer, reason in outcomes if reason is None))
    return packed, {layer: reason for layer, reason in outcomes if reason}
