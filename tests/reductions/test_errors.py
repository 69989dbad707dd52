"""Bad shapes, axes and dtypes get an error that names them."""

import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests.modes import SHAPE_ERRORS

X = np.ones((2, 3, 4), np.float32)


@pytest.mark.parametrize("function", [tw.reduce_mean, tw.softmax, tw.argmin])
@pytest.mark.parametrize("trace", [lambda f: f, tf.function], ids=["eager", "function"])
@pytest.mark.parametrize(
    ("shape", "axis", "message"),
    [
        ((2, 3), 1, r"where has shape \[2, ?3\].*\[2, ?3, ?4\].*pass mask\[\.\.\., None\]"),
        ((5,), 1, "lines up with the last dimensions"),
        ((1, 2, 3, 4), 1, "does not broadcast"),
        ((4,), 3, r"axis is \[3\], and the input has shape"),
        ((4,), -4, r"axis is \[-4\]"),
    ],
)
def test_a_mask_or_an_axis_that_does_not_fit(form, trace, function, shape, axis, message):
    with pytest.raises(SHAPE_ERRORS, match=f"{function.__name__}: .*{message}"):
        trace(lambda x: function(x, axis, where=np.ones(shape)))(tf.constant(X))


def test_a_mask_never_enlarges_the_input(mode):
    with pytest.raises(SHAPE_ERRORS):
        mode(lambda x, m: tw.reduce_sum(x, 1, where=m), np.ones((2, 1)), np.ones((2, 3), bool))


def test_an_axis_may_not_repeat(form):
    with pytest.raises(SHAPE_ERRORS, match="once"):
        tw.reduce_sum(X, [0, -3], where=True)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: tw.softmax(tf.range(3), where=1),
            TypeError,
            "logits has dtype int32. Pass floats",
        ),
        (lambda: tw.reduce_sum(["a"], where=1), TypeError, "input_tensor has dtype string"),
        (lambda: tw.reduce_max([1j], where=1), TypeError, "dtype complex128"),
        (lambda: tw.reduce_sum(X, where="a"), TypeError, "where has dtype string"),
        (lambda: tw.reduce_sum([[1]], where=tf.ragged.constant([[1]])), TypeError, "is ragged"),
        (lambda: tw.reduce_sum(X, 1.0, where=1), TypeError, "axis is 1.0"),
        (lambda: tw.softmax(X, [1], where=1), TypeError, r"axis is \[1\]"),
        (lambda: tw.reduce_sum(X, 2**63, where=1), ValueError, "axis is 9223372036854775808"),
        (lambda: tw.reduce_max([1], where=1, fill_value=0.5), TypeError, "fill_value"),
        (lambda: tw.reduce_max(X, 0, where=1, fill_value=X), SHAPE_ERRORS, "fill_value has shape"),
        (lambda: tw.argmax(X, 0, tf.uint16, where=1), TypeError, "output_type is uint16"),
        (lambda: tw.argmax(np.ones(40000), 0, tf.int16, where=1), SHAPE_ERRORS, "too small"),
    ],
)
def test_other_bad_arguments(form, call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_the_raw_ops_check_what_python_would():
    ops = tf.load_op_library(tw.build_info()["library"])
    with pytest.raises(SHAPE_ERRORS, match=r"grad has shape \[2,3,4\]. Pass one of shape \[3,4\]"):
        ops.tf_where_masked_reduce_grad(X, True, [0], X, "max")
    with pytest.raises(SHAPE_ERRORS, match="fill_value has shape"):
        ops.tf_where_masked_reduce(X, True, [0], tf.zeros([0]), "mean")
    with pytest.raises(SHAPE_ERRORS, match="Pass one axis"):
        ops.tf_where_masked_arg_reduce(X, True, [0, 1], "argmax")
