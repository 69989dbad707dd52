"""Every kind of layer that `fuse` knows."""

import keras

from tf_where.keras import (
    _attention,
    _dense,
    _hub_attention,
    _hub_masks,
    _hub_tasks,
    _norms,
    _softmax,
)
from tf_where.keras._kind import Kind

KINDS = [
    *_dense.KINDS,
    *_norms.KINDS,
    *_softmax.KINDS,
    *_attention.KINDS,
    *_hub_attention.KINDS,
    *_hub_masks.KINDS,
    *_hub_tasks.KINDS,
]


def matches(layers: list[keras.Layer]) -> dict[keras.Layer, Kind]:
    """The kind of each layer that has one, in the order of the table."""
    return {layer: kind for kind in KINDS for layer in layers if kind.matches(layer)}


def install(
    kinds: dict[keras.Layer, Kind], failed: dict[keras.Layer, str]
) -> dict[keras.Layer, str]:
    """Fuses the layers that have not `failed` a trial. Returns why each other is left alone."""
    objections = {}
    for layer, kind in kinds.items():
        if objection := failed.get(layer) or kind.objection(layer):
            objections[layer] = objection
        else:
            kind.install(layer)
    return objections
