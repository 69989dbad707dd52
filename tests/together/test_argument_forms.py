"""Arguments in the forms that people hold them, and results in the forms they expect."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests.modes import SHAPE_ERRORS, modes_with_xla_on_a_cpu


@modes_with_xla_on_a_cpu()
@pytest.mark.parametrize(("axis", "expected"), [(1, [[1], [0]]), (-1, [[1], [0]]), (0, [[1, 0]])])
def test_an_axis_that_is_known_only_at_run_time(mode, axis, expected):
    if mode.batched:
        result = mode(lambda x: tw.boolean_mask(x, [1, 0], tf.constant(axis), size=1)[0], np.eye(2))
    else:
        result = mode(lambda x, a: tw.boolean_mask(x, [True, False], axis=a), np.eye(2), axis)
    assert result.tolist() == expected


@pytest.mark.parametrize("axis", [2, -3, 2**32, 2**32 + 1])
@pytest.mark.parametrize("call", [lambda x, a: tw.boolean_mask(x, [1, 0], a), tw.unique])
def test_a_bad_axis_at_run_time_is_an_error(form, call, axis):
    with pytest.raises(SHAPE_ERRORS):
        tf.function(call)(tf.eye(2), tf.constant(axis, tf.int64))


def test_unique_takes_an_axis_at_run_time(form):
    x = np.array([[3, 1, 3], [3, 1, 3]])
    for axis in 0, 1, -1:
        found = tf.function(tw.unique)(x, tf.constant(axis))
        np.testing.assert_array_equal(found.values, np.unique(x, axis=axis), strict=True)


def test_the_inverse_along_an_axis_is_a_vector_whatever_the_rank(form):
    traced = tf.function(lambda x: tw.unique(x, axis=0)).get_concrete_function(tf.TensorSpec(None))
    assert traced.structured_outputs.inverse_indices.shape.as_list() == [None]


def test_keras_variables_are_taken_as_tensors_are(form):
    fill, size = keras.Variable(-1), keras.Variable(2, dtype="int32", trainable=False)
    x = keras.Variable([0, 7], dtype="int32", trainable=False)
    assert tw.argwhere(x, size=size, fill_value=fill).values.numpy().tolist() == [[1], [-1]]
    assert tw.nonzero(x, size=2, fill_value=fill).values[0].numpy().tolist() == [1, -1]
    assert tw.boolean_mask(x, x, size=2, fill_value=fill).values.numpy().tolist() == [7, -1]
    assert tw.unique(x, size=3, fill_value=fill).values.numpy().tolist() == [0, 7, -1]
    assert tw.apply_where(x, x, tf.square, fill_value=fill).numpy().tolist() == [-1, 49]
    assert tw.masked_map(tf.square, x, x, fill_value=fill).numpy().tolist() == [-1, 49]


@pytest.mark.parametrize(
    "routes",
    [
        [1, 0],
        (1, 0),
        np.uint8([1, 0]),
        np.uint64([1, 0]),
        tf.constant([1, 0], tf.int16),
        "variable",
    ],
    ids=repr,
)
def test_routes_and_kernels_as_people_hold_them(form, routes):
    kernels = [[[1], [1]], [[10], [0]]]
    if isinstance(routes, str):
        routes, kernels = tf.Variable([1, 0]), keras.Variable(np.float32(kernels))
    assert tw.routed_dense([[1, 2], [3, 4]], kernels, routes).numpy().tolist() == [[10], [7]]
    assert tw.routed_dense(np.ones(2), kernels, 1, [[0], [5]]).numpy().tolist() == [15]
    assert tw.routed_dense(np.ones((0, 2)), kernels, []).shape == [0, 1]


def test_numpy_strings_of_any_length(form):
    words = np.array(["bé", "a", "bé"], np.dtypes.StringDType())
    encoded = [each.encode() for each in words]
    assert tw.unique(words).values.numpy().tolist() == sorted(set(encoded))
    assert tw.where_v2([1, 0, 0], words, "").numpy().tolist() == [encoded[0], b"", b""]
    assert tw.boolean_mask(words, [0, 1, 1]).numpy().tolist() == encoded[1:]


@pytest.mark.parametrize("size", [None, 2])
@pytest.mark.parametrize("trace", [lambda f: f, tf.function], ids=["eager", "function"])
def test_gradients_are_dense_in_both_forms(form, trace, size):
    def gradients(x):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            picked = tf.nest.flatten(tw.boolean_mask(x, [1, 0, 1], size=size))[0]
            results = picked, tw.unique(x, size=size).values, tw.boolean_unmask(x, [1, 1, 0, 1])
        return [tape.gradient(each, x) for each in results]

    assert all(isinstance(each, tf.Tensor) for each in trace(gradients)(tf.range(3.0)))
