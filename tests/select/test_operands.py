"""The dtype rules, and the kinds of argument that tf.where takes."""

import enum

import keras
import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests.arrays import assert_same_bits
from tests.modes import to_numpy

C = [True, False]


class Level(enum.IntEnum):
    HIGH = 7


@pytest.fixture(params=["eager", "function"])
def select(request):
    if request.param == "eager":
        return lambda x, y, c=C: tw.where_v2(c, x, y)
    return lambda x, y, c=C: tf.function(lambda: tw.where_v2(c, x, y), autograph=False)()


def tensor(dtype):
    return tf.constant(np.ones(2, np.uint8).astype(dtype.as_numpy_dtype))


@pytest.mark.parametrize(
    ("a", "b", "dtype", "a_value", "b_value"),
    [
        (tensor(tf.float64), 0.1, np.float64, 1, 0.1),
        (tensor(tf.float16), -1e9, np.float16, 1, -np.inf),
        (tensor(tf.bfloat16), 2**70, ml_dtypes.bfloat16, 1, 2.0**70),
        (tensor(tf.float32), np.float64(0.5), np.float32, 1, 0.5),
        (tensor(tf.float32), np.int64([3, 3]), np.float32, 1, 3),
        (tensor(tf.float32), True, np.float32, 1, 1),
        (tensor(tf.complex64), 2, np.complex64, 1, 2),
        (tensor(tf.int8), [-128, -128], np.int8, 1, -128),
        (tensor(tf.int8), np.int64([127, 127]), np.int8, 1, 127),
        (tensor(tf.uint64), 2**64 - 1, np.uint64, 1, 2**64 - 1),
        (tensor(tf.int64), 2**62 + 1, np.int64, 1, 2**62 + 1),
        (tensor(tf.int16), Level.HIGH, np.int16, 1, 7),
        (tensor(tf.bool), 0, bool, 1, 0),
        (tensor(tf.qint8), -3, tf.qint8.as_numpy_dtype, (1,), (-3,)),
        (tf.constant("a"), b"b\0", object, b"a", b"b\0"),
        (tf.constant("a"), ["é\0", "é\0"], object, b"a", "é\0".encode()),
        (np.float16([2, 2]), 0.5, np.float16, 2, 0.5),
        (np.uint8([2, 2]), 255, np.uint8, 2, 255),
        (np.int8([2, 2]), np.float16([3, 3]), np.float16, 2, 3),
        (np.uint8([200, 200]), np.int8(-3), np.int16, 200, -3),
        (np.int32([2, 2]), np.float32([3, 3]), np.float64, 2, 3),
        (np.array([2, 2], ">i4"), 3, np.int32, 2, 3),
        (np.array([2, 2], ml_dtypes.bfloat16), np.float16(0.1), np.float32, 2, np.float16(0.1)),
        (np.array([2, 2], ml_dtypes.bfloat16), np.int16(257), np.float32, 2, 257),
        (np.array([2, 2], ml_dtypes.bfloat16), np.int32(2**24 + 1), np.float64, 2, 2**24 + 1),
        (np.array([2, 2], ml_dtypes.bfloat16), np.uint8(255), ml_dtypes.bfloat16, 2, 255),
        (np.array([9, 9], ml_dtypes.float8_e4m3fn), ml_dtypes.float8_e5m2(512), np.float32, 9, 512),
        (np.array(["ab", "ab"]), np.array(b"c"), object, b"ab", b"c"),
        (np.array([b"ab", b"ab"], object), "c", object, b"ab", b"c"),
        ([np.float64(0.1)] * 2, 0, np.float64, 0.1, 0),
        ([tf.constant(2, tf.int8), 2], 0, np.int8, 2, 0),
        (1, 0, np.int32, 1, 0),
        (1, 0.5, np.float32, 1, 0.5),
        (True, False, bool, 1, 0),
        (True, 2, np.int32, 1, 2),
        (2**40, 0, np.int64, 2**40, 0),
        (1j, 0.1, np.complex128, 1j, 0.1),
        ([1, 1], (0.5, 0.5), np.float32, 1, 0.5),
    ],
)
def test_the_result_dtype_is_the_same_in_either_order(select, a, b, dtype, a_value, b_value):
    assert_same_bits(to_numpy(select(a, b)), np.array([a_value, b_value], dtype))
    assert_same_bits(to_numpy(select(b, a)), np.array([b_value, a_value], dtype))


@pytest.mark.parametrize(
    ("a", "b", "error", "message"),
    [
        (tensor(tf.float32), tensor(tf.float64), TypeError, "float(32|64).*tf.cast"),
        (tensor(tf.int32), 0.5, TypeError, "float value 0.5.*int32"),
        (tensor(tf.int32), 1.0, TypeError, "float value 1.0"),
        (tensor(tf.int32), np.float32([1, 2]), TypeError, "float value"),
        (tensor(tf.int32), [1, 2.5], TypeError, "float value"),
        (tensor(tf.bool), 0.5, TypeError, "float value"),
        (tensor(tf.float32), 1j, TypeError, "complex value"),
        (tensor(tf.float32), "1", TypeError, "string value"),
        (tf.constant("a"), 1, TypeError, "integer value"),
        (1, "a", TypeError, "integer value"),
        (["a", 1], "a", TypeError, "mixes strings and numbers"),
        (object(), 1, TypeError, "does not convert to a tensor"),
        ([1, None], 1, TypeError, "does not convert to a tensor"),
        (np.array(["2020"], "datetime64"), 1, TypeError, "datetime64"),
        ([[1], [2, 3]], 1, ValueError, "differ in length"),
        (None, 1, ValueError, "both x and y"),
        (tensor(tf.uint8), -1, OverflowError, "holds -1"),
        (tensor(tf.int8), [0, 128], OverflowError, "holds 128"),
        (tensor(tf.int32), np.int64([0, 2**31]), OverflowError, "holds 2147483648"),
        (tensor(tf.int64), np.uint64(2**63), OverflowError, "int64"),
        (tensor(tf.uint64), [-1, 2**63], OverflowError, "holds -1"),
        (tensor(tf.float16), 70_000, OverflowError, "float16"),
        (tensor(tf.bool), 2, OverflowError, "bool"),
        (np.uint8([1, 2]), 256, OverflowError, "uint8"),
        (2**70, 0, OverflowError, "int64"),
    ],
)
def test_a_bad_pair_is_refused_in_either_order(select, a, b, error, message):
    for x, y in [(a, b), (b, a)]:
        with pytest.raises(error, match=f"where_v2: .*{message}"):
            select(x, y)


@pytest.mark.parametrize("condition", ["a", tf.constant(["a"]), np.array(["a"]), None])
def test_a_condition_that_is_not_a_number_is_refused(select, condition):
    with pytest.raises(TypeError, match="where_v2: condition"):
        select(1, 0, condition)


@pytest.mark.parametrize(
    "condition", [[1e-320, 0.0], [2**70, 0], np.array([1j, 0]), range(1, -1, -1)]
)
def test_a_python_condition_is_tested_before_it_is_rounded(select, condition):
    assert select(1, 0, condition).numpy().tolist() == [1, 0]


def test_an_empty_list_takes_the_other_dtype(select):
    assert_same_bits(select([], tf.constant(1), []).numpy(), np.zeros(0, np.int32))


def test_variables_and_indexed_slices_are_read(select):
    slices = tf.IndexedSlices(tf.constant([5.0]), tf.constant([0]), tf.constant([2]))
    assert select(slices, tf.Variable([1.0, 2.0]), tf.Variable(C)).numpy().tolist() == [5, 2]
    assert select(0, keras.Variable(np.float32([1, 2]))).numpy().tolist() == [0, 2]


def test_handles_are_selected_as_tf_where_does():
    x, y = (tf.raw_ops.OptionalFromValue(components=[tf.constant(v)]) for v in (1, 2))
    chosen = tw.where_v2(False, x, y)
    (value,) = tf.raw_ops.OptionalGetValue(
        optional=chosen, output_types=[tf.int32], output_shapes=[[]]
    )
    assert value == 2


RAGGED = tf.ragged.constant([[1.0, -2.0, 3.0], [], [-4.0, 5.0]])
NESTED = tf.ragged.constant([[[1.0, -2.0]], [[-3.0, 4.0], [5.0, 6.0]]], ragged_rank=1)


@pytest.mark.parametrize(
    ("condition", "x", "y"),
    [
        (RAGGED > 0, RAGGED, -RAGGED),
        (RAGGED > 0, RAGGED, 0.0),
        (RAGGED > 0, 1.0, 0.0),
        (True, RAGGED, 0.0),
        ([[True], [False], [False]], RAGGED, [[7.0], [8.0], [9.0]]),
        (RAGGED > 0, RAGGED.with_row_splits_dtype(tf.int64), [[7.0], [8.0], [9.0]]),
        (NESTED > 0, NESTED, [10.0, 20.0]),
        ([True, False], NESTED, -NESTED),
        (tf.ragged.constant([[[True], []], [[False, True]]]), 1, 0),
    ],
)
def test_ragged_tensors_give_what_tf_where_gives(select, condition, x, y):
    result, expected = select(x, y, condition), tf.where(condition, x, y)
    assert (result.to_list(), result.dtype) == (expected.to_list(), expected.dtype)


def test_ragged_conditions_may_be_numbers_with_int32_splits():
    ragged = RAGGED.with_row_splits_dtype(tf.int32)
    assert tw.where_v2(ragged - 1, ragged, 0).to_list() == [[0, -2, 3], [], [-4, 5]]
    assert tw.where_v2(ragged - 1).numpy().tolist() == [[0, 1], [0, 2], [2, 0], [2, 1]]


def test_batch_select_picks_ragged_rows():
    assert tw.batch_select([False, True, True], RAGGED, 0).to_list() == [[0, 0, 0], [], [-4, 5]]


def test_ragged_rows_of_other_lengths_are_refused():
    with pytest.raises(tf.errors.InvalidArgumentError):
        tw.where_v2(RAGGED > 0, RAGGED, tf.ragged.constant([[1.0, 2.0], [3.0], [4.0, 5.0]]))


def test_gradients_reach_ragged_values():
    values, fill = RAGGED.flat_values, tf.constant(0.0)
    with tf.GradientTape() as tape:
        tape.watch([values, fill])
        result = tw.where_v2(RAGGED > 0, RAGGED, fill).flat_values
    assert [g.numpy().tolist() for g in tape.gradient(result, [values, fill])] == [
        [1, 0, 1, 0, 1],
        2,
    ]


def test_an_empty_array_of_objects_holds_strings_as_in_tf_constant():
    empty = np.array([], object)
    assert tw.where_v2([], empty, empty).dtype == tw.boolean_mask(empty, []).dtype == tf.string
    assert tw.where_v2([], [], []).dtype == tw.where_v2([], empty, 1.0).dtype == tf.float32


def test_the_range_of_bfloat16_is_whole():
    x, largest = tensor(tf.bfloat16), 2**128 - 2**120
    assert tw.where_v2(C, x, 0).numpy().tolist() == [1, 0]
    assert tw.where_v2(C, x, -largest).numpy().tolist() == [1, -largest]
    assert tw.boolean_mask(x, C, size=2).values.numpy().tolist() == [1, 0]
    with pytest.raises(OverflowError, match="bfloat16 cannot hold"):
        tw.where_v2(C, x, 2**128)
