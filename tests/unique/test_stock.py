"""The stock form of unique that hashes, which runs eagerly and, with no size, in a plain graph."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests import arrays, references
from tests.arrays import assert_same_bits, dtype_name
from tests.modes import MODES
from tests.unique.test_unique_kernels import few_values


@pytest.mark.parametrize("dtype", [*arrays.NUMBERS, tf.string], ids=dtype_name)
def test_every_dtype_and_option_matches_the_reference(dtype):
    rng = np.random.default_rng(0)
    shapes = [(40, 1), (40, 2), (9, 70), (0, 1), (0, 2), (3, 0)]
    for shape, is_sorted, equal_nan in itertools.product(shapes, [False, True], [False, True]):
        x, size = few_values(rng, shape, dtype), rng.choice([None, None, 0, 2, 50])
        x = x[rng.integers(max(len(x), 1), size=len(x))]  # So that wide rows repeat too.
        with tw.portable():
            result = tw.unique(tf.constant(x), 0, sorted=is_sorted, equal_nan=equal_nan, size=size)
        expected = references.unique(x, 0, is_sorted, equal_nan, size)
        for each, want in zip(result, expected, strict=True):
            assert_same_bits(np.asarray(each.numpy(), each.dtype.as_numpy_dtype), want)


@pytest.mark.parametrize("name", ["portable_function", "portable_unknown_rank"])
def test_a_graph_keeps_unequal_nans_apart(name):
    rng = np.random.default_rng(0)
    for shape, axis in ((30,), None), ((30, 2), 0), ((3, 0), 0):
        x = few_values(rng, shape, tf.float64)
        result = MODES[name](lambda x, axis=axis: tw.unique(x, axis, equal_nan=False), x)
        expected = references.unique(x, axis, True, False, None)
        tf.nest.map_structure(assert_same_bits, tuple(result), expected)


@pytest.mark.parametrize("columns", [2, 21, 63, 64, 300])
@pytest.mark.parametrize(
    "ends", [(0, 1), (-3, 4), (-3, 5), (0, 2**31 - 1), (-(2**31), 2**31 - 1), (-(2**63), 2**63 - 1)]
)
def test_rows_that_differ_in_one_column_are_sorted_at_any_range(ends, columns):
    rng = np.random.default_rng(0)
    x = np.full((60, columns), sum(ends) // 2)
    x[np.arange(60), rng.integers(columns, size=60)] = rng.choice(np.int64(ends), 60)
    with tw.portable():
        results = tw.unique(x, 0)
    for result, want in zip(results, np.unique(x, True, True, True, 0), strict=False):
        assert_same_bits(result, want)


def test_any_nonzero_byte_is_the_same_bool():
    with tw.portable():
        result = tw.unique(tf.constant(np.uint8([2, 0, 255, 1]).view(bool)))
    assert result.counts.numpy().tolist() == [1, 3]
