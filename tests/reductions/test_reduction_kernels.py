"""The kernels against NumPy, on shapes that reach each layout."""

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests import arrays
from tests.reductions import reference
from tests.reductions.reference import DIFFERENTIABLE, EPSILON, POSITIONS, REDUCTIONS


def random_mask(rng, shape):
    """Scattered, or true on one stretch of each row, as padding and causality make it."""
    own = [side if rng.random() < 0.6 else 1 for side in shape][rng.integers(2) :]
    if not own or rng.random() < 0.6:
        return arrays.random_mask(
            rng, own, rng.choice([0, 0.03, 0.5, 0.9, 1], p=[0.05, 0.2, 0.4, 0.25, 0.1])
        )
    first, last = np.sort(rng.integers(0, own[-1] + 1, [2, *own[:-1], 1]), 0)
    return (first <= np.arange(own[-1])) & (np.arange(own[-1]) < last)


def check(rng, name, shape, axis, dtype):
    mask = random_mask(rng, shape)
    truth = arrays.truth(mask)
    # Quarters tie often, and are exact in every dtype.
    x = (rng.integers(-12, 13, shape) / 4).astype(dtype.as_numpy_dtype)
    x = reference.poisoned(rng, np.asarray(x), truth)
    tensor = arrays.unaligned(x, rng.integers(4))
    if name in POSITIONS:
        found = getattr(tw, name)(tensor, axis, where=mask)
        np.testing.assert_array_equal(
            found, reference.expected(name, x, truth, axis)[0], strict=True
        )
        return
    grad = arrays.small_integers(rng, reference.result_shape(name, x.shape, axis), dtype)
    if name not in REDUCTIONS:
        grad = reference.poisoned(rng, grad, truth)
    found = reference.with_gradient(name, tensor, mask, axis, tf.constant(grad))
    tolerance = EPSILON[dtype.name] * (2 if dtype.size == 2 else 64)
    for got, want in zip(found, reference.expected(name, x, truth, axis, grad), strict=True):
        assert (got.dtype, got.shape) == (dtype, want.shape)
        with np.errstate(over="ignore"):
            want = want.astype(dtype.as_numpy_dtype).astype(np.float64)
        np.testing.assert_allclose(got.numpy().astype(np.float64), want, tolerance, 4 * tolerance)
    assert not found[1].numpy()[~np.broadcast_to(truth, shape)].any()


@pytest.mark.parametrize("name", DIFFERENTIABLE + POSITIONS)
@hypothesis.settings(max_examples=80)
@hypothesis.given(seed=arrays.seeds, dtype=st.sampled_from(arrays.REAL))
@pytest.mark.cpu
def test_random_shapes_masks_and_axes(name, seed, dtype):
    rng, shape = np.random.default_rng(seed), []
    for _ in range(rng.integers(1, 6)):
        side = rng.choice(
            [rng.integers(1, 6), rng.integers(6, 80), rng.integers(80, 6000)], p=[0.5, 0.35, 0.15]
        )
        shape.insert(rng.integers(len(shape) + 1), int(min(side, 20_000 // np.prod(shape))))
    axis = int(rng.integers(-len(shape), len(shape)))
    if name in REDUCTIONS and rng.random() < 0.6:
        axis = tuple(rng.permutation(len(shape))[: rng.integers(len(shape) + 1)].tolist())
    if np.prod(reference.result_shape("reduce_sum", shape, axis)) > 1500:
        axis = int(np.argmax(shape))  # The reference takes its time over each slice.
    check(rng, name, tuple(shape), axis, dtype)


@pytest.mark.parametrize("name", DIFFERENTIABLE + POSITIONS)
@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((200_003,), 0),
        ((3, 70_001), 1),
        ((70_001, 3), 0),
        ((3000, 100), 0),
        ((40, 1100), 0),
        ((1100, 2), 1),
        ((100, 7, 5), 1),
    ],
    ids=str,
)
@pytest.mark.cpu
def test_slices_that_are_cut_into_chunks_or_transposed(name, shape, axis):
    rng = np.random.default_rng(0)
    for dtype in [*arrays.REAL, tf.float32]:
        check(rng, name, shape, axis, dtype)


@pytest.mark.parametrize("dtype", arrays.REAL, ids=arrays.dtype_name)
@pytest.mark.parametrize("name", DIFFERENTIABLE + POSITIONS)
@pytest.mark.parametrize("length", [3, 100, 9000])
def test_selected_nans_and_infinities(name, length, dtype):
    x = np.ones((8, length), dtype.as_numpy_dtype)
    x[0, -1], x[1, 0], x[2, 0], x[3], x[4] = np.nan, np.inf, -np.inf, -np.inf, np.inf
    x[5, 0] = np.frombuffer(b"\xff" * dtype.size, x.dtype)[0]  # What marks the unselected.
    mask = np.arange(length) != 1
    want = reference.expected(name, x, mask, 1)[0]
    if name == "reduce_logsumexp":
        want[[1, 4]] = np.inf
    for got in (
        getattr(tw, name)(x, 1, where=mask),
        tf.transpose(getattr(tw, name)(x.T, 0, where=mask[:, None])),
    ):
        np.testing.assert_allclose(
            got.numpy().astype(np.float64), want, max(1e-5, EPSILON[dtype.name]), 1e-7
        )


def test_a_half_precision_sum_overflows_only_in_its_result():
    x = tf.fill([40], tf.constant(60000, tf.float16))
    assert tw.reduce_mean(x, where=True) == 60000
    assert tw.reduce_sum(x, where=True) == np.inf


@pytest.mark.parametrize(("dtype", "lowest"), [(np.float32, -87), (np.float64, -708)])
@pytest.mark.cpu
def test_the_exponential_is_within_three_units_of_the_last_place(dtype, lowest):
    # Beside 0, a value below -40 adds nothing to the sum, so its softmax is its exponential.
    x = np.random.default_rng(0).uniform(lowest, -40, 100_000).astype(dtype)
    found = tw.softmax(np.stack([x, 0 * x], 1), where=True)[:, 0]
    np.testing.assert_allclose(found, np.exp(x.astype(np.longdouble)), 3 * np.finfo(dtype).eps)


@pytest.mark.parametrize("shape", [(3, 7), (3, 100_000), (100_000, 3), (20_000, 40)], ids=str)
@pytest.mark.cpu
def test_variance_does_not_cancel(shape):
    rng = np.random.default_rng(0)
    x, mask = rng.normal(1e4, 0.01, shape).astype(np.float32), rng.random(shape) < 0.9
    axis = int(np.argmax(shape))
    found = reference.with_gradient("reduce_variance", tf.constant(x), mask, axis, None)
    for got, want in zip(found, reference.expected("reduce_variance", x, mask, axis), strict=True):
        np.testing.assert_allclose(got, want, 1e-5, 1e-5 * np.abs(want).max())
    same = tf.fill(shape, 1234.567)
    for each in reference.with_gradient("reduce_std", same, mask, axis, None):
        assert not each.numpy().any()
