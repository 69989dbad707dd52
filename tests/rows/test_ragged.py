"""`dense` and the loss on ragged tokens, against the same calls on the flat values."""

import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests.modes import MODES, SHAPE_ERRORS

TOKENS = [[[1.0, 2.0], [0.0, -1.0]], [], [[3.0, 1.0]]]
KERNEL = np.float32([[1, 0, 2], [0, 1, -1]])


@pytest.mark.parametrize("name", ["eager", "unknown_dims", "xla", "portable_unknown_dims"])
def test_values_and_gradients(name):
    def run(values, kernel, labels, splits):
        def results(rows_of):
            with tf.GradientTape() as tape:
                tape.watch([values, kernel])
                ids = rows_of(labels)
                hidden = tw.dense(
                    rows_of(values), kernel, activation="tanh", where=rows_of(labels >= 0)
                )
                losses = tw.linear_cross_entropy(
                    hidden, kernel, ids, where=ids >= 0, transpose_kernel=True
                )
                losses = getattr(losses, "flat_values", losses)
            return [losses, *tape.gradient(losses, [values, kernel])]

        return results(lambda v: tf.RaggedTensor.from_row_splits(v, splits, None, False)), results(
            tf.identity
        )

    values = np.float32([[1, 2], [np.nan, 0], [3, 1]])
    found, wanted = MODES[name](run, values, KERNEL, np.int32([1, -100, 0]), np.int64([0, 2, 2, 3]))
    for own, flat in zip(found, wanted, strict=True):
        np.testing.assert_allclose(own, flat, 1e-6, equal_nan=False)


@pytest.mark.parametrize("ragged_rank", [1, 2])
@pytest.mark.parametrize("where", [[[1, 1], [], [0]], [[1], [1], [0]], [[[1], [1]], [], [[0]]]])
def test_values_as_people_pass_them(ragged_rank, where):
    tokens = tf.ragged.constant(TOKENS, ragged_rank=ragged_rank)
    result = tw.dense(tokens, KERNEL, where=where)
    assert result.to_list() == [[[1, 2, 0], [0, -1, 1]], [], [[0, 0, 0]]]
    losses = tw.linear_cross_entropy(tokens, 0 * KERNEL, [[0, 2], [], [-1]], where=where)
    assert losses.row_lengths().numpy().tolist() == [2, 0, 1]
    np.testing.assert_allclose(tf.exp(losses.values), [3, 3, 1], 1e-6)


def test_rows_that_do_not_fit_are_an_error():
    tokens = tf.ragged.constant(TOKENS, ragged_rank=1)
    with pytest.raises(SHAPE_ERRORS, match="rows of labels do not match"):
        tw.linear_cross_entropy(tokens, KERNEL, [[0], [], [1, 2]])
    with pytest.raises(SHAPE_ERRORS, match="rows of where do not match"):
        tw.dense(tokens, KERNEL, where=tf.sequence_mask([2, 0, 1]))
    with pytest.raises(ValueError, match="an entry for each token"):
        tw.dense(tokens, KERNEL, where=[True, False, True])
    with pytest.raises(SHAPE_ERRORS, match="only the tokens of inputs"):
        tw.dense(tf.ragged.constant([[[1.0], [1, 2, 3]]]), KERNEL)


def test_labels_do_not_broadcast():
    with pytest.raises(SHAPE_ERRORS, match="rows of labels do not match"):
        tw.linear_cross_entropy(tf.ragged.constant(TOKENS), KERNEL, [[0], [1], [2]])


def test_a_column_of_ragged_labels_in_a_graph():
    tokens, labels = tf.ragged.constant(TOKENS), tf.ragged.constant([[[1], [0]], [], [[2]]])
    specs = [tf.RaggedTensorSpec([None] * 3, each.dtype) for each in (tokens, labels)]
    loss = tf.function(lambda x, y: tw.linear_cross_entropy(x, 0 * KERNEL, y), specs)
    np.testing.assert_allclose(tf.exp(loss(tokens, labels).values), [3, 3, 3], 1e-6)


@pytest.mark.parametrize("jit", [None, False, pytest.param(True, marks=pytest.mark.cpu)])
@pytest.mark.parametrize("rows", [slice(1, 2), slice(0)], ids=["no tokens", "no rows"])
def test_a_batch_with_no_tokens_takes_its_depth_from_the_kernel(form, jit, rows):
    def run(tokens, labels):
        kernel = tf.constant(KERNEL)
        with tf.GradientTape() as tape:
            tape.watch(kernel)
            hidden = tw.dense(tokens, kernel, where=labels >= 0)
            losses = tw.linear_cross_entropy(tokens, KERNEL.T, labels, transpose_kernel=True)
        return hidden, losses, tape.gradient(hidden.values, kernel)

    if jit is not None:
        specs = [tf.RaggedTensorSpec([None] * 3), tf.RaggedTensorSpec([None] * 2, tf.int32)]
        run = tf.function(run, specs, jit_compile=jit, autograph=False)
    labels = tf.ragged.constant([[0, 1], [], [2]])[rows]
    hidden, losses, gradient = run(tf.ragged.constant(TOKENS)[rows], labels)
    assert hidden.to_list() == losses.to_list() == labels.to_list()
    assert hidden.values.shape == [0, 3]
    assert gradient.numpy().tolist() == [[0] * 3] * 2


def test_an_empty_matrix_or_empty_lists_are_as_good():
    tokens = tf.ragged.constant(TOKENS)
    assert tw.dense(tokens[1], KERNEL).shape == [0, 3]
    assert tw.linear_cross_entropy(tokens[1:2], KERNEL, [[]], where=[[]]).to_list() == [[]]
