"""Derivatives against finite differences: first, second, forward and batched."""

import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests.reductions import reference

MASK = np.array([[1, 1, 0, 1], [0, 0, 0, 0], [0, 1, 1, 0]], bool)
X = tf.constant(np.random.default_rng(0).normal(size=MASK.shape))
POISONED = tf.constant(reference.poisoned(np.random.default_rng(0), X.numpy(), MASK))


@pytest.fixture(params=reference.DIFFERENTIABLE)
def function(request, form):
    options = {"fill_value": 0} if "log" in request.param else {}
    return lambda x: tf.sin(getattr(tw, request.param)(x, 1, where=MASK, **options))


def gradient_of(function):
    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            result = function(x)
        return tape.gradient(result, x)

    return gradient


@pytest.mark.parametrize("order", [1, 2])
def test_against_finite_differences(function, order):
    fn = function if order == 1 else gradient_of(function)
    (symbolic,), (numeric,) = tf.test.compute_gradient(fn, [X], 1e-5)
    assert np.abs(numeric).max() > 1e-3
    np.testing.assert_allclose(symbolic, numeric, atol=1e-6)


@pytest.mark.parametrize("jit", [None, False, True])
def test_forward_mode_and_second_order_see_nothing_unselected(function, jit):
    direction = tf.cos(X)

    def derivatives(x):
        with tf.autodiff.ForwardAccumulator(x, direction) as accumulator:
            result = function(x)
        second = gradient_of(lambda x: gradient_of(function)(x) * direction)(x)
        return accumulator.jvp(result), second

    run = derivatives if jit is None else tf.function(derivatives, jit_compile=jit, autograph=False)
    for got, fn in zip(run(POISONED), (function, gradient_of(function)), strict=True):
        want = (fn(X + 1e-6 * direction) - fn(X - 1e-6 * direction)) / 2e-6
        np.testing.assert_allclose(got, want, atol=1e-7)


def test_a_jacobian(function):
    with tf.GradientTape() as tape:
        tape.watch(POISONED)
        result = function(POISONED)
    (numeric,) = tf.test.compute_gradient(function, [X], 1e-5)[1]
    np.testing.assert_allclose(
        tf.reshape(tape.jacobian(result, POISONED), numeric.shape), numeric, atol=1e-6
    )


@pytest.mark.parametrize("jit", [False, True])
def test_a_tape_outside_the_function(function, jit):
    traced = tf.function(function, jit_compile=jit, autograph=False)
    np.testing.assert_allclose(gradient_of(traced)(POISONED), gradient_of(function)(X), atol=1e-14)


def test_a_sparse_incoming_gradient(form):
    found = gradient_of(lambda x: tf.gather(tw.reduce_sum(x, 1, where=MASK), [2]))(X)
    np.testing.assert_array_equal(found, MASK * [[0], [0], [1]])
