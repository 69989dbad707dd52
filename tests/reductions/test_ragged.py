"""Reductions of ragged tensors, against NumPy on each row."""

import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests.modes import MODES, SHAPE_ERRORS, xla_on_a_cpu
from tests.reductions.reference import DIFFERENTIABLE, POSITIONS, REDUCTIONS, SOFTMAXES, expected

T, F = True, False
ROWS = tf.ragged.constant([[1.0, 5.0, 3.0], [], [4.0, 2.0]])
eager_forms = pytest.mark.parametrize("form", ["eager", "portable_eager"])


def rows_of(values, lengths):
    return tf.RaggedTensor.from_row_splits(values, np.cumsum([0, *lengths]), validate=False)


def flat(result):
    return result.flat_values if isinstance(result, tf.RaggedTensor) else result


def with_gradient(name, values, lengths, mask, axis):
    """The incoming gradient is the cosine of the result."""
    with tf.GradientTape() as tape:
        tape.watch(values)
        rows = rows_of(values, lengths)
        result = flat(getattr(tw, name)(rows, axis, where=rows_of(mask, lengths)))
    if name in POSITIONS:
        return [result]
    return [result, tape.gradient(result, values, tf.cos(tf.clip_by_value(result, -9, 9)))]


def by_numpy(name, values, lengths, mask, axis):
    axes = tuple(np.ravel(axis) - 1)
    cuts, results, gradients = np.cumsum(lengths)[:-1], [], []
    for x, m in zip(np.split(values, cuts), np.split(mask, cuts), strict=True):
        result, _ = expected(name, x, m, axes)
        results.append(result if name in SOFTMAXES or 0 not in axes else result[None])
        gradients.append(expected(name, x, m, axes, np.cos(np.clip(result, -9, 9)))[1])
    return [np.concatenate(each) for each in (results, gradients) if each[0] is not None]


def check(mode, names, lengths, inner, mask_inner, axis, dtype=np.float64):
    rng = np.random.default_rng(len(lengths))
    mask = rng.random([sum(lengths), *mask_inner]) < 0.7
    values = np.where(mask, rng.integers(-4, 5, [sum(lengths), *inner]) / 2, np.nan).astype(dtype)
    found = mode(lambda x, m: [with_gradient(n, x, lengths, m, axis) for n in names], values, mask)
    tolerance = 1e-9 if dtype == np.float64 else 3e-4
    for name, own in zip(names, found, strict=True):
        for a, b in zip(own, by_numpy(name, values, lengths, mask, axis), strict=True):
            assert a.shape == b.shape
            np.testing.assert_allclose(a, b, tolerance, tolerance, err_msg=name)


@eager_forms
@pytest.mark.parametrize(
    ("lengths", "inner", "mask_inner", "axis"),
    [
        ([3, 0, 1, 17, 300, 0, 2000, 64], [], [], 1),
        ([0, 5, 90, 0], [3], [1], 1),
        ([7, 0, 2], [300], [300], 1),
        ([4, 0, 2], [5], [5], 2),
        ([0, 0], [2], [2], 1),
    ],
)
def test_each_function_and_its_gradient(form, lengths, inner, mask_inner, axis):
    check(MODES[form], DIFFERENTIABLE + POSITIONS, lengths, inner, mask_inner, axis)


@eager_forms
def test_the_ragged_axis_with_an_inner_one(form):
    check(MODES[form], REDUCTIONS, [3, 0, 4], [2, 3], [2, 1], [1, 3])


def test_many_short_rows_and_one_that_all_threads_share():
    lengths = [*np.random.default_rng(0).integers(0, 40, 3000), 600_000]
    check(MODES["eager"], ["reduce_mean", "softmax", "argmin"], lengths, [], [], 1, np.float32)


def test_in_each_mode(mode):
    def known(fn, values, mask):
        return mode(lambda *a: fn(*(tf.ensure_shape(t, [None] * 2) for t in a)), values, mask)

    check(known, ["reduce_max", "log_softmax", "argmax"], [3, 0, 4], [2], [1], 1)


@eager_forms
@pytest.mark.parametrize(
    ("axis", "where", "wanted"),
    [
        (1, [[T, F, T], [], [F, T]], [4, 0, 2]),
        (-1, [[T], [T], [F]], [9, 0, 0]),
        (1, False, [0, 0, 0]),
        (1, tf.ragged.constant([[2, 0, 0], [], [1, 1]], row_splits_dtype=tf.int32), [1, 0, 6]),
        (None, ROWS > 2, 12),
        ([0, 1], ROWS > 2, 12),
    ],
)
def test_masks_as_people_pass_them(form, axis, where, wanted):
    assert MODES[form](lambda: tw.reduce_sum(ROWS, axis, where=where)).tolist() == wanted


def test_a_ragged_mask_of_tokens_needs_no_last_dimension():
    vectors = ROWS[..., None] * [1, 10]
    for where in (ROWS > 2, (ROWS > 2)[..., None], [[[F], [T], [T]], [], [[T], [F]]]):
        assert tw.reduce_mean(vectors, 1, where=where).numpy().tolist() == [
            [4, 40],
            [0, 0],
            [4, 40],
        ]
    assert tw.reduce_sum(vectors, 1, where=[F, T]).numpy().tolist() == [[0, 90], [0, 0], [0, 60]]


def test_two_ragged_dimensions_and_keepdims():
    x = tf.ragged.constant([[[1, 2], [3]], [], [[], [4, 5]]])
    where = x != 2
    assert tw.reduce_sum(x, 2, where=where).to_list() == [[1, 3], [], [0, 9]]
    assert tw.reduce_max(x, 2, True, where=where).to_list() == [[[1], [3]], [], [[0], [5]]]
    assert tw.reduce_sum(x, [1, 2], True, where=where).numpy().tolist() == [[[4]], [[0]], [[9]]]
    assert tw.reduce_sum(x, None, True, where=where).numpy().tolist() == [[[13]]]
    assert tw.reduce_sum(x, 2, where=[[F, T], [], [T, T]]).to_list() == [[0, 3], [], [0, 9]]
    assert tw.argmin(x, 2, tf.int32, where=where).to_list() == [[0, 0], [], [-1, 0]]


def test_fill_values():
    assert tw.reduce_max(ROWS, 1, where=ROWS < 2, fill_value=[7, 8, 9]).numpy().tolist() == [
        1,
        8,
        9,
    ]
    logs = tw.log_softmax(ROWS, where=ROWS > 4, fill_value=[[-1], [-2], [-3]])
    assert logs.to_list() == [[-1, 0, -1], [], [-3, -3]]


@pytest.mark.parametrize("name", [*REDUCTIONS[:-1], "softmax"])
@pytest.mark.parametrize("axis", [1, 0])
def test_with_no_mask_the_values_are_those_of_tensorflow(name, axis):
    axis = 1 if name == "softmax" else axis
    wanted = getattr(tf.math, name)(ROWS, axis)
    np.testing.assert_allclose(flat(getattr(tw, name)(ROWS, axis)), flat(wanted), 1e-6)


@eager_forms
def test_infinities_and_nans(form):
    x = tf.ragged.constant([[-np.inf, -np.inf], [np.nan, 1], [np.inf, 0], []])
    found = MODES[form](lambda: [f(x, 1, where=True) for f in (tw.reduce_max, tw.argmax)])
    np.testing.assert_array_equal(found, [[-np.inf, np.nan, np.inf, 0], [0, 0, 0, -1]])
    found = MODES[form](lambda: tw.reduce_logsumexp(x, 1))
    np.testing.assert_array_equal(found, [-np.inf, np.nan, np.inf, -np.inf])


def test_second_derivatives_and_jacobians():
    values = tf.constant([1.0, 2, 0, 3], tf.float64)

    def hessian(logsumexp):
        with tf.GradientTape() as outer:
            outer.watch(values)
            with tf.GradientTape() as inner:
                inner.watch(values)
                result = logsumexp()
            gradient = inner.gradient(result, values)
        return outer.jacobian(gradient, values)

    found = hessian(lambda: tw.reduce_logsumexp(rows_of(values, [3, 0, 1]), 1, fill_value=0))
    np.testing.assert_allclose(found, hessian(lambda: tf.reduce_logsumexp(values[:3])), atol=1e-12)
    with tf.GradientTape() as tape:
        tape.watch(values)
        sums = tw.reduce_sum(rows_of(values, [3, 0, 1]), 1, where=rows_of(values > 0, [3, 0, 1]))
    assert tape.jacobian(sums, values).numpy().tolist() == [[1, 1, 0, 0], [0] * 4, [0, 0, 0, 1]]


@pytest.mark.cpu
def test_under_xla_after_a_filter():
    @tf.function(jit_compile=True)
    def means(x):
        return tw.reduce_mean(tw.boolean_mask(x, x > 1), 1, where=True)

    assert means(ROWS).numpy().tolist() == [4, 0, 3]


@pytest.mark.parametrize("name", xla_on_a_cpu(["eager", "function", "xla", "portable_function"]))
@pytest.mark.parametrize("lengths", [[2, 1, 2], [3, 2]])
def test_other_rows_are_an_error(name, lengths):
    def run(splits):
        where = tf.RaggedTensor.from_row_splits(tf.ones([5], tf.bool), splits, validate=False)
        return tw.reduce_sum(ROWS, 1, where=where)

    with pytest.raises(SHAPE_ERRORS, match="rows of where do not match"):
        MODES[name](run, np.cumsum([0, *lengths]))


@pytest.mark.parametrize("name", xla_on_a_cpu(["eager", "xla", "portable_eager"]))
def test_invalid_row_splits_are_an_error(name):
    def run(splits):
        return tw.softmax(tf.RaggedTensor.from_row_splits(ROWS.values, splits, False, False)).values

    with pytest.raises(SHAPE_ERRORS, match="row splits"):
        MODES[name](run, np.int64([0, 9, 5]))


def test_what_has_no_ragged_meaning_is_an_error():
    with pytest.raises(SHAPE_ERRORS, match="rows of where do not match"):
        tw.reduce_sum(ROWS, 1, where=tf.sequence_mask([3, 0, 2]))
    with pytest.raises(ValueError, match="across the rows"):
        tw.argmax(ROWS, where=ROWS > 1)
    with pytest.raises(TypeError, match="where is ragged"):
        tw.reduce_sum(ROWS.to_tensor(), 1, where=ROWS > 1)


def test_lists_of_one_length_still_mask_the_tokens():
    for ragged_rank in 1, 2:
        x = tf.ragged.constant([[[1.0, 2], [3, 4]]], ragged_rank=ragged_rank)
        assert tw.reduce_sum(x, 1, where=[[T, F]]).numpy().tolist() == [[1, 2]]


def test_tokens_whose_depth_is_ragged_in_name_alone():
    x = tf.ragged.constant([[[1.0, 2], [3, 0]], [], [[5, 6]]])
    assert tw.argmax(x, 1).numpy().tolist() == [[1, 0], [-1, -1], [0, 0]]
    assert tw.reduce_max(x, 1, where=x < 3).numpy().tolist() == [[1, 2], [0, 0], [0, 0]]
    with pytest.raises(SHAPE_ERRORS, match="only the tokens"):
        tw.argmax(tf.ragged.constant([[[1.0, 2], [3]]]), 1)


def test_a_ragged_fill_value():
    logs = tw.log_softmax(ROWS, where=ROWS > 4, fill_value=-ROWS)
    assert logs.to_list() == [[-1, 0, -3], [], [-4, -2]]


@eager_forms
def test_a_long_row_does_not_drift(form):
    x = rows_of(tf.fill([10**6], 0.1), [10**6])
    np.testing.assert_allclose(MODES[form](lambda: tw.reduce_sum(x, 1, where=True)), [1e5], 2e-5)


@eager_forms
def test_a_selected_nan_reaches_the_gradient_of_its_row(form):
    def gradient(values):
        with tf.GradientTape() as tape:
            tape.watch(values)
            result = tw.reduce_max(rows_of(values, [2, 2]), 1, where=True)
        return tape.gradient(result, values)

    found = MODES[form](gradient, np.float32([np.nan, 1, 2, 3]))
    np.testing.assert_array_equal(found, [np.nan, np.nan, 0, 1])
