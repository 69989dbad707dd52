"""The op for quantized kernels in each mode, its derivatives, and its errors."""

import numpy as np
import pytest
import tensorflow as tf

from tests.modes import MODES, SHAPE_ERRORS, vectorized
from tests.rows.quantized import Case
from tf_where._rows import quantized, quantized_stock, slopes, stock

pytestmark = pytest.mark.cpu

INT8 = {"packed_axis": -1, "rounds_inputs": True, "has_groups": False}
INT4 = {"packed_axis": 1, "rounds_inputs": False, "has_groups": True}
native = quantized.dense.on(tf.float32)


def case_of(settings, **more):
    return Case(np.random.default_rng(1), 5, 7, 9, **settings | more)


@pytest.mark.parametrize("settings", [INT8, INT4], ids=["int8", "int4"])
@pytest.mark.parametrize("name", [each for each in MODES if "portable" not in each])
def test_each_mode_gives_the_result_and_the_gradient(name, settings):
    case = case_of(settings)
    case.where[:2] = True, False

    def run(x, where):
        kernel = quantized.Kernel(*map(tf.constant, case.arrays))
        with tf.GradientTape() as tape:
            tape.watch(x)
            result = native(x, kernel, case.layout, where=where)
        return result, tape.gradient(result, x)

    found = MODES[name](run, case.poisoned(case.x), case.where)
    for got, want in zip(found, (case.product(), case.weights.sum(1)), strict=True):
        np.testing.assert_allclose(got, want * case.where[:, None], 0, 1e-5)


def test_iterations_with_weights_of_their_own():
    case = case_of(INT4)

    def run(scales):
        return native(case.x, case.kernel._replace(scales=scales), case.layout)

    found = vectorized(run, tf.stack([case.kernel.scales, 2 * case.kernel.scales]))
    np.testing.assert_allclose(found, [case.product(), 2 * case.product()], 0, 1e-5)


@pytest.mark.parametrize("straight_through", [False, True])
@pytest.mark.parametrize("settings", [INT8, INT4], ids=["int8", "int4"])
def test_derivatives_are_those_that_tensorflow_finds_for_the_formula(settings, straight_through):
    case = case_of(settings, straight_through=straight_through)
    x, bias, scales = tf.constant(case.x), tf.constant(case.bias), case.kernel.scales

    def derivatives(dense):
        with tf.autodiff.ForwardAccumulator(x, tf.cos(x)) as forward, tf.GradientTape() as outer:
            outer.watch(x)
            with tf.GradientTape() as inner:
                inner.watch([x, scales])
                result = dense(x, case.kernel, case.layout, bias, activation="silu")
                total = tf.reduce_sum(tf.sin(result))
            first = inner.gradient(total, [x, scales])
            size = tf.reduce_sum(first[0] ** 2)
        assert (first[1] is None) == straight_through
        return [*first[: 2 - straight_through], outer.gradient(size, x), forward.jvp(result)]

    for found, wanted in zip(*map(derivatives, (native, quantized_stock.dense)), strict=True):
        np.testing.assert_allclose(found, wanted, 1e-3, 1e-5)


@pytest.mark.parametrize("activation", stock.ACTIVATIONS)
def test_the_slope_of_each_activation(activation):
    x = tf.linspace(-30.0, 30.0, 241)
    with tf.GradientTape() as tape:
        tape.watch(x)
        result = stock.ACTIVATIONS[activation](x)
    wanted = tape.gradient(result, x, tf.cos(x))
    np.testing.assert_allclose(slopes.chained(activation, x, tf.cos(x)), wanted, 0, 1e-5)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("settings", [INT8, INT4], ids=["int8", "int4"])
def test_a_value_that_is_not_finite_shows_in_its_own_row_alone(settings, value):
    case = case_of(settings)
    case.x[1, 3], case.x[2] = value, 0
    found = native(case.x, case.kernel, case.layout).numpy()
    assert not np.isfinite(found[1]).any()
    assert np.isfinite(np.delete(found, 1, 0)).all()
    assert not found[2].any()


@pytest.mark.parametrize("rows", [1, 13])
def test_an_infinite_input_gives_an_infinity_of_the_right_sign(rows):
    kernel = quantized.Kernel(tf.tile(tf.constant([[1, -1]], tf.int8), [64, 32]), tf.ones(64))
    x = tf.one_hot([0] * rows, 64, np.inf, 0.0)
    found = native(x, kernel, quantized.Layout(64))
    np.testing.assert_array_equal(found, np.tile([np.inf, -np.inf], [rows, 32]))


@pytest.mark.parametrize("name", ["eager", "unknown_rank", "xla"])
@pytest.mark.parametrize(
    ("index", "change", "message"),
    [
        (0, lambda codes: codes[1:], r"kernel has shape \[6,5\], but a depth of 7 and 9 units"),
        (0, np.ravel, r"kernel has shape \[35\]"),
        (1, lambda scales: scales[:, 1:], "scales has shape"),
        (2, lambda zeros: np.tile(zeros, [2, 1]), "zeros has shape"),
        (3, lambda groups: groups[1:], r"groups has shape \[6\].* need \[7\]"),
        (3, lambda groups: groups + 100, "g_idx holds 100"),
        (3, lambda groups: groups - 100, "g_idx holds -"),
        (3, lambda groups: groups * np.nan, "g_idx holds .?nan"),
    ],
)
def test_variables_that_do_not_fit_together_are_an_error(name, index, change, message):
    case = case_of(INT4, transpose_kernel=False, group_axis=0)
    given = [change(each) if i == index else each for i, each in enumerate(case.arrays)]
    with pytest.raises((*SHAPE_ERRORS, tf.errors.InternalError), match=message):
        MODES[name](lambda x, *k: native(x, quantized.Kernel(*k), case.layout), case.x, *given)


def test_too_few_divisors_are_an_error():
    case = case_of(INT8, transpose_kernel=False, group_axis=0)
    with pytest.raises(SHAPE_ERRORS, match=r"scales has shape \[8\].* need 9 elements"):
        native(case.x, case.kernel._replace(scales=tf.ones(8)), case.layout)
