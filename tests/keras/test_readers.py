"""Models that read their padding keep their values, and those that do not are seen to."""

import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops

import tf_where as tw
from benchmarks.common import tutorials
from tests.keras import compare, fuzz, jobs
from tests.keras.compare import TOKENS, VALID

pytestmark = pytest.mark.cpu

LABELS = np.random.default_rng(1).integers(0, 8, VALID.shape)


class Headed(keras.Model):
    """One block, and then `head(self, x, valid)`."""

    def __init__(self, head, dropout=0.0):
        super().__init__()
        self.embedding, self.head = layers.Embedding(9, 8), head
        self.attention = layers.MultiHeadAttention(2, 4, dropout=dropout)
        self.dense, self.spare = layers.Dense(8, name="dense"), {}
        self.gate = self.add_weight((), "zeros")

    def layer(self, kind, *args, **kwargs):
        key = kind.__name__
        if key not in self.spare:
            self.spare[key] = kind(*args, **kwargs)
        return self.spare[key]

    def _lock_state(self):
        pass

    def call(self, tokens, training=None):
        x, valid = self.embedding(tokens), tokens > 0
        x = self.dense(x + self.attention(x, x, attention_mask=valid[:, None]))
        return self.head(self, x, valid)


def ones(valid):
    return ops.cast(valid, "float32")[..., None]


def with_loss(model, x, loss):
    model.add_loss(loss)
    return x


@tf.custom_gradient
def mixing_gradient(x):
    return tf.identity(x), lambda grad: tf.reverse(grad, [1])


def attend(x, scores):
    return ops.matmul(ops.softmax(scores), x)


def dots(x):
    return ops.einsum("btd,bsd->bts", x, x) / 8


def last(valid):
    return ops.sum(ops.cast(valid, "int32"), 1) % 6


READS_ALL = {
    "mean": lambda m, x, v: ops.mean(x, 1),
    "max": lambda m, x, v: ops.max(x, 1),
    "flatten": lambda m, x, v: ops.reshape(x, (-1, 48)),
    "a reshape across tokens": lambda m, x, v: ops.reshape(x, (-1, 8, 6))[:, :6],
    "convolution": lambda m, x, v: m.layer(layers.Conv1D, 2, 3, padding="same")(x),
    "recurrence": lambda m, x, v: m.layer(layers.SimpleRNN, 2, return_sequences=True)(x),
    "attention with no mask": lambda m, x, v: m.layer(layers.MultiHeadAttention, 2, 4)(x, x),
    "a softmax with no mask": lambda m, x, v: attend(x, dots(x)),
    "a mask that is too weak": lambda m, x, v: attend(
        x, dots(x) - 3 * (1 - ones(v))[:, None, :, 0]
    ),
    "a mask on the queries": lambda m, x, v: attend(x, ops.where(v[..., None], dots(x), -1e9)),
    "a batch norm": lambda m, x, v: m.layer(layers.BatchNormalization)(x, training=True),
    "a norm along the tokens": lambda m, x, v: m.layer(layers.LayerNormalization, axis=1)(x),
    "a softmax along the tokens": lambda m, x, v: ops.softmax(x, 1),
    "a scan": lambda m, x, v: ops.cumsum(x, 1),
    "a reversal": lambda m, x, v: x[:, ::-1],
    "a roll": lambda m, x, v: ops.roll(x, 1, 1),
    "a shift": lambda m, x, v: ops.concatenate([x[:, 1:], x[:, :1]], 1),
    "a transpose of a square": lambda m, x, v: ops.swapaxes(x[..., :6], 1, 2),
    "another sequence of the batch": lambda m, x, v: x + x[::-1],
    "a Fourier transform": lambda m, x, v: ops.swapaxes(ops.rfft(ops.swapaxes(x, 1, 2))[0], 1, 2),
    "a gate that is still closed": lambda m, x, v: x + m.gate * ops.mean(x, 1, True),
    "no gradient": lambda m, x, v: x + ops.stop_gradient(ops.mean(x, 1, True)),
    "only a comparison": lambda m, x, v: x * ops.cast(ops.max(x, 1, True) > 1e6, "float32") + x,
    "only a gradient": lambda m, x, v: mixing_gradient(x),
    "a branch": lambda m, x, v: ops.cond(ops.any(~v), lambda: x[:, ::-1], lambda: x),
    "an added loss": lambda m, x, v: with_loss(m, x, ops.mean(x**2)),
    "a regularizer": lambda m, x, v: m.layer(layers.Dense, 2, activity_regularizer="l2")(x),
}
# Each reads some tokens, and perhaps a few that are padding.
READS_SOME = {
    "masked mean": lambda m, x, v: ops.sum(x * ones(v), 1) / (ops.sum(ones(v), 1) + 1),
    "pooling": lambda m, x, v: m.layer(layers.GlobalAveragePooling1D)(x, mask=v | ~v[:, :1]),
    "masked max": lambda m, x, v: ops.max(ops.where(v[..., None], x, -5.0), 1),
    "reduce_mean": lambda m, x, v: tw.reduce_mean(x, 1, where=v[..., None]),
    "a product with the mask": lambda m, x, v: ops.einsum("bt,btd->bd", ones(v)[..., 0], x),
    "zeroed, then convolved": lambda m, x, v: m.layer(layers.Conv1D, 2, 3)(x * ones(v))[:, 0],
    "the first token": lambda m, x, v: x[:, 0],
    "the last token": lambda m, x, v: x[:, -1:, :][:, 0],
    "the fifth token": lambda m, x, v: x[:, 4] + x[:, 0],
    "a gathered token": lambda m, x, v: tf.gather(x, last(v), batch_dims=1),
    "a taken token": lambda m, x, v: ops.take_along_axis(x, last(v)[:, None, None], 1)[:, 0],
    "a unit norm": lambda m, x, v: m.layer(layers.UnitNormalization)(x),
    "a norm by hand": lambda m, x, v: x / ops.sqrt(ops.sum(x * x, -1, True)),
    "a logarithm": lambda m, x, v: ops.log(x * x) * m.gate,
    "silu": lambda m, x, v: ops.silu(x),
    "each step": lambda m, x, v: m.layer(layers.TimeDistributed, layers.Dense(3, "softmax"))(x),
    "a masked added loss": lambda m, x, v: with_loss(m, x, ops.mean(x**2 * ones(v))),
    "a select before a softmax": lambda m, x, v: attend(x, ops.where(v[:, None], dots(x), -1e9)),
    "a bias before a softmax": lambda m, x, v: attend(
        x, dots(x) - 1e9 * (1 - ones(v)[:, None, :, 0])
    ),
    "a softmax layer": lambda m, x, v: ops.matmul(m.layer(layers.Softmax)(dots(x), v[:, None]), x),
    "our attention": lambda m, x, v: tw.dot_product_attention(
        *[x[:, :, None]] * 3, mask=v[:, None, None], local_window_size=1
    )[:, :, 0],
}


def observe(model, valid, jit):
    """With the added losses, which have gradients of their own."""

    def step(tokens):
        with tf.GradientTape() as tape:
            outputs = model(tokens)
            loss = tf.reduce_sum(tf.sin(compare.masked(outputs, valid))) + sum(model.losses)
        weights = [each.value for each in model.trainable_weights]
        gradients = tape.gradient(loss, weights, unconnected_gradients="zero")
        return outputs, loss, list(map(tf.convert_to_tensor, gradients))

    # XLA needs its static shapes.
    spec = tf.TensorSpec(TOKENS.shape if jit else [None, 6], tf.int32)
    return (step if jit is None else tf.function(step, [spec], jit_compile=jit, autograph=False))(
        TOKENS
    )


def built(head, **options):
    model = Headed(head, **options)
    model(TOKENS)
    compare.randomized(model).gate.assign(0.0)
    return model


@pytest.mark.parametrize("name", READS_ALL)
def test_a_model_that_reads_its_padding_keeps_every_value(name):
    model = built(READS_ALL[name])
    wanted = observe(model, None, None)
    report = tw.keras.fuse(model, skip_padding=True, sample=TOKENS)
    for jit in None, False:
        compare.assert_close(observe(model, None, jit), wanted)
    if name != "a mask that is too weak":  # Only the run shows that.
        assert "computes its padding" in report.skipped[model.dense.path]


def test_a_model_that_reads_only_its_padding():
    model = built(lambda m, x, v: ops.sum(x * (1 - ones(v)), 1))
    wanted = observe(model, None, None)
    tw.keras.fuse(model, skip_padding=True)
    compare.assert_close(observe(model, None, False), wanted)


@pytest.mark.parametrize("name", READS_SOME)
def test_a_model_that_reads_some_tokens_computes_only_those(name):
    model = built(READS_SOME[name])
    outputs, *wanted = observe(model, VALID, None)
    assert model.dense.path in tw.keras.fuse(model, skip_padding=True, sample=TOKENS).packed
    for jit in None, False, True:
        found, *rest = observe(model, VALID, jit)
        shown = [compare.masked(each, VALID) for each in (found, outputs)]
        compare.assert_close((shown[0], rest), (shown[1], wanted), 3e-4)
    assert min(compare.rows_multiplied(model, TOKENS)) < TOKENS.size


def test_a_float_input_that_is_zero_keeps_its_gradient():
    x, gate = keras.Input([6, 8]), keras.Input([6, 1])
    model = keras.Model([x, gate], ops.sum(layers.Dense(2)(x) * gate, 1))
    inputs = [tf.ones([5, 6, 8]), ones(VALID)]

    def gradient(values):
        return tf.gradients(model(values), values[1])

    wanted = tf.function(gradient)(inputs)
    tw.keras.fuse(model, skip_padding=True)
    compare.assert_close(tf.function(lambda values: gradient(values))(inputs), wanted)


def test_the_mask_of_another_sequence_of_the_same_length_is_no_padding():
    queries, keys = keras.Input([6], dtype="int32"), keras.Input([6], dtype="int32")
    embedding = tutorials.TokenAndPosition(9, 6, 8)
    x, y = embedding(queries), embedding(keys)
    result = layers.MultiHeadAttention(2, 4)(x, y, attention_mask=(keys > 0)[:, None])
    model = compare.randomized(keras.Model([queries, keys], result))
    wanted = compare.observe(model, [TOKENS[::-1], TOKENS])
    tw.keras.fuse(model, skip_padding=True)
    compare.assert_close(compare.observe(model, [TOKENS[::-1], TOKENS]), wanted)


def test_a_key_that_no_query_sees_is_no_padding():
    x, pairs = keras.Input([6, 8]), keras.Input([6, 6], dtype="bool")
    model = keras.Model([x, pairs], layers.MultiHeadAttention(2, 4)(x, x, attention_mask=pairs))
    inputs = [np.random.default_rng(0).normal(size=(1, 6, 8)), np.tri(6, k=-1, dtype=bool)[None]]
    wanted = compare.observe(compare.randomized(model), inputs)
    tw.keras.fuse(model, skip_padding=True)
    compare.assert_close(compare.observe(model, inputs), wanted)


SPARSE = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
ONE_HOT = np.eye(8, dtype=np.float32)[LABELS]
# The labels, the sample weights, the arguments of `compile`, and whether all the padding is read.
JOBS = {
    "no weights": (ONE_HOT, None, {"loss": "mse"}, True),
    "a plain metric": (ONE_HOT, VALID, {"loss": "mse", "metrics": ["mae"]}, True),
    "a loss across tokens": (
        LABELS,
        VALID,
        {"loss": lambda _, x: ops.cumsum(x, 1)[..., 0] ** 2},
        True,
    ),
    "weights on some padding": (LABELS, VALID | (LABELS == 1), {"loss": SPARSE}, False),
    "a weighted metric": (LABELS, VALID, {"loss": SPARSE, "weighted_metrics": ["accuracy"]}, False),
    "an ignored class": (
        np.where(VALID, LABELS, -1),
        None,
        {"loss": keras.losses.SparseCategoricalCrossentropy(True, ignore_class=-1)},
        False,
    ),
    "cosines": (ONE_HOT, VALID, {"loss": "cosine_similarity"}, False),
    "logits of one-hot labels": (
        ONE_HOT,
        VALID,
        {"loss": keras.losses.CategoricalCrossentropy(True, 0.1)},
        False,
    ),
}


@pytest.mark.parametrize("how", ["graph", "xla", "eager"])
@pytest.mark.parametrize("name", JOBS)
def test_fit_computes_what_the_loss_and_the_metrics_read(name, how):
    labels, weights, options, reads_all = JOBS[name]
    data = (TOKENS, labels) if weights is None else (TOKENS, labels, np.float32(weights))
    model = built(lambda m, x, v: x)
    options = options | {"jit_compile": how == "xla", "run_eagerly": how == "eager"}
    wanted = jobs.trained(model, data, 3, **options)
    tw.keras.fuse(model, skip_padding=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        compare.assert_close(jobs.trained(model, data, 3, **options), wanted)
    assert sum("sample_weight" in str(each.message) for each in caught) == (
        reads_all and how != "eager"
    )


def test_an_area_under_the_curve_counts_the_padding():
    def figures(model):
        model.compile(loss="binary_crossentropy", metrics=[keras.metrics.AUC()])
        return model.evaluate(TOKENS, ONE_HOT, sample_weight=np.float32(VALID), verbose=0)

    model = built(lambda m, x, v: keras.activations.sigmoid(x))
    wanted = figures(model)
    tw.keras.fuse(model, skip_padding=True)
    with pytest.warns(RuntimeWarning, match="read by its metrics"):
        compare.assert_close(figures(model), wanted)


def test_a_training_step_skips_what_has_no_weight():
    model = built(lambda m, x, v: x, dropout=0.1)
    model.compile(loss=SPARSE)
    tw.keras.fuse(model, skip_padding=True)

    def loss(tokens, weights):
        return model.compute_loss(tokens, tf.constant(LABELS), model(tokens), weights)

    for weights in VALID, VALID | (LABELS == 1):
        # The attention's projections. The head is part of the loss.
        assert compare.rows_multiplied(loss, TOKENS, np.float32(weights)) == [weights.sum()] * 4


@pytest.mark.filterwarnings("error:tf_where")
@pytest.mark.parametrize("name", ["classifier", "translator", "Recommender"])
def test_models_as_tutorials_write_them(name):
    model = getattr(tutorials, name)(9, 6, 8, 2, 16)
    inputs = [TOKENS[::-1], TOKENS] if name == "translator" else TOKENS
    data = (
        (inputs, VALID, LABELS, VALID) if name != "classifier" else (TOKENS[:4], None, [0, 1] * 2)
    )
    model(data[0])
    loss = keras.losses.SparseCategoricalCrossentropy(name == "Recommender")
    report = jobs.check_job(
        model, *data[:2], np.array(data[2]), *data[3:], loss=loss, weighted_metrics=["accuracy"]
    )
    assert not report.skipped
    assert max(compare.rows_multiplied(model, data[0])) < np.size(TOKENS[: len(data[2])])


@pytest.mark.parametrize("seed", range(12))
def test_a_random_model_trains_as_stock(seed):
    fuzz.check(seed)
