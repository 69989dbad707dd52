"""This family's part of the model that is stored for each release."""

import tensorflow as tf

import tf_where as tw
from tf_where._rows import layers


def results(x):
    # Each row of `signs` has a mean of 0 and a variance of 1, so every result is exact.
    signs = tf.where(x[..., None] > 1, [1.0, -1.0], [-1.0, 1.0])
    kernel, bias = tf.constant([[1.0, 2.0], [3.0, -4.0]]), tf.constant([0.5, 3.0])
    with tf.GradientTape() as tape:
        tape.watch([signs, kernel, bias])
        normed = layers.layer_norm(signs, bias, bias, epsilon=3.0, where=x >= 0)
        dropped = layers.dropout(normed, 0.5, [1, 2])
        result = tw.dense(dropped, kernel, bias, activation="relu", where=x >= 0)
    gradients = tape.gradient(result, [signs, kernel, bias])
    names = "dense", "dense_dinputs", "dense_dkernel", "dense_dbias"
    return dict(zip(names, [result, *gradients], strict=True))
