"""The kernels against a float64 reference, over all the arguments."""

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests import arrays
from tests.rows import reference
from tests.rows.reference import assert_close, poisoned, with_gradients
from tf_where._rows import layers

pytestmark = pytest.mark.cpu

TOLERANCES = {tf.float16: 2e-3, tf.bfloat16: 1.6e-2, tf.float32: 1e-5, tf.float64: 1e-13}
# Around the edges of a vector, a tile, a block and a patch.
SIDES = [1, 1, 2, 3, 5, 6, 7, 8, 12, 13, 16, 17, 31, 33, 64, 100, 191, 193, 385, 800, 1030, 2100]
cases = hypothesis.given(seed=arrays.seeds, dtype=st.sampled_from([*arrays.REAL, tf.float32]))


def random_sides(rng, count, most):
    while np.prod(sides := rng.choice(SIDES, count)) > most:
        pass
    return sides


def random_rows(rng, count):
    """The leading dimensions, and a mask that may broadcast."""
    rows = [*rng.choice([1, 2, 3], rng.integers(3 if count < 200 else 1)), count]
    shape = [side if rng.random() < 0.7 else 1 for side in rows] + [1] * rng.integers(2)
    where = arrays.random_mask(rng, shape, rng.choice([0.05, 0.5, 0.95]))
    return rows, None if rng.random() < 0.2 else where


@hypothesis.settings(max_examples=300)
@cases
def test_dense_with_random_arguments(seed, dtype):
    rng = np.random.default_rng(seed)
    count, depth, units = random_sides(rng, 3, 2e7)
    count = min(count, 200_000 // units)
    rows, where = random_rows(rng, count)
    options = {
        "activation": rng.choice(list(reference.ACTIVATIONS)),
        "transpose_kernel": rng.random() < 0.5,
    }
    x, kernel, bias, grad = (
        rng.normal(size=shape) for shape in [(*rows, depth), (depth, units), units, (*rows, units)]
    )
    kernel = (kernel.T if options["transpose_kernel"] else kernel) / np.sqrt(depth)
    if options["activation"] == "relu":  # Exact sums, since a rounding could change a slope.
        x, kernel, bias = (np.round(each * 16) / 16 for each in (x, kernel, bias))
    x, kernel, bias, grad = (each.astype(dtype.as_numpy_dtype) for each in (x, kernel, bias, grad))
    found = with_gradients(
        lambda *a: tw.dense(*a, where=where, **options),
        [poisoned(x, where), kernel, bias],
        poisoned(grad, where),
    )
    wanted = reference.dense(x, kernel, bias, grad, where, **options)
    # A sum of few results may cancel, and leave only the rounding of its terms.
    assert_close(found, wanted, TOLERANCES[dtype] * (30 if min(depth, units) < 8 else 1))


@hypothesis.settings(max_examples=80)
@cases
def test_routed_dense_with_random_arguments(seed, dtype):
    rng = np.random.default_rng(seed)
    experts = rng.choice([1, 2, 5, 16])
    count, depth, units = random_sides(rng, 3, 4e6)
    count, depth = min(count, 50_000 // units), min(depth, 400_000 // (experts * units))
    routes = rng.choice(experts + 1, count, p=rng.dirichlet(np.ones(experts + 1))) - 1
    options = {
        "activation": rng.choice([None, "gelu", "silu", "tanh"]),
        "transpose_kernel": rng.random() < 0.5,
    }
    sides = (units, depth) if options["transpose_kernel"] else (depth, units)
    shapes = (count, depth), (experts, *sides), (experts, units), (count, units)
    x, kernels, biases, grad = (
        (rng.normal(size=shape) * scale).astype(dtype.as_numpy_dtype)
        for shape, scale in zip(shapes, [1, depth**-0.5, 1, 1], strict=True)
    )
    kernels[~np.isin(range(experts), routes)] = np.nan
    found = with_gradients(
        lambda x, kernels, biases: tw.routed_dense(x, kernels, routes, biases, **options),
        [poisoned(x, routes >= 0), kernels, biases],
        poisoned(grad, routes >= 0),
    )
    wanted = reference.routed_dense(x, kernels, biases, routes, grad, **options)
    assert_close(found, wanted, TOLERANCES[dtype] * (30 if min(depth, units) < 8 else 1))


def check_cross_entropy(rng, dtype, rows, depth, classes, where, **options):
    """With a forward op before the gradient, and with the gradient in its place."""
    sides = (classes, depth) if options.get("transpose_kernel") else (depth, classes)
    x, kernel, bias = (
        (rng.normal(size=shape) * scale).astype(dtype.as_numpy_dtype)
        for shape, scale in [((*rows, depth), 1), (sides, 2 / np.sqrt(depth)), (classes, 1)]
    )
    labels = rng.integers(0, classes, rows)
    grad = rng.normal(size=rows).astype(np.float64 if dtype == tf.float64 else np.float32)

    def step(*inputs):
        def loss(x, kernel, bias):
            return tw.linear_cross_entropy(x, kernel, labels, bias, where=where, **options)

        return with_gradients(loss, inputs, grad)

    wanted = reference.cross_entropy(x, kernel, bias, labels, grad, where, **options)
    for run in step, tf.function(step, autograph=False):
        found = run(*map(tf.constant, (poisoned(x, where), kernel, bias)))
        assert_close(found, wanted, 5 * TOLERANCES[dtype])


@hypothesis.settings(max_examples=60)
@cases
def test_cross_entropy_with_random_arguments(seed, dtype):
    rng = np.random.default_rng(seed)
    count, depth, classes = random_sides(rng, 3, 2e7)
    rows, where = random_rows(rng, min(count, 200_000 // classes))
    options = {
        "transpose_kernel": rng.random() < 0.5,
        "label_smoothing": rng.choice([0, 0.125]),
        "soft_cap": rng.choice([None, 3.0]),
    }
    check_cross_entropy(rng, dtype, rows, depth, classes, where, **options)


@pytest.mark.parametrize("dtype", [tf.float32, tf.bfloat16])
@pytest.mark.parametrize(
    ("rows", "classes", "transposes"), [(1200, 2100, False), (1200, 2100, True), (5, 300_001, True)]
)
def test_cross_entropy_over_several_tiles(dtype, rows, classes, transposes):
    where, rng = np.arange(rows) % 10 > 0, np.random.default_rng(0)
    check_cross_entropy(rng, dtype, [rows], 5, classes, where, transpose_kernel=transposes)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("activation", reference.ACTIVATIONS)
def test_an_activation_over_its_whole_range(activation, dtype):
    magnitudes = np.concatenate([np.linspace(0, 12, 4000), np.geomspace(1e-30, 1e12, 1000)])
    x = np.concatenate([magnitudes, -magnitudes]).astype(dtype)
    layer = lambda x: tw.dense([[1]], x, activation=activation)  # noqa: E731
    value, slope = with_gradients(layer, [x[None]], np.ones_like(x[None]))
    wanted = reference.ACTIVATIONS[activation](np.float64(x))
    eps = np.finfo(dtype).eps
    # Near 0, values keep their relative precision.
    assert np.all(
        np.abs(value[0] - wanted[0])
        <= 4 * eps * np.abs(x).clip(max=np.abs(wanted[0]) + 1) + 4 * eps * np.abs(wanted[0])
    )
    np.testing.assert_allclose(slope[0], wanted[1], 0, 16 * eps)


@pytest.mark.parametrize("activation", reference.ACTIVATIONS)
def test_what_is_not_finite_gives_what_stock_ops_give(activation):
    x = np.float32([[np.nan], [np.inf], [-np.inf], [3e38], [-3e38]])
    found = tw.dense(x, [[1.0]], activation=activation)
    with tw.portable():
        np.testing.assert_array_equal(found, tw.dense(x, [[1.0]], activation=activation))


@pytest.mark.parametrize("rows", [3, 40])
@pytest.mark.parametrize("transposes", [False, True])
def test_a_nan_reaches_only_its_own_row_and_column(rows, transposes):
    x, kernel = np.ones((rows, 37), np.float32), np.ones((37, 37), np.float32)
    x[1, 0] = kernel[2, 2] = np.nan
    wanted = np.full((rows, 37), 37, np.float32)
    wanted[1] = wanted[:, 2] = np.nan
    np.testing.assert_array_equal(tw.dense(x, kernel, transpose_kernel=transposes), wanted)


@hypothesis.settings(max_examples=100)
@cases
def test_norms_with_random_arguments(seed, dtype):
    rng = np.random.default_rng(seed)
    count, depth = random_sides(rng, 2, 3e5)
    (rows, where), centers = random_rows(rng, count), rng.random() < 0.5
    x, grad = rng.normal(1, 2, (2, *rows, depth)).astype(dtype.as_numpy_dtype)
    weights = rng.normal(size=(2, depth)).astype(np.float64 if dtype == tf.float64 else np.float32)
    layer = layers.layer_norm if centers else layers.rms_norm
    found = with_gradients(
        lambda *a: layer(*a, epsilon=0.1, where=None if where is None else tf.constant(where)),
        [poisoned(x, where), *weights[: 1 + centers]],
        poisoned(grad, where),
    )
    wanted = reference.norm(x, weights[0], centers * weights[1], grad, where, centers, 0.1)
    assert_close(found, wanted[: len(found)], 3 * TOLERANCES[dtype])


@hypothesis.settings(max_examples=50)
@cases
def test_dropout_drops_what_the_stock_form_does(seed, dtype):
    rng = np.random.default_rng(seed)
    count, depth = random_sides(rng, 2, 3e5)
    rows, where = random_rows(rng, count)
    x = tf.constant(poisoned((1 + rng.random((*rows, depth))).astype(dtype.as_numpy_dtype), where))
    arguments = x, rng.random() * 0.9, rng.integers(-(2**63), 2**63, 2)
    where = None if where is None else tf.constant(where)
    with tw.portable():
        wanted = np.float64(layers.dropout(*arguments, where=where))
    assert_close([layers.dropout(*arguments, where=where)], [wanted], TOLERANCES[dtype])


@pytest.mark.parametrize("depth", [2, 16])
@pytest.mark.parametrize("rows", [1 << 15, 1 << 20])
def test_rounding_does_not_pile_up_over_many_rows(rows, depth):
    inputs = [tf.ones([rows, depth]), tf.ones([depth, 16]), tf.zeros([16])]
    *_, for_kernel, for_bias = with_gradients(tw.dense, inputs, tf.fill([rows, 16], 0.1))
    for found in for_kernel, for_bias:
        np.testing.assert_allclose(found, rows / 10, 5e-5)


def test_a_norm_of_no_rows_may_have_any_depth():
    x = tf.zeros(tf.constant([0, 1 << 62]))
    found = with_gradients(lambda x: layers.layer_norm(x, epsilon=1), [x], x)
    assert [each.shape for each in found] == [x.shape] * 2
