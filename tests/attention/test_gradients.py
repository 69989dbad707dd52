"""Derivatives against finite differences: first, second, forward and batched."""

import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw

RNG = np.random.default_rng(0)
INPUTS = [
    tf.constant(RNG.normal(size=s))
    for s in [(2, 3, 2, 2), (2, 3, 1, 2), (2, 3, 1, 1), (1, 2, 1, 3)]
]
MASK = np.array([[1, 1, 1], [0, 1, 1]])[:, None, None]


def attend(*inputs, **options):
    return tf.sin(tw.dot_product_attention(*inputs, mask=MASK, is_causal=True, **options))


def gradient_of(function):
    def gradient(*inputs):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            result = function(*inputs)
        return tf.concat([tf.reshape(each, [-1]) for each in tape.gradient(result, inputs)], 0)

    return gradient


def check(function, inputs):
    for symbolic, numeric in zip(*tf.test.compute_gradient(function, inputs, 1e-5), strict=True):
        assert np.abs(numeric).max() > 1e-3
        np.testing.assert_allclose(symbolic, numeric, atol=1e-7)


@pytest.mark.parametrize("rate", [0, 0.3])
def test_against_finite_differences(form, rate):
    check(lambda *inputs: attend(*inputs, dropout_rate=rate, seed=[1, 2]), INPUTS)


@pytest.mark.parametrize("rate", [0, 0.3])
def test_the_second_order(form, rate):
    first = gradient_of(lambda *inputs: attend(*inputs, dropout_rate=rate, seed=[1, 2], soft_cap=2))
    check(tf.function(first, autograph=False), INPUTS)


def test_the_second_order_of_self_attention():
    check(gradient_of(lambda x: attend(x, x, x)), INPUTS[1:2])


def test_a_scale_that_is_a_tensor_has_a_gradient_that_padding_does_not_reach(form):
    query = tf.tensor_scatter_nd_update(INPUTS[0], [[1, 0, 0, 0]], [np.nan])
    check(lambda scale: attend(query, *INPUTS[1:], scale=scale), [tf.constant(0.7, tf.float64)])


@pytest.mark.parametrize("jit", [None, True])
def test_forward_mode(form, jit):
    options = {"dropout_rate": 0.3, "seed": 7}
    directions = [tf.cos(each) for each in INPUTS]

    def derivative(*inputs):
        with tf.autodiff.ForwardAccumulator(list(inputs), directions) as accumulator:
            return accumulator.jvp(attend(*inputs, **options))

    run = derivative if jit is None else tf.function(derivative, jit_compile=jit, autograph=False)
    ends = [
        attend(*(x + step * d for x, d in zip(INPUTS, directions, strict=True)), **options)
        for step in (1e-6, -1e-6)
    ]
    np.testing.assert_allclose(run(*INPUTS), (ends[0] - ends[1]) / 2e-6, atol=1e-8)


@pytest.mark.parametrize("rate", [0, 0.3])
def test_a_jacobian(form, rate):
    def function(*inputs):
        return attend(*inputs, dropout_rate=rate, seed=[1, 2])

    with tf.GradientTape() as tape:
        tape.watch(INPUTS)
        result = function(*INPUTS)
    numeric = tf.test.compute_gradient(function, INPUTS, 1e-5)[1]
    for got, want in zip(tape.jacobian(result, INPUTS), numeric, strict=True):
        np.testing.assert_allclose(tf.reshape(got, want.shape), want, atol=1e-7)


@pytest.mark.parametrize("jit", [False, True])
def test_a_tape_outside_the_function(jit):
    def function(*inputs):
        return attend(*inputs, dropout_rate=0.3, seed=[1, 2])

    traced = tf.function(function, jit_compile=jit, autograph=False)
    np.testing.assert_allclose(
        gradient_of(traced)(*INPUTS), gradient_of(function)(*INPUTS), atol=1e-14
    )
