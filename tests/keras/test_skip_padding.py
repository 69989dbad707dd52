"""Leaving out the padding changes no valid value, and no gradient of a masked loss."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tf_where as tw
from tests.keras import compare, jobs
from tests.keras.compare import TOKENS, VALID, check_packed
from tf_where._padding.api import Skipping

pytestmark = pytest.mark.cpu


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


@pytest.mark.parametrize("masks", ["passed", "keras", "both"])
@pytest.mark.parametrize("dropout", [0.0, 0.5])
@pytest.mark.parametrize("causal", [False, True])
def test_an_encoder_computes_only_valid_tokens(masks, dropout, causal):
    model = encoder(masks, dropout=dropout, first=True, use_causal_mask=causal)
    report = check_packed(model, TOKENS)
    assert {"a", "b", "a_dense", "b_dense"} <= set(report.packed)
    assert compare.rows_multiplied(model, TOKENS) == [VALID.sum()] * 12


@pytest.mark.parametrize("jit", [False, True])
def test_a_fixed_length_and_plain_additions_in_a_graph(jit):
    model = encoder(length=6, add=lambda a, b: a + 0.5 * b)
    assert not check_packed(model, TOKENS, jit=jit).skipped
    types = [op.type for op in compare.live_ops(compare.ops_of(model, TOKENS).outputs)]
    # The tokens stay packed up to the output.
    assert types.count("TfWhere>BooleanUnmask") == 1


def test_a_mask_that_keras_loses_on_the_way_stays_lost():
    # An attention takes the mask off its input, so the addition after it has none to pass on.
    model = compare.randomized(encoder("keras"))
    wanted = compare.observe(model, TOKENS)
    report = tw.keras.fuse(model, skip_padding=True)
    compare.assert_close(compare.observe(model, TOKENS), wanted)
    assert not {"a", "b"} & set(report.packed)
    assert "no padding mask" in report.skipped["b"]


@pytest.mark.parametrize("policy", ["mixed_float16"], indirect=True)
def test_mixed_precision(policy):
    assert check_packed(encoder("keras", first=True), TOKENS, tolerance=1e-2).packed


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
    report = check_packed(model, TOKENS[:4], VALID[:4])
    assert "b_dense" in report.packed


def test_a_sequential_feed_forward_of_a_fixed_length():
    head = keras.Sequential([layers.Dense(4, "relu"), layers.Dropout(0.1)], name="head")
    report = check_packed(encoder("keras", head, 6, first=True), TOKENS)
    assert "head" in report.packed


@pytest.mark.parametrize("jit", [False, True])
def test_experts_of_ones_own(jit):
    class Experts(keras.Layer):
        def build(self, shape):
            self.kernels = self.add_weight([3, shape[-1], 4])

        def call(self, x):
            return tw.routed_dense(x, self.kernels, tf.argmax(x[..., :3], -1), activation="tanh")

    assert "b" in check_packed(encoder(head=Experts(), length=6), TOKENS, jit=jit).packed


def test_two_different_masks_are_not_mixed_up():
    tokens = keras.Input([None], dtype="int32")
    x = block(layers.Embedding(9, 8)(tokens), "a", attention_mask=(tokens > 0)[:, None])
    x = block(x, "b", attention_mask=(tokens != 3)[:, None])
    assert {"a", "b"} <= set(check_packed(keras.Model(tokens, x), TOKENS, TOKENS != 3).packed)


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
    assert inner.predict(TOKENS, verbose=0)[~VALID].all()
    tw.keras.unfuse(model)
    assert model.predict(TOKENS, verbose=0)[~VALID].all()


def test_a_nested_model_keeps_padding_that_another_mask_calls_valid():
    tokens = keras.Input([None], dtype="int32")
    x = block(encoder()(tokens), "outer", attention_mask=(tokens != 3)[:, None])
    report = check_packed(keras.Model(tokens, x), TOKENS, TOKENS != 3)
    assert "outer" in report.packed


def test_a_mask_that_comes_with_the_call():
    x = keras.Input([None, 8])
    model = compare.randomized(keras.Model(x, block(x, "a", first=True)))
    values = np.random.default_rng(0).normal(size=(5, 6, 8)).astype(np.float32)
    wanted = [compare.masked(model(values, mask=tf.constant(VALID)), VALID), model(values)]
    tw.keras.fuse(model, skip_padding=True)
    found = tf.function(lambda x, mask: [model(x + 0, mask=mask), model(x)])(values, VALID)
    compare.assert_close(found, wanted)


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


@pytest.mark.parametrize("method", ["apply", "_follow"])
def test_a_graph_that_cannot_be_rewritten_trains_as_stock(monkeypatch, method):
    model, data = compare.randomized(encoder()), (TOKENS, np.ones((5, 6, 8)))
    wanted = jobs.trained(model, data, 2, loss="mse")
    tw.keras.fuse(model, skip_padding=True)
    monkeypatch.setattr(Skipping, method, lambda *_: 1 / 0)
    with pytest.warns(RuntimeWarning, match="computes every token.*ZeroDivisionError"):
        compare.assert_close(jobs.trained(model, data, 2, loss="mse"), wanted)


class Wrapper(keras.Model):
    def __init__(self, after=lambda x: x):
        super().__init__(name="wrapper")
        self.inner, self.after = encoder(), after

    def call(self, tokens):
        self.kept = self.inner(tokens)
        return self.after(self.kept)


def test_a_subclassed_model_skips_with_or_without_a_sample():
    model = Wrapper()
    wanted = compare.masked(model(TOKENS), VALID)
    assert "sample=" in tw.keras.fuse(model, skip_padding=True).skipped["wrapper"]
    compare.assert_close(model.predict(TOKENS, verbose=0), wanted)
    assert "a_dense" in tw.keras.fuse(Wrapper(), skip_padding=True, sample=TOKENS).packed


def test_a_tensor_that_a_layer_keeps_has_its_padding():
    model = Wrapper()
    wanted = model(TOKENS)
    tw.keras.fuse(model, skip_padding=True, sample=TOKENS)
    compare.assert_close(model.kept, wanted)  # The trial trace has left nothing behind.
    shown, kept = tf.function(lambda x: (model(x), model.kept))(TOKENS)
    compare.assert_close([shown, kept], [compare.masked(wanted, VALID), wanted])


def test_python_code_runs_in_each_eager_call():
    factors = [1.0]
    model = Wrapper(lambda x: x * factors[0])
    wanted = model(TOKENS)
    tw.keras.fuse(model, skip_padding=True)
    for factors[0] in 1.0, 3.0:
        compare.assert_close(model(TOKENS), factors[0] * wanted)


def test_a_layer_that_calls_numpy_works_as_stock():
    model = Wrapper(lambda x: x + float(x.numpy().mean()))
    wanted = model(TOKENS)
    assert "raised" in tw.keras.fuse(model, skip_padding=True, sample=TOKENS).skipped["wrapper"]
    compare.assert_close(model(TOKENS, training=True), wanted)


def test_an_eager_call_follows_changed_settings_and_shapes():
    model, stock = (compare.randomized(encoder()) for _ in range(2))
    tw.keras.fuse(model, skip_padding=True)
    for activation, length in ("gelu", 6), ("gelu", 4), ("gelu", 5), ("relu", 5):
        for each in model, stock:
            each.get_layer("a_dense").activation = keras.activations.get(activation)
        compare.assert_close(model(TOKENS[:, :length]), stock(TOKENS[:, :length]))


def test_the_report_says_when_an_inner_model_stops_skipping():
    model = Wrapper()
    tw.keras.fuse(model.inner, skip_padding=True)
    assert "no longer skips" in str(tw.keras.fuse(model, sample=TOKENS))
    assert model.predict(TOKENS, verbose=0)[~VALID].all()


def test_an_optional_mask_may_be_none():
    x, mask = keras.Input([None, 8]), keras.Input([1, None], dtype="bool", optional=True)
    model = compare.randomized(keras.Model([x, mask], block(x, "a", attention_mask=mask)))
    values = tf.random.stateless_normal([5, 6, 8], [0, 0])
    wanted = model([values, None])
    assert "a" in tw.keras.fuse(model, skip_padding=True).packed
    compare.assert_close([model([values, None]), tf.function(model)([values, None])], [wanted] * 2)


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize("shape", [(5, 1), (1, 6), (1, 1), (5, 6)], ids=str)
def test_an_input_that_broadcasts_only_at_run_time(shape, jit):
    tokens, extra = keras.Input([None], dtype="int32"), keras.Input([None, 8])
    x = layers.Embedding(9, 8)(tokens) + layers.Dense(8)(extra)
    x = block(x, "a", attention_mask=(tokens > 0)[:, None]) + layers.Dense(8)(extra)
    model = compare.randomized(keras.Model([tokens, extra], x))
    inputs = [TOKENS, np.random.default_rng(0).normal(size=(*shape, 8)).astype(np.float32)]
    outputs, gradients = compare.observe(model, inputs, VALID)
    tw.keras.fuse(model, skip_padding=True)
    specs = [tf.TensorSpec(each.shape, each.dtype) for each in model.inputs]
    found = compare.observe(model, inputs, VALID, jit, specs)
    compare.assert_close(found, (compare.masked(outputs, VALID), gradients))


def test_lora_and_quantized_layers_skip_too():
    model = compare.randomized(encoder())
    model.get_layer("a_dense").enable_lora(2)
    model.get_layer("a")._query_dense.enable_lora(2)
    model.get_layer("b_dense").quantize("int8")
    report = check_packed(model, TOKENS, tolerance=1e-2)
    assert {"a", "a_dense", "b_dense"} <= set(report.packed)
    assert "b_dense" in report.fused


@pytest.mark.parametrize("how", ["xla", "portable", "batched"])
def test_other_modes(how):
    model = compare.randomized(encoder(length=6))
    outputs, gradients = compare.observe(model, TOKENS, VALID)
    tw.keras.fuse(model, skip_padding=True)
    wanted = compare.masked(outputs, VALID)
    if how == "batched":
        found = tf.vectorized_map(model, tf.constant([TOKENS, TOKENS[::-1]]))
        compare.assert_close(found, np.stack([outputs, outputs[::-1]]))
    elif how == "xla":
        compare.assert_close(compare.observe(model, TOKENS, VALID, True), (wanted, gradients))
        assert compare.rows_multiplied(model, TOKENS, jit=True) == [VALID.sum()] * 12
    else:
        with tw.portable():
            compare.assert_close(compare.observe(model, TOKENS, VALID, False), (wanted, gradients))
            ops = compare.live_ops(compare.ops_of(model, TOKENS).outputs)
        assert not any(op.type.startswith("TfWhere") for op in ops)
        rows = [op.inputs[0].shape[0] for op in ops if op.type == "MatMul"]
        assert rows
        assert TOKENS.size not in rows
