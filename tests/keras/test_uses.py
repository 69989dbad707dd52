"""However a fused model is used, a program sees what it would of the stock one."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops
from tensorflow.python.framework import config

import tf_where as tw
from tests.keras import compare, jobs, uses
from tests.keras.compare import TOKENS, VALID
from tests.keras.test_heads import Sparse, builds_logits, language_model
from tests.keras.test_skip_padding import encoder
from tests.keras.test_training import tagger
from tests.keras.uses import W, X, Y

pytestmark = [pytest.mark.cpu, pytest.mark.filterwarnings("ignore:tf_where. the padding of")]


@pytest.mark.parametrize("name", uses.USES)
def test_each_use_in_a_graph_that_skips_its_padding(name):
    uses.check(name, "graph", "logits", True)


@pytest.mark.parametrize("seed", range(24))
def test_a_random_use(seed):
    uses.check(*uses.case(seed))


@pytest.mark.parametrize("name", ["by the outputs", "by the sample weights", "by the features"])
def test_the_fused_loss_has_every_gradient(name):
    uses.check(name, "graph", "logits", False)


def test_an_eager_loop_gets_the_stock_loss():
    uses.check("a loss with no weights", "eager", "logits", True)


def shown_tokens(model):
    """A list that gets the number of tokens which each call computes, when its graph runs."""
    counts, call = [], model.call

    def counting(*args, **kwargs):
        result = call(*args, **kwargs)
        # That of the head. Its shape alone is read, which is no use of its values.
        tf.numpy_function(
            counts.append, [compare.rows_of(compare.products_behind([result])[0])], []
        )
        return result

    vars(model)["call"] = counting
    return counts


@pytest.mark.parametrize("score", [uses.weighted, uses.by_hand])
def test_a_step_of_ones_own_still_skips(score):
    model = uses.made("logits")
    tw.keras.fuse(model, skip_padding=True)
    counts = shown_tokens(model)
    uses.scored(score)(model, "graph")
    assert counts == [VALID.sum()]


def test_fit_evaluate_and_predict_still_skip():
    model = uses.made("logits")
    model.compile("sgd", Sparse(True), weighted_metrics=["accuracy"], jit_compile=False)
    tw.keras.fuse(model, skip_padding=True)
    counts = shown_tokens(model)
    model.fit(X, Y, sample_weight=W, validation_data=(X, Y, W), verbose=0)
    model.predict(X, verbose=0)
    model.train_on_batch(X, Y, W)
    assert counts == [VALID.sum()] * 4


class Consistent(uses.Tagger):
    def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
        return ops.mean((y_pred - self(x[::-1])) ** 2)


def test_a_loss_of_ones_own_that_calls_the_model_again():
    def figures(fuses):
        model = Consistent(None)
        model(X)
        if fuses:
            tw.keras.fuse(model, skip_padding=True)
        compare.randomized(model)
        uncompiled = tf.function(lambda x: model.compute_loss(x, None, model(x)))(X)
        return uncompiled, jobs.trained(model, (X, Y), 2)

    compare.assert_close(figures(True), figures(False))


@pytest.mark.parametrize(
    ("activation", "loss"),
    [
        (tf.nn.softmax, "categorical_crossentropy"),
        (tf.nn.sigmoid, "binary_crossentropy"),
        (tf.nn.softmax, "binary_crossentropy"),  # Here Keras does not look for the logits.
    ],
)
def test_a_head_whose_logits_keras_finds_by_its_op(activation, loss):
    model = tagger(head := layers.Dense(3, activation))
    head.bias.assign([20.0, -20.0, -20.0])
    data = TOKENS, np.ones((5, 6, 1), np.float32) * np.float32([0, 1, 0]), np.float32(VALID)
    wanted = jobs.trained(model, data, 2, loss=loss)
    assert tw.keras.fuse(model, skip_padding=True).packed
    compare.assert_close(jobs.trained(model, data, 2, loss=loss), wanted)
    compare.assert_skips_padding(model, TOKENS)


def test_an_eager_call_sees_what_a_layer_derives_from_its_weights():
    x = keras.Input([6, 8])
    model = keras.Model(x, layers.Dense(2)((norm := layers.Normalization())(layers.Masking()(x))))
    values = np.random.default_rng(0).normal(size=(5, 6, 8)).astype(np.float32)
    norm.adapt(values)
    tw.keras.fuse(model, skip_padding=True)
    model(values)
    norm.adapt(values + 3)
    found = model(values)
    tw.keras.unfuse(model)
    compare.assert_close(found, model(values))


class Frame:
    """Like a DataFrame, it converts to an array, and prints only a part of itself."""

    def __init__(self, values):
        self.values, self.shape, self.dtype = values, values.shape, values.dtype

    def __array__(self, dtype=None, copy=None):
        return self.values

    def __repr__(self):
        return "..."


def test_an_eager_call_on_values_that_print_alike():
    model = compare.randomized(encoder())
    wanted = [model(Frame(each)) for each in (TOKENS, TOKENS[::-1])]
    tw.keras.fuse(model, skip_padding=True)
    compare.assert_close([model(Frame(each)) for each in (TOKENS, TOKENS[::-1])], wanted)


def test_an_eager_step_gives_no_gradient_to_an_unused_head():
    model = encoder(head=lambda x: [x, layers.Dense(2, name="pooler")(x[:, 0])])
    tw.keras.fuse(model, skip_padding=True)
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(model(TOKENS)[0])
    assert tape.gradient(loss, model.get_layer("pooler").weights) == [None, None]


class Recorder(layers.Layer):
    def __init__(self):
        super().__init__()
        self.notes, self.graphs = {"all": []}, []
        self.supports_masking = True

    def call(self, x):
        self.notes["last"] = x
        self.notes["all"].append(x)
        self.graphs.append(not tf.executing_eagerly())
        return x


def test_a_layer_keeps_the_values_of_an_eager_call_which_is_never_traced():
    model = compare.randomized(encoder(head=(recorder := Recorder())))
    wanted = model(TOKENS)
    counts = len(recorder.notes["all"]), len(recorder.graphs)
    tw.keras.fuse(model, skip_padding=True)
    compare.assert_close(recorder.notes["last"], wanted)
    assert (len(recorder.notes["all"]), len(recorder.graphs)) == counts
    for model.trainable in False, True:
        model(TOKENS[::-1])
    compare.assert_close(recorder.notes["last"], wanted[::-1])
    assert list(recorder.graphs)[counts[1] :] == [False, False]


@pytest.mark.parametrize("axis", [1, -1])
def test_an_activation_that_names_an_axis_of_each_step(axis):
    x = keras.Input([6, 8])
    model = keras.Model(x, layers.TimeDistributed(layers.Dense(5, layers.Softmax(axis)))(x))
    values = np.random.default_rng(0).normal(size=(5, 6, 8)).astype(np.float32)
    compare.check_fused(model, values, attentions=0)


def test_a_method_that_is_replaced_on_its_class(monkeypatch):
    model = compare.randomized(encoder())
    tw.keras.fuse(model)
    monkeypatch.setattr(layers.LayerNormalization, "call", lambda self, inputs: inputs)
    found = model(TOKENS)
    tw.keras.unfuse(model)
    compare.assert_close(found, model(TOKENS))


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize("activation", [lambda x: x * ops.sigmoid(x), layers.Softmax(axis=1)])
def test_a_quantized_layer_skips_as_far_as_its_activation_allows(activation, is_late, form):
    model = compare.randomized(encoder(head=layers.Dense(8, activation)))
    if is_late:
        tw.keras.fuse(model, skip_padding=True)
    model.quantize("int8")
    if not is_late:
        tw.keras.fuse(model, skip_padding=True)
    found = model.predict(TOKENS, verbose=0)
    compare.assert_close(*(compare.masked(each, VALID) for each in (found, model(TOKENS))))
    live = compare.live_ops(compare.ops_of(model, TOKENS).outputs)
    products = [
        op for op in live if "MatMul" in op.type or op.type in ("Einsum", *compare.PRODUCTS)
    ]
    # On stock ops, attention has two products of its own, whose operands both have rank 4.
    products = [op for op in products if op.type != "Einsum" or op.inputs[1].shape.rank != 4]
    is_whole = {op.outputs[0].shape.is_fully_defined() for op in products}
    assert any(is_whole) == isinstance(activation, layers.Softmax)
    assert False in is_whole


@pytest.mark.parametrize("pools", [False, True])
def test_the_loss_needs_no_logits_with_op_determinism(pools):
    model = language_model(lambda x, _: layers.Dense(11)(x[:, -1] if pools else x))
    data = (TOKENS, Y.numpy()[:, 0]) if pools else (TOKENS, Y.numpy(), np.float32(VALID))
    tf.config.experimental.enable_op_determinism()
    try:
        keras.utils.set_random_seed(0)
        wanted = jobs.trained(model, data, 3, loss=Sparse(True))
        tw.keras.fuse(model, skip_padding=True)
        compare.assert_close(jobs.trained(model, data, 3, loss=Sparse(True)), wanted)
        assert not builds_logits(model, data)
        loss = tf.function(lambda x, y: model.compute_loss(x, y, model(x)), autograph=False)
        live = compare.live_ops(loss.get_concrete_function(*data[:2]).outputs)
        assert "LogSoftmax" not in {op.type for op in live}
    finally:
        config.disable_op_determinism()


def test_a_gradient_by_an_inner_tensor_meets_the_dropout_of_its_loss():
    x = keras.Input([None], dtype="int32")
    recorder = Recorder()
    hidden = recorder(layers.Dense(8)(layers.Embedding(9, 8, mask_zero=True)(x)))
    model = keras.Model(x, layers.Dropout(0.5)(hidden))
    tw.keras.fuse(model, skip_padding=True)

    def step(tokens, is_late):
        with tf.GradientTape(persistent=True) as tape:
            result = model(tokens, training=True)
            total = tf.reduce_sum(result * W[..., None])
        if is_late:
            tape.gradient(total, model.trainable_weights)
        return result, tape.gradient(total, recorder.notes["last"])

    result, gradient = tf.function(step, autograph=False)(X, False)
    np.testing.assert_array_equal(gradient.numpy()[VALID], 2.0 * (result.numpy()[VALID] != 0))
    with pytest.raises(ValueError, match="Ask for this one first"):
        tf.function(step, autograph=False)(X, True)


class Decorated(uses.Tagger):
    @tf.function
    def call(self, tokens):
        return super().call(tokens)


def test_a_model_whose_call_is_a_function():
    model = Decorated(None)
    model(X)
    compare.randomized(model).compile(loss=Sparse(True))
    wanted = model.evaluate(X, Y, verbose=0)
    tw.keras.fuse(model, skip_padding=True)
    compare.assert_close(model.evaluate(X, Y, verbose=0), wanted)


def test_several_steps_at_once_with_a_metric_by_hand():
    def figures(fuses):
        model = uses.made("logits")
        model.steps_per_execution = 2
        if fuses:
            tw.keras.fuse(model, skip_padding=True)
        return uses.fitted(uses.with_a_metric)(model, "graph")

    compare.assert_close(figures(True), figures(False))
