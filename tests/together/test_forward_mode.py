"""Forward mode from outside a `tf.function`, where TensorFlow lets no tape record."""

import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw

_RNG = np.random.default_rng(0)
X, TANGENT, KERNELS = (_RNG.normal(size=each) for each in [(2, 3, 1, 4)] * 2 + [(2, 4, 5)])
MASK = _RNG.random(X.shape) > 0.3
ROWS = MASK[..., 0]
FUNCTIONS = {
    "softmax": lambda x: tw.softmax(x, where=MASK),
    "variance": lambda x: tw.reduce_variance(x, 1, where=MASK, fill_value=0.0),
    "attention": lambda x: tw.dot_product_attention(x, x, x, is_causal=True),
    "dense": lambda x: tw.dense(x, KERNELS[0], activation="tanh", where=ROWS),
    "routed": lambda x: tw.routed_dense(x, KERNELS, np.int32(ROWS)),
    "loss": lambda x: tw.linear_cross_entropy(x, KERNELS[0], np.int32(ROWS), where=ROWS),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_tangent_is_that_of_finite_differences(name, form):
    function, x, step = FUNCTIONS[name], tf.constant(X), 1e-6
    with tf.autodiff.ForwardAccumulator(x, tf.constant(TANGENT)) as accumulator:
        result = tf.function(function, autograph=False)(x)
    wanted = (function(x + step * TANGENT) - function(x - step * TANGENT)) / (2 * step)
    np.testing.assert_allclose(accumulator.jvp(result), wanted, atol=1e-6)
