"""The two shapes that keras-hub's own attention layers have, for a family to fill in."""

from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_where.keras import _patches
from tf_where.keras._layers import masks as _masks
from tf_where.keras._layers.attention import ATTEND
from tf_where.keras._layers.kind import TOKENS, WIDTH, Kind, Trial, from_hub, sequences, tiny
from tf_where.keras._layers.masks import Masks
from tf_where.keras._layers.projection import reshape_last
from tf_where.keras._patches import Method, Override

# The settings of a trial. Each class takes those that it has.
SMALL = {
    "hidden_dim": WIDTH,
    "intermediate_dim": WIDTH,
    "head_dim": 4,
    "num_heads": 2,
    "num_attention_heads": 2,
    "num_query_heads": 2,
    "num_key_value_heads": 1,
    "dropout": 0.1,
    "sliding_window": 2,
    "sliding_window_size": 2,
    "use_sliding_window_attention": True,
}
# The mask of a trial.
PAIRS = (TOKENS[:, None] & np.tri(TOKENS.shape[1], dtype=bool)).astype(np.int32)
# Reads a setting from a layer.
Getter = Callable[[keras.Layer], Any]


def nothing(layer: keras.Layer) -> None:
    """The getter of a setting that a family does not have."""


def trials(
    arguments: Callable[[], dict[str, Any]], *settings: dict[str, Any]
) -> Callable[[Any], Iterator[Trial]]:
    """Trials that call a layer with these arguments, one for each of the settings."""

    def call(layer: keras.Layer) -> Any:
        return keras.tree.flatten(layer(sequences(), **arguments()))[0]

    return lambda base: ((tiny(base, **SMALL | each), call) for each in settings)


def has_cache(given: dict[str, Any]) -> bool:
    """Whether a layer is called with keras-hub's own cache."""
    return any(given.get(name) is not None for name in ("cache", "cache_update_index"))


def _windowed(layer: keras.Layer, given: dict[str, Any], window: int | None) -> Masks | None:
    mask, index = given.get("attention_mask"), given.get("cache_update_index")
    if window is None or mask is None:
        return _masks.to_masks(mask)
    if parts := _masks.noted(mask):
        return parts.within(window - 1)
    return _masks.to_masks(layer._mask_sliding_window(mask, 0 if index is None else index))


def by_method(
    name: str,
    *,
    inputs: tuple[str, ...] = ("query", "key", "value"),
    scale: Getter = lambda layer: layer._inv_norm_factor,
    repeats: Getter = lambda layer: layer.num_key_value_groups,
    window: Getter = nothing,
    dropout: Getter = nothing,
    soft_cap: Getter = nothing,
    call: Override | None = None,
    settings: dict[str, Any] | None = None,
) -> Kind:
    """A layer that attends in its `_compute_attention`. The defaults are Llama's.

    Args:
        name: Of its class.
        inputs: What that method calls the query, the key and the value.
        scale: Of the dot products.
        repeats: How often the layer has repeated each head of the keys and values before.
        window: How many keys a query sees, if that method adds such a limit to the mask.
        dropout: The layer that drops weights, and not elements of the result.
        soft_cap: What bounds the scores.
        call: An override of the layer's `call`.
        settings: For its trial.
    """

    def attend(layer: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
        tensors, training = [given[each] for each in inputs], given.get("training")
        training = _patches.is_training() if training is None else training
        can_attend = _masks.can_attend(layer, tensors, dropout(layer), training)
        if not can_attend or not (masks := _windowed(layer, given, window(layer))):
            return stock(**given)
        return _masks.attend(
            tensors,
            masks,
            scale(layer),
            dropout=dropout(layer) if training else None,
            soft_cap=soft_cap(layer),
            repeats=repeats(layer) or 1,
        )

    return Kind(
        "attention",
        from_hub(name),
        {ATTEND: attend} | ({"call": call} if call else {}),
        trials(lambda: {"attention_mask": PAIRS}, settings or {}),
        relies_on=("call", "_masked_softmax", "_mask_sliding_window"),
    )


def with_alibi(
    layer: keras.Layer,
    x: tf.Tensor,
    given: dict[str, Any],
    dense: list[keras.Layer],
    dropout: keras.Layer,
    bias: Callable[[], tf.Tensor],
) -> tf.Tensor | None:
    """The result of a layer that attends in its `call`. None if it must use its own code.

    `dense` are its projections: the query's, the key's, the value's and the output's.
    """
    masks, training = _masks.to_masks(given.get("attention_mask")), _patches.is_training()
    if has_cache(given) or not masks or not _masks.can_attend(layer, [x[None]], dropout, training):
        return None
    result = _masks.attend(
        [each(x) for each in dense[:3]],
        masks,
        layer.inv_norm_factor,
        dropout=dropout if training else None,
        bias=bias(),
    )
    return dense[3](reshape_last(result, 2, [layer.num_heads * layer.head_dim]))
