"""The mask kernels against NumPy, bit for bit. test_simd_targets.py repeats this file."""

import hypothesis.strategies as st
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings

import tf_where as tw
from tests import arrays, references
from tests.arrays import assert_same_bits, dtype_name, random_bits, random_mask
from tests.modes import to_numpy

ops = tf.load_op_library(tw.build_info()["library"])

densities = st.sampled_from([0, 0.01, 0.1, 0.5, 0.5, 0.97, 1])


@st.composite
def layouts(draw, max_size=60_000):
    """The batch, outer, masked and inner dimensions of a tensor."""
    short = st.integers(1, 4) | st.integers(0, 40)
    parts = [
        draw(st.lists(st.integers(0, 3) | st.integers(1, 3), max_size=2)),
        draw(st.lists(short, max_size=1)),
        draw(st.lists(short | st.integers(60, 5000), min_size=1, max_size=3)),
        draw(st.lists(short, max_size=2)),
    ]
    size = 1
    for part in (parts[2], parts[3], parts[0], parts[1]):
        for i, side in enumerate(part):
            part[i] = min(side, max(max_size // size, 1))
            size *= max(part[i], 1)
    return [tuple(part) for part in parts]


def choose_size(rng, mask, batch_dims):
    most = int(references.count_true(mask, batch_dims).max(initial=0))
    return int(rng.choice([0, most // 2, most, most, most + 1, 2 * most + 70]))


def check_mask_and_unmask(layout, dtype, density, seed=0, offset=0):
    rng = np.random.default_rng(seed)
    batch, outer, masked, inner = layout
    axis, batch_dims = len(batch + outer), len(batch)
    tensor = random_bits(rng, batch + outer + masked + inner, dtype)
    mask, fill = random_mask(rng, batch + masked, density), random_bits(rng, (), dtype)
    inputs = [arrays.unaligned(a, offset) if offset else tf.constant(a) for a in (tensor, mask)]
    counts, size = references.count_true(mask, batch_dims), choose_size(rng, mask, batch_dims)

    options = {"size": size, "fill_value": tf.constant(fill), "batch_dims": batch_dims}
    values, count = to_numpy(tw.boolean_mask(*inputs, axis, **options))
    assert_same_bits(values, references.boolean_mask(tensor, mask, axis, size, fill, batch_dims))
    assert_same_bits(count, counts)
    if not batch:
        expected = references.boolean_mask(tensor, mask, axis, int(counts), fill)
        assert_same_bits(to_numpy(tw.boolean_mask(*inputs, axis - tensor.ndim)), expected)

    values = random_bits(rng, values.shape, dtype)
    valid = np.asarray(rng.choice([size, size, size + 1, size // 2, -1], counts.shape))
    attrs = {"padded": True, "axis": axis, "batch_dims": batch_dims}
    result = ops.tf_where_boolean_unmask(
        tf.constant(values), inputs[1], valid, tf.constant(fill), **attrs
    )
    expected = references.boolean_unmask(values, mask, valid, fill, axis, batch_dims)
    assert_same_bits(to_numpy(result), expected)


def check_coordinates(shape, batch_dims, density, seed=0):
    rng = np.random.default_rng(seed)
    mask = random_mask(rng, shape, density)
    size = choose_size(rng, mask, batch_dims)
    expected = references.argwhere(mask, size, -7, batch_dims)
    options = {"size": size, "fill_value": -7, "batch_dims": batch_dims}
    values, count = tw.argwhere(tf.constant(mask), **options)
    assert_same_bits(values, expected)
    assert_same_bits(count, references.count_true(mask, batch_dims))
    assert_same_bits(np.stack(tw.nonzero(tf.constant(mask), **options).values, -1), expected)
    assert_same_bits(tw.argwhere(tf.constant(mask)), np.argwhere(arrays.truth(mask)))


@settings(max_examples=700)
@given(
    layouts(),
    st.sampled_from(arrays.ONE_PER_WIDTH),
    densities,
    arrays.seeds,
    st.sampled_from([0, 0, 1, 5]),
)
def test_any_layout_matches_numpy(layout, dtype, density, seed, offset):
    check_mask_and_unmask(layout, dtype, density, seed, offset)


@pytest.mark.parametrize("dtype", arrays.VALUES, ids=dtype_name)
@settings(max_examples=15)
@given(layout=layouts(3000), density=densities, seed=arrays.seeds)
def test_every_dtype_matches_numpy(dtype, layout, density, seed):
    check_mask_and_unmask(layout, dtype, density, seed)


@pytest.mark.parametrize("dtype", [tf.int8, tf.float32], ids=dtype_name)
def test_every_row_length_matches_numpy(dtype):
    for inner in range(1, 140):
        check_mask_and_unmask([(), (), (300,), (inner,)], dtype, 0.6, inner)


@pytest.mark.parametrize("density", [0, 0.01, 0.5, 0.99, 1])
@pytest.mark.parametrize(
    ("layout", "dtype"),
    [
        ([(), (), (3_000_017,), ()], tf.int8),
        ([(), (), (1 << 20,), ()], tf.float16),
        ([(3,), (2,), (200_003,), ()], tf.float32),
        ([(), (), (701, 503), ()], tf.float64),
        ([(), (), (200_003,), (3,)], tf.float32),
        ([(), (300_007,), (5,), ()], tf.float32),
        ([(), (), (37,), (70_001,)], tf.float32),
        ([(), (), (50_003,), ()], tf.string),
    ],
    ids=str,
)
def test_shard_boundaries_match_numpy(layout, dtype, density):
    for seed in range(2):
        check_mask_and_unmask(layout, dtype, density, seed)


@settings(max_examples=300)
@given(layouts(), densities, arrays.seeds)
def test_any_coordinates_match_numpy(layout, density, seed):
    check_coordinates(sum(layout, ()), len(layout[0]), density, seed)


@pytest.mark.parametrize("density", [0, 0.01, 0.5, 1])
@pytest.mark.parametrize(
    "shape", [(500_009,), (301, 2051), (200_003, 3), (3, 5, 40_009), (2,) * 17], ids=str
)
def test_coordinates_across_shards_match_numpy(shape, density):
    check_coordinates(shape, 0, density)
    check_coordinates((2, *shape), 1, density, seed=1)


@pytest.mark.parametrize("row_bytes", [1, 2, 3, 4, 8, 12, 16, 64, 100, 200])
@pytest.mark.parametrize("density", [0, 0.02, 0.5, 0.98, 1])
def test_update_matches_assignment(row_bytes, density):
    rng = np.random.default_rng(0)
    tensor = arrays.random_bits(rng, [1_200_001 // row_bytes, row_bytes], tf.int8)
    mask = arrays.random_mask(rng, len(tensor), density)
    values = ~tensor[arrays.truth(mask)]
    expected = np.where(arrays.truth(mask)[:, None], ~tensor, tensor)
    assert_same_bits(tw.boolean_update(tensor, mask, values), expected)
    in_place = tf.function(lambda x: tw.boolean_update(~x, mask, values), autograph=False)
    assert_same_bits(in_place(~tensor), expected)
