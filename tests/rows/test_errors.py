"""What `dense` refuses, and that it names the argument."""

import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests.modes import SHAPE_ERRORS

GOOD = {"inputs": (2, 3, 5), "kernel": (5, 4), "bias": (4,), "where": (2, 3)}


@pytest.mark.parametrize(
    ("argument", "shape"),
    [
        ("inputs", ()),
        ("kernel", (4, 4)),
        ("kernel", (1, 4)),
        ("kernel", (5,)),
        ("kernel", (2, 5, 4)),
        ("bias", (1,)),
        ("bias", ()),
        ("bias", (1, 4)),
        ("where", (3,)),
        ("where", (2,)),
        ("where", (3, 3)),
        ("where", (2, 3, 5)),
        ("where", (2, 3, 1, 1)),
    ],
    ids=str,
)
def test_a_shape_that_does_not_fit(mode, argument, shape):
    given = [np.ones(each, np.float32) for each in (GOOD | {argument: shape}).values()]
    with pytest.raises(SHAPE_ERRORS, match=f"dense: {argument} |{argument}_must_"):
        mode(lambda *a: tw.dense(*a[:3], where=a[3]), *given)


def test_a_mask_does_not_add_rows(mode):
    with pytest.raises(SHAPE_ERRORS, match=r"dense: where |where_must_broadcast"):
        mode(lambda x, where: tw.dense(x, [[1.0]], where=where), np.ones((1, 1)), np.ones(3, bool))


def test_a_kernel_in_the_other_layout(form):
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"kernel .*as \[units, depth\]"):
        tw.dense(tf.ones([2, 5]), tf.ones([5, 4]), transpose_kernel=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"inputs": tf.ones([2, 2], tf.int32)}, "inputs has dtype int32. Pass floats"),
        ({"inputs": tf.ones([2, 2], tf.complex64)}, "inputs has dtype complex64"),
        ({"kernel": tf.ragged.constant([[1.0], []])}, "kernel is ragged"),
        ({"kernel": tf.ones([2, 2], tf.float64)}, "kernel has dtype float64.*tf.cast"),
        ({"bias": tf.ones([2], tf.float16)}, "bias has dtype float16.*tf.cast"),
        ({"where": ["a", "b"]}, "where has dtype string"),
        ({"activation": tf.nn.relu}, "activation is <function.*'relu'"),
    ],
)
def test_a_wrong_type(form, change, message):
    with pytest.raises(TypeError, match=f"dense: {message}"):
        tw.dense(**{"inputs": tf.ones([2, 2]), "kernel": tf.ones([2, 2])} | change)


@pytest.mark.parametrize("activation", ["", "softmax", "GELU"])
def test_an_unknown_activation(form, activation):
    with pytest.raises(ValueError, match=r"dense: activation is .*'gelu_approximate'"):
        tw.dense([[1.0]], [[1.0]], activation=activation)
