"""Bad arguments get an error that names them, and the layout."""

import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests.attention.reference import Case
from tests.modes import MODES, SHAPE_ERRORS, allowing_tf32, raising_modes, unbatched_modes

X = np.ones((2, 5, 4, 3), np.float32)
LAYOUT = r"\[batch, T, heads, depth\].*\[batch, heads, T, depth\]"


@pytest.mark.parametrize("trace", [lambda f: f, tf.function], ids=["eager", "function"])
@pytest.mark.parametrize(
    ("key", "value", "problem"),
    [
        ((2, 5, 3), (2, 5, 3), "four dimensions"),
        ((1, 5, 4, 3), (1, 5, 4, 3), "batch sizes differ"),
        ((2, 5, 4, 2), (2, 5, 4, 2), "differ in depth"),
        ((2, 5, 4, 3), (2, 6, 4, 3), "differ in length"),
        ((2, 5, 4, 3), (2, 5, 2, 3), "differ in heads"),
        ((2, 5, 7, 3), (2, 5, 7, 3), "do not divide"),
    ],
)
def test_inputs_that_do_not_fit(form, trace, key, value, problem):
    with pytest.raises(SHAPE_ERRORS, match=f"{problem}.*{LAYOUT}"):
        trace(lambda q: tw.dot_product_attention(q, tf.ones(key), tf.ones(value)))(tf.constant(X))


@unbatched_modes
@pytest.mark.parametrize(
    "shapes",
    [
        [(2, 6, 4, 3), (2, 5, 4, 3), (1,)],
        [(2, 5, 3, 3), (2, 5, 3, 3), (1,)],
        [X.shape, X.shape, (4,)],
    ],
    ids=["lengths", "heads", "mask"],
)
def test_shapes_that_show_only_at_run_time(mode, shapes):
    with pytest.raises(SHAPE_ERRORS):
        mode(
            lambda k, v, m: tw.dot_product_attention(X, k, v, mask=m),
            *(np.ones(s, np.float32) for s in shapes),
        )


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        (
            {"mask": np.ones((2, 5))},
            SHAPE_ERRORS,
            rf"mask has shape \[2, 5\].*mask\[:, None, None\].*{LAYOUT}",
        ),
        ({"mask": np.ones((1, 2, 4, 5, 5))}, SHAPE_ERRORS, "does not broadcast"),
        ({"bias": np.ones(4)}, SHAPE_ERRORS, "bias has shape"),
        ({"bias": tf.ones(5, tf.float64)}, TypeError, "bias has dtype float64"),
        ({"bias": np.ones(5, bool)}, TypeError, "bias has dtype bool.*mask="),
        ({"bias": [True] * 5}, TypeError, "bias has dtype bool.*mask="),
        ({"bias": tf.ones(5, tf.bool)}, TypeError, "bias has dtype bool.*mask="),
        ({"bias": np.array([1, 1, 0, 0, 0])}, TypeError, "integers of 0 and 1.*mask="),
        ({"mask": [0, 0, 0, 0, -1e9]}, SHAPE_ERRORS, "as bias="),
        ({"mask": (None, np.array([0, 0, 0, 0, -10_000]))}, SHAPE_ERRORS, "as bias="),
        ({"segment_ids": np.ones((2, 4), int)}, SHAPE_ERRORS, "segment_ids has shape"),
        ({"segment_ids": np.ones((3, 5), int)}, SHAPE_ERRORS, "segment_ids has shape"),
        ({"segment_ids": np.ones((2, 5))}, TypeError, "segment_ids has dtype float64"),
        ({"local_window_size": -1}, ValueError, "local_window_size is -1"),
        ({"local_window_size": (1, 2**63)}, ValueError, "local_window_size is 92"),
        ({"local_window_size": (1, 2, 3)}, ValueError, "Pass an int, or"),
        ({"query_offset": 1.5}, TypeError, "query_offset has dtype float"),
        ({"query_offset": 2**63}, ValueError, "query_offset must be.*holds 92"),
        ({"query_offset": [0, -(2**63) - 1]}, ValueError, "query_offset must be.*holds -92"),
        ({"query_offset": np.uint64(2**64 - 1)}, ValueError, "query_offset must be.*holds 18"),
        ({"query_offset": tf.constant([0, 2**63], tf.uint64)}, ValueError, "query_offset must be"),
        ({"dropout_rate": 0.5, "seed": 2**64}, ValueError, "seed is 18"),
        ({"query_offset": [1, 2, 3]}, SHAPE_ERRORS, "query_offset has shape.*one for each"),
        ({"query_offset": [[1], [2]]}, SHAPE_ERRORS, "query_offset has shape"),
        ({"soft_cap": 0}, ValueError, "soft_cap is 0"),
        ({"soft_cap": np.inf}, ValueError, "soft_cap is inf"),
        ({"soft_cap": "a"}, TypeError, "soft_cap"),
        ({"dropout_rate": 1}, ValueError, "dropout_rate is 1"),
        ({"dropout_rate": np.nan}, ValueError, "dropout_rate is nan"),
        ({"dropout_rate": "a"}, TypeError, "dropout_rate"),
        ({"dropout_rate": 0.5, "seed": [1, 2, 3]}, ValueError, "Pass one integer, or two"),
        ({"scale": [1.0, 2.0]}, ValueError, "scale has shape"),
    ],
)
def test_other_bad_arguments(form, options, error, message):
    with pytest.raises(error, match=message):
        tw.dot_product_attention(X, X, X, **options)


@raising_modes
@pytest.mark.parametrize("hidden", [np.float32(-1e9), np.float16(-np.inf), np.int32(-10_000)])
def test_an_additive_mask_is_refused(mode, hidden):
    mask = np.array([0, 0, 0, hidden, hidden], hidden.dtype)
    with pytest.raises(SHAPE_ERRORS, match="as bias="):
        mode(lambda x, mask: tw.dot_product_attention(x, x, x, mask=mask), X, mask)


@raising_modes
@pytest.mark.parametrize(
    ("batch", "shape", "spellings"),
    [
        (4, (4, 5, 5), r"mask\[:, None\].*mask\[None\]"),
        (5, (5, 5), r"mask\[:, None, None\].*mask\[None, None\]"),
    ],
    ids=["heads", "queries"],
)
def test_a_mask_that_may_be_meant_for_the_batch_is_refused(mode, batch, shape, spellings):
    def attend(x, mask):
        return tw.dot_product_attention(x, x, x, mask=mask)

    padding = np.broadcast_to(np.arange(5) < 3, shape)
    with pytest.raises(SHAPE_ERRORS, match=spellings):
        mode(attend, X[[0] * batch], padding)
    np.testing.assert_allclose(mode(attend, X, padding), X, allowing_tf32(1e-6))


@unbatched_modes
def test_a_causal_mask_of_rank_2_is_never_in_doubt(mode):
    x = np.random.default_rng(0).normal(size=(5, 5, 1, 2))
    found = mode(lambda x, mask: tw.dot_product_attention(x, x, x, mask=mask), x, np.tri(5) > 0)
    np.testing.assert_allclose(found, tw.dot_product_attention(x, x, x, is_causal=True))


@raising_modes
@pytest.mark.parametrize(("batch", "shape"), [(4, (4, 5, 5)), (4, (4, 1, 5)), (5, (5, 5))])
def test_a_bias_that_may_be_meant_for_the_batch_is_refused(mode, batch, shape):
    def attend(x, bias):
        return tw.dot_product_attention(x, x, x, bias)

    padding = np.broadcast_to(np.float32([0, 0, 0, -np.inf, -np.inf]), shape)
    with pytest.raises(SHAPE_ERRORS, match=r"bias may be .*bias\[:, None"):
        mode(attend, X[[0] * batch], padding)
    np.testing.assert_allclose(mode(attend, X, padding), X, allowing_tf32(1e-6))


@pytest.mark.parametrize("name", ["eager", "unknown_rank", "portable_xla_unknown_dims"])
def test_a_bias_by_distance_of_rank_2_is_never_in_doubt(name):
    x = np.random.default_rng(0).normal(size=(5, 5, 1, 2))
    distances = np.arange(5.0) - np.arange(5)[:, None]
    bias = np.where(distances > 0, -np.inf, distances)
    found = MODES[name](lambda x, bias: tw.dot_product_attention(x, x, x, bias), x, bias)
    np.testing.assert_allclose(found, Case(x, x, x, x, bias).expected()[0])


def test_bad_dtypes():
    with pytest.raises(TypeError, match="query has dtype int32"):
        tw.dot_product_attention(*[X.astype(np.int32)] * 3)
    with pytest.raises(TypeError, match="value has dtype float16"):
        tw.dot_product_attention(tf.constant(X), X, tf.cast(X, tf.float16))


@pytest.mark.cpu
def test_the_raw_op_checks_what_python_would():
    op = tf.load_op_library(tw.build_info()["library"]).tf_where_masked_attention
    x, seeds = tf.constant(X), [[0, 0]] * 3
    with pytest.raises(SHAPE_ERRORS, match=f"dimension 3 of input 5.*{LAYOUT}"):
        op(x, x, x, 1.0, seeds, [], [tf.ones([1, 1, 1, 4], tf.bool)], [])
    with pytest.raises(SHAPE_ERRORS, match="number of seeds"):
        op(x, x, x, 1.0, seeds, [], [], [], dropout_rate=0.5)
    with pytest.raises(SHAPE_ERRORS, match="one bias or none"):
        op(x, x, x, 1.0, seeds, [x, x], [], [])
