"""`select` against `np.select`."""

import hypothesis.strategies as st
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings

import tf_where as tw
from benchmarks.common.workloads import sum_to_shape
from tests import arrays
from tests.arrays import assert_same_bits, dtype_name, random_bits
from tests.gradients import check_finite_differences
from tests.modes import SHAPE_ERRORS, native_ops, vectorized

T, F = True, False


def first_of(conditions, choices, default):
    """`np.select` by moving values, which keeps every bit."""
    *operands, default = np.broadcast_arrays(*conditions, *choices, default)
    truths = [arrays.truth(np.ascontiguousarray(each)) for each in operands[: len(conditions)]]
    result = default.copy()
    for truth, choice in reversed(list(zip(truths, operands[len(conditions) :], strict=True))):
        result[truth.reshape(result.shape)] = choice[truth.reshape(result.shape)]
    return result


@pytest.mark.parametrize("dtype", [*arrays.ONE_PER_WIDTH, tf.bool, tf.string], ids=dtype_name)
@settings(max_examples=40)
@given(shapes=arrays.broadcast_shapes(4, 20_000), count=st.integers(1, 5), seed=arrays.seeds)
def test_any_broadcast_matches_numpy(dtype, shapes, count, seed):
    rng = np.random.default_rng(seed)
    shapes = [*shapes, np.broadcast_shapes(*shapes), ()]
    own = [shapes[i] for i in rng.integers(len(shapes), size=2 * count + 1)]
    conditions = [arrays.random_mask(rng, shape, 0.3) for shape in own[:count]]
    *choices, default = (random_bits(rng, shape, dtype) for shape in own[count:])
    result = tw.select(
        list(map(tf.constant, conditions)),
        [tf.constant(each, dtype) for each in choices],
        tf.constant(default, dtype),
    )
    actual = np.asarray(result.numpy(), default.dtype)
    assert_same_bits(actual, first_of(conditions, choices, default))


def test_a_result_that_is_larger_than_the_cache():
    rng = np.random.default_rng(0)
    x = rng.standard_normal(3_000_001, np.float32)
    conditions, choices = [x < -1, x < 0, x < 1], [x, -x, x * x]
    assert_same_bits(tw.select(conditions, choices, 7), np.select(conditions, choices, 7))


def test_values_and_gradients_in_every_mode(mode):
    rng = np.random.default_rng(0)
    conditions = [rng.random(shape) < 0.3 for shape in [(4, 5), (4, 1), (5,)]]
    values = [arrays.small_integers(rng, s, tf.float32) for s in [(5,), (2, 4, 5), (), (4, 1)]]
    grad = arrays.small_integers(rng, (2, 4, 5), tf.float32)

    def run(grad, *operands):
        conditions, values = operands[:3], operands[3:]
        with tf.GradientTape() as tape:
            tape.watch(values)
            result = tw.select(conditions, values[:-1], values[-1])
        return result, tape.gradient(result, values, grad)

    result, grads = mode(run, grad, *conditions, *values)
    assert_same_bits(result, np.select(conditions, values[:-1], values[-1]))
    winner = np.select(conditions, [0, 1, 2], 3)
    for index, (actual, value) in enumerate(zip(grads, values, strict=True)):
        np.testing.assert_array_equal(actual, sum_to_shape(grad * (winner == index), value.shape))


@pytest.mark.parametrize("watched", range(3))
def test_one_value_alone_has_its_gradient(watched):
    values = [tf.constant([1.0, 2.0, 3.0]) for _ in range(3)]
    with tf.GradientTape() as tape:
        tape.watch(values[watched])
        result = tw.select([[T, F, F], [T, T, F]], values[:2], values[2])
    assert tape.gradient(result, values[watched]).numpy().tolist() == np.eye(3)[watched].tolist()


def test_second_order_and_forward_mode():
    def cubed(x, y):
        return tw.select([[T, F, F], [T, T, F]], [x, y], x * y) ** 3

    def gradient(x, y):
        with tf.GradientTape() as tape:
            tape.watch(x)
            result = cubed(x, y)
        return tape.gradient(result, x)

    check_finite_differences(gradient, [(2, 3), (3,)], tf.float64, 1e-3)
    x, y = tf.constant([1.0, 2.0, 3.0]), tf.constant(2.0)
    with tf.autodiff.ForwardAccumulator(x, tf.ones(3)) as accumulator:
        result = cubed(x, y)
    assert accumulator.jvp(result).numpy().tolist() == [3, 0, 216]


def test_only_some_operands_are_batched():
    x = np.arange(12.0).reshape(4, 3)
    result = vectorized(lambda x: tw.select([[[T], [F]], x > 4], [-1, x], x[0]), tf.constant(x))
    expected = [np.select([np.array([[T], [F]]), row > 4], [-1, row], row[0]) for row in x]
    assert_same_bits(result, expected)


@pytest.mark.cpu
def test_it_is_one_op():
    function = tf.function(lambda x: tw.select([x < 0, x < 1, x < 2], [x, -x, 2 * x]))
    graph = function.get_concrete_function(tf.TensorSpec([None])).graph
    assert native_ops(graph) == {"TfWhere>SelectFirst"}


def test_operands_as_people_pass_them():
    assert_same_bits(tw.select([[T, F, F], [1, 1, 0]], [1, 2]), np.int32([1, 2, 0]))
    assert_same_bits(tw.select([[T, F]], [1], 0.5), np.float32([1, 0.5]))
    assert_same_bits(tw.select(np.eye(2), np.float64([3, 4])), np.float64([3, 4]))
    assert_same_bits(tw.select(tf.eye(2), tf.Variable([3, 4]), np.int8(1)), np.int32([3, 4]))
    assert_same_bits(tw.select(([T, F],), (tf.Variable(2.0, dtype="half"),)), np.float16([2, 0]))
    assert tw.select([[T, F]], ["a"], "b").numpy().tolist() == [b"a", b"b"]


def test_ragged_operands_keep_their_rows():
    x = tf.ragged.constant([[1, 5], [], [9]])
    assert tw.select([x < 2, x < 6], [-x, 7], x).to_list() == [[-1, 7], [], [9]]


def test_shapes_that_do_not_broadcast_are_refused(mode):
    with pytest.raises(SHAPE_ERRORS, match=r"(?i)broadcast|incompatible"):
        mode(lambda c, x: tw.select([c, c], [1, x]), np.ones(2, bool), np.ones(3))


def test_bad_lists_and_dtypes_are_refused():
    with pytest.raises(ValueError, match="condlist has 2 entries and choicelist has 1"):
        tw.select([T, F], [1])
    with pytest.raises(ValueError, match="condlist has 0 entries"):
        tw.select([], [])
    with pytest.raises(TypeError, match="condlist is True"):
        tw.select(T, [1])
    with pytest.raises(TypeError, match=r"choicelist\[0\] has dtype int32 and default has dtype"):
        tw.select([T], [tf.constant(1)], tf.constant(1.0))
    with pytest.raises(TypeError, match=r"condlist\[1\] has dtype string"):
        tw.select([T, "a"], [1, 2])


def test_inside_a_lazy_branch(mode):
    def branch(v):
        return tw.select([v > 8, v > 2], [v / 2, v * v], -v)

    x = np.array([0.0, 1, 3, 10, -1])
    assert mode(lambda x: tw.apply_where(x > 0, x, branch), x).tolist() == [0, -1, 9, 5, 0]
