"""Leaving out the padding changes no valid value, and no gradient of a masked loss."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tf_where as tw
from tests.keras import compare
from tests.keras.compare import TOKENS, VALID, check_packed

# An older Keras passes its mask to these layers as one more input, so they are left alone.
FOLLOWS_MASKS = tuple(map(int, keras.__version__.split(".")[:2])) >= (3, 16)


def block(x, name, dropout=0.0, first=False, add=lambda a, b: layers.Add()([a, b]), **options):
    def norm(v, applies):
        return layers.LayerNormalization()(v) if applies else v

    y = norm(x, first)
    y = layers.MultiHeadAttention(2, 4, dropout=dropout, name=name)(y, y, **options)
    x = norm(add(x, layers.Dropout(dropout)(y)), not first)
    wide = layers.Dense(16, "gelu", name=f"{name}_dense")(norm(x, first))
    return norm(add(x, layers.Dense(8)(wide)), not first)


def encoder(masks="passed", head=lambda x: x, length=None, **options):
    tokens = keras.Input([length], dtype="int32")
    x = layers.Embedding(9, 8, mask_zero=masks != "passed")(tokens)
    for name in "ab":
        passed = (
            {}
            if masks == "keras"
            else {"attention_mask": keras.ops.not_equal(tokens, 0)[:, None, :]}
        )
        x = block(x, name, **passed, **options)
    return keras.Model(tokens, head(x))


def rows_of_dense_layers(model, tokens):
    """How many tokens each dense layer of the blocks gets."""
    counts = []
    for name in "ab":
        layer = model.get_layer(f"{name}_dense")
        layer.activation = lambda x: counts.append(int(tf.size(x[..., 0]))) or x
    model(tokens)
    return counts


@pytest.mark.parametrize("masks", ["passed", "keras", "both"])
@pytest.mark.parametrize("dropout", [0.0, 0.5])
@pytest.mark.parametrize("causal", [False, True])
def test_an_encoder_computes_only_valid_tokens(masks, dropout, causal):
    model = encoder(masks, dropout=dropout, first=True, use_causal_mask=causal)
    report = check_packed(model, TOKENS)
    assert {"a", "b", "a_dense", "b_dense"} <= set(report.packed)
    assert rows_of_dense_layers(model, TOKENS) == [VALID.sum()] * 2


@pytest.mark.parametrize("jit", [False, True])
def test_a_fixed_length_and_plain_additions_in_a_graph(jit):
    model = encoder(length=6, add=lambda a, b: a + 0.5 * b)
    assert not check_packed(model, TOKENS, jit=jit).skipped
    types = [op.type for op in compare.ops_of(model, TOKENS).get_operations()]
    # Once for the stack, and once for the result of each attention.
    assert types.count("TfWhere>BooleanMask") == 3


def test_a_mask_that_keras_loses_on_the_way_stays_lost():
    # An attention takes the mask off its input, so the addition after it has none to pass on.
    model = encoder("keras")
    report = check_packed(model, TOKENS)
    assert not {"a", "b"} & set(report.packed)
    assert "no padding mask" in report.skipped["b"]


@pytest.mark.parametrize("policy", ["mixed_float16"], indirect=True)
def test_mixed_precision(policy):
    assert check_packed(encoder("keras"), TOKENS, tolerance=1e-2).packed


@pytest.mark.parametrize("masks", ["passed", "keras"])
@pytest.mark.parametrize("dropout", [0.0, 0.5])
@pytest.mark.parametrize("position", [0, -1])
def test_a_position_that_is_read_is_right_even_if_it_is_padding(masks, dropout, position):
    model = encoder(
        masks, lambda x: [x, layers.Dense(2)(x[:, position, :])], dropout=dropout, first=True
    )
    assert check_packed(model, TOKENS).packed


def test_masked_pooling():
    model = encoder("keras", layers.GlobalAveragePooling1D(), first=True)
    report = check_packed(model, TOKENS[:4], VALID[:4], skips=FOLLOWS_MASKS)
    assert ("b_dense" in report.packed) == FOLLOWS_MASKS


def test_a_sequential_feed_forward_of_a_fixed_length():
    head = keras.Sequential([layers.Dense(4, "relu"), layers.Dropout(0.1)], name="head")
    report = check_packed(encoder("keras", head, 6, first=True), TOKENS, skips=FOLLOWS_MASKS)
    assert ("head" in report.packed) == FOLLOWS_MASKS


@pytest.mark.parametrize(
    "head",
    [
        lambda x: layers.GlobalAveragePooling1D()(x),
        lambda x: layers.Conv1D(2, 3, padding="same")(x),
        lambda x: layers.MultiHeadAttention(2, 4)(x, x),
        lambda x: layers.BatchNormalization()(x),
        lambda x: layers.LayerNormalization(axis=1)(x),
        lambda x: layers.Dense(2, activity_regularizer="l2")(x),
        lambda x: layers.Dense(2, lambda v: keras.ops.cumsum(v, 1))(x),
        lambda x: x + keras.ops.mean(x, 1, keepdims=True),
        lambda x: x[:, ::-1],
    ],
)
def test_a_reader_of_the_padding_keeps_it(head):
    report = check_packed(encoder(head=head, length=6), TOKENS, skips=False)
    assert not report.packed
    assert "may read that" in report.skipped["a"]


def test_two_different_masks_are_not_mixed_up():
    tokens = keras.Input([None], dtype="int32")
    x = block(layers.Embedding(9, 8)(tokens), "a", attention_mask=(tokens > 0)[:, None])
    x = block(x, "b", attention_mask=(tokens != 3)[:, None])
    report = check_packed(keras.Model(tokens, x), TOKENS)
    assert "not that of the attention before" in report.skipped["b"]


def test_a_passed_mask_that_differs_from_the_keras_mask():
    tokens = keras.Input([None], dtype="int32")
    x = layers.Embedding(9, 8, mask_zero=True)(tokens)
    model = keras.Model(tokens, block(x, "a", first=True, attention_mask=(tokens > 4)[:, None]))
    assert check_packed(model, TOKENS, TOKENS > 4).packed


@pytest.mark.parametrize("wrap", ["functional", "sequential"])
def test_a_nested_model_skips_its_padding_only_inside_the_fused_one(wrap):
    inner, tokens = encoder(), keras.Input([None], dtype="int32")
    parts = [inner, layers.Dense(3)]
    model = (
        keras.Sequential([tokens, *parts])
        if wrap == "sequential"
        else keras.Model(tokens, parts[1](inner(tokens)))
    )
    assert "a_dense" in check_packed(model, TOKENS).packed
    assert inner(TOKENS).numpy()[~VALID].all()
    tw.keras.unfuse(model)
    assert model(TOKENS).numpy()[~VALID].all()


def test_a_nested_model_keeps_padding_that_another_mask_calls_valid():
    tokens = keras.Input([None], dtype="int32")
    x = block(encoder()(tokens), "outer", attention_mask=(tokens != 3)[:, None])
    report = check_packed(keras.Model(tokens, x), TOKENS, TOKENS != 3)
    assert "outer" in report.packed
    assert "may read that" in report.skipped["b"]


def test_a_mask_that_comes_with_the_call():
    x = keras.Input([None, 8])
    model = compare.randomized(keras.Model(x, block(x, "a", first=True)))
    values = np.random.default_rng(0).normal(size=(5, 6, 8)).astype(np.float32)
    wanted = [compare.masked(model(values, mask=tf.constant(VALID)), VALID), model(values)]
    tw.keras.fuse(model, skip_padding=True)
    compare.assert_close([model(values, mask=tf.constant(VALID)), model(values)], wanted)


def test_a_batch_of_nothing_but_padding():
    check_packed(encoder(), 0 * TOKENS, VALID & False)


@pytest.mark.parametrize("jit", [False, True])
def test_fit_with_a_masked_loss(jit):
    targets = np.random.default_rng(0).normal(size=(5, 6, 8))

    def losses(skips):
        model = compare.randomized(encoder())
        model.compile(keras.optimizers.SGD(0.1), "mse", jit_compile=jit)
        assert not skips or tw.keras.fuse(model, skip_padding=True).packed
        options = {"batch_size": 3, "epochs": 2, "shuffle": False, "verbose": 0}
        return model.fit(TOKENS, targets, sample_weight=1.0 * VALID, **options).history["loss"]

    compare.assert_close(losses(True), losses(False))


def test_a_subclassed_model_says_what_to_do():
    class Wrapper(keras.Model):
        def __init__(self):
            super().__init__(name="wrapper")
            self.inner = encoder()

        def call(self, tokens):
            return self.inner(tokens)

    assert "pass that to fuse" in check_packed(Wrapper(), TOKENS, skips=False).skipped["wrapper"]
