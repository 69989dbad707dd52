"""The shorter stock forms that XLA gets."""

import re

import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests.modes import MODES
from tests.reductions import reference

INF, NAN = np.inf, np.nan
X = np.array([[INF, 1, 2, NAN], [INF, NAN, 1, 0], [NAN, -INF, -INF, 1], [INF, -INF, INF, 0]])
MASK = np.array([True, True, True, False])


@pytest.mark.parametrize("name", ["reduce_max", "reduce_min", "reduce_logsumexp", "softmax"])
def test_an_infinity_hides_no_nan(name):
    grad = np.ones(reference.result_shape(name, X.shape, 1))
    wanted = reference.expected(name, X, MASK, 1, grad)
    if name == "reduce_logsumexp":
        wanted[0][[0, 3]] = INF
    found = MODES["portable_xla"](
        lambda x, g: reference.with_gradient(name, x, MASK, 1, g), X, grad
    )
    for got, want in zip(found, wanted, strict=True):
        np.testing.assert_allclose(got, want)


@pytest.mark.parametrize("name", ["reduce_max", "reduce_logsumexp", "softmax"])
def test_two_reductions_of_the_values_are_enough(name):
    function = tf.function(lambda x: getattr(tw, name)(x, 1, where=MASK), jit_compile=True)
    with tw.portable():
        text = function.experimental_get_compiler_ir(tf.ones([7, 4]))("stablehlo")
    assert len(re.findall(r"stablehlo\.reduce\b.*: \(tensor<7x4x", text)) == 2


def test_the_second_order_of_a_softmax_by_tapes_outside():
    x, grad, direction = np.random.default_rng(0).normal(size=(3, 2, 4))
    softmax = tf.function(lambda x: tw.softmax(x, where=MASK), jit_compile=True)
    variable = tf.Variable(x)
    with tw.portable(), tf.GradientTape() as outer:
        with tf.GradientTape() as inner:
            result = softmax(variable)
        first = inner.gradient(result, variable, tf.constant(grad))
    found = outer.gradient(first, variable, tf.constant(direction))
    ends = [
        reference.expected("softmax", x + h * direction, MASK, 1, grad)[1] for h in (1e-6, -1e-6)
    ]
    np.testing.assert_allclose(found, (ends[0] - ends[1]) / 2e-6, atol=1e-8)
