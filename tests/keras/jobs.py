"""The one check that every model gets: a whole job, fused against stock."""

import keras
import numpy as np
import tensorflow as tf

import tf_where as tw
from tests.keras import compare

STEPS = 20


def without_dropout(model):
    """Layers keep the path that their rate has chosen, but drop nothing."""
    for layer in model._flatten_layers():
        if isinstance(layer, keras.layers.Dropout):
            layer.rate = 0.0
    return model


def trained(model, data, steps=STEPS, **options):
    """The figures and the weights of a short `fit`. The model gets its weights back."""
    before = model.get_weights()
    model.compile(**{"optimizer": keras.optimizers.SGD(0.02), "jit_compile": False} | options)
    batches = tf.data.Dataset.from_tensors(data).repeat(steps)
    figures = model.fit(batches, shuffle=False, verbose=0).history
    after = model.get_weights()
    model.set_weights(before)
    return figures, after


def check_job(model, inputs, valid, labels, weights=None, tolerance=2e-4, **options):
    """Outputs, gradients and `fit`, with `skip_padding`. `valid` may have the outputs' structure.

    Returns the report.
    """
    without_dropout(compare.randomized(model))
    inputs = tuple(inputs) if isinstance(inputs, list) else inputs
    data = (inputs, labels) if weights is None else (inputs, labels, np.float32(weights))
    outputs, gradients = compare.observe(model, inputs, valid)
    wanted = trained(model, data, **options)
    assert np.isfinite(wanted[0]["loss"]).all()

    tw.keras.fuse(model, sample=inputs)
    compare.assert_close(compare.observe(model, inputs, valid), (outputs, gradients), tolerance)

    report = tw.keras.fuse(model, skip_padding=True, sample=inputs)
    found, found_gradients = compare.observe(model, inputs, valid, jit=False)
    shown = [compare.masked(each, valid) for each in (found, outputs)]
    compare.assert_close((shown[0], found_gradients), (shown[1], gradients), tolerance)
    compare.assert_close(trained(model, data, **options), wanted, 10 * tolerance)
    return report
