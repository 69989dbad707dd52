"""Overrides the two methods by which Keras's attention layers build a mask and attend.

The layer's own `call` still runs, with its projections, its gate and its cache.
"""

import dataclasses
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tf_where._attention import api as attention
from tf_where._core import _shapes
from tf_where._core._types import Size
from tf_where._reductions.api import reduce_mean
from tf_where._where import where_v2
from tf_where.keras import _packing, _patches, _projections
from tf_where.keras._masks import Masks, oriented, with_heads

_ATTEND, _MASK = "_compute_attention", "_compute_attention_mask"
# What decides the values, between the projections.
_METHODS = (
    _ATTEND,
    _MASK,
    "_build_attention",
    "_compute_causal_mask",
    "_compute_sliding_window_mask",
    "_masked_softmax",
)
_INPUTS = "query", "key", "value"
_TOKEN_MASKS = "query_mask", "value_mask", "key_mask"


class _Names(NamedTuple):
    """Where one of Keras's classes keeps its settings."""

    scale: str
    dropout: str
    window: str


CLASSES = {
    keras.layers.MultiHeadAttention: _Names("_inverse_sqrt_key_dim", "_dropout", "_sliding_window"),
    keras.layers.GroupQueryAttention: _Names("_inverse_sqrt_head_dim", "dropout", "sliding_window"),
}


def base_of(layer: keras.Layer) -> type | None:
    """Which of Keras's attention layers it is, if any."""
    return next((each for each in CLASSES if isinstance(layer, each)), None)


def _names(layer: keras.Layer) -> _Names:
    return CLASSES[base_of(layer)]


def _mentions(code: types.CodeType) -> set[str]:
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return set(code.co_names).union(*map(_mentions, inner))


def objection(layer: keras.Layer) -> str | None:
    """Why the layer must keep its stock path, or None."""
    base = base_of(layer)
    assert base is not None
    if changed := [name for name in _METHODS if not _patches.is_stock(layer, name, base)]:
        return f"it has its own {changed[0]}"
    # Such code might use the scores, which no longer exist, or compute with the mask.
    known = *base.__mro__, _patches.hub_class(layer, "CachedMultiHeadAttention")
    members = [m for c in type(layer).__mro__ if c not in known for m in vars(c).values()]
    for member in [*members, vars(layer).get("call")]:
        while (code := getattr(member, "__code__", None)) is not None:
            if used := _mentions(code) & {_ATTEND, _MASK}:
                return f"its own code calls {min(used)}"
            member = getattr(member, "__wrapped__", None)
    if layer.built and tuple(getattr(layer, "_attention_axes", [1])) != (1,):
        return "it attends over other axes than that of one sequence"
    calls = [node.arguments.kwargs for node in layer._inbound_nodes]
    if calls and all(each.get("return_attention_scores") for each in calls):
        return "it is asked for its attention scores"
    return None


def install(layer: keras.Layer) -> None:
    """For a layer with no `objection`."""
    _patches.install(layer, _MASK, _collect_masks)
    _patches.install(layer, _ATTEND, _attend)
    _projections.install(layer)


def is_fused(layer: keras.Layer) -> bool:
    """Whether it takes `Masks` in place of a mask."""
    return _patches.has(layer, _ATTEND)


def _collect_masks(layer: keras.Layer, stock: Callable[..., Any], given: dict[str, Any]) -> Any:
    if not attention.runs_native(tf.float32):
        return stock(**given)
    tokens = {
        name: keras.ops.convert_to_tensor(given[name])
        for name in (*_TOKEN_MASKS, "attention_mask")
        if given.get(name) is not None
    }
    pairs, window = tokens.pop("attention_mask", None), getattr(layer, _names(layer).window, None)
    is_causal = given.get("use_causal_mask", False)
    # Keras lines the batch of a token mask up with the heads of a mask of rank 4.
    ranks = (2, 3) if tokens else (2, 3, 4)
    is_usual = (
        isinstance(is_causal, bool)
        and len(given["query"].shape) == len(given["value"].shape) == 3
        and all(len(each.shape) == 2 for each in tokens.values())
        and (pairs is None or len(pairs.shape) in ranks)
    )
    if not is_usual or not (tokens or is_causal or window):
        return stock(**given)
    parts = {name: oriented(name, each) for name, each in tokens.items()}
    if pairs is not None:
        parts["attention_mask"] = with_heads(tf.cast(pairs, tf.bool))
    return Masks(parts, is_causal, window and window - 1)


def to_masks(layer: keras.Layer, mask: Any, is_causal: bool) -> Masks | None:
    """From what `_compute_attention` takes. None if Keras would make something else of it."""
    if isinstance(mask, Masks):
        return dataclasses.replace(mask, is_causal=mask.is_causal or is_causal)
    if mask is None:
        return Masks({}, is_causal)
    mask = keras.ops.convert_to_tensor(mask)
    if mask.shape.rank not in (2, 3, 4):
        return None
    if mask.dtype != tf.bool:
        mask = (
            mask > tf.cast(0.5, mask.dtype)
            if _uses_softmax_layer(layer)
            else tf.cast(mask, tf.bool)
        )
    return Masks({"attention_mask": with_heads(mask)}, is_causal)


def _uses_softmax_layer(layer: keras.Layer) -> bool:
    """Which of Keras's two paths it takes."""
    return bool(getattr(layer, _names(layer).dropout) > 0)


def _can_fuse(layer: keras.Layer, given: dict[str, Any]) -> bool:
    query, key, value = (given[name] for name in _INPUTS)
    return bool(
        all(isinstance(each, tf.Tensor) and each.shape.rank == 4 for each in (query, key, value))
        and query.dtype == key.dtype == value.dtype
        and tuple(getattr(layer, "_attention_axes", [1])) == (1,)
        and isinstance(given.get("training"), bool | None)
        and not (given.get("return_attention_scores") or layer._flash_attention)
        and not getattr(layer, "_return_attention_scores", False)
        and type(layer._softmax) is keras.layers.Softmax
        and type(layer._dropout_layer) is keras.layers.Dropout
        and not (given.get("training") and np.float32(layer._dropout_layer.rate) >= 1)
        # Our stock form is no faster than Keras's own.
        and attention.runs_native(query.dtype)
    )


def _attend(layer: keras.Layer, stock: Callable[..., Any], given: dict[str, Any]) -> Any:
    masks = to_masks(layer, given.get("attention_mask"), given.get("use_causal_mask", False))
    packed = _packing.current()
    if masks is not None and packed is not None:
        masks = packed.unpack_masks(masks)
        given = given | {name: packed.tokens.unpack(given[name]) for name in _INPUTS}
    if masks is not None and _can_fuse(layer, given):
        result, scores = _fused(layer, given, masks), None
    else:
        if masks is not None and (packed or isinstance(given.get("attention_mask"), Masks)):
            given = given | {"attention_mask": masks.product(given["query"], given["key"])}
        result, scores = stock(**given)
    return result if packed is None else packed.tokens.pack(result), scores


def _with_one_batch(inputs: list[tf.Tensor], masks: Masks) -> list[tf.Tensor]:
    """Keras broadcasts a batch of 1, such as that of a learned query, and the kernel does not."""
    batch: Size = 1
    for each in *inputs, *masks.parts.values():
        own = _shapes.dim(each, 0)
        if isinstance(own, int):
            batch = batch if own == 1 else own
        elif not isinstance(batch, int) or batch == 1:
            batch = tf.where(tf.equal(own, 1), tf.cast(batch, tf.int64), own)

    def broadcast(x: tf.Tensor) -> tf.Tensor:
        if isinstance(batch, int) and x.shape[0] == batch:
            return x
        result = tf.broadcast_to(x, _shapes.as_sizes([batch, *_shapes.sides_of(x)[1:]]))
        result.set_shape([None, *x.shape[1:]])
        return result

    return list(map(broadcast, inputs))


def _fused(layer: keras.Layer, given: dict[str, Any], masks: Masks) -> tf.Tensor:
    query, key, value = _with_one_batch([given[name] for name in _INPUTS], masks)
    dropout = layer._dropout_layer
    drops = given.get("training") and _uses_softmax_layer(layer) and dropout.rate > 0
    result, sees_any = attention.attend_and_tell(
        query,
        key,
        value,
        masks=tuple(masks.parts.values()),
        scale=getattr(layer, _names(layer).scale),
        is_causal=masks.is_causal,
        window=masks.window,
        rate=dropout.rate if drops else 0,
        seed=dropout.seed_generator.next() if drops else None,
    )
    if _uses_softmax_layer(layer) or not (masks.parts or masks.window is not None):
        return result
    # On this path of Keras, a query that sees nothing gets the mean of all values.
    return where_v2(sees_any, result, reduce_mean(value, 1, True, where=True))
