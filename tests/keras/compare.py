"""Compares a fused model with what it gave before."""

import collections

import keras
import numpy as np
import tensorflow as tf

import tf_where as tw
from tests.modes import to_numpy

ATTENTION, SOFTMAX = "TfWhere>MaskedAttention", "softmax"
PRODUCTS = "TfWhere>Dense", "TfWhere>QuantizedDense"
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


def observe(model, inputs, valid=None, jit=None, specs=None, **options):
    """The outputs, and the gradients of all weights for a loss on the `valid` positions."""

    def step(inputs):
        with tf.GradientTape() as tape:
            outputs = model(inputs, **options)
            counted = keras.tree.flatten(masked(outputs, valid))
            loss = sum(tf.reduce_sum(tf.sin(tf.cast(each, tf.float32))) for each in counted)
        weights = [each.value for each in model.trainable_weights]
        gradients = tape.gradient(loss, weights, unconnected_gradients="zero")
        return outputs, [tf.convert_to_tensor(each) for each in gradients]

    traced = tf.function(step, specs and [specs], jit_compile=jit, autograph=False)
    run = step if jit is None else traced
    return to_numpy(run(tf.nest.map_structure(tf.constant, inputs)))


def assert_close(found, wanted, tolerance=1e-4):
    pairs = list(zip(*map(tf.nest.flatten, (found, wanted)), strict=True))
    for got, want in pairs:
        got, want = np.asarray(got, np.float64), np.asarray(want, np.float64)
        atol = tolerance * max(1, np.max(np.abs(want)))
        np.testing.assert_allclose(got, want, 0, atol, equal_nan=False, strict=True)


def ops_of(model, inputs, **options):
    tensors = tf.nest.map_structure(tf.constant, inputs)
    traced = tf.function(lambda x: model(x, **options), autograph=False)
    return traced.get_concrete_function(tensors).graph


def live_ops(tensors):
    """The ops that TensorFlow runs for these tensors."""
    found, stack = {}, [each.op for each in tensors]
    while stack:
        op = stack.pop()
        if op.name not in found:
            found[op.name] = op
            stack += [each.op for each in op.inputs]
    return list(found.values())


def kernels_of(model, inputs, **options):
    """How often a traced call runs attention and softmax on the kernels."""
    kinds = [
        op.get_attr("reduction").decode() if op.type == "TfWhere>MaskedReduce" else op.type
        for op in live_ops(ops_of(model, inputs, **options).outputs)
    ]
    return collections.Counter(kind for kind in kinds if kind in (ATTENTION, SOFTMAX))


def products_behind(tensors):
    return [op for op in live_ops(tensors) if op.type in PRODUCTS]


def rows_of(product):
    """A tensor: how many rows the op computes."""
    shape = tf.shape(product.inputs[0])[:-1]
    if not product.get_attr("num_masks"):
        return tf.reduce_prod(shape)
    where = tf.reshape(product.inputs[1], tf.shape(product.inputs[1])[: shape.shape[0]])
    return tf.reduce_sum(tf.cast(tf.broadcast_to(where, shape), tf.int32))


def rows_multiplied(function, *inputs, jit=False):
    """Runs `function` in a graph. For each product on our kernel, how many rows it computed."""

    def counts(*tensors):
        return list(map(rows_of, products_behind(tf.nest.flatten(function(*tensors)))))

    tensors = tf.nest.map_structure(tf.constant, inputs)
    return sorted(map(int, tf.function(counts, jit_compile=jit, autograph=False)(*tensors)))


def skips_padding(model, inputs, **options):
    """Whether a traced call takes the valid tokens out of the batch."""
    operations = live_ops(ops_of(model, inputs, **options).outputs)
    products = [op for op in operations if op.type in PRODUCTS]
    return any(op.inputs[0].shape[1] is None or op.get_attr("num_masks") for op in products)


def assert_skips_padding(model, inputs):
    assert skips_padding(model, inputs)


def check_fused(model, inputs, jit=None, tolerance=1e-4, attentions=1, softmaxes=0, **options):
    """The caller says how many of each kernel must run. Returns the report."""
    wanted = observe(randomized(model), inputs, **options)
    report = tw.keras.fuse(model)
    assert_close(observe(model, inputs, jit=jit, **options), wanted, tolerance)
    kernels = kernels_of(model, inputs, **options)
    assert (kernels[ATTENTION], kernels[SOFTMAX]) == (attentions, softmaxes)
    return report


def check_packed(model, inputs, valid=VALID, jit=False, tolerance=1e-4, skips=True, **options):
    """The caller says whether the model `skips` its padding. Returns the report."""
    outputs, gradients = observe(randomized(model), inputs, valid, **options)
    report = tw.keras.fuse(model, skip_padding=True)
    wanted = masked(outputs, valid) if skips else outputs, gradients
    assert_close(observe(model, inputs, valid, jit, **options), wanted, tolerance)
    assert skips_padding(model, inputs, **options) == bool(report.packed) == skips
    return report


def largest_tensor(model, inputs):
    """The elements in the largest tensor of a traced call."""
    operations = live_ops(ops_of(model, inputs).outputs)
    return max(each.shape.num_elements() or 0 for op in operations for each in op.outputs)
