"""Keras 3 layers that call the package."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests.models import INPUTS, TARGETS, keras_model


@pytest.mark.parametrize("policy", ["float32", "mixed_float16", "mixed_bfloat16"], indirect=True)
@pytest.mark.parametrize("jit", [False, True], ids=["graph", "xla"])
def test_fit_learns_the_weights_that_it_learns_with_tf_where(form, policy, jit):
    def fit(where):
        model = keras_model(where)
        model.compile(keras.optimizers.SGD(0.2), "mse", jit_compile=jit)
        model.fit(INPUTS, TARGETS, batch_size=6, epochs=3, shuffle=False, verbose=0)
        assert model.jit_compile == jit
        return model.get_weights()

    ours = fit(tw.where_v2)
    assert np.abs(ours[-1] - 1).max() > 0.2
    for actual, expected in zip(ours, fit(tf.where), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5 if policy == "float32" else 2e-2)
