"""Every kind of layer that `fuse` knows."""

import keras

from tf_where.keras._families import table as families
from tf_where.keras._generation import tasks
from tf_where.keras._layers import attention, dense, norms, softmax
from tf_where.keras._layers.kind import Kind

KINDS = [
    *dense.KINDS,
    *norms.KINDS,
    *softmax.KINDS,
    *attention.KINDS,
    *families.KINDS,
    *tasks.KINDS,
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
