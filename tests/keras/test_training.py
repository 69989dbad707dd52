"""Whole jobs, through `fit` and `evaluate`, give the figures of the stock model."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, losses

import tf_where as tw
from tests.keras import compare
from tests.keras.compare import TOKENS, VALID

pytestmark = pytest.mark.cpu

CLASSES = 3
LABELS = np.random.default_rng(1).integers(0, CLASSES, VALID.shape)
ONE_HOT = np.eye(CLASSES, dtype=np.float32)[LABELS]
FIT = {"batch_size": 5, "shuffle": False, "verbose": 0}


def tagger(*head, dropout=0.0, length=None):
    tokens = keras.Input([length], dtype="int32")
    x = layers.Embedding(9, 8, mask_zero=True)(tokens)
    x = layers.MultiHeadAttention(2, 4, dropout=dropout, seed=0)(x, x)
    for layer in head:
        x = layer(x)
    return compare.randomized(keras.Model(tokens, x))


def skipping(model):
    tw.keras.fuse(model, skip_padding=True)
    compare.assert_skips_padding(model, TOKENS)
    return model


def job(model, loss, labels, jit=False, metrics=()):
    """The figures of a short training and of an evaluation, and the weights that it ends with."""
    model.compile(keras.optimizers.SGD(0.1), loss, weighted_metrics=metrics, jit_compile=jit)
    history = model.fit(TOKENS, labels, epochs=3, **FIT).history
    return history, model.evaluate(TOKENS, labels, verbose=0), model.get_weights()


# Dice and Tversky sum over all positions, and Keras cannot mask them. Circle and CTC take no
# probabilities for each token.
@pytest.mark.parametrize(
    ("activation", "loss"),
    [
        ("softmax", losses.CategoricalCrossentropy()),
        ("softmax", losses.SparseCategoricalCrossentropy()),
        ("softmax", losses.CategoricalFocalCrossentropy()),
        ("softmax", losses.CategoricalGeneralizedCrossEntropy()),
        ("softplus", losses.CategoricalCrossentropy(label_smoothing=0.1)),
        ("sigmoid", losses.BinaryCrossentropy()),
        ("sigmoid", losses.BinaryFocalCrossentropy()),
        ("sigmoid", losses.CategoricalCrossentropy()),
    ],
    ids=lambda each: getattr(each, "name", each),
)
def test_a_probability_head_under_a_cross_entropy(activation, loss):
    is_sparse = loss.name.startswith(("sparse", "categorical_generalized"))
    labels = LABELS if is_sparse else ONE_HOT
    found, wanted = (
        job(prepare(tagger(layers.Dense(CLASSES, activation))), loss, labels, False, ["accuracy"])
        for prepare in (skipping, lambda model: model)
    )
    compare.assert_close(found, wanted)


def test_a_probability_head_under_each_other_loss():
    kinds = [
        "CategoricalHinge",
        "CosineSimilarity",
        "Hinge",
        "Huber",
        "KLDivergence",
        "LogCosh",
        "MeanAbsoluteError",
        "MeanAbsolutePercentageError",
        "MeanSquaredError",
        "MeanSquaredLogarithmicError",
        "Poisson",
        "SquaredHinge",
    ]

    def run(prepare):
        body = tagger()
        heads = {kind: layers.Dense(CLASSES, "softmax", name=kind)(body.output) for kind in kinds}
        model = prepare(compare.randomized(keras.Model(body.input, heads)))
        each_loss = {kind: getattr(losses, kind)() for kind in kinds}
        return job(model, each_loss, dict.fromkeys(kinds, 0.1 + 0.7 * ONE_HOT))

    compare.assert_close(run(skipping), run(lambda model: model), 1e-3)


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize(
    ("activation", "loss", "labels"),
    [
        ("softmax", "sparse_categorical_crossentropy", np.ones_like(LABELS)),
        ("sigmoid", "binary_crossentropy", np.ones_like(ONE_HOT) * [0, 1, 1]),
    ],
    ids=["sparse", "binary"],
)
def test_a_head_that_is_confidently_wrong_still_learns(activation, loss, labels, jit):
    def run(prepare):
        head = layers.Dense(CLASSES, activation)
        model = tagger(head)
        head.bias.assign([20.0, -20.0, -20.0])
        return job(prepare(model), loss, labels, jit)

    found = run(skipping)
    compare.assert_close(found, run(lambda model: model))
    first, *_, last = found[0]["loss"]
    assert first > 17 > -np.log(keras.config.epsilon())  # Where Keras would clip it.
    assert last < first


@pytest.mark.parametrize(
    ("policy", "tolerance"),
    [("mixed_float16", 3e-3), ("mixed_bfloat16", 2e-2)],
    indirect=["policy"],
)
@pytest.mark.parametrize(
    "head",
    [
        lambda: [layers.Dense(CLASSES, "softmax")],
        lambda: [layers.Dense(CLASSES), layers.Activation("softmax", dtype="float32")],
        lambda: [layers.Dense(CLASSES, "softmax"), layers.Activation("linear", dtype="float32")],
    ],
    ids=["half", "float32", "cast"],
)
def test_a_probability_head_in_mixed_precision(policy, tolerance, head):
    found, wanted = (
        job(prepare(tagger(*head())), "categorical_crossentropy", ONE_HOT)
        for prepare in (skipping, lambda model: model)
    )
    compare.assert_close(found, wanted, tolerance)


@pytest.mark.parametrize(("activation", "value"), [("softmax", 1 / 3), ("sigmoid", 0.5), (None, 0)])
@pytest.mark.parametrize("is_nested", [False, True])
def test_padding_gives_what_the_head_makes_of_zeros(activation, value, is_nested):
    model = tagger(layers.Dense(CLASSES, activation))
    if is_nested:
        model = keras.Sequential([keras.Input([None], dtype="int32"), model])
    wanted = np.where(VALID[..., None], model.predict(TOKENS, verbose=0), value)
    compare.assert_close(skipping(model).predict(TOKENS, verbose=0), wanted)


def test_attention_dropout_in_training():
    def mean_losses(prepare):
        model = tagger(layers.Dense(CLASSES, "softmax"), dropout=0.5)
        prepare(model).compile(keras.optimizers.SGD(0.0), "categorical_crossentropy")
        many = np.tile(TOKENS, [4000, 1]), np.tile(ONE_HOT, [4000, 1, 1])
        (loss,) = model.fit(*many, batch_size=5000, verbose=0).history["loss"]
        return loss, model.evaluate(TOKENS, ONE_HOT, verbose=0)

    wanted, without_dropout = mean_losses(lambda model: model)
    assert abs(mean_losses(skipping)[0] - wanted) < 0.1 * abs(without_dropout - wanted)


def test_gradients_in_bfloat16_are_as_exact_as_the_stock_ones_on_many_tokens():
    x = np.random.default_rng(0).normal(size=(32, 128, 8)).astype(np.float32)

    def value_bias_gradient(dtype, fuses=False):
        inputs = keras.Input(x.shape[1:])
        attention = layers.MultiHeadAttention(2, 4, dtype=dtype)
        model = compare.randomized(keras.Model(inputs, attention(inputs, inputs)))
        if fuses:
            tw.keras.fuse(model)
            assert compare.kernels_of(model, x) == {compare.ATTENTION: 1}
        before = attention._value_dense.bias.numpy()
        model.compile(keras.optimizers.SGD(1.0), "mse")
        model.fit(x, np.full_like(x, 5), batch_size=len(x), verbose=0)
        return before - attention._value_dense.bias.numpy()

    wanted = value_bias_gradient("float32")
    error = value_bias_gradient("mixed_bfloat16", True) - wanted
    assert np.linalg.norm(error) < 0.01 * np.linalg.norm(wanted)


class Pooling(layers.Layer):
    """Attention between the tokens and a learned sequence, which has a batch of 1."""

    def __init__(self, learns):
        super().__init__()
        self.attention, self.learns = layers.MultiHeadAttention(2, 4, dropout=0.1), learns
        self.learned = self.add_weight((1, 2, 8))

    def call(self, x):
        learned = keras.ops.convert_to_tensor(self.learned)
        return self.attention(*((learned, x) if self.learns == "query" else (x, learned)))


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize("learns", ["query", "value"])
def test_a_learned_sequence_broadcasts_over_a_batch_of_unknown_size(learns, jit):
    inputs, x = keras.Input([6, 8]), np.random.default_rng(0).normal(size=(5, 6, 8)).astype("f4")
    model = keras.Model(inputs, Pooling(learns)(inputs))
    model.compile(jit_compile=jit)
    wanted = compare.randomized(model).predict(x, batch_size=2, verbose=0)
    compare.check_fused(model, x, jit=jit)
    compare.assert_close(model.predict(x, batch_size=2, verbose=0), wanted)


@pytest.mark.parametrize("skip_padding", [False, True])
def test_a_gradient_penalty_through_attention_dropout(skip_padding):
    inputs, valid = keras.Input([6, 8], dtype="float64"), tf.constant(VALID)
    attention = layers.MultiHeadAttention(2, 4, dropout=0.3, dtype="float64")
    model = compare.randomized(keras.Model(inputs, attention(inputs, inputs)))
    tw.keras.fuse(model, skip_padding=skip_padding)
    x = tf.constant(np.random.default_rng(0).normal(size=(5, 6, 8)))
    state, kernel = attention._dropout_layer.seed_generator.state, attention._key_dense.kernel

    def penalty(step):
        state.assign([1, 2])
        kernel.assign_add(step)
        with tf.GradientTape() as outer:
            with tf.GradientTape() as inner:
                inner.watch(x)
                score = tf.sin(model(tf.identity(x), mask=valid, training=True))
            loss = tf.reduce_sum(inner.gradient(score, x) ** 2)
        gradient = outer.gradient(loss, kernel)
        kernel.assign_sub(step)
        return loss, gradient

    step = 1e-6 * np.random.default_rng(1).normal(size=kernel.shape)
    difference = (penalty(step)[0] - penalty(-step)[0]) / 2
    np.testing.assert_allclose(np.sum(penalty(0 * step)[1] * step), difference, 1e-5)


@pytest.mark.parametrize("skip_padding", [False, True])
def test_a_check_of_numerics_passes_on_a_padded_batch(skip_padding):
    model = tagger(layers.Dense(CLASSES, "softmax"))
    tw.keras.fuse(model, skip_padding=skip_padding)
    model.compile("sgd", "categorical_crossentropy")
    tf.debugging.enable_check_numerics()
    try:
        assert np.isfinite(model.train_on_batch(TOKENS, ONE_HOT))
    finally:
        tf.debugging.disable_check_numerics()
