"""apply_where keeps each function to its own branch."""

import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests.gradients import check_finite_differences
from tests.modes import MODES, SHAPE_ERRORS, vectorized, xla_on_a_cpu

log = tf.math.log


def derivatives(function, x):
    with tf.GradientTape() as outer:
        outer.watch(x)
        with tf.GradientTape() as inner:
            inner.watch(x)
            value = function(x)
        first = inner.gradient(value, x, unconnected_gradients="zero")
    return value, first, outer.gradient(first, x, unconnected_gradients="zero")


# The function, its inputs, and its value and two derivatives there.
CLOSED_FORMS = {
    "log": (
        lambda x: tw.apply_where(x > 0, x, log),
        [0, 2],
        [[0, np.log(2)], [0, 0.5], [0, -0.25]],
    ),
    "sqrt": (
        lambda x: tw.apply_where(x > 0, x, tf.sqrt, fill_value=-1),
        [-4, 0, 4],
        [[-1, -1, 2], [0, 0, 0.25], [0, 0, -1 / 32]],
    ),
    "division": (
        lambda x: tw.apply_where(x, (x + 1, x), tf.divide),
        [0, 2],
        [[0, 1.5], [0, -0.25], [0, 0.25]],
    ),
    "x log x": (
        lambda x: tw.apply_where(x > 0, x, lambda v: v * log(v), lambda v: 0),
        [0, 1],
        [[0, 0], [0, 1], [0, 1]],
    ),
    "overflow": (
        lambda x: tw.apply_where(x < 5, x, tf.exp, tf.identity),
        [0, 2000],
        [[1, 2000], [1, 1], [1, 0]],
    ),
    "no constant is in both domains": (
        lambda x: tw.apply_where(x > 5, x, lambda v: log(v - 5), lambda v: log(-v)),
        [-1, 6],
        [[0, 0], [-1, 1], [-1, -1]],
    ),
    "nothing selected": (lambda x: tw.apply_where(x > 0, x, log), [0, -1], [[0, 0]] * 3),
}


@pytest.mark.parametrize("case", CLOSED_FORMS)
def test_two_derivatives_match_closed_forms(mode, case):
    function, inputs, expected = CLOSED_FORMS[case]
    np.testing.assert_allclose(
        mode(lambda x: derivatives(function, x), np.float64(inputs)), expected
    )


@pytest.mark.parametrize("jit", [False, True])
def test_two_derivatives_with_broadcasting_match_finite_differences(jit):
    def function(x, y):
        return tw.apply_where(
            x > 0, (x, y), lambda a, b: b * tf.sqrt(a), lambda a, b: b * b * log(-a)
        )

    def gradients(x, y):
        with tf.GradientTape() as tape:
            tape.watch([x, y])
            value = function(x, y)
        return tf.concat([tf.reshape(g, [-1]) for g in tape.gradient(value, [x, y])], 0)

    for each in (function, gradients):
        each = tf.function(each, jit_compile=True) if jit else each
        check_finite_differences(lambda x, y, f=each: f(x * 8, y), [(2, 3), (3,)], tf.float64, 1e-3)


@pytest.mark.parametrize("name", [name for name in MODES if "v1" not in name])
@pytest.mark.parametrize(("inputs", "expected"), [([0, 7, 9], np.log(8)), ([0, 1, 5], 0)])
def test_captured_variables_and_tensors_get_finite_gradients(name, inputs, expected):
    variable = tf.Variable(2.0, dtype=tf.float64)

    def gradients(x, tensor):
        with tf.GradientTape() as tape:
            tape.watch(tensor)
            value = tw.apply_where(x > 5, x, lambda v: variable * tensor * log(v - 5))
        return tape.gradient(value, [variable, tensor])

    results = MODES[name](gradients, np.float64(inputs), np.float64(3))
    np.testing.assert_allclose(results, [3 * expected, 2 * expected])


@pytest.mark.parametrize("jit", [False, True])
def test_a_variable_inside_a_nested_function_is_safe_when_nothing_is_selected(jit):
    variable = tf.Variable(2.0)
    scaled_log = tf.function(lambda v: variable * log(v))

    @tf.function(jit_compile=jit)
    def gradient(x):
        with tf.GradientTape() as tape:
            value = tw.apply_where(x > 0, x, scaled_log)
        return tape.gradient(value, variable)

    assert gradient(tf.constant([0.0, -1.0])) == 0
    np.testing.assert_allclose(gradient(tf.constant([0.0, 2.0])), np.log(2))


@pytest.mark.parametrize("jit", [False, True])
def test_a_tape_around_vectorized_map_with_rows_that_select_nothing(jit):
    variable = tf.Variable(2.0)
    x = tf.constant([[0.0, 1.0], [7.0, 0.0], [7.0, 7.0]])

    def function(row):
        return tw.apply_where(row > 5, row, lambda v: variable * log(v - 5))

    @tf.function(jit_compile=jit)
    def gradient():
        with tf.GradientTape() as tape:
            value = vectorized(function, x)
        return tape.gradient(value, variable)

    np.testing.assert_allclose(gradient(), 3 * np.log(2), rtol=1e-6)


def test_a_function_that_was_traced_before_is_traced_again_for_vectorized_map():
    function = tf.function(lambda x: tw.apply_where(x > 1, x, tf.negative))
    x = tf.constant([[0, 1], [2, 0], [2, 3]])
    function(x[0])
    assert vectorized(function, x).numpy().tolist() == [[0, 0], [-2, 0], [-2, -3]]


def test_each_function_sees_only_its_own_elements():
    seen = []

    def record(x):
        seen.append(x.numpy().tolist())
        return x

    tw.apply_where([[True], [False]], [[1, 2], [3, 4]], record, record)
    assert seen == [[1, 2], [3, 4]]


def test_results_may_have_another_dtype_and_inputs_may_be_empty_or_scalar(mode):
    def run(x, empty):
        return (
            tw.apply_where(x > 1, x, lambda v: v > 2, fill_value=True),
            tw.apply_where(empty > 0, empty, log),
            tw.apply_where(True, x[0], tf.negative),
        )

    results = mode(run, np.float32([1, 2, 3]), np.zeros((0, 2)))
    assert [each.tolist() for each in results] == [[True, False, True], [], -1]


def total(x):
    return tf.reduce_sum(x)


def doubled(x):
    return tf.concat([x, x], 0)


@pytest.mark.parametrize("name", xla_on_a_cpu(["eager", "function", "xla", "vectorized"]))
@pytest.mark.parametrize(
    ("functions", "error", "message"),
    [
        ([total], ValueError, r"then_fn \(total\) returned the shape \(\)"),
        ([tf.identity, doubled], SHAPE_ERRORS, r"else_fn \(doubled\) returned the shape"),
        ([lambda x: x[:, None]], ValueError, r"then_fn \(<lambda>\) returned the shape"),
        ([tf.identity, tf.math.is_nan], TypeError, r"else_fn \(is_nan\) returned bool"),
        ([1.0], TypeError, "then_fn is 1.0"),
    ],
)
def test_a_function_that_returns_the_wrong_thing_is_named(name, functions, error, message):
    with pytest.raises(error, match=message):
        MODES[name](lambda x: tw.apply_where(x > 1, x, *functions), np.float32([1, 2, 3]))


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="both else_fn and fill_value"):
        tw.apply_where(True, 1.0, log, log, fill_value=0)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"apply_where: .*do not broadcast"):
        tw.apply_where([True, False], [1.0, 2.0, 3.0], log)
