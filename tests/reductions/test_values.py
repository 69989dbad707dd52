"""The contract of the reductions, in every mode."""

import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests import arrays
from tests.modes import SHAPE_ERRORS, native_ops, to_numpy, vectorized
from tests.reductions import reference
from tests.reductions.reference import DIFFERENTIABLE, POSITIONS, REDUCTIONS

T, F = True, False
NAN, INF = np.nan, np.inf


@pytest.mark.parametrize(("mask_shape", "axis"), [((3, 4, 1), 1), ((4, 5), -1)], ids=str)
def test_every_function_and_its_gradient(mode, mask_shape, axis):
    rng = np.random.default_rng(1)
    mask = arrays.random_mask(rng, mask_shape, 0.6).copy()
    mask[0] = False
    truth = arrays.truth(mask)
    x = reference.poisoned(rng, rng.integers(-4, 5, (3, 4, 5)) / 2, truth)
    grads = [rng.normal(size=reference.result_shape(n, x.shape, axis)) for n in DIFFERENTIABLE]

    def run(x, mask, *grads):
        pairs = zip(DIFFERENTIABLE, grads, strict=True)
        results = {n: reference.with_gradient(n, x, mask, axis, g) for n, g in pairs}
        return results | {n: [getattr(tw, n)(x, axis, where=mask)] for n in POSITIONS}

    results = mode(run, x, mask, *grads)
    for name, grad in zip(DIFFERENTIABLE + POSITIONS, [*grads, None, None], strict=True):
        wanted = reference.expected(name, x, truth, axis, grad)
        for got, want in zip(results[name], wanted, strict=False):
            np.testing.assert_allclose(got, want, 1e-12, 1e-14, err_msg=name, strict=True)


def test_axes_and_keepdims(mode):
    rng = np.random.default_rng(0)
    x, mask = rng.normal(size=(2, 3, 4)), rng.random((3, 1)) < 0.7
    choices = [(axis, keep) for axis in (None, (), (2, 0), (-2,)) for keep in (F, T)]
    results = mode(lambda x, m: [tw.reduce_sum(x, *each, where=m) for each in choices], x, mask)
    for got, (axis, keepdims) in zip(results, choices, strict=True):
        np.testing.assert_allclose(got, np.sum(x, axis, keepdims=keepdims, where=mask), strict=True)


def test_the_cases_that_the_usual_idioms_get_wrong(mode):
    def run(row, missing, half):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch([row, missing])
            first = tw.log_softmax(row, where=[T, T, F])[0]
            mean = tw.reduce_mean(missing, where=~tf.math.is_nan(missing))
        return [
            tape.gradient(first, row),
            mean,
            tape.gradient(mean, missing),
            tw.softmax(half, where=[T, T, F]),
            tw.softmax([[2, 2], [3, 4]], where=[[T, T], [F, F]]),
            tw.reduce_mean([[2, 4, 99], [7, 7, 7]], 1, where=[[T, T, F], [F, F, F]]),
            tw.reduce_max([-3.0, -1, 0], where=[T, T, F]),
            tw.argmax([[9, 2, 5]] * 2, 1, where=[[F, T, T], [F, F, F]]),
        ]

    results = mode(
        run, np.float32([1, 1, 100]), np.float32([1, NAN, 3]), np.float16([-6e4, -6e4, 5])
    )
    halves = [0.5, 0.5]
    wanted = [[0.5, -0.5, 0], 2, [0.5, 0, 0.5], [*halves, 0], [halves, [0, 0]], [3, 0], -1, [2, -1]]
    assert arrays.as_lists(results) == wanted


def test_infinite_and_nan_slices(mode):
    x = np.array([[-INF, -INF, 1], [NAN, 1, 1], [-INF, 1, 1], [1, 1, 1]])
    mask = np.array([[T, T, F]] * 3 + [[F, F, F]])
    names = ["reduce_max", "reduce_logsumexp", "softmax", "log_softmax"]
    # A NaN arrives wherever the contract says that it is ignored.
    per_element = np.where(mask & (np.arange(4) > 0)[:, None], 1, NAN)
    grads = [np.array([1, 1, 1, NAN]), np.array([NAN, 1, 1, NAN]), per_element, per_element]

    def run(x, mask, *grads):
        pairs = zip(names, grads, strict=True)
        results = [reference.with_gradient(n, x, mask, 1, g) for n, g in pairs]
        return results, tw.argmin(x, 1, where=mask)

    results, places = mode(run, x, mask, *grads)
    assert places.tolist() == [0, 0, 0, -1]
    for name, grad, found in zip(names, grads, results, strict=True):
        for got, want in zip(found, reference.expected(name, x, mask, 1, grad), strict=True):
            np.testing.assert_allclose(got, want, err_msg=name)


@pytest.mark.parametrize("fill", [np.array(7.0), np.array([7.0, 8.0])], ids=["scalar", "vector"])
def test_a_fill_has_its_place_and_its_gradient(mode, fill):
    def run(x, mask, fill):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(fill)
            results = [
                tw.reduce_min(x, 0, where=mask, fill_value=fill),
                tw.log_softmax(x, where=mask, fill_value=fill),
            ]
        return results, [tape.gradient(each, fill) for each in results]

    results, grads = mode(run, np.ones((2, 2)), np.array([T, F]), fill)
    last = fill.ravel()[-1]
    assert arrays.as_lists(results) == [[1, last], [[0, last]] * 2]
    assert arrays.as_lists(grads) == ([[0, 1], [0, 2]] if fill.ndim else [1, 2])


@pytest.mark.parametrize("shape", [(2, 0), (0, 2)])
def test_empty_inputs(mode, shape):
    names = DIFFERENTIABLE + POSITIONS
    x, mask = np.zeros(shape), np.ones(shape[1], bool)
    results = mode(lambda x, m: [getattr(tw, n)(x, 1, where=m) for n in names], x, mask)
    for name, got in zip(names, results, strict=True):
        np.testing.assert_array_equal(got, reference.expected(name, x, mask, 1)[0], strict=True)


@pytest.mark.parametrize("name", ["reduce_variance", "reduce_max", "log_softmax", "argmin"])
def test_a_high_rank(form, name):
    rng = np.random.default_rng(0)
    x, mask = rng.normal(size=[2] * 9), rng.random([2, 1] * 4) < 0.7
    axis = (1, 3, 5, 7) if name in REDUCTIONS else 3
    want, dx = reference.expected(name, x, mask, axis)
    np.testing.assert_allclose(getattr(tw, name)(x, axis, where=mask), want, strict=True)
    if dx is not None:
        found = reference.with_gradient(name, tf.constant(x), mask, axis, None)[1]
        np.testing.assert_allclose(found, dx, atol=1e-14)


@pytest.mark.parametrize("dtype", arrays.INTEGER, ids=arrays.dtype_name)
def test_integers(dtype):
    x = tf.constant([[dtype.max, dtype.max - 2, 1], [dtype.min, dtype.min, 1]], dtype)
    mask = [T, T, F]
    assert tw.reduce_max(x, 1, where=mask).numpy().tolist() == [dtype.max, dtype.min]
    assert tw.reduce_min(x, 0, where=mask).numpy().tolist() == [dtype.min, dtype.min, 0]
    assert tw.reduce_sum(x, where=[F, F, T]) == 2
    assert tw.argmax(x, 1, where=[F, T, F]).numpy().tolist() == [1, 1]
    if dtype.size < 8:
        assert tw.reduce_mean(x, 1, where=mask).numpy().tolist() == [dtype.max - 1, dtype.min]


def test_complex_numbers_and_bools():
    x, mask = np.array([1 + 2j, 3 - 1j, NAN]), [T, T, F]
    for name, function in ("sum", np.sum), ("mean", np.mean), ("variance", np.var), ("std", np.std):
        found = getattr(tw, f"reduce_{name}")(x, where=mask)
        np.testing.assert_allclose(found, function(x[:2]), strict=True)
    assert tw.argmax([T, F, T], where=[F, T, T], output_type=tf.int32).numpy() == np.int32(2)


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16], ids=arrays.dtype_name)
def test_half_types_accumulate_in_float32(mode, dtype):
    x = np.ones(8192, dtype.as_numpy_dtype)
    results = mode(lambda x: [f(x, where=T) for f in (tw.reduce_sum, tw.reduce_mean)], x)
    assert [(each.dtype, float(each)) for each in results] == [(x.dtype, 8192), (x.dtype, 1)]


def test_variance_does_not_cancel_in_either_form(form):
    x = np.random.default_rng(0).normal(1e4, 0.01, 1000).astype(np.float32)
    np.testing.assert_allclose(tw.reduce_variance(x, where=T), x.astype(float).var(), 1e-5)
    same = tf.fill([7], 1234.567)
    assert not any(t.numpy().any() for t in reference.with_gradient("reduce_std", same, T, 0, None))


@pytest.mark.parametrize("name", DIFFERENTIABLE + POSITIONS)
def test_with_no_mask_it_is_tensorflows_function(name):
    x = tf.random.stateless_normal([3, 4], [1, 2])
    arrays.assert_same_bits(getattr(tw, name)(x), getattr(tf.math, name)(x))


def test_a_fill_counts_with_no_mask_too():
    assert tw.reduce_max(tf.zeros([0]), fill_value=3) == 3


def test_arguments_as_people_pass_them(form):
    x, mask = [[1.0, 2.0], [3.0, 4.0]], [[1, 0.5], [0, -2]]
    axes = [1, np.int8(-1), [1], np.array([1]), range(1, 2), tf.constant(1), [tf.constant(1)]]
    for axis in [*axes, tf.Variable([1])]:
        for convert in lambda v: v, np.array, tf.Variable:
            found = tw.reduce_mean(convert(x), axis, where=convert(mask))
            assert found.numpy().tolist() == [1.5, 4]
    assert tw.reduce_sum(2.0, where=False) == 0


@pytest.mark.parametrize("name", DIFFERENTIABLE + POSITIONS)
def test_an_axis_that_is_known_only_at_run_time(form, name):
    x, mask = np.arange(6.0).reshape(2, 3), np.array([T, F, T])
    traced = tf.function(lambda x, axis: getattr(tw, name)(x, axis, where=mask))
    for axis in 0, -1:
        np.testing.assert_allclose(
            traced(x, tf.constant(axis)), reference.expected(name, x, mask, axis)[0], strict=True
        )
    with pytest.raises(SHAPE_ERRORS, match="dimensions that"):
        traced(x, tf.constant(2))


def test_only_the_mask_or_the_input_is_batched(form):
    rng = np.random.default_rng(0)
    x, masks = tf.constant(rng.normal(size=(4, 2, 3))), tf.constant(rng.random((4, 3)) < 0.5)
    for name in "reduce_mean", "softmax":

        def pair(x, mask, name=name):
            return reference.with_gradient(name, x, mask, 0, None)

        for call, batch in (lambda m: pair(x[0], m), masks), (lambda v: pair(v, masks[0]), x):
            found = to_numpy(vectorized(call, batch))
            for i, each in enumerate(batch):
                for got, want in zip(found, call(each), strict=True):
                    np.testing.assert_allclose(got[i], want, atol=1e-14)


@pytest.mark.cpu
def test_static_shapes_are_kept_and_portable_graphs_are_stock(form):
    def run(x, mask):
        return (
            tw.reduce_std(x, 1, where=mask),
            tw.softmax(x, where=mask),
            tw.argmax(x, 2, where=mask),
        )

    specs = tf.TensorSpec([None, None, 5]), tf.TensorSpec([None, None, 1], tf.bool)
    graph = tf.function(run).get_concrete_function(*specs).graph
    assert [t.shape.as_list() for t in graph.outputs] == [[None, 5], [None, None, 5], [None, None]]
    assert bool(native_ops(graph)) == (form == "native")
