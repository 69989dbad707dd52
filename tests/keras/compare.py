"""Compares a fused model with what it gave before."""

import keras
import numpy as np
import tensorflow as tf

import tf_where as tw
from tests.modes import native_ops, to_numpy

ATTENTION = "TfWhere>MaskedAttention"
# Right padding, left padding, holes, no padding, and nothing but padding.
VALID = np.array(
    [[1, 1, 1, 0, 0, 0], [0, 0, 1, 1, 1, 1], [1, 0, 1, 1, 0, 1], [1] * 6, [0] * 6], bool
)
TOKENS = (np.random.default_rng(0).integers(1, 9, VALID.shape) * VALID).astype(np.int32)


def randomized(model):
    """No weight stays 0 or 1, where a fault could hide."""
    rng = np.random.default_rng(0)
    for weight in model.trainable_weights:
        weight.assign(rng.normal(0, 0.4, weight.shape))
    return model


def masked(result, valid):
    """Zero at the padded positions of each result that has positions."""

    def one(each):
        return (
            tf.where(valid[..., None], each, tf.zeros_like(each)) if len(each.shape) == 3 else each
        )

    return result if valid is None else keras.tree.map_structure(one, result)


def observe(model, inputs, valid=None, jit=None, **options):
    """The outputs, and the gradients of all weights for a loss on the `valid` positions."""

    def step(inputs):
        with tf.GradientTape() as tape:
            outputs = model(inputs, **options)
            counted = keras.tree.flatten(masked(outputs, valid))
            loss = sum(tf.reduce_sum(tf.sin(tf.cast(each, tf.float32))) for each in counted)
        weights = [each.value for each in model.trainable_weights]
        gradients = tape.gradient(loss, weights, unconnected_gradients="zero")
        return outputs, [tf.convert_to_tensor(each) for each in gradients]

    run = step if jit is None else tf.function(step, jit_compile=jit, autograph=False)
    return to_numpy(run(tf.nest.map_structure(tf.constant, inputs)))


def assert_close(found, wanted, tolerance=1e-4):
    pairs = list(zip(*map(tf.nest.flatten, (found, wanted)), strict=True))
    for got, want in pairs:
        got, want = np.asarray(got, np.float64), np.asarray(want, np.float64)
        atol = tolerance * max(1, np.nanmax(np.abs(want)))
        np.testing.assert_allclose(got, want, 0, atol, strict=True)


def ops_of(model, inputs, **options):
    tensors = tf.nest.map_structure(tf.constant, inputs)
    traced = tf.function(lambda x: model(x, **options), autograph=False)
    return traced.get_concrete_function(tensors).graph


def check_fused(model, inputs, jit=None, tolerance=1e-4, **options):
    """Returns the report."""
    wanted = observe(randomized(model), inputs, **options)
    report = tw.keras.fuse(model)
    assert_close(observe(model, inputs, jit=jit, **options), wanted, tolerance)
    assert bool(native_ops(ops_of(model, inputs, **options))) == bool(report.fused)
    return report


def check_packed(model, inputs, valid=VALID, jit=None, tolerance=1e-4, **options):
    """Returns the report."""
    outputs, gradients = observe(randomized(model), inputs, valid, **options)
    report = tw.keras.fuse(model, skip_padding=True)
    wanted = masked(outputs, valid) if report.packed else outputs, gradients
    assert_close(observe(model, inputs, valid, jit, **options), wanted, tolerance)
    packs = "TfWhere>BooleanMask" in native_ops(ops_of(model, inputs, **options))
    assert packs == bool(report.packed)
    return report


def largest_tensor(model, inputs):
    """The elements in the largest tensor of a traced call."""
    operations = ops_of(model, inputs).get_operations()
    return max(each.shape.num_elements() or 0 for op in operations for each in op.outputs)
