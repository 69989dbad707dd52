"""The stock forms, on a device whose maximum and minimum start from a finite number, as a GPU's."""

import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests.reductions import reference

INF, LOWEST = np.inf, np.finfo(np.float32).min
X = np.float32(
    [
        [-INF, 5, -INF, -INF],
        [INF, 5, INF, INF],
        [-INF, 5, LOWEST, -INF],
        [INF, 5, -LOWEST, INF],
        [-INF, 5, np.nan, 1],
        [1, np.nan, 2, -INF],
    ]
)
MASK = np.array([True, False, True, True])


@pytest.fixture(autouse=True)
def _device(monkeypatch):
    def imitate(name, clip, limit):
        exact = getattr(tf, name)

        def reduce(x, axis=None, keepdims=False):
            @tf.custom_gradient
            def clipped(x):
                best = clip(exact(x, axis, True), getattr(x.dtype, limit))
                ties = tf.cast(x == best, x.dtype)
                return best, lambda grad: ties / tf.reduce_sum(ties, axis, True) * grad

            if not tf.as_dtype(x.dtype).is_floating:
                return exact(x, axis, keepdims)
            return clipped(x) if keepdims else tf.squeeze(clipped(x), axis)

        monkeypatch.setattr(tf, name, reduce)

    imitate("reduce_max", tf.maximum, "min")
    imitate("reduce_min", tf.minimum, "max")
    with tw.portable():
        yield


@pytest.mark.parametrize("mask", [MASK, np.ones(4, bool)], ids=["some", "all"])
@pytest.mark.parametrize(
    "name",
    ["reduce_max", "reduce_min", "argmax", "argmin", "softmax", "log_softmax", "reduce_logsumexp"],
)
def test_selected_infinities_and_nans(name, mask):
    x = np.where(MASK, X, X[:, :1]) if mask.all() else X
    wanted = reference.expected(name, x, mask, 1)[0]
    if name == "reduce_logsumexp":
        wanted[[1, 3]] = INF
    np.testing.assert_allclose(getattr(tw, name)(x, 1, where=mask), wanted, 1e-6)


@pytest.mark.parametrize(("function", "sign"), [(tw.reduce_max, 1), (tw.reduce_min, -1)])
def test_the_selected_ties_share_the_gradient(function, sign):
    x = tf.Variable(sign * X[[0, 2]])
    with tf.GradientTape() as tape:
        result = function(x, 1, where=MASK)
    assert result.numpy().tolist() == [sign * -INF, sign * LOWEST]
    np.testing.assert_allclose(tape.gradient(result, x), [MASK / 3, [0, 0, 1, 0]], 1e-6)


def test_a_slice_of_minus_infinity_gets_the_fill_and_no_gradient():
    x = tf.Variable(X[:1])
    with tf.GradientTape() as tape:
        result = tw.reduce_logsumexp(x, 1, where=MASK, fill_value=7)
    assert result.numpy().tolist() == [7]
    assert tape.gradient(result, x).numpy().tolist() == [[0] * 4]


def test_a_query_that_sees_only_a_bias_of_minus_infinity_gives_zeros():
    x = tf.ones([1, 2, 1, 1])
    result = tw.dot_product_attention(x, x, x, [[-INF, -INF], [-INF, 0]])
    assert result.numpy().ravel().tolist() == [0, 1]
