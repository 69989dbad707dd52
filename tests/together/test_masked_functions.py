"""The other families together with the lazy branches, and on masked results."""

import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests.modes import MODES, allowing_rounding, modes_with_xla_on_a_cpu, unsized_modes, vectorized

X = np.random.default_rng(0).normal(size=(5, 3))
KEEP = np.array([1, 0, 1, 1, 0], bool)


def attend(x):
    return tw.dot_product_attention(x, x, x, is_causal=True)


def route(rows):
    return tw.routed_dense(rows[:, None], X[:, :, None], tf.cast(rows > 0, tf.int32))[:, :, 0]


ROW_BY_ROW = {
    "select": lambda rows: tw.select([rows > 1, rows > 0], [-rows, rows * rows], 3),
    "softmax": lambda rows: tw.softmax(rows, where=rows > 0),
    "variance": lambda rows: rows * tw.reduce_variance(rows, 1, True, where=rows < 1),
    "attention": lambda rows: attend(rows[:, :, None, None])[:, :, 0, 0],
    "dense": lambda rows: tw.dense(rows, X[:3], X[3], activation="gelu"),
    "cross-entropy": lambda rows: tw.linear_cross_entropy(rows, X[:3], tf.argmin(rows, 1)),
    "masked dense": lambda rows: tw.dense(rows, X[:3], where=rows[:, 0] > 0),
}
ACROSS_ROWS = {
    "softmax": lambda rows: tw.softmax(rows, 0, where=rows > -1),
    "mean": lambda rows: rows - tw.reduce_mean(rows, 0, where=rows < 1),
    "attention": lambda rows: attend(rows[None, :, None])[0, :, 0],
    "dense": lambda rows: tw.dense(tw.dense(rows, rows, transpose_kernel=True), rows),
}


def with_gradient(function):
    def run(x, keep):
        with tf.GradientTape() as tape:
            tape.watch(x)
            result = function(x, keep)
            loss = tf.sin(result)
        return result, tf.convert_to_tensor(tape.gradient(loss, x))

    return run


def check(mode, fn):
    def plainly(x, _):
        places = np.flatnonzero(KEEP)
        rows = fn(tf.gather(x, places))
        return tf.scatter_nd(places[:, None], rows, [len(KEEP), *rows.shape[1:]])

    found = allowing_rounding(mode)(
        with_gradient(
            lambda x, keep: tw.masked_map(fn, tf.ensure_shape(x, [None, 3]), keep, chunk_size=2)
        ),
        X,
        KEEP,
    )
    for got, want in zip(found, with_gradient(plainly)(tf.constant(X), KEEP), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-12, strict=True)


@pytest.mark.parametrize("fn", ROW_BY_ROW.values(), ids=ROW_BY_ROW)
def test_in_a_lazy_branch_row_by_row(mode, fn):
    check(mode, fn)


@modes_with_xla_on_a_cpu(["eager", "unknown_dims", "xla", "portable_xla"])
def test_routes_in_a_lazy_branch(mode):
    check(mode, route)


@pytest.mark.cpu
def test_such_a_branch_is_batched_only_on_the_kernel_since_the_stock_form_sorts():
    check(MODES["vectorized"], route)
    with pytest.raises(ValueError, match="rows"):
        check(MODES["portable_vectorized"], route)


@unsized_modes
@pytest.mark.parametrize("fn", ACROSS_ROWS.values(), ids=ACROSS_ROWS)
def test_across_rows_it_gets_exactly_the_selected_ones(mode, fn):
    check(mode, fn)


@pytest.mark.parametrize("fn", ACROSS_ROWS.values(), ids=ACROSS_ROWS)
def test_across_rows_it_cannot_be_batched(form, fn):
    with pytest.raises(ValueError, match="rows"):
        vectorized(lambda x: tw.masked_map(fn, x, KEEP), tf.constant(X[None]))


def test_the_count_of_a_padded_result_is_a_mask(mode):
    def run(x, keep):
        values, count = tw.boolean_mask(x, keep, size=4, fill_value=np.nan)
        return tw.reduce_mean(values, 0, where=(tf.range(4, dtype=tf.int64) < count)[:, None])

    np.testing.assert_allclose(mode(run, X, KEEP), X[KEEP].mean(0), strict=True)
