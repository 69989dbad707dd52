"""This family's part of the model that is stored for each release."""

import tensorflow as tf

import tf_where as tw
from tf_where._rows import layers, quantized


def results(x):
    # Each row of `signs` has a mean of 0 and a variance of 1, so every result is exact.
    signs = tf.where(x[..., None] > 1, [1.0, -1.0], [-1.0, 1.0])
    kernel, bias = tf.constant([[1.0, 2.0], [3.0, -4.0]]), tf.constant([0.5, 3.0])
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([signs, kernel, bias])
        normed = layers.layer_norm(signs, bias, bias, epsilon=3.0, where=x >= 0)
        dropped = layers.dropout(normed, 0.5, [1, 2])
        result = tw.dense(dropped, kernel, bias, activation="relu", where=x >= 0)
        # The logits lie 800 apart, so their softmax is 0 and 1.
        losses = tw.linear_cross_entropy(
            100 * signs, kernel, tf.cast(x > 2, tf.int32), where=x >= 0
        )
        squares = losses * losses
        kernels, routes = tf.stack([kernel, -2 * kernel]), tf.cast(x, tf.int32) % 3 - 1
        routed = tw.routed_dense(signs, kernels, routes, kernel, activation="relu")
    gradients = tape.gradient(result, [signs, kernel, bias]), tape.gradient(squares, kernel)
    names = "dense", "dense_dinputs", "dense_dkernel", "dense_dbias", "losses", "losses_dkernel"
    found = dict(zip(names, [result, *gradients[0], losses, gradients[1]], strict=True))
    codes, scales = tf.constant([[0x21], [-3]], tf.int8), tf.constant([[0.5, 2.0]])
    grouped = quantized.Kernel(codes, scales, tf.constant([[1, -2]], tf.int8), tf.zeros(2))
    dense, whole = quantized.dense.on(x.dtype), quantized.Kernel(tf.tile(codes, [1, 2]), scales)
    found["int4"] = dense(signs, grouped, quantized.Layout(2, packed_axis=1), where=x >= 0)
    found["int8"] = dense(127 * signs, whole, quantized.Layout(2, rounds_inputs=True), bias)
    names = "routed", "routed_dinputs", "routed_dkernels"
    return found | dict(zip(names, [routed, *tape.gradient(routed, [signs, kernels])], strict=True))
