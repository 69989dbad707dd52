"""Lazy branches keep the rows of a ragged tensor."""

import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests.arrays import as_lists
from tests.modes import MODES, SHAPE_ERRORS

X = tf.ragged.constant([[4.0, 0.0, -1.0], [], [16.0]])


@pytest.mark.parametrize("name", [name for name in MODES if "rank" not in name])
def test_values_and_gradients_in_each_mode(name):
    def run(values, splits):
        with tf.GradientTape() as tape:
            tape.watch(values)
            x = tf.RaggedTensor.from_row_splits(values, splits, validate=False)
            roots = tw.apply_where(x > 0, x, tf.sqrt, fill_value=-2)
            pieces = tw.piecewise(x, [x > 0, x > 9], [tf.sqrt, tf.negative, 5])
            total = roots.values + pieces.values
        rows = [each.row_splits for each in (roots, pieces)]
        return roots.values, pieces.values, rows, tape.gradient(total, values)

    roots, pieces, rows, gradient = as_lists(MODES[name](run, X.values.numpy(), [0, 3, 3, 4]))
    assert (roots, pieces) == ([2, -2, -2, 4], [2, 5, 5, -16])
    assert rows == [[0, 3, 3, 4]] * 2
    np.testing.assert_allclose(gradient, [0.5, 0, 0, 0.125 - 1], 1e-6)


def test_dense_and_ragged_arguments_broadcast(form):
    column = [[2.0], [3.0], [4.0]]
    result = tw.apply_where(X > 0, (X, column, 1.0), lambda x, c, one: x / c + one, fill_value=X)
    assert result.to_list() == [[3, 0, -1], [], [5]]
    result = tw.apply_where([[0], [0], [1]], X, tf.sqrt, tf.negative)
    assert result.to_list() == [[-4, 0, 1], [], [4]]
    result = tw.apply_where(X > 0, X, tf.sqrt, fill_value=column)
    assert result.to_list() == [[2, 2, 2], [], [4]]
    assert tw.piecewise(X, [[[1], [0], [0]]], [tf.abs]).to_list() == [[4, 0, 1], [], [0]]


def test_a_ragged_dataset_is_mapped():
    dataset = tf.data.Dataset.from_tensor_slices(X).batch(3)
    (result,) = dataset.map(lambda x: tw.piecewise(x, x > 0, [tf.sqrt]))
    assert result.to_list() == [[2, 0, 0], [], [4]]


@pytest.mark.parametrize(
    "call",
    [lambda mask: tw.apply_where(mask, X, tf.abs), lambda mask: tw.piecewise(X, mask, [tf.abs])],
)
def test_rows_of_other_lengths_are_refused(call):
    with pytest.raises(SHAPE_ERRORS, match="broadcast"):
        call(tf.ragged.constant([[1, 1], [], [1, 1]]))
