"""`boolean_update`, against assignment in NumPy."""

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests import arrays
from tests.arrays import assert_same_bits, random_bits, random_mask, truth
from tests.modes import MODES, SHAPE_ERRORS, native_ops, vectorized, xla_on_a_cpu

T, F = True, False
X = np.arange(12.0).reshape(2, 3, 2)
MASK = np.array([[T, F, T], [F, T, F]])
ROWS = -np.arange(1.0, 7).reshape(3, 2)


def assigned(tensor, mask, values):
    result = tensor.copy()
    result[truth(mask)] = values
    return result


@pytest.mark.parametrize("name", ["eager", "portable_eager"])
@hypothesis.settings(max_examples=40)
@hypothesis.given(data=st.data(), seed=arrays.seeds)
def test_it_assigns_as_numpy_does(name, data, seed):
    rng = np.random.default_rng(seed)
    dtype = data.draw(st.sampled_from([*arrays.ONE_PER_WIDTH, tf.bool, tf.string]))
    masked, row = (data.draw(st.lists(st.integers(0, 4), min_size=n, max_size=2)) for n in (1, 0))
    mask = random_mask(rng, masked, data.draw(st.sampled_from([0.5, 0, 1])))
    shape = [data.draw(st.sampled_from([side, side, 1])) for side in (truth(mask).sum(), *row)]
    shape = shape[data.draw(st.sampled_from([0, 0, 1, len(shape)])) :]
    tensor, values = random_bits(rng, masked + row, dtype), random_bits(rng, shape, dtype)
    result = MODES[name](tw.boolean_update, tensor, mask, values)
    assert_same_bits(result, assigned(tensor, mask, values))


def test_every_form_of_values(mode):
    forms = [ROWS, ROWS[:, :1], ROWS[:1], ROWS[0], np.float64(7)]

    def update(x, mask, nowhere, *forms):
        results = [tw.boolean_update(x, mask, values) for values in forms]
        return *results, tw.boolean_update(x, nowhere, forms[2])

    *results, untouched = mode(update, X, MASK, np.zeros_like(MASK), *forms)
    for result, values in zip(results, forms, strict=True):
        assert_same_bits(result, assigned(X, MASK, values))
    assert_same_bits(untouched, X)


def test_a_filter_comes_back_after_work_and_what_was_cut_off_stays(mode):
    def double(x, mask):
        results = []
        for options in {"size": 5}, {"size": 1}, {"size": 1, "batch_dims": 1}:
            values, count = tw.boolean_mask(x, mask, **options)
            results.append(tw.boolean_update(x, mask, tw.Padded(values * 2 + 1, count)))
        return results

    reached = MASK, np.array([[T, F, F], [F, F, F]]), np.array([[T, F, F], [F, T, F]])
    for result, mask in zip(mode(double, X, MASK), reached, strict=True):
        assert_same_bits(result, assigned(X, mask, X[mask] * 2 + 1))


def test_both_inputs_have_gradients(mode):
    def gradients(x, mask, rows, row):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch([x, rows, row])
            forms = rows, row, tw.Padded(rows, 2)
            losses = [tw.boolean_update(x, mask, each) * X for each in forms]
        sources = [x, rows], [row], [rows]
        return [tape.gradient(*pair) for pair in zip(losses, sources, strict=True)]

    (d_x, d_rows), (d_row,), (d_padded,) = mode(gradients, X, MASK, ROWS, ROWS[:1])
    np.testing.assert_array_equal(d_x, assigned(X, MASK, 0), strict=True)
    np.testing.assert_array_equal(d_rows, X[MASK], strict=True)
    np.testing.assert_array_equal(d_row, X[MASK].sum(0, keepdims=True), strict=True)
    np.testing.assert_array_equal(d_padded, X[MASK] * [[1], [1], [0]], strict=True)


@pytest.mark.parametrize("name", ["eager", "unknown_dims", "xla", "portable_unknown_dims"])
def test_forward_mode_and_second_order(name):
    def derivatives(x, rows):
        with tf.autodiff.ForwardAccumulator([x, rows], [x, 2 * rows]) as forward:
            result = tw.boolean_update(x, MASK, rows)
        with tf.GradientTape() as outer:
            outer.watch(rows)
            with tf.GradientTape() as inner:
                inner.watch(rows)
                updated = tw.boolean_update(x, MASK, rows)
                cubes = updated * updated * updated
            first = inner.gradient(cubes, rows)
        return forward.jvp(result), outer.gradient(first, rows)

    tangent, second = MODES[name](derivatives, X, ROWS)
    np.testing.assert_array_equal(tangent, assigned(X, MASK, 2 * ROWS))
    np.testing.assert_array_equal(second, 6 * ROWS)


@pytest.mark.cpu
def test_xla_takes_rows_whose_number_depends_on_the_data(form):
    @tf.function(jit_compile=True)
    def square(x, mask):
        with tf.GradientTape() as tape:
            tape.watch(x)
            result = tw.boolean_update(x, mask, tf.square(tw.boolean_mask(x, mask)))
        return result, tape.gradient(result, x)

    for mask in MASK, X[..., 0] == 4, X[..., 0] < 0, X[..., 0] >= 0:
        result, gradient = square(tf.constant(X), tf.constant(mask))
        np.testing.assert_array_equal(result, assigned(X, mask, X[mask] ** 2))
        np.testing.assert_array_equal(gradient, assigned(np.ones_like(X), mask, 2 * X[mask]))


def test_lists_numbers_and_variables(form):
    variable = tf.Variable([1.0, 2.0, 3.0])
    assert tw.boolean_update(variable, [0, 2, 1], [7, 8]).numpy().tolist() == [1, 7, 8]
    assert tw.boolean_update([0.5, 0, 0, 0], [0, 1, 1, 1], variable).numpy()[1] == 1
    assert tw.boolean_update(["a", "b"], [F, T], "c").numpy().tolist() == [b"a", b"c"]
    assert tw.boolean_update([1, 2], [F, F], []).numpy().tolist() == [1, 2]
    assert variable.numpy().tolist() == [1, 2, 3]


@pytest.mark.parametrize("name", xla_on_a_cpu(MODES))
def test_a_wrong_number_of_rows_is_an_error_with_both_figures(name):
    with pytest.raises(SHAPE_ERRORS, match=r"(?s)2 rows.* 3 true|true entry.*2\W+3"):
        MODES[name](tw.boolean_update, X, MASK, ROWS[:2])


@pytest.mark.parametrize(
    "name", ["eager", "unknown_dims", "unknown_rank", "xla_unknown_dims", "portable_unknown_dims"]
)
@pytest.mark.parametrize(
    ("tensor", "mask", "values"),
    [
        ([2, 2], [1], []),
        ([1, 2], [2], []),
        ([2], [2, 2], []),
        ([2], [], []),
        ([2, 1], [2], [2, 3]),
        ([2, 1], [2], [3]),
        ([2], [2], [2, 1]),
    ],
    ids=str,
)
def test_neither_the_mask_nor_the_tensor_broadcasts(name, tensor, mask, values):
    with pytest.raises(SHAPE_ERRORS, match=None if "xla" in name else "boolean_update: "):
        MODES[name](tw.boolean_update, np.ones(tensor), np.ones(mask, bool), np.ones(values))


@pytest.mark.parametrize(
    ("values", "error", "message"),
    [
        (0.5, TypeError, "values is the float value 0.5"),
        (tf.ones(2), TypeError, "values has dtype float32"),
        (None, TypeError, "values is None"),
        ([1, 2, 3], SHAPE_ERRORS, "boolean_update: values has 3 rows, but the mask has 2"),
        (tw.Padded(1, 1), SHAPE_ERRORS, "A Padded needs"),
        (tw.Padded([1], 1.0), TypeError, "count has dtype"),
    ],
)
def test_bad_values_are_named(values, error, message):
    with pytest.raises(error, match=message):
        tw.boolean_update([1, 2], [T, T], values)


@pytest.mark.cpu
@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize("rows", [1, 3])
def test_a_number_of_rows_that_only_the_run_knows(jit, rows):
    @tf.function(input_signature=[tf.TensorSpec([None, 2], tf.float64)], jit_compile=jit)
    def update(values):
        with tf.GradientTape() as tape:
            tape.watch(values)
            result = tw.boolean_update(X, MASK, values)
        return result, tape.gradient(result, values, tf.constant(X))

    assert "TfWhere>BooleanUpdate" in native_ops(update.get_concrete_function().graph)
    result, gradient = update(ROWS[:rows])
    assert_same_bits(result, assigned(X, MASK, ROWS[:rows]))
    assert_same_bits(gradient, X[MASK] if rows == 3 else X[MASK].sum(0, keepdims=True))


def test_each_iteration_needs_its_own_number_of_rows():
    masks = tf.constant([[T, T, T], [T, F, F]])  # Two rows each would be right in total.
    with pytest.raises(SHAPE_ERRORS, match="2 rows"):
        vectorized(lambda mask: tw.boolean_update([0, 0, 0], mask, [1, 2]), masks)
