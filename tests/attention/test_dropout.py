"""Dropout's rate, its independence and its seeds."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests.attention.reference import Case, assert_close
from tests.modes import allowing_tf32, to_numpy, vectorized

SIDE = 256


def weights(rate=0.3, seed=(1, 2), side=SIDE):
    """Times the number of keys, as [batch, T, heads, S]."""
    units = tf.tile(tf.eye(side)[None, :, None], [2, 1, 1, 1])
    zeros = tf.zeros([2, side, 2, 1])
    return side * tw.dot_product_attention(
        zeros, zeros, tf.tile(units, [1, 1, 2, 1]), dropout_rate=rate, seed=seed
    )


@pytest.mark.parametrize("rate", [0.01, 0.3, 0.9])
def test_the_rate_and_the_scale(form, rate):
    found = weights(rate).numpy()
    np.testing.assert_allclose(found[found != 0], 1 / (1 - rate), 1e-5)
    assert abs(np.mean(found == 0) - rate) < 4 * np.sqrt(rate * (1 - rate) / found.size)


def test_draws_are_independent(form):
    signs = np.where(weights(0.5).numpy() == 0, 1.0, -1.0)
    others = [np.where(weights(0.5, seed).numpy() == 0, 1.0, -1.0) for seed in ((2, 1), (1, 3))]
    others += [np.roll(signs, 1, axis) for axis in range(4)] + [signs.swapaxes(1, 3)]
    # The hash starts from the XOR of a query's number and a key's, so rectangles are its weak spot.
    others.append(np.roll(signs, 1, 1) * np.roll(signs, 1, 3) * np.roll(signs, (1, 1), (1, 3)))
    for other in others:
        assert abs(np.mean(signs * other)) < 1 / SIDE + 6 / np.sqrt(signs.size)
    # No two queries, and no two keys, drop alike.
    for matrix in signs[0, :, 0], signs[0, :, 0].T:
        assert np.abs(matrix @ matrix.T - SIDE * np.eye(SIDE)).max() < 6 * np.sqrt(SIDE)


@pytest.mark.parametrize("jit", [None, False, True])
def test_a_seed_repeats_and_no_seed_draws_anew(form, jit):
    trace = (lambda f: f) if jit is None else tf.function(jit_compile=jit, autograph=False)
    seeded, unseeded = (
        trace(lambda seed: weights(seed=seed, side=8)),
        trace(lambda: weights(seed=None, side=8)),
    )
    np.testing.assert_array_equal(seeded(tf.constant([3, 4])), seeded(tf.constant([3, 4])))
    draws = [seeded(tf.constant([3, 4])), seeded(tf.constant([3, 5])), unseeded(), unseeded()]
    assert not any(np.array_equal(a, b) for a, b in itertools.combinations(draws, 2))


def test_the_global_seed_fixes_the_draws(form):
    draws = []
    for _ in range(2):
        tf.random.set_seed(5)
        draws.append(weights(seed=None, side=8))
    np.testing.assert_array_equal(*draws)


def test_each_iteration_of_a_batch_draws_as_it_would_alone():
    case = Case.random(np.random.default_rng(0))
    case.bias = np.zeros((5, 6))
    tensors, seeds = list(map(tf.constant, case.arrays())), tf.constant([[1, 2], [3, 4], [1, 2]])

    def run(seed):
        case.options = {"dropout_rate": 0.5, "seed": seed}
        return case.run(*tensors)

    found = to_numpy(vectorized(run, seeds))
    for i, seed in enumerate(seeds):
        assert_close([each[i] for each in found], to_numpy(run(seed)))


@pytest.mark.parametrize("rate", [0.01, 0.7])
@pytest.mark.parametrize("seed", [(-5, 2**62), 42], ids=str)
def test_every_mode_draws_what_the_kernel_does(mode, rate, seed):
    wanted = weights(rate, seed, 70).numpy()
    found = mode(lambda seed: weights(rate, seed, 70), np.int64(seed))
    np.testing.assert_allclose(found, wanted, allowing_tf32(1e-5))


def test_one_integer_is_a_seed(form):
    np.testing.assert_array_equal(weights(seed=42, side=8), weights(seed=[42, 0], side=8))
