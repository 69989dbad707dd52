"""A small model on the package's ops, for tests of training and export."""

import keras
import numpy as np
import tensorflow as tf

import tf_where as tw

_rng = np.random.default_rng(0)
INPUTS = _rng.normal(size=(16, 4)).astype(np.float32)
TARGETS = _rng.normal(size=(16, 4)).astype(np.float32)


class Model(tf.Module):
    def __init__(self):
        self.scale = tf.Variable([1.0, 2.0, 3.0, 4.0])
        self.fill = tf.Variable(0.5)

    def apply(self, x):
        rows = tw.where_v2(x > 0, x * self.scale, self.fill)
        return tw.batch_select(x[:, 0] > -1, rows, self.scale)

    @tf.function(input_signature=[tf.TensorSpec([None, 4])])
    def __call__(self, x):
        return self.apply(x)

    def gradients(self, x, targets):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum((self.apply(x) - targets) ** 2)
        return tape.gradient(loss, [self.scale, self.fill])

    @tf.function
    def train(self, x, targets):
        for variable, gradient in zip(
            [self.scale, self.fill], self.gradients(x, targets), strict=True
        ):
            variable.assign_sub(0.01 * gradient)

    def in_numpy(self, x):
        scale, fill = self.scale.numpy(), self.fill.numpy()
        return np.where(x[:, :1] > -1, np.where(x > 0, x * scale, fill), scale)


class Gate(keras.layers.Layer):
    """Replaces negative inputs with a learned value."""

    def __init__(self, where):
        super().__init__()
        self.where = where

    def build(self, shape):
        self.fill = self.add_weight(shape=shape[-1:], initializer="ones")

    def call(self, x):
        return self.where(x > 0, x, self.fill)


def keras_model(where):
    dense = keras.layers.Dense(4, kernel_initializer=keras.initializers.RandomNormal(0, 1, seed=0))
    return keras.Sequential([keras.Input([4]), dense, Gate(where)])
