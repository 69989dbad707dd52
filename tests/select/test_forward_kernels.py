"""The forward kernels against NumPy, bit for bit. test_simd_targets.py repeats this file."""

import itertools

import hypothesis.strategies as st
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings

import tf_where as tw
from tests import arrays, references
from tests.arrays import assert_same_bits, dtype_name, random_bits, random_mask
from tests.modes import to_numpy


def make_operands(seed, shapes, dtype):
    rng = np.random.default_rng(seed)
    return random_mask(rng, shapes[0]), *(random_bits(rng, s, dtype) for s in shapes[1:])


def check_select(shapes, dtype, seed=0):
    operands = make_operands(seed, shapes, dtype)
    result = tw.where_v2(*map(tf.constant, operands))
    assert_same_bits(to_numpy(result), references.select(*operands))


@settings(max_examples=600)
@given(arrays.seeds, arrays.broadcast_shapes(), st.sampled_from(arrays.ONE_PER_WIDTH))
def test_any_broadcast_matches_numpy(seed, shapes, dtype):
    check_select(shapes, dtype, seed)


@pytest.mark.parametrize("dtype", arrays.VALUES, ids=dtype_name)
@settings(max_examples=20)
@given(seed=arrays.seeds, shapes=arrays.broadcast_shapes(max_size=3000))
def test_every_dtype_matches_numpy(dtype, seed, shapes):
    check_select(shapes, dtype, seed)


@settings(max_examples=150)
@given(arrays.seeds, arrays.broadcast_shapes(), st.sampled_from(arrays.ONE_PER_WIDTH), st.data())
def test_batch_select_aligns_with_leading_dimensions(seed, shapes, dtype, data):
    full = np.broadcast_shapes(*shapes[1:])
    leading = full[: data.draw(st.integers(0, len(full)))]
    shape = [data.draw(st.sampled_from([side, side, 1])) for side in leading]
    condition, x, y = make_operands(seed, (shape, *shapes[1:]), dtype)
    result = tw.batch_select(*map(tf.constant, (condition, x, y)))
    expected = references.select(references.align_leading(condition, x, y), x, y)
    assert_same_bits(result.numpy(), expected)


@settings(max_examples=150)
@given(
    arrays.seeds,
    arrays.broadcast_shapes(min_side=1),
    st.sampled_from(arrays.ONE_PER_WIDTH),
    st.lists(st.integers(1, 67), min_size=3, max_size=3),
)
def test_unaligned_slices_match_numpy(seed, shapes, dtype, offsets):
    operands = make_operands(seed, shapes, dtype)
    result = tw.where_v2(*map(arrays.unaligned, operands, offsets))
    assert_same_bits(result.numpy(), references.select(*operands))


@pytest.mark.parametrize("dtype", arrays.ONE_PER_WIDTH, ids=dtype_name)
def test_every_tail_length_matches_numpy(dtype):
    for size in range(1, 140):
        check_select([(size,), (size,), ()], dtype)
        check_select([(3, 1), (3, size), (size,)], dtype)


@pytest.mark.parametrize("dtype", arrays.ONE_PER_WIDTH, ids=dtype_name)
@pytest.mark.parametrize("full", [(301, 3, 2), (97, 2, 7), (61, 5, 19), (7, 41, 3, 2)], ids=str)
def test_every_pattern_of_short_dimensions_matches_numpy(dtype, full):
    for shape in itertools.product(*[(1, side) for side in full]):
        check_select([shape, full, ()], dtype)
        check_select([full, shape, full], dtype)


@pytest.mark.parametrize("dtype", arrays.ONE_PER_WIDTH, ids=dtype_name)
@pytest.mark.parametrize("inner", [3, 1024, 2051])
def test_results_larger_than_the_cache_match_numpy(dtype, inner):
    rows = (36 << 20) // (dtype.size * inner)
    check_select([(rows, inner), (rows, inner), (inner,)], dtype)
    check_select([(rows, 1), (), (rows, inner)], dtype)


def test_rank_far_above_the_stock_limit_matches_numpy():
    check_select([(2, 1) * 9, (1, 2) * 9, (2, 1, 1) * 6], tf.int16)


@pytest.mark.parametrize("shapes", [[(70_001,)] * 3, [(9000, 1), (9000, 3), (3,)]], ids=str)
@pytest.mark.parametrize("reused", [1, 2])
def test_writing_into_an_input_buffer_is_right_and_spares_live_tensors(shapes, reused):
    shapes = [shapes[0], *shapes[1:][:: 1 if reused == 1 else -1]]
    operands = make_operands(0, shapes, tf.int32)
    tensors = [tf.constant(each) for each in operands]

    @tf.function
    def select(*args):
        args = list(args)
        args[reused] = -args[reused]  # A temporary, which the kernel may overwrite.
        return tw.where_v2(*args)

    negated = [-each if i == reused else each for i, each in enumerate(operands)]
    assert_same_bits(select(*tensors).numpy(), references.select(*negated))
    for tensor, array in zip(tensors, operands, strict=True):
        assert_same_bits(tensor.numpy(), array)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64", "complex128"])
@pytest.mark.parametrize("rows", [(3, 21, 67), (900, 70, 71)])
def test_rows_of_medium_length_in_each_broadcast(dtype, rows):
    rng = np.random.default_rng(0)
    shapes = [rows, (*rows[:2], 1), (rows[0], 1, rows[2])]
    choices = list(itertools.product(shapes, repeat=3))
    for c, x, y in choices if rows[0] < 9 else choices[5::13]:
        operands = (
            rng.random(c) < 0.5,
            *(rng.integers(0, 99, s, np.uint8).astype(dtype) for s in (x, y)),
        )
        assert np.array_equal(tw.where_v2(*operands), np.where(*operands))
