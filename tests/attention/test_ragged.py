"""Ragged attention, against the same rows padded and masked."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests.modes import MODES, SHAPE_ERRORS, xla_on_a_cpu

LENGTHS = [5, 0, 1, 150, 70, 1]


def rows_of(values, lengths):
    return tf.RaggedTensor.from_row_splits(values, np.cumsum([0, *lengths]), validate=False)


def ragged(query, key, value, **options):
    return tw.dot_product_attention(query, key, value, **options)


def padded(query, key, value, **options):
    mask = tf.sequence_mask(key.row_lengths())[:, None, None]
    dense = (each.to_tensor() for each in (query, key, value))
    result = tw.dot_product_attention(*dense, mask=mask, **options)
    return tf.RaggedTensor.from_tensor(result, query.row_lengths())


def check(mode, queries, keys, heads=4, kv_heads=2, **options):
    rng = np.random.default_rng(0)
    shapes = [sum(queries), heads, 3], [sum(keys), kv_heads, 3], [sum(keys), kv_heads, 5]
    arrays = [rng.normal(size=shape) for shape in shapes]

    def with_gradients(attend, *inputs):
        inputs = [tf.ensure_shape(each, [None] * 3) for each in inputs]
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            result = attend(*map(rows_of, inputs, (queries, keys, keys)), **options).values
        return [result, *map(tf.convert_to_tensor, tape.gradient(result, inputs, tf.cos(result)))]

    found = mode(lambda *inputs: with_gradients(ragged, *inputs), *arrays)
    for own, wanted in zip(found, with_gradients(padded, *arrays), strict=True):
        np.testing.assert_allclose(own, wanted, 1e-9, 1e-9, strict=True)


@pytest.mark.parametrize("form", ["eager", "portable_eager"])
@pytest.mark.parametrize(
    ("queries", "keys", "options"),
    [
        (LENGTHS, LENGTHS, {}),
        (LENGTHS, LENGTHS, {"is_causal": True, "kv_heads": 1}),
        (LENGTHS, LENGTHS, {"local_window_size": (3, 70), "soft_cap": 2, "kv_heads": 4}),
        (LENGTHS, [9, 4, 0, 3, 200, 80], {"dropout_rate": 0.3, "seed": 7}),
        (
            LENGTHS,
            [9, 4, 0, 3, 200, 80],
            {"is_causal": True, "query_offset": [4, 0, 0, -9, 130, 3]},
        ),
        ([1, 1], [2000, 3], {"local_window_size": (1500, 0), "query_offset": 1999}),
        ([0, 0], [2, 1], {}),
        ([2, 1], [0, 0], {}),
    ],
)
def test_values_and_gradients(form, queries, keys, options):
    check(MODES[form], queries, keys, **options)


def test_in_each_mode(mode):
    check(mode, [3, 0, 2], [4, 1, 2], is_causal=True, query_offset=1)


@pytest.mark.parametrize("form", ["eager", "portable_eager"])
def test_a_nan_stays_in_its_row(form):
    x = tf.ragged.constant([[[[1.0]], [[3.0]]], [[[np.nan]]], [[[5.0]]]])
    found = MODES[form](lambda: tw.dot_product_attention(0 * x, x, x).flat_values)
    np.testing.assert_array_equal(found.ravel(), [2, 2, np.nan, 5])


def test_dense_queries_pool_ragged_rows_and_the_reverse():
    x = rows_of(tf.reshape([1.0, 3, 8], [3, 1, 1]), [2, 0, 1])
    pooled = tw.dot_product_attention(np.zeros([3, 1, 1, 1]), x, x)
    assert pooled.numpy().tolist() == [[[[2]]], [[[0]]], [[[8]]]]
    spread = tw.dot_product_attention(x, pooled, pooled)
    assert spread[:, :, 0, 0].to_list() == [[2, 2], [], [8]]


@pytest.mark.cpu
def test_under_xla_after_a_filter():
    @tf.function(jit_compile=True)
    def attend(x):
        x = tw.boolean_mask(x, x > 1)
        x = x.with_values(x.values[:, None, None])
        return tw.dot_product_attention(x.with_values(0 * x.values), x, x).values

    assert attend(tf.ragged.constant([[1.0, 5, 3], [], [4, 2]])).numpy().ravel().tolist() == [
        4,
        4,
        3,
        3,
    ]


def test_second_derivatives():
    values = tf.random.stateless_normal([4, 1, 2], [0, 0], dtype=tf.float64)

    def hessian(attend):
        with tf.GradientTape() as outer:
            outer.watch(values)
            with tf.GradientTape() as inner:
                inner.watch(values)
                result = attend(*[rows_of(values, [3, 1])] * 3, is_causal=True).values ** 2
            gradient = tf.convert_to_tensor(inner.gradient(result, values))
        return tf.convert_to_tensor(outer.gradient(gradient, values))

    np.testing.assert_allclose(hessian(ragged), hessian(padded), 1e-9)


@pytest.mark.parametrize(
    "name", xla_on_a_cpu(["eager", "unknown_dims", "xla", "portable_unknown_dims"])
)
@pytest.mark.parametrize(
    ("splits", "message"),
    [
        ([[0, 1, 3], [0, 1, 3], [0, 2, 3]], "rows of value do not match"),
        ([[0, 3], [0, 1, 3], [0, 1, 3]], "numbers of rows"),
        ([[0, 4, 3], [0, 1, 3], [0, 1, 3]], "row splits"),
    ],
)
def test_rows_that_do_not_fit_are_an_error(name, splits, message):
    def run(*splits):
        inputs = [
            tf.RaggedTensor.from_row_splits(tf.ones([3, 1, 1]), s, None, False) for s in splits
        ]
        return tw.dot_product_attention(*inputs).values

    with pytest.raises(SHAPE_ERRORS, match=message):
        MODES[name](run, *map(np.int64, splits))


@pytest.mark.parametrize("short", range(3), ids=["query", "key and value", "all"])
@pytest.mark.parametrize("splits", [[0, 1, 2], [1, 2, 3]], ids=str)
def test_splits_that_leave_out_tokens_are_an_error(form, short, splits):
    def run(splits):
        bad = tf.RaggedTensor.from_row_splits(tf.ones([3, 1, 1]), splits, validate=False)
        good = rows_of(bad.values, [1, 2])
        query, key = [(bad, good), (good, bad), (bad, bad)][short]
        return tw.dot_product_attention(query, key, key).values

    with pytest.raises(ValueError, match="must go from 0 to its number of tokens, 3"):
        run(np.int64(splits))
    with pytest.raises(tf.errors.InvalidArgumentError, match="row splits"):
        tf.function(run, autograph=False)(tf.constant(splits))


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("ragged_rank", [2, 3])
def test_a_batch_with_no_tokens_needs_no_heads_or_depth(form, traced, ragged_rank):
    tokens = tf.ones([3, 2, 4]).numpy().tolist()
    both = tf.ragged.constant([tokens, [], [], tokens], ragged_rank=ragged_rank)
    full, empty = both[::3], both[1:3]
    spec = tf.RaggedTensorSpec(
        [None, None, None, 4 if ragged_rank == 2 else None], ragged_rank=ragged_rank
    )
    attend = tf.function(lambda *inputs: ragged(*inputs), [spec] * 3) if traced else ragged
    assert attend(empty, empty, empty).to_list() == [[], []]
    assert attend(empty, full, full).to_list() == [[], []]
    assert attend(full, empty, empty).to_list() == np.zeros([2, 3, 2, 4]).tolist()
    assert ragged(tf.ones([2, 1, 6, 4]), empty, empty).numpy().tolist() == [[[[0] * 4] * 6]] * 2


def test_other_errors():
    x = rows_of(tf.ones([3, 1, 1]), [1, 2])
    with pytest.raises(ValueError, match="mask does not apply to ragged"):
        tw.dot_product_attention(x, x, x, mask=True)
    with pytest.raises(SHAPE_ERRORS, match="key has shape"):
        tw.dot_product_attention(x, x[:, :, 0], x)
    with pytest.raises(SHAPE_ERRORS, match="only the tokens of query"):
        tw.dot_product_attention(tf.ragged.constant([[[[1.0]]], [[[1.0, 2]]]]), x, x)


def test_a_keras_model_trains_on_ragged_batches():
    class Model(keras.Model):
        def __init__(self):
            super().__init__()
            self.table = self.add_weight((4, 1, 4), keras.initializers.RandomNormal(seed=0))
            self.head = keras.layers.Dense(1)

        def call(self, ids):
            x = ids.with_values(tf.gather(self.table, ids.values))
            return self.head(tw.reduce_max(ragged(x, x, x), 1, where=ids > 0)[:, 0])

    ids = tf.ragged.constant([[1, 2], [], [3, 2, 0, 2], [2]])
    batches = tf.data.Dataset.from_tensor_slices((ids, [1.0, 0, 1, 0])).ragged_batch(3)
    model = Model()
    model.compile(keras.optimizers.Adam(0.05), keras.losses.BinaryCrossentropy(True))
    losses = model.fit(batches, epochs=20, shuffle=False, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2


def test_in_a_functional_model():
    x = keras.Input([None, 1, 1], ragged=True)
    model = keras.Model(x, tw.reduce_sum(ragged(x, x, x, scale=0), 1))
    found = model(rows_of(tf.reshape([1.0, 3, 8], [3, 1, 1]), [2, 0, 1]))
    assert found.numpy().ravel().tolist() == [4, 0, 8]
