"""Masks on ragged tensors, against filtering nested lists and `tf.ragged.boolean_mask`."""

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests import arrays
from tests.modes import MODES, SHAPE_ERRORS, vectorized, xla_on_a_cpu
from tf_where._masks import native

T, F = True, False
WORDS = tf.ragged.constant([[1, 2, 3], [], [4, 5]])


def filtered(data, mask, depth):
    if depth == 1:
        return [each for each, keep in zip(data, mask, strict=True) if keep]
    return [filtered(*pair, depth - 1) for pair in zip(data, mask, strict=True)]


def with_rows(values, lengths):
    return tf.RaggedTensor.from_nested_row_lengths(values, lengths) if lengths else values


@hypothesis.settings(max_examples=60)
@hypothesis.given(st.integers(1, 2), st.integers(0, 1), st.integers(1, 4), arrays.seeds)
def test_it_filters_the_last_masked_dimension(levels, inner, depth, seed):
    rng = np.random.default_rng(seed)
    sizes, lengths = [int(rng.integers(0, 5))], []
    for _ in range(levels):
        lengths.append(rng.integers(0, 4, sizes[-1]))
        sizes.append(lengths[-1].sum())
    values = tf.constant(rng.integers(1, 99, [sizes[-1]] + [2] * inner))
    depth = min(depth, 1 + levels + inner)
    flags = rng.random(sizes[depth - 1] if depth <= len(sizes) else values.shape) < 0.6
    data, mask = with_rows(values, lengths), with_rows(tf.constant(flags), lengths[: depth - 1])
    picked = tw.boolean_mask(data, mask)
    again = tw.boolean_mask(tw.boolean_unmask(picked, mask), mask)
    listed = mask.to_list() if depth > 1 else flags.tolist()
    assert picked.to_list() == again.to_list() == filtered(data.to_list(), listed, depth)
    assert picked.ragged_rank == tf.ragged.boolean_mask(data, mask).ragged_rank


@pytest.mark.parametrize(
    "name", xla_on_a_cpu([n for n, m in MODES.items() if not m.batched and "rank" not in n])
)
def test_values_and_gradients_in_each_mode(name):
    def run(values, splits, keep):
        with tf.GradientTape() as tape:
            tape.watch(values)
            data = tf.RaggedTensor.from_row_splits(values, splits, validate=False)
            results = tw.boolean_mask(data, data > 2), tw.boolean_mask(data, keep)
            back = tw.boolean_unmask(results[0], data > 2, fill_value=-1)
            loss = sum(tf.reduce_sum(tf.square(each.values)) for each in results)
        parts = [(each.values, each.row_splits) for each in results]
        return parts, back.values, tape.gradient(loss, values)

    result = MODES[name](run, np.arange(1.0, 6), np.int32([0, 3, 3, 5]), np.array([F, T, T]))
    parts, back, gradient = arrays.as_lists(result)
    assert parts == [([3, 4, 5], [0, 1, 1, 3]), ([4, 5], [0, 0, 2])]
    assert back == [-1, -1, 3, 4, 5]
    assert gradient == [0, 0, 6, 16, 20]


def test_either_may_be_dense_and_their_splits_may_differ_in_dtype():
    square, mask = [["a", "b"], ["c", "d"]], [[1, 0], [2, 3]]
    narrow = tf.ragged.constant(square, row_splits_dtype=tf.int32)
    for data, keep in (narrow, mask), *((d, tf.ragged.constant(mask)) for d in (square, narrow)):
        result = tw.boolean_mask(data, keep)
        assert result.to_list() == [[b"a"], [b"c", b"d"]]
        assert result.row_splits.dtype == (tf.int32 if data is narrow else tf.int64)


def test_rows_that_come_back_leave_the_others_empty():
    assert tw.boolean_unmask(WORDS, [T, F, T, T]).to_list() == [[1, 2, 3], [], [], [4, 5]]


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "function"])
@pytest.mark.parametrize(
    ("function", "mask", "message"),
    [
        (tw.boolean_mask, tf.ragged.constant([[T, T], [T], [T, T]]), "rows of the mask"),
        (tw.boolean_mask, tf.ragged.constant([[T, T, T], [T, T]]), "numbers of rows"),
        (tw.boolean_mask, tf.constant([T, T]), "does not match"),
        (tw.boolean_mask, tf.constant(T), "known rank"),
        (tw.boolean_mask, tf.ones([3, 1, 1]), "known rank"),
        (tw.boolean_unmask, tf.ragged.constant([[T, T], [T], [T, T]]), "rows of values"),
    ],
)
def test_a_mask_of_other_rows_is_refused(wrap, function, mask, message):
    with pytest.raises(SHAPE_ERRORS, match=message):
        wrap(function)(WORDS, mask)


@pytest.mark.cpu
def test_xla_checks_the_rows_although_it_drops_assertions(form):
    pick = tf.function(tw.boolean_mask, jit_compile=True)
    assert pick(WORDS, tf.ragged.constant([[T, F, T], [], [F, T]])).to_list() == [[1, 3], [], [5]]
    with pytest.raises(tf.errors.InvalidArgumentError, match="rows of the mask do not match"):
        pick(WORDS, tf.ragged.constant([[T, T], [T], [T, T]]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tw.boolean_mask(WORDS, WORDS, size=2), "size does not apply"),
        (lambda: tw.boolean_mask(WORDS, WORDS, size=2, batch_dims=1), "batch_dims does not"),
        (lambda: tw.boolean_mask(WORDS, [T, T, T], axis=1), "axis does not"),
        (lambda: tw.boolean_mask(WORDS, WORDS, fill_value=0), "fill_value does not"),
        (lambda: tw.boolean_unmask(tw.Padded([1], 1), WORDS), "Padded does not"),
        (lambda: tw.boolean_unmask(WORDS, [T, T, T], fill_value=0), "no fill_value"),
    ],
)
def test_arguments_for_dense_tensors_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_nested_lists_as_the_mask():
    mask = [[T, F, T], [], [F, T]]
    assert tw.boolean_mask(WORDS, mask).to_list() == [[1, 3], [], [5]]
    assert tw.where_v2(mask, WORDS, 0).to_list() == [[1, 0, 3], [], [0, 5]]
    assert tw.boolean_unmask(tw.boolean_mask(WORDS, mask), mask).to_list() == [
        [1, 0, 3],
        [],
        [0, 5],
    ]


@pytest.mark.parametrize("name", ["eager", "function", "portable_function"])
@pytest.mark.parametrize(
    ("mask", "values", "wanted"),
    [
        (WORDS > 2, 0, [[1, 2, 0], [], [0, 0]]),
        (WORDS > 2, [7, 8, 9], [[1, 2, 7], [], [8, 9]]),
        (WORDS > 2, [[7], [], [8, 9]], [[1, 2, 7], [], [8, 9]]),
        (WORDS > 2, [[7], [0], [8]], [[1, 2, 7], [], [8, 8]]),
        ([F, T, T], 0, [[1, 2, 3], [], [0, 0]]),
        ([F, T, T], tf.ragged.constant([[], [8, 9]]), [[1, 2, 3], [], [8, 9]]),
    ],
)
def test_update(name, mask, values, wanted):
    found = MODES[name](lambda: tw.boolean_update(WORDS, mask, values).to_tensor(-1))
    assert tf.RaggedTensor.from_tensor(found, padding=-1).to_list() == wanted


@pytest.mark.parametrize("name", ["eager", "unknown_dims", "xla", "portable_unknown_dims"])
def test_an_update_of_vectors_has_both_gradients(name):
    def run(values, splits, keep, new):
        with tf.GradientTape() as tape:
            tape.watch([values, new])
            rows = tf.RaggedTensor.from_row_splits(values, splits, validate=False)
            result = tw.boolean_update(rows, rows.with_values(keep), new).values
        return result, *tape.gradient(result, [values, new], 2 * result)

    values, new = np.float32([[1, 2], [3, 4], [5, 6]]), np.float32([[7, 8]])
    found = MODES[name](run, values, np.int64([0, 2, 2, 3]), np.array([F, T, F]), new)
    assert [each.tolist() for each in found] == [
        [[1, 2], [7, 8], [5, 6]],
        [[2, 4], [0, 0], [10, 12]],
        [[14, 16]],
    ]


@pytest.mark.parametrize(
    ("mask", "values", "message"),
    [
        ([[T, T], [F], [F, F]], 0, "rows of the mask do not match"),
        (WORDS > 2, [[7, 8], [], [9]], "rows of values do not match"),
        ([T, F], 0, "does not match"),
    ],
)
def test_an_update_that_does_not_fit(mask, values, message):
    with pytest.raises(SHAPE_ERRORS, match=message):
        tw.boolean_update(WORDS, mask, values)


@pytest.mark.parametrize("ragged_rank", [1, 2])
def test_an_update_from_a_list_of_rows(ragged_rank):
    x = tf.ragged.constant([[[1, 2], [3, 4]], [[5, 6]]], ragged_rank=ragged_rank)
    found = tw.boolean_update(x, [[T, F], [T]], [[7, 8], [9, 0]])
    assert found.to_list() == [[[7, 8], [3, 4]], [[9, 0]]]


def test_the_splits_of_a_mask_for_each_iteration():
    masks, splits = tf.constant([[T, F, T], [F, T, T]]), tf.constant([0, 1, 3], tf.int64)
    count = native.selected_splits.on(tf.bool)
    found = vectorized(lambda mask: count(mask, splits), masks)
    assert found.numpy().tolist() == [[0, 1, 2], [0, 0, 2]]
