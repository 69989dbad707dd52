"""Numbers are true as they are in NumPy, in every mode."""

import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests import arrays


def test_numbers_are_true_as_in_numpy(mode):
    conditions = [np.array([0, 2, 1, 128]).astype(d.as_numpy_dtype) for d in arrays.INTEGER]
    for dtype in arrays.REAL:
        denormal = np.array([1], f"u{dtype.size}").view(dtype.as_numpy_dtype)
        conditions.append(np.append(np.array([0, -0.0, np.nan, -1], denormal.dtype), denormal))
    conditions.append(np.array([0, complex(-0.0, -0.0), 1e-44j, 1e-44, np.nan], np.complex64))
    conditions.append(np.array([0, complex(-0.0, -0.0), 5e-324j, 5e-324, np.nan]))
    conditions += [np.array([0, -0.0, 2**-9, np.nan], d.as_numpy_dtype) for d in arrays.FLOAT8]
    results = mode(lambda *cs: [tw.where_v2(c, 1, 0) for c in cs], *conditions)
    for result, condition in zip(results, conditions, strict=True):
        assert result.tolist() == [int(complex(each) != 0) for each in condition]


def test_a_denormal_stays_true_when_its_test_fuses_with_another_op(mode):
    def truths(first, *conditions):
        # Not our select, which may move integers: the compiler must see a float.
        return [tw.where_v2(tf.where(first, each, -each), 1, 0) for each in conditions]

    bits = [0, 1, 2, 0] * 16
    conditions = [np.array(bits, f"u{d.size}").view(d.as_numpy_dtype) for d in arrays.REAL]
    for result in mode(truths, np.ones(64, bool), *conditions):
        assert result.tolist() == [0, 1, 1, 0] * 16


@pytest.mark.parametrize("trace", [lambda f: f, tf.function], ids=["eager", "function"])
@pytest.mark.parametrize(
    "call",
    [
        lambda mask: tw.boolean_mask(tf.ragged.constant([[1], [2, 3]]), mask),
        lambda mask: tw.where_v2(mask, 1, 0),
        lambda mask: tw.reduce_sum(tf.ones([2, 2]), where=[mask]),
        lambda mask: tw.dot_product_attention(*[tf.ones([1, 2, 1, 1])] * 3, mask=mask),
        lambda mask: tw.where_v2(True, [mask[0], [True, True]], False),
    ],
)
def test_an_uneven_list_of_tensors_is_an_error(trace, call):
    with pytest.raises(
        ValueError, match=r"list of tensors of the shapes \(1,\) and \(2,\).*ragged"
    ):
        trace(lambda: call([tf.constant([True]), tf.constant([True, False])]))()
