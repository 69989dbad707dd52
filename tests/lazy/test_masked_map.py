"""masked_map computes the selected rows, and no others."""

import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests.modes import MODES, SHAPE_ERRORS, xla_on_a_cpu

ROWS = np.random.default_rng(0).uniform(1, 2, (11, 3))
MASKS = {"some": np.arange(11) % 3 != 0, "none": np.zeros(11, bool), "all": np.ones(11, bool)}
WEIGHTS = np.arange(6.0).reshape(3, 2)


def poisoned(mask):
    """Rows outside the domain of log wherever they are not selected."""
    return np.where(mask[:, None], ROWS, 0)


@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
def test_values_and_gradients_match_closed_forms(mode, mask):
    def run(x, mask, weights):
        with tf.GradientTape() as tape:
            tape.watch([x, weights])
            result = tw.masked_map(
                lambda r: tf.math.log(r) @ weights, x, mask, chunk_size=4, fill_value=-1
            )
        return result, *map(tf.convert_to_tensor, tape.gradient(result, [x, weights]))

    result, dx, dw = mode(run, poisoned(mask), mask, WEIGHTS)
    np.testing.assert_allclose(result, np.where(mask[:, None], np.log(ROWS) @ WEIGHTS, -1))
    np.testing.assert_allclose(dx, mask[:, None] * WEIGHTS.sum(1) / ROWS)
    np.testing.assert_allclose(dw, np.log(ROWS)[mask].sum(0)[:, None].repeat(2, 1))


def test_structures_fill_values_and_a_mask_of_two_dimensions(mode):
    def run(x, ids, mask):
        def fn(rows):
            return {"sum": tf.reduce_sum(rows["x"], 1), "ids": [rows["ids"] * 2]}

        return tw.masked_map(fn, {"x": x, "ids": ids}, mask, fill_value={"sum": 0.5, "ids": [-1]})

    x, ids = np.arange(12.0).reshape(2, 2, 3), np.arange(4).reshape(2, 2)
    result = mode(run, x, ids, ids % 3 == 0)
    assert result["sum"].tolist() == [[3, 0.5], [0.5, 30]]
    assert result["ids"][0].tolist() == [[0, -1], [-1, 6]]


@pytest.mark.parametrize("chunk_size", [None, 1, 5, 11, 100])
def test_xla_runs_only_the_chunks_that_hold_a_selected_row(chunk_size):
    rows_seen = tf.Variable(0, dtype=tf.int64)  # An int32 would stay on the host of a GPU.

    def fn(rows):
        rows_seen.assign_add(tf.shape(rows, tf.int64)[0])
        return -rows

    run = tf.function(lambda x, m: tw.masked_map(fn, x, m, chunk_size=chunk_size), jit_compile=True)
    mask = np.arange(11) % 2 == 0
    np.testing.assert_array_equal(run(ROWS, mask), np.where(mask[:, None], -ROWS, 0))
    assert rows_seen == {None: 11, 1: 6, 5: 10, 11: 11, 100: 11}[chunk_size]


@pytest.mark.parametrize("name", ["eager", "function", "xla", "portable_xla"])
def test_it_nests_and_has_gradients_for_captured_variables(name):
    scale = tf.Variable(2.0, dtype=tf.float64)
    outer, inner = MASKS["some"], np.array([True, False, True])

    def run(x):
        def by_column(rows):
            logs = tw.masked_map(
                lambda c: scale * tf.math.log(c), tf.transpose(rows), inner, chunk_size=1
            )
            return tf.transpose(logs)

        with tf.GradientTape() as tape:
            result = tw.masked_map(by_column, x, outer, chunk_size=3)
        return result, tape.gradient(result, scale)

    logs = np.log(ROWS) * outer[:, None] * inner
    result, gradient = MODES[name](run, poisoned(outer) * inner)
    np.testing.assert_allclose(result, 2 * logs)
    np.testing.assert_allclose(gradient, logs.sum())


def test_padding_adds_no_nan_beside_an_infinite_gradient():
    @tf.function(jit_compile=True)
    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            result = tw.masked_map(tf.sqrt, x, x >= 0, chunk_size=3)
        return tf.convert_to_tensor(tape.gradient(result, x))

    assert gradient(tf.constant([0.0, -1.0, 4.0])).numpy().tolist() == [np.inf, 0, 0.25]


@pytest.mark.parametrize("name", ["eager", "function", "xla", "vectorized"])
def test_no_rows(name):
    result = MODES[name](
        lambda x, m: tw.masked_map(lambda r: r[:, :2], x, m), ROWS[:0], np.zeros(0, bool)
    )
    assert result.shape == (0, 2)


@pytest.mark.parametrize("name", xla_on_a_cpu(["eager", "function", "xla"]))
@pytest.mark.parametrize(
    ("fn", "length", "options", "message"),
    [
        (tf.reduce_sum, 11, {}, r"fn \(reduce_sum\) returned the shape"),
        (lambda r: r[1:], 11, {}, r"fn \(<lambda>\) returned the shape"),
        (tf.abs, 10, {}, "mask of shape .* does not match"),
        (tf.abs, 11, {"chunk_size": 0}, "chunk_size is 0"),
    ],
)
def test_bad_arguments_are_refused(name, fn, length, options, message):
    with pytest.raises(SHAPE_ERRORS, match=f"masked_map: .*{message}"):
        MODES[name](lambda x, m: tw.masked_map(fn, x, m, **options), ROWS, np.ones(length, bool))
