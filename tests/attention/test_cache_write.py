"""The op between a decoder's projections and its attention."""

import numpy as np
import pytest
import tensorflow as tf

from tests import arrays
from tf_where._core._library import ops

pytestmark = pytest.mark.cpu


def arguments(dtype=tf.float32, **changes):
    """Small integers, so that each result is exact."""
    rng = np.random.default_rng(0)

    def values(*shape):
        return rng.integers(-5, 6, shape).astype(dtype.as_numpy_dtype)

    return {
        "query": values(3, 4, 6),
        "key": values(3, 2, 6),
        "value": values(3, 2, 5),
        "key_cache": values(8, 2, 6),
        "value_cache": values(8, 2, 5),
        "places": np.int32([5, 0, 1]),
        "sources": np.int32([[1, 2], [0, 0]]),
        "angles": list(values(4, 3, 1, 6)),
    } | changes


@pytest.mark.parametrize("turns", [False, True])
@pytest.mark.parametrize("dtype", arrays.REAL)
def test_tokens_are_turned_and_written_into_the_very_caches(dtype, turns):
    given = arguments(dtype) if turns else arguments(dtype, angles=[])
    tensors = tf.nest.map_structure(tf.constant, given)
    found = ops.tf_where_inplace_cache_write(**tensors, heads=4)
    query, key = given["query"], given["key"]
    if turns:
        query, key = (
            x * cos + np.roll(x, 3, -1) * sin
            for x, cos, sin in [(query, *given["angles"][:2]), (key, *given["angles"][2:])]
        )
    np.testing.assert_array_equal(found[0], query[given["sources"]])
    for result, name, new in (
        (found[1], "key_cache", key),
        (found[2], "value_cache", given["value"]),
    ):
        wanted = given[name].copy()
        wanted[given["places"]] = new
        np.testing.assert_array_equal(result, wanted.reshape(2, 4, 2, -1))
        np.testing.assert_array_equal(tensors[name], wanted)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"places": [0, 1, 8]}, "places within the caches"),
        ({"places": [0, 1, -1]}, "places within the caches"),
        ({"sources": [[3]]}, "sources among the tokens"),
        ({"sources": [[0]] * 3}, r"batch \* slots"),
        ({"value_cache": np.zeros([4, 2, 5], np.float32)}, r"batch \* slots"),
        ({"places": [0, 1]}, "one token of each input"),
        ({"angles": [np.zeros(17, np.float32)] * 4}, "one token of each input"),
        ({"angles": [np.zeros(18, np.float32)] * 2}, "no angles, or four"),
    ],
)
def test_inputs_that_do_not_fit_are_an_error(changes, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        ops.tf_where_inplace_cache_write(**arguments(**changes), heads=4)


def test_one_tensor_as_both_caches_is_an_error():
    given = arguments(**dict.fromkeys(["key_cache", "value_cache"], tf.zeros([8, 2, 6])))
    with pytest.raises(tf.errors.InvalidArgumentError, match="share no memory"):
        ops.tf_where_inplace_cache_write(**given | {"value": given["key"]}, heads=4)
