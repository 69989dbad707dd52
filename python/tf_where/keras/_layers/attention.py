"""Overrides the two methods by which Keras's attention layers build a mask and attend.

The layer's own `call` still runs, with its projections, its gate and its cache.
"""

import dataclasses
import itertools
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tf_where._padding.blind import Blind
from tf_where.keras import _patches
from tf_where.keras._layers import masks as _masks
from tf_where.keras._layers.kind import Kind, Trial, instance_of, sequences, tiny
from tf_where.keras._layers.masks import Masks
from tf_where.keras._patches import Method

ATTEND, _MASK = "_compute_attention", "_compute_attention_mask"
_INPUTS = "query", "key", "value"
# The axis of the scores that each mask of tokens is not along.
_TOKEN_MASKS = {"value_mask": 2, "key_mask": 2, "query_mask": 3}


class _Names(NamedTuple):
    """Where one of Keras's classes keeps its settings."""

    scale: str
    dropout: str
    window: str


_CLASSES: dict[type, _Names] = {
    keras.layers.MultiHeadAttention: _Names("_inverse_sqrt_key_dim", "_dropout", "_sliding_window"),
    keras.layers.GroupQueryAttention: _Names("_inverse_sqrt_head_dim", "dropout", "sliding_window"),
}


def _base(layer: keras.Layer) -> type:
    return next(each for each in _CLASSES if isinstance(layer, each))


def _mentions(code: types.CodeType) -> set[str]:
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return set(code.co_names).union(*map(_mentions, inner))


def _objects(layer: keras.Layer) -> str | None:
    # Such code might use the scores, which no longer exist.
    known = *_base(layer).__mro__, _patches.hub_class(layer, "CachedMultiHeadAttention")
    members = [m for c in type(layer).__mro__ if c not in known for m in vars(c).values()]
    for member in [*members, vars(layer).get("call")]:
        while (code := getattr(member, "__code__", None)) is not None:
            if ATTEND in _mentions(code):
                return f"its own code calls {ATTEND}"
            member = getattr(member, "__wrapped__", None)
    if layer.built and tuple(getattr(layer, "_attention_axes", [1])) != (1,):
        return "it attends over other axes than that of one sequence"
    calls = [node.arguments.kwargs for node in layer._inbound_nodes]
    if calls and all(each.get("return_attention_scores") for each in calls):
        return "it is asked for its attention scores. Leave out return_attention_scores"
    return None


def _collect_masks(layer: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
    product = stock(**given)
    if getattr(product, "dtype", None) != tf.bool or not _masks.replaces_attention():
        return product
    tokens = {
        name: keras.ops.convert_to_tensor(given[name])
        for name in (*_TOKEN_MASKS, "attention_mask")
        if given.get(name) is not None
    }
    pairs = tokens.pop("attention_mask", None)
    window = getattr(layer, _CLASSES[_base(layer)].window, None)
    is_causal = given.get("use_causal_mask", False)
    # Keras lines the batch of a token mask up with the heads of a mask of rank 4.
    ranks = (2, 3) if tokens else (2, 3, 4)
    is_usual = (
        isinstance(is_causal, bool)
        and len(given["query"].shape) == len(given["value"].shape) == 3
        and all(len(each.shape) == 2 for each in tokens.values())
        and (pairs is None or len(pairs.shape) in ranks)
    )
    if not is_usual or (masks := _masks.to_masks(pairs, is_for_softmax=False)) is None:
        return product
    parts = [
        tf.expand_dims(tf.expand_dims(tf.cast(each, tf.bool), 1), _TOKEN_MASKS[name])
        for name, each in tokens.items()
    ]
    masks = Masks((*parts, *masks.parts), is_causal or masks.is_causal, masks.window)
    return (masks.within(window - 1) if window else masks).noted_on(product)


def _attend(layer: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
    inputs, mask = [given[name] for name in _INPUTS], given.get("attention_mask")
    training, names = given.get("training"), _CLASSES[_base(layer)]
    uses_softmax_layer = getattr(layer, names.dropout) > 0  # Keras has two paths.
    masks = _masks.to_masks(mask, uses_softmax_layer)
    wants_scores = given.get("return_attention_scores") or getattr(
        layer, "_return_attention_scores", False
    )
    if (
        masks is None
        or not _masks.can_attend(layer, inputs, layer._dropout_layer, training)
        or tuple(getattr(layer, "_attention_axes", [1])) != (1,)
        or wants_scores
        or layer._flash_attention
    ):
        return stock(**given)
    result = _masks.attend(
        inputs,
        dataclasses.replace(
            masks, is_causal=masks.is_causal or given.get("use_causal_mask", False)
        ),
        getattr(layer, names.scale),
        dropout=layer._dropout_layer if training and uses_softmax_layer else None,
        repeats=getattr(layer, "num_repeats", 1),
        blind=Blind.ZEROS if uses_softmax_layer else Blind.MEAN,
    )
    return result, None


def _trials(base: Any) -> Iterator[Trial]:
    sizes = {"num_heads": 2, "num_query_heads": 2, "num_key_value_heads": 1}
    for dropout, has_masks in itertools.product((0.0, 0.5), (False, True)):
        window = 2 if has_masks else None
        layer = tiny(base, **sizes, key_dim=2, head_dim=2, dropout=dropout, sliding_window=window)
        pairs = np.eye(4)[None, ::-1] == 0 if has_masks else None

        def call(layer: keras.Layer, has_masks: bool = has_masks, pairs: Any = pairs) -> Any:
            x = sequences(has_masks)
            return layer(x, x, attention_mask=pairs, use_causal_mask=True)

        yield layer, call


# The other methods that decide the values between the projections.
_BETWEEN = (
    "_build_attention",
    "_compute_causal_mask",
    "_compute_sliding_window_mask",
    "_masked_softmax",
)
KINDS = [
    Kind(
        "attention",
        instance_of(base),
        {ATTEND: _attend, _MASK: _collect_masks},
        _trials,
        _objects,
        _BETWEEN,
    )
    for base in _CLASSES
]
