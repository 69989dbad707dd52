"""Arguments that a NumPy user would write without a thought."""

import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw

MASK = np.array([True, False])


@pytest.mark.parametrize(
    ("dtypes", "default"),
    [
        (["int64"], np.nan),
        (["int8"], 0.5),
        (["bool"], 0.5),
        (["int32", "float32"], 0),
        (["int8", "float16"], np.nan),
        (["uint8", "int8"], 1j),
        (["float32"], 1j),
        (["int8", "float32"], 1j),
    ],
)
def test_a_select_among_arrays_promotes_as_numpy_does(dtypes, default):
    choices = [np.ones(2, dtype) for dtype in dtypes]
    found = tw.select([MASK] * len(choices), choices, default)
    wanted = np.where(MASK, np.ones(2, np.result_type(*choices)), default)
    np.testing.assert_array_equal(found, wanted, strict=True)


@pytest.mark.parametrize("reduce", [tw.reduce_sum, tw.reduce_max])
@pytest.mark.parametrize("dtype", [tf.float32, tf.int32])
def test_a_whole_reduction_of_an_unknown_rank_is_a_scalar(reduce, dtype):
    traced = tf.function(lambda x: reduce(x, where=x > 0))
    assert traced.get_concrete_function(tf.TensorSpec(None, dtype)).output_shapes == []


def test_keys_of_two_types():
    mixed = {1: tf.ones(2), "a": tf.zeros(2)}
    assert tw.boolean_mask(mixed, MASK)[1].numpy().tolist() == [1]
    with pytest.raises(TypeError, match=r"fill_value .* This is about tensor\[1\]"):
        tw.boolean_mask(mixed, MASK, size=2, fill_value="text")
    with pytest.raises(TypeError, match="masked_map: elems has a dict whose keys"):
        tw.masked_map(lambda rows: rows[1], mixed, MASK)
    with pytest.raises(TypeError, match=r"the result of fn .* has a dict whose keys"):
        tw.masked_map(lambda rows: {1: rows, "a": rows}, tf.ones(2), MASK)
