"""Gradients of boolean_mask and boolean_unmask."""

import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests.arrays import dtype_name
from tests.gradients import check_finite_differences
from tests.modes import MODES, modes_with_xla_on_a_cpu

MASK = np.array([[True, False, True], [False, True, False]])
X = np.arange(1, 7, dtype=np.float32).reshape(2, 3)

CASES = {
    "unsized": (lambda x, f: tw.boolean_mask(x, MASK) * f, [(2, 3, 2), ()]),
    "last axis": (
        lambda x, f: tw.boolean_mask(x, MASK[0], -1, size=3, fill_value=f)[0],
        [(2, 3), ()],
    ),
    "cut": (lambda x, f: tw.boolean_mask(x, MASK, size=2, fill_value=f)[0], [(2, 3), ()]),
    "batched": (
        lambda x, f: tw.boolean_mask(x, MASK, 2, size=2, fill_value=f, batch_dims=1)[0],
        [(2, 2, 3), ()],
    ),
    "row fill": (lambda x, f: tw.boolean_mask(x, MASK, size=5, fill_value=f)[0], [(2, 3, 2), (2,)]),
    "unmask": (lambda x, f: tw.boolean_unmask(x, MASK, fill_value=f), [(3, 2), ()]),
    "unmask more": (
        lambda x, f: tw.boolean_unmask(tw.Padded(x, 5), MASK, fill_value=f),
        [(5,), ()],
    ),
    "unmask fewer": (
        lambda x, f: tw.boolean_unmask(tw.Padded(x, [1, 1]), MASK, fill_value=f, batch_dims=1),
        [(2, 2), ()],
    ),
}


def gradients_of(function, x, fill):
    with tf.GradientTape() as tape:
        tape.watch([x, fill])
        result = function(x, fill)
        cubed = result * result * result
    return tape.gradient(cubed, [x, fill], unconnected_gradients="zero")


@pytest.mark.parametrize("dtype", [tf.float64, tf.complex128], ids=dtype_name)
@pytest.mark.parametrize("case", CASES)
def test_both_orders_match_finite_differences(form, case, dtype):
    function, shapes = CASES[case]

    def flat_gradients(x, fill):
        return tf.concat([tf.reshape(g, [-1]) for g in gradients_of(function, x, fill)], 0)

    check_finite_differences(function, shapes, dtype)
    check_finite_differences(flat_gradients, shapes, dtype)


def check_against_eager(mode, case):
    function, shapes = CASES[case]
    inputs = [np.random.default_rng(0).integers(1, 5, shape).astype(np.float32) for shape in shapes]
    results = mode(lambda *args: gradients_of(function, *args), *inputs)
    expected = MODES["eager"](lambda *args: gradients_of(function, *args), *inputs)
    tf.nest.map_structure(np.testing.assert_array_equal, results, expected)


@pytest.mark.parametrize("case", [each for each in CASES if each != "unsized"])
def test_every_mode_gives_the_eager_gradients(mode, case):
    check_against_eager(mode, case)


@modes_with_xla_on_a_cpu()
def test_every_mode_gives_the_eager_gradients_with_no_size(mode):
    check_against_eager(mode, "unsized")


def test_bfloat16_has_gradients_in_every_mode(mode):
    def function(x, fill):
        packed = tw.boolean_mask(tw.where_v2(x > 1, x, fill), MASK, size=4, fill_value=fill)
        return tw.unique(packed.values, size=3).values

    def run(x, fill):
        return gradients_of(function, tf.cast(x, tf.bfloat16), tf.cast(fill, tf.bfloat16))

    dx, d_fill = mode(run, X, np.float32(2))
    assert (dx.tolist(), d_fill.tolist()) == ([[0, 0, 27], [0, 75, 0]], 12)


def test_gradients_are_dense_and_respect_truncation(mode):
    def gradient(x, mask):
        with tf.GradientTape() as tape:
            tape.watch(x)
            values = tw.boolean_mask(x, mask, size=2).values
        result = tape.gradient(values, x, tf.constant([10.0, 20.0]))
        assert isinstance(result, tf.Tensor)
        return result

    assert mode(gradient, X, MASK).tolist() == [[10, 0, 20], [0, 0, 0]]


@pytest.mark.parametrize("jit", [False, True])
def test_jacobians_and_forward_mode_of_a_round_trip(form, jit):
    @tf.function(jit_compile=jit)
    def run(x, mask):
        with (
            tf.autodiff.ForwardAccumulator(x, tf.ones_like(x)) as forward,
            tf.GradientTape() as tape,
        ):
            tape.watch(x)
            values, count = tw.boolean_mask(x, mask, size=4)
            result = tw.boolean_unmask(tw.Padded(values**2, count), mask)
        return tape.jacobian(result, x), forward.jvp(result)

    jacobian, jvp = run(X, MASK)
    np.testing.assert_array_equal(jvp, 2 * X * MASK)
    np.testing.assert_array_equal(np.reshape(jacobian, (6, 6)), np.diag((2 * X * MASK).ravel()))


@pytest.mark.cpu
def test_an_unsized_round_trip_has_a_gradient_under_xla():
    @tf.function(jit_compile=True)
    def gradient(x, mask):
        with tf.GradientTape() as tape:
            tape.watch(x)
            result = tw.boolean_unmask(tw.boolean_mask(x, mask) ** 2, mask)
        return tape.gradient(result, x)

    np.testing.assert_array_equal(gradient(X, MASK), 2 * X * MASK)
