"""What each kind of node does with the tokens of a `[batch, length, width]` tensor."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import keras

from tf_where.keras import _attention, _decoder, _graphs, _patches

_LAYERS = keras.layers
_MERGES = (
    _LAYERS.Add,
    _LAYERS.Average,
    _LAYERS.Maximum,
    _LAYERS.Minimum,
    _LAYERS.Multiply,
    _LAYERS.Subtract,
)
_ELEMENTWISE = _LAYERS.ELU, _LAYERS.Identity, _LAYERS.LeakyReLU, _LAYERS.ReLU, *_MERGES
# Those of `keras.ops`, whose classes are not public.
_OPERATIONS = frozenset(
    [
        "Add",
        "Cast",
        "Divide",
        "Gelu",
        "Multiply",
        "Negative",
        "Relu",
        "Sigmoid",
        "Silu",
        "Square",
        "Subtract",
        "Tanh",
        "TrueDivide",
    ]
)


def _is_keras_operation(operation: Any) -> bool:
    return not isinstance(operation, keras.Layer) and type(operation).__module__.startswith(
        "keras.src.ops"
    )


def _is_known_activation(function: Any) -> bool:
    """Each of Keras's own works on elements, or along the last axis."""
    module, name = getattr(function, "__module__", ""), getattr(function, "__name__", "")
    return module.startswith("keras.src.activations") or (
        module.startswith("keras_hub.") and name == "gelu_approximate"
    )


def _is_plain(layer: keras.Layer) -> bool:
    """An activity regularizer counts the padding too, and quantization may scale by it."""
    return all(
        each.activity_regularizer is None
        and getattr(each, "quantization_mode", None) is None
        and _is_known_activation(getattr(each, "activation", None) or keras.activations.linear)
        and _patches.is_stock(each, "call", type(each))
        for _, each in _patches.walk(layer)
    )


def _works_on_each_token(operation: Any) -> bool:
    kind = type(operation)
    if _is_keras_operation(operation):
        return kind.__name__ in _OPERATIONS
    if not (isinstance(operation, keras.Layer) and _is_plain(operation)):
        return False
    if kind is keras.Sequential:
        return all(map(_works_on_each_token, operation.layers))
    if kind is _LAYERS.Dropout:
        return operation.noise_shape is None
    if kind is _LAYERS.LayerNormalization or kind is getattr(_LAYERS, "RMSNormalization", None):
        return keras.tree.flatten(operation.axis) in ([-1], [2])
    return kind in (_LAYERS.Activation, _LAYERS.Dense, *_ELEMENTWISE)


def is_tokenwise(node: Any) -> bool:
    """Whether each token of its result comes from the same token of each input."""
    tensors = [*node.input_tensors, *node.outputs]
    leaves = keras.tree.flatten(_graphs.arguments_of(node))
    return (
        all(len(each.shape) == 3 for each in tensors)
        and len({each.shape[:2] for each in tensors}) == 1
        and all(isinstance(each, keras.KerasTensor | int | float | None) for each in leaves)
        and _works_on_each_token(node.operation)
    )


def _named(node: Any) -> dict[str, Any]:
    given = _patches.bind(inspect.signature(node.operation.call), *_graphs.arguments_of(node))
    return {name: value for name, value in given.items() if value is not None}


class SelfAttention(NamedTuple):
    """A node in which a token sees only the tokens that its masks call valid.

    Attributes:
        tokens: Its input.
        masks: Those of keys that it is passed, by the name that its attention layer gets each as.
        layer: That layer.
    """

    tokens: keras.KerasTensor
    masks: dict[str, keras.KerasTensor]
    layer: keras.Layer


def is_attention(operation: Any) -> bool:
    """Whether `self_attention` applies."""
    return isinstance(operation, keras.Layer) and any(
        _attention.base_of(layer) for _, layer in _patches.walk(operation)
    )


def self_attention(node: Any) -> SelfAttention | str:
    """Or else, why the node cannot skip its padding."""
    layer = node.operation
    masks: dict[str, keras.KerasTensor]
    if type(layer) in _attention.CLASSES:
        given, inner = _named(node), layer
        tokens = given.pop("query")
        if given.pop("value") is not tokens or given.pop("key", tokens) is not tokens:
            return "it is not self-attention"
        masks = {
            n: given.pop(n) for n in ("attention_mask", "key_mask", "value_mask") if n in given
        }
    elif _decoder.is_stock(layer) or type(layer) is _patches.hub_class(layer, "TransformerEncoder"):
        given, inner = _named(node), layer._self_attention_layer
        prefix = "decoder_" if _decoder.is_stock(layer) else ""
        tokens = given.pop("decoder_sequence" if prefix else "inputs")
        padding = given.pop(f"{prefix}padding_mask", None)
        masks = {} if padding is None else {"attention_mask": padding}
    else:
        return "its own code may combine tokens in ways that are not known"
    if others := [
        n for n, v in given.items() if n not in ("training", "use_causal_mask") and v is not False
    ]:
        return f"it is passed {others[0]}"
    if not (_attention.is_fused(inner) and _is_plain(layer) and len(tokens.shape) == 3):
        return "it is not fused, or has a regularizer, quantization or an activation of its own"
    for name, mask in masks.items():
        ones = [(1,), (1, 1)] if inner is layer and name == "attention_mask" else [()]
        if not (
            isinstance(mask, keras.KerasTensor) and len(mask.shape) > 1 and mask.shape[1:-1] in ones
        ):
            return f"its {name} is not one of the keys alone, such as mask[:, None, :]"
    return SelfAttention(tokens, masks, inner)


def positions_read(node: Any, has_mask: bool) -> frozenset[int] | None:
    """The tokens that a node reads even if they are padding. None if that may be any."""
    operation = node.operation
    if type(operation) is _LAYERS.GlobalAveragePooling1D and len(node.input_tensors) == 1:
        return frozenset() if has_mask and operation.data_format == "channels_last" else None
    if _is_keras_operation(operation) and type(operation).__name__ == "GetItem":
        key = node.arguments.args[1]
        if (
            isinstance(key, tuple)
            and len(key) > 1
            and isinstance(key[0], slice)
            and type(key[1]) is int
        ):
            return frozenset([key[1]])
    return None


def origin(value: Any) -> object:
    """Equal for symbolic tensors that are computed in the same way from the same tensors."""
    if isinstance(value, tuple | list):
        return tuple(map(origin, value))
    if not isinstance(value, keras.KerasTensor):
        return (
            repr(value) if isinstance(value, int | float | slice | type(...) | None) else id(value)
        )
    operation, node, index = value._keras_history
    if not _is_keras_operation(operation):
        return id(value)
    args, kwargs = _graphs.arguments_of(operation._inbound_nodes[node])
    config = {name: each for name, each in operation.get_config().items() if name != "name"}
    return (
        type(operation),
        repr(config),
        index,
        origin(args),
        tuple(kwargs),
        origin(list(kwargs.values())),
    )


def last_activation(tensor: keras.KerasTensor) -> Callable[[Any], Any]:
    """The elementwise activation or the softmax that made a tensor, apart from casts."""
    operation, node, index = tensor._keras_history
    if graph := _graphs.graph_of(operation):
        return last_activation(graph.outputs[index])
    name = type(operation).__name__
    activation: Callable[[Any], Any] = (
        getattr(operation, "activation", None) or keras.activations.linear
    )
    if name in ("Cast", "Dropout", "Identity") or (
        name == "Activation" and activation is keras.activations.linear
    ):
        return last_activation(operation._inbound_nodes[node].input_tensors[0])
    if activation is keras.activations.glu:  # It halves the width, and keeps zeros.
        activation = keras.activations.linear
    return keras.activations.sigmoid if name == "Sigmoid" else activation
