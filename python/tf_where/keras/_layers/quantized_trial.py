"""Tries our product on a tiny layer that is quantized as a real one is.

Keras's layouts and formulas change from version to version, and so does the dtype of a result.
"""

import functools
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tf_where.keras import _isolated, _patches
from tf_where.keras._layers import codes, quantized_products
from tf_where.keras._layers.codes import Stored, UnknownLayoutError
from tf_where.keras._layers.kind import WIDTH, sequences

CLASSES = keras.layers.Dense, keras.layers.EinsumDense, keras.layers.ReversibleEmbedding
# Sums of such codes do not overflow float16, in which Keras may keep them.
_GREATEST_CODE = 30


class _Settings(NamedTuple):
    """All that chooses Keras's formula."""

    base: type
    mode: str
    policy: str
    input_dtype: str
    casts: _patches.Casts
    reverse_dtype: str | None
    has_groups: bool
    has_lora: bool
    rounds_inputs: bool
    ties: bool

    def layer(self) -> keras.Layer:
        sizes = {"int4": "/4" if self.has_groups else "/-1", "gptq": "/4/4", "awq": "/4/4"}
        dtype = f"{self.mode}{sizes.get(self.mode, '')}_from_{self.policy}"
        if self.base is keras.layers.ReversibleEmbedding:
            layer = self.base(6, WIDTH, self.ties, reverse_dtype=self.reverse_dtype, dtype=dtype)
        elif self.base is keras.layers.EinsumDense:
            layer = self.base("btd,dnh->btnh", (None, 2, 3), bias_axes="nh", dtype=dtype)
        else:
            layer = self.base(6, dtype=dtype)
        layer.build(sequences().shape)
        vars(layer)[f"is_{self.mode}_calibrated"] = True
        layer.inputs_quantizer = keras.quantizers.AbsMaxQuantizer() if self.rounds_inputs else None
        if self.has_lora:
            layer.enable_lora(2)
        return layer


def _randomize(layer: keras.Layer) -> None:
    rng = np.random.default_rng(0)
    for weight in layer.weights:
        if weight.name == "g_idx":
            weight.assign(rng.integers(0, 2, weight.shape))
        elif "int" in weight.dtype or "zero" in weight.name:
            values = rng.integers(-_GREATEST_CODE, _GREATEST_CODE, weight.shape)
            weight.assign(values.astype(weight.dtype))
        else:
            weight.assign(rng.uniform(0.5, 1.5, weight.shape))


@functools.cache
def _outcome(settings: _Settings) -> tf.DType | str:
    """The dtype of Keras's result, or what went wrong."""
    dtypes = []

    def compare() -> None:
        layer, x = settings.layer(), tf.cast(sequences(), settings.input_dtype)
        _randomize(layer)
        options = {"reverse": True} if isinstance(layer, keras.layers.Embedding) else {}
        with settings.casts.again():
            wanted = layer.quantized_call(x, **options)
            dtypes.append(wanted.dtype)
            found = quantized_products.run(layer, quantized_products.stored_of(layer), x, *dtypes)
        is_wide = settings.policy == settings.input_dtype == wanted.dtype.name == "float32"
        found, wanted = (np.asarray(each, np.float32) for each in (found, wanted))
        tolerance = (1e-4 if is_wide else 0.03) * np.abs(wanted).max()
        np.testing.assert_allclose(found, wanted, 0, tolerance)

    return _isolated.problem(f"{settings.base.__name__} in {settings.mode}", compare) or dtypes[0]


def result_dtype(layer: keras.Layer, stored: Stored, input_dtype: tf.DType) -> tf.DType:
    """That of Keras's own product.

    Raises:
        UnknownLayoutError: If the trial does not get Keras's values from us.
    """
    mode, is_mixed = layer.quantization_mode, layer.compute_dtype != layer.variable_dtype
    reverse_dtype = getattr(layer, "reverse_dtype", None) if codes.HAS_STRATEGIES else None
    settings = _Settings(
        base=next(each for each in CLASSES if isinstance(layer, each)),
        mode=mode,
        policy="mixed_" * is_mixed + layer.compute_dtype,
        input_dtype=input_dtype.name,
        casts=_patches.Casts.now(),
        reverse_dtype=reverse_dtype and tf.as_dtype(reverse_dtype).name,
        has_groups=stored.variables[2] is not None,
        has_lora=bool(layer.lora_enabled) and mode not in codes.CALIBRATED,
        rounds_inputs=stored.layout.rounds_inputs,
        ties=getattr(layer, "tie_weights", False),
    )
    if isinstance(outcome := _outcome(settings), str):
        raise UnknownLayoutError(outcome)
    return outcome
