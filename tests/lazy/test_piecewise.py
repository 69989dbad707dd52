"""`piecewise`, against `np.piecewise`."""

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests import arrays
from tests.modes import MODES, SHAPE_ERRORS, allowing_rounding

T, F = True, False
X = np.array([[-4.0, 0.0, 0.25], [4.0, 16.0, -1.0]])
ENTRIES = [lambda v: -v, lambda v: v * v, lambda v: v + 1, lambda v: 3, 7, -2]


def curve(x, scale=1.0):
    """Each function would give NaN or an infinite slope outside its piece."""
    conditions = [x < 0, x > 0, x > 1]
    return tw.piecewise(x, conditions, [lambda v: tf.sqrt(-v) * scale, tf.math.log, tf.sqrt, 9])


def reference(*functions):
    return np.piecewise(X, [X < 0, X > 0, X > 1], functions)


@pytest.mark.parametrize("name", ["eager", "portable_eager"])
@hypothesis.settings(max_examples=40)
@hypothesis.given(
    st.lists(st.integers(0, 4), max_size=3),
    st.lists(st.sampled_from(ENTRIES), min_size=1, max_size=4),
    st.booleans(),
    st.sampled_from([np.int32, np.float32, np.complex128]),
    arrays.seeds,
)
def test_it_equals_numpy(name, shape, entries, has_default, dtype, seed):
    rng = np.random.default_rng(seed)
    x = np.asarray(rng.integers(-9, 9, shape), dtype)
    conditions = [np.asarray(rng.random(shape) < 0.4) for _ in entries]
    entries = [*entries, entries[0]] if has_default else entries
    result = MODES[name](lambda x, *c: tw.piecewise(x, c, entries), x, *conditions)
    np.testing.assert_array_equal(result, np.piecewise(x, conditions, entries), strict=True)


def test_no_nan_reaches_a_value_or_a_gradient(mode):
    def run(x, scale):
        with tf.GradientTape() as tape:
            tape.watch([x, scale])
            y = curve(x, scale)
        return y, *tape.gradient(y, [x, scale])

    y, d_x, d_scale = allowing_rounding(mode)(run, X, np.float64(2))
    np.testing.assert_allclose(y, reference(lambda v: 2 * np.sqrt(-v), np.log, np.sqrt, 9))
    slopes = reference(lambda v: -((-v) ** -0.5), lambda v: 1 / v, lambda v: v**-0.5 / 2, 0)
    np.testing.assert_allclose(d_x, slopes)
    np.testing.assert_allclose(d_scale, 3)


@pytest.mark.parametrize("name", ["eager", "function", "xla"])
def test_forward_mode_and_second_order(name):
    def second(x):
        with tf.autodiff.ForwardAccumulator(x, tf.ones_like(x)) as forward:
            y = curve(x)
        with tf.GradientTape() as outer:
            outer.watch(x)
            with tf.GradientTape() as inner:
                inner.watch(x)
                again = curve(x)
            slope = inner.gradient(again, x)
        return forward.jvp(y), outer.gradient(slope, x)

    slopes, bends = MODES[name](second, X)
    expected = reference(lambda v: -((-v) ** -0.5) / 2, lambda v: 1 / v, lambda v: v**-0.5 / 2, 0)
    np.testing.assert_allclose(slopes, expected)
    expected = reference(
        lambda v: -((-v) ** -1.5) / 4, lambda v: -(v**-2), lambda v: -(v**-1.5) / 4, 0
    )
    np.testing.assert_allclose(bends, expected)


def test_a_function_sees_only_the_elements_for_which_it_wins():
    seen = []

    def note(values):
        seen.append(values.numpy().tolist())
        return values

    tw.piecewise([1, 2, 3, 4], [[T, T, T, F], [F, T, F, F]], [note, note, note])
    assert seen == [[1, 3], [2], [4]]


def test_a_constant_may_be_a_variable_with_a_gradient():
    floor = tf.Variable(-1.0, dtype=tf.float64)
    with tf.GradientTape() as tape:
        y = tw.piecewise(X, X < 0, [floor, tf.identity])
    np.testing.assert_array_equal(y, np.where(X < 0, -1, X))
    assert tape.gradient(y, floor) == 2


@pytest.mark.parametrize(
    ("x", "condlist", "expected"),
    [
        ([1, 2], [T, F], [5, 6]),
        ([1, 2], np.array([0, 3]), [6, 5]),
        ([1, 2], np.array([[T, F], [F, F]]), [5, 0]),
        ([1, 2], T, [5, 5]),
        ([[1, 2]], [[T, F]], [[5, 6]]),
        ([[1, 2], [3, 4]], [[[T], [F]]], [[5, 5], [6, 6]]),
        ([1, 2], [T, np.array([F, T])], [5, 6]),
        (1, [T, T], 6),
        (1, F, 6),
    ],
)
def test_one_condition_needs_no_list(x, condlist, expected):
    assert tw.piecewise(x, condlist, [5, 6]).numpy().tolist() == expected


def test_strings_default_to_empty():
    result = tw.piecewise(["a", "b", "c"], [[T, F, F], [F, T, F]], [tf.strings.upper, "?"])
    assert result.numpy().tolist() == [b"A", b"?", b""]


@pytest.mark.parametrize(
    ("condlist", "funclist", "error", "message"),
    [
        ([X > 0] * 2, [1], ValueError, "condlist has length 2, and funclist has length 1"),
        (X > 0, [1, 2, 3], ValueError, "condlist has length 1, and funclist has length 3"),
        ([], [1], ValueError, "one condition or more"),
        (X > 0, tf.abs, TypeError, "Pass a list"),
        (X > 0, [X], SHAPE_ERRORS, r"funclist\[0\] has shape \(2, 3\)"),
        (X > 0, [1j], TypeError, r"funclist\[0\] is the complex"),
        (X > 0, [tf.math.is_nan], TypeError, r"funclist\[0\] \(is_nan\) has dtype bool"),
        (X > 0, [0, tf.reduce_sum], ValueError, r"funclist\[1\] \(reduce_sum\) returned the"),
        (["a"], [1], TypeError, "neither true nor false"),
    ],
)
def test_errors_name_the_entry(condlist, funclist, error, message):
    with pytest.raises(error, match=message):
        tw.piecewise(X, condlist, funclist)


@pytest.mark.parametrize("name", ["eager", "unknown_dims", "unknown_rank"])
@pytest.mark.parametrize(("shape", "own"), [([2, 2], [2]), ([2, 1], [2, 2]), ([3], [2])], ids=str)
def test_a_condition_of_another_shape_is_refused(name, shape, own):
    with pytest.raises(SHAPE_ERRORS, match="piecewise: condlist"):
        MODES[name](lambda x, c: tw.piecewise(x, [c], [1]), np.ones(shape), np.ones(own, bool))
