"""A portable graph that was traced for no purpose can still be compiled or batched."""

import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests import references
from tests.arrays import assert_same_bits, random_mask, truth
from tests.modes import vectorized

# XLA computes scans and sums of more than 16 or 32 entries in another way.
X = np.random.default_rng(0).choice(np.float32([-1, 0, 2, 3, 7]), (40, 2))
MASK = random_mask(np.random.default_rng(1), X.shape)


def traced(function, shape):
    with tw.portable():
        specs = tf.TensorSpec(shape), tf.TensorSpec(shape, tf.bool)
        return tf.function(function, autograph=False).get_concrete_function(*specs)


def compiled(concrete):
    return tf.function(lambda *args: concrete(*args), jit_compile=True, autograph=False)


def assert_same(results, expected):
    for result, want in zip(*map(tf.nest.flatten, (results, expected)), strict=True):
        assert_same_bits(result, want)


@pytest.mark.parametrize("shape", [X.shape, (None, None)], ids=["static", "dynamic"])
def test_sized_results_are_compiled_and_batched(shape):
    def function(x, mask):
        picked, found = tw.boolean_mask(x, mask, size=70), tw.argwhere(mask, size=70)
        return picked.values, found.values, tw.unique(x, size=4), tw.unique(x, 0, size=30)

    expected = (
        references.boolean_mask(X, MASK, 0, 70, np.float32(0), 0),
        references.argwhere(MASK, 70, -1, 0),
        references.unique(X, None, size=4),
        references.unique(X, 0, size=30),
    )
    concrete = traced(function, shape)
    assert_same(compiled(concrete)(X, MASK), expected)
    batched = vectorized(concrete, tf.stack([-X, X]), tf.stack([MASK[::-1], MASK]))
    assert_same([each[1] for each in tf.nest.flatten(batched)], expected)


@pytest.mark.cpu
def test_unsized_results_are_compiled():
    def function(x, mask):
        return tw.boolean_mask(x, mask), tw.argwhere(mask), tw.unique(x), tw.unique(x, 0)

    expected = X[truth(MASK)], np.argwhere(truth(MASK)), *map(references.unique, [X, X], [None, 0])
    assert_same(compiled(traced(function, X.shape))(X, MASK), expected)


@pytest.mark.parametrize("consume", [lambda v: tw.unique(v).values, lambda v: v[-1]])
def test_what_xla_gets_wrong_on_a_run_time_length_is_refused(consume):
    concrete = traced(lambda x, _: consume(tw.boolean_mask(x, x > 2)), X.shape)
    with pytest.raises(ValueError, match="Pass size="):
        compiled(concrete)(X, MASK)


def test_a_mean_of_integers_is_exact_in_a_graph():
    rng = np.random.default_rng(0)
    x = rng.integers(-(2**31), 2**31, (500, 7), np.int32)
    mask = rng.random(x.shape) < 0.6
    with tw.portable():
        result = tf.function(tw.reduce_mean)(x, 1, where=mask)
    totals = np.sum(x, 1, np.int64, where=mask)
    assert_same_bits(result, np.int32(np.sign(totals) * (abs(totals) // mask.sum(1).clip(1))))


def test_positions_above_the_exact_integers_of_float32_with_unknown_sides():
    mask, hits = np.zeros((3, 2**23 + 1), bool), [[0, 1], [1, 2**23 - 2], [2, 2**23]]
    mask[tuple(np.transpose(hits))] = True
    concrete = traced(lambda _, mask: tw.argwhere(mask, size=3).values, (None, None))
    assert concrete(X, mask).numpy().tolist() == hits
