"""The kernel of unique against a reference. test_simd_targets.py repeats this file."""

import hypothesis.strategies as st
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings

import tf_where as tw
from tests import arrays, references
from tests.arrays import assert_same_bits, dtype_name
from tests.modes import to_numpy


def few_values(rng, shape, dtype):
    """Random bit patterns that repeat, among them both zeros, infinities and several NaNs."""
    pool = arrays.random_bits(rng, [3], dtype)
    if dtype.is_floating or dtype.is_complex:
        special = [0, -0.0, np.nan, -np.nan, np.inf, -np.inf]
        special += [complex(1, np.nan), 1j, -1j] if dtype.is_complex else []
        pool = np.append(pool, rng.choice(np.array(special, pool.dtype), 4))
    elif dtype == tf.string:
        pool = np.append(pool, np.array([b"", b"a", b"a\0", b"\xff"], object))
    return np.asarray(pool[rng.integers(len(pool), size=shape)], pool.dtype)


@pytest.mark.parametrize("dtype", [*arrays.NUMBERS, tf.string], ids=dtype_name)
@settings(max_examples=40)
@given(seed=arrays.seeds, is_sorted=st.booleans(), equal_nan=st.booleans())
def test_any_slices_match_the_reference(dtype, seed, is_sorted, equal_nan):
    rng = np.random.default_rng(seed)
    x = few_values(rng, rng.choice([0, 1, 1, 2, 2, 3, 9, 40], rng.integers(4)), dtype)
    axis = rng.choice([None, *range(x.ndim)])
    size = rng.choice([None, 0, 2, 50])
    result = tw.unique(tf.constant(x), axis, sorted=is_sorted, equal_nan=equal_nan, size=size)
    expected = references.unique(x, axis, is_sorted, equal_nan, size)
    tf.nest.map_structure(assert_same_bits, tuple(to_numpy(result)), expected)


LARGE = {
    "repeating floats": lambda rng: rng.choice(rng.normal(size=20_000), 200_000).astype("f4"),
    "distinct floats": lambda rng: rng.normal(size=200_000),
    "few floats": lambda rng: rng.choice(rng.normal(size=500), 300_000).astype("f4"),
    "many repeating integers": lambda rng: rng.integers(0, 150_000, 600_000),
    "mostly one value": lambda rng: rng.normal(size=300_000) * (rng.random(300_000) < 0.4),
    "one outlier": lambda rng: np.append(rng.permutation(200_000), 2**62),
    "powers of two": lambda rng: rng.permutation(100_000) << rng.integers(0, 45, 100_000),
    "all equal": lambda rng: np.zeros((100_000, 3), "i2"),
    "sorted": lambda rng: np.arange(-100_000, 100_000),
    "high bits": lambda rng: rng.integers(0, 1 << 16, 200_000, "u8") << np.uint64(48),
    "short rows": lambda rng: rng.integers(0, 3, (50_000, 8), "i4"),
    "distinct coordinates": lambda rng: rng.integers(-(2**20), 2**20, (50_000, 3)),
    "small integers, then a large one": lambda rng: np.append(
        rng.integers(0, 3, (90_000, 4)), [[0, 1, 2**40, 0]], axis=0
    ),
    "rows of floats": lambda rng: rng.integers(0, 5, (50_000, 5)).astype("f4"),
    "wide rows that differ late": lambda rng: np.pad(
        rng.integers(0, 40, (2000, 2), "i1"), [(0, 0), (999, 0)]
    ),
}


@pytest.mark.parametrize("kind", LARGE)
def test_large_inputs_match_numpy_and_tf_unique(kind):
    x = LARGE[kind](np.random.default_rng(0))
    axis = 0 if x.ndim > 1 else None
    expected = np.unique(x, True, True, True, axis)
    for result, want in zip(tw.unique(x, axis), expected, strict=False):
        assert_same_bits(result, want)
    stock = tf.raw_ops.UniqueV2(x=x, axis=[0], out_idx=tf.int64)
    unsorted = tw.unique(x, axis, sorted=False)
    assert_same_bits(unsorted.values, stock.y)
    assert_same_bits(unsorted.inverse_indices, stock.idx)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_many_complex_numbers_match_numpy(dtype):
    parts = np.random.default_rng(0).integers(-200, 200, (2, 200_000))
    x = (parts[0] + 1j * parts[1]).astype(dtype)
    for result, want in zip(tw.unique(x), np.unique(x, True, True, True), strict=False):
        assert_same_bits(result, want)


@pytest.mark.parametrize(("prefix", "columns"), [(b"", 1), (b"a long shared prefix/", 1), (b"", 2)])
def test_many_strings_sort_as_python_sorts_bytes(prefix, columns):
    rng = np.random.default_rng(0)
    letters = np.array([0, 0, 97, 255], np.uint8)[rng.integers(4, size=(150_000, 16))]
    lengths = rng.integers(17, size=len(letters))
    words = [prefix + row[:n].tobytes() for row, n in zip(letters, lengths, strict=True)]
    x = np.array(words, object).reshape(-1, columns)
    found = to_numpy(tw.unique(tf.constant(x), axis=0))
    assert list(map(tuple, found.values)) == sorted(set(map(tuple, x)))
    assert found.values[found.inverse_indices].tolist() == x.tolist()


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("size", [1000, 90_000])
def test_many_groups_are_cut_or_padded(is_sorted, size):
    x = np.random.default_rng(0).integers(0, 60_000, 100_000)
    result = to_numpy(tw.unique(x, sorted=is_sorted, size=size))
    expected = references.unique(x, None, is_sorted, True, size)
    tf.nest.map_structure(assert_same_bits, tuple(result), expected)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u4", "i8", "u8"])
@pytest.mark.parametrize("columns", [2, 3, 9, 16, 64, 65])
def test_rows_that_just_fit_one_word_and_rows_that_just_do_not(dtype, columns):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    for span in (2 ** (64 // columns) - 1, 2 ** (64 // columns)):
        span = min(span, limits.max - limits.min)
        for low in (limits.min, max(limits.min, -(span // 2) - 1), limits.max - span):
            # Rows that are alike but for one column.
            x = np.tile(np.array([low], dtype), (300, columns))
            ends = np.array([low, low + span // 2, low + span], dtype)
            x[np.arange(300), rng.integers(columns, size=300)] = rng.choice(ends, 300)
            for result, want in zip(
                tw.unique(x, 0), np.unique(x, True, True, True, 0), strict=False
            ):
                assert_same_bits(result, want)


@pytest.mark.parametrize("equal_nan", [False, True])
def test_mostly_distinct_values_with_nans_and_a_cut_match_the_reference(equal_nan):
    rng = np.random.default_rng(0)
    x = rng.integers(-100_000, 100_000, (2, 40_000)).astype(np.float32)
    x[:, [5, 900, 30_000, 7, 20_000]] = [np.nan, -np.nan, np.nan, -0.0, 0.0]
    for size in (100, 40_000):
        results = tw.unique(x, equal_nan=equal_nan, size=size, batch_dims=1)
        for result, want in zip(
            results, references.unique(x[1], None, True, equal_nan, size), strict=True
        ):
            assert_same_bits(result[1], want)


def test_many_nans_that_are_all_distinct_keep_their_order():
    result = tw.unique(np.full(100_000, np.nan), equal_nan=False)
    assert_same_bits(result.indices, np.arange(100_000))


@pytest.mark.parametrize("size", [70, 70_000, 600_000])
@pytest.mark.parametrize(
    ("distinct", "step"), [(900, 1), (900, 10**9), (40_000, 3), (40_000, 10**9)]
)
@pytest.mark.parametrize("last", [0, -(2**63)])
def test_ids_in_each_kind_of_table(size, distinct, step, last):
    ids = np.append((np.random.default_rng(0).integers(0, distinct, size) - 5) * step, last)
    found = tw.unique(tf.constant(ids), sorted=False)
    for own, wanted in zip(
        (found.values, found.inverse_indices, found.counts), tf.unique_with_counts(ids), strict=True
    ):
        np.testing.assert_array_equal(own, wanted)
    np.testing.assert_array_equal(found.indices, np.sort(np.unique(ids, return_index=True)[1]))
