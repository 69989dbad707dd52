"""Layers that Keras has quantized give Keras's values on our kernels."""

import concurrent.futures
import contextlib
import itertools
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, quantizers

import tf_where as tw
from tests.keras import compare, jobs
from tests.keras.compare import TOKENS, VALID
from tf_where.keras._layers import quantized_trial

pytestmark = [pytest.mark.cpu, pytest.mark.filterwarnings("ignore:.*(quantiz|undersampled)")]

OP, WIDTH = "TfWhere>QuantizedDense", 12
CONFIGS = {
    "int8": quantizers.Int8QuantizationConfig,
    "int8, float activations": lambda: quantizers.Int8QuantizationConfig(activation_quantizer=None),
    "int4": lambda: quantizers.Int4QuantizationConfig(block_size=5),
    "int4 by channel": lambda: quantizers.Int4QuantizationConfig(block_size=None),
    "int4, int8 activations": lambda: quantizers.Int4QuantizationConfig(
        activation_quantizer=quantizers.AbsMaxQuantizer(), block_size=None
    ),
}
X = np.random.default_rng(0).normal(size=(3, 5, WIDTH)).astype(np.float32)
LAYERS = {
    "dense": lambda: layers.Dense(7, "gelu"),
    "to heads": lambda: layers.EinsumDense("btd,dnh->btnh", (None, 3, 5), bias_axes="h"),
    "tied head": lambda: layers.ReversibleEmbedding(9, WIDTH, logit_soft_cap=3.0),
    "untied head": lambda: layers.ReversibleEmbedding(9, WIDTH, tie_weights=False),
    "heads first": lambda: layers.EinsumDense("btd,ndh->btnh", (None, 5, 4), bias_axes="nh"),
}


@pytest.fixture(autouse=True)
def no_collection_after_each_layer():
    with mock.patch("gc.collect"):
        yield


def options_of(layer):
    return {"reverse": True} if isinstance(layer, layers.Embedding) else {}


def made(name, config=None):
    layer = LAYERS[name]()
    layer(X, **options_of(layer))
    compare.randomized(layer)
    if config is not None:
        layer.quantize(config=config)
    return layer


def observed(layer, x=X):
    """With the gradient of the inputs."""
    x = tf.constant(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        result = layer(x, **options_of(layer))
        total = tf.reduce_sum(tf.sin(result))
    return result, tape.gradient(total, [x, *(each.value for each in layer.trainable_weights)])


def count_ours(model, x=X, **options):
    return [op.type for op in compare.live_ops(compare.ops_of(model, x, **options).outputs)].count(
        OP
    )


def check(layer, tolerance=1e-5, count=1):
    wanted = observed(layer)
    report = tw.keras.fuse(layer)
    found = observed(layer)
    assert found[0].dtype == wanted[0].dtype
    compare.assert_close(found, wanted, tolerance)
    assert count_ours(layer, **options_of(layer)) == count
    assert ("Keras's own" in str(report)) == (count == 0)
    return str(report)


@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize("name", LAYERS)
def test_values_and_gradients(name, config):
    counts = {"int4": 5, "int4 by channel": 0, "int4, int8 activations": 0}
    check(
        made(name, CONFIGS[config]()), count=counts.get(config, 1) if name == "heads first" else 1
    )


@pytest.mark.parametrize("config", ["int8", "int4"])
@pytest.mark.parametrize("name", ["dense", "to heads", "tied head"])
def test_lora(name, config):
    layer = made(name, CONFIGS[config]())
    layer.enable_lora(2)
    wanted = tf.nest.flatten(observed(compare.randomized(layer)))
    tw.keras.fuse(layer)
    found = tf.nest.flatten(observed(layer))
    assert [each is None for each in found] == [each is None for each in wanted]
    compare.assert_close(*([x for x in each if x is not None] for each in (found, wanted)), 1e-5)
    assert count_ours(layer, **options_of(layer)) == 1


@pytest.mark.parametrize(
    ("config", "policy"),
    [
        *itertools.product(["int8", "int4"], ["bfloat16", "mixed_bfloat16"]),
        ("int4", "mixed_float16"),
    ],
    indirect=["policy"],
)
@pytest.mark.parametrize("name", ["dense", "tied head"])
def test_half_types_keep_the_dtype_of_each_result(name, config, policy):
    layer, x = made(name, CONFIGS[config]()), keras.Input(X.shape[1:])
    model = keras.Model(x, layer(x, **options_of(layer)))  # It changes how variables are cast.
    wanted = [layer(X, **options_of(layer)), model(X)]
    tw.keras.fuse(model)
    found = [layer(X, **options_of(layer)), model(X)]
    assert [each.dtype for each in found] == [each.dtype for each in wanted]
    assert count_ours(model) == 1
    with tw.portable():
        compare.assert_close(tf.function(model)(X), wanted[1], 0.03)
    compare.assert_close(found, wanted, 0.03)


@pytest.mark.parametrize("policy", ["float32", "bfloat16"], indirect=True)
def test_activations_are_rounded_exactly_as_keras_rounds_them(policy):
    layer = layers.Dense(WIDTH, use_bias=False, kernel_initializer="identity")
    layer(X)
    layer.quantize("int8")
    x = np.random.default_rng(0).normal(size=(500, WIDTH)).astype(np.float32)
    wanted = layer(x)
    tw.keras.fuse(layer)
    np.testing.assert_allclose(
        np.float32(layer(x)), np.float32(wanted), 0.015 * (policy != "float32")
    )
    assert count_ours(layer) == 1


def language_model(ties=True):
    tokens, table = keras.Input([6], dtype="int32"), layers.ReversibleEmbedding(9, WIDTH, ties)
    x = table(tokens)
    mask = (tokens > 0)[:, None]
    x += layers.MultiHeadAttention(2, 4, name="attention")(x, x, attention_mask=mask)
    x += layers.Dense(WIDTH, name="down")(layers.Dense(10, "relu", name="up")(x))
    logits = table(x, reverse=True)
    return compare.randomized(
        keras.Model(tokens, logits * keras.ops.cast(tokens > 0, "float32")[..., None])
    )


def calibrated(mode, **settings):
    block = keras.Sequential([keras.Input([6, WIDTH]), LAYERS["dense"](), LAYERS["to heads"]()])
    table = layers.Embedding(9, WIDTH)
    model = compare.randomized(keras.Sequential([keras.Input([6], dtype="int32"), table, block]))
    config = (quantizers.GPTQConfig if mode == "gptq" else quantizers.AWQConfig)(
        dataset=[TOKENS.reshape(1, -1)] * 2,
        tokenizer=lambda ids: ids,
        num_samples=4,
        sequence_length=6,
        group_size=4,
        quantization_layer_structure={"pre_block_layers": [table], "sequential_blocks": [block]},
        **settings,
    )
    return model, block, lambda: model.quantize(mode, config=config)


@pytest.mark.parametrize(
    ("mode", "settings"),
    [
        ("gptq", {}),
        ("gptq", {"activation_order": True}),
        ("gptq", {"weight_bits": 8}),
        ("awq", {"num_grid_points": 2}),
    ],
)
def test_calibration_before_or_after_fuse_gives_the_stock_model(mode, settings):
    results = {}
    for when in "never", "before", "after":
        keras.utils.set_random_seed(0)
        model, block, quantize = calibrated(mode, **settings)
        if when == "before":
            tw.keras.fuse(model)
        quantize()
        if when == "after":
            tw.keras.fuse(model)
        results[when] = observed(block, np.resize(X, (3, 6, WIDTH)))
        compare.assert_close(results[when], results["never"])
        assert count_ours(model, TOKENS) == 2 * (when != "never")


@pytest.mark.parametrize("mode", ["int8", "int4"])
def test_a_loaded_model_skips_padding_under_xla_and_in_an_export(mode, tmp_path):
    model = language_model(ties=mode == "int8")
    for layer in model.layers:
        if isinstance(layer, layers.Dense | layers.Embedding):
            layer.quantize(mode)
    model.save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    for name in "query", "key", "value", "output":  # Keras cannot load these once quantized.
        getattr(model.get_layer("attention"), f"{name}_dense").quantize(mode)
    wanted = model(TOKENS)
    report = tw.keras.fuse(model, skip_padding=True)
    assert "100% is on the kernels, and 100% skips the padding" in str(report)
    for jit in False, True:
        assert compare.rows_multiplied(model, TOKENS, jit=jit) == [VALID.sum()] * 7
        compare.assert_close(tf.function(model, jit_compile=jit)(TOKENS), wanted)
    for scope in contextlib.nullcontext, tw.portable:
        with scope():
            model.export(folder := tmp_path / scope.__name__, verbose=False)
        loaded = tf.saved_model.load(folder)
        compare.assert_close(loaded.serve(TOKENS), wanted)
        assert (OP.encode() in (folder / "saved_model.pb").read_bytes()) != (scope is tw.portable)
    with tw.portable():
        assert "its product is Keras's own" in tw.keras.fuse(model).skipped["up"]


@pytest.mark.parametrize("mode", ["int8", "int4"])
def test_lora_trains_on_top(mode):
    model = language_model()
    model.quantize(mode)
    for layer in model.get_layer("up"), model.get_layer("attention")._query_dense:
        layer.enable_lora(2)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    data = TOKENS, TOKENS[::-1], np.float32(VALID)
    options = {"loss": loss, "weighted_metrics": ["sparse_categorical_accuracy"]}
    wanted = jobs.trained(compare.randomized(model), data, 3, **options)
    tw.keras.fuse(model, skip_padding=True)
    compare.assert_close(jobs.trained(model, data, 3, **options), wanted, 1e-3)

    def gradient(tokens):
        with tf.GradientTape() as tape:
            total = tf.reduce_sum(model(tokens))
        return total, tape.gradient(total, model.get_layer("up").lora_kernel_a)

    assert set(compare.rows_multiplied(gradient, TOKENS)) == {VALID.sum()}


@pytest.mark.parametrize("config", ["int8", "int4"])
def test_each_call_sees_the_weights_as_they_are_even_from_several_threads(config):
    layer = layers.Dense(600)
    x = tf.random.stateless_normal([20, 300], [0, 0])
    layer(x)
    layer.quantize(config=CONFIGS[config]())
    stock = tf.function(layer).get_concrete_function(tf.TensorSpec([None, 300]))
    tw.keras.fuse(layer)
    ours = tf.function(layer).get_concrete_function(tf.TensorSpec([None, 300]))
    for weight in layer.weights:
        weight.assign(tf.roll(weight, 1, -1))
        counts = [1, 20] * 20
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            found = list(pool.map(lambda rows: ours(x[:rows]), counts))
        wanted = stock(x)
        compare.assert_close(found, [wanted[:rows] for rows in counts])


class Coarse(quantizers.AbsMaxQuantizer):
    def __call__(self, x, axis=None, **options):
        return super().__call__(x, (0, 1, 2), **options)


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        (quantizers.Float8QuantizationConfig(), "no float8"),
        (quantizers.Int8QuantizationConfig(None, Coarse()), "a quantizer of their own"),
        (
            quantizers.Int8QuantizationConfig(None, quantizers.AbsMaxQuantizer(None, (-7, 7))),
            "a quantizer of their own",
        ),
    ],
)
def test_what_the_kernels_do_not_know_stays_with_keras(config, reason):
    layer = made("dense", config)
    wanted = layer(X)
    assert reason in " ".join(tw.keras.fuse(layer).skipped.values())
    compare.assert_close(layer(X), wanted)
    assert count_ours(layer) == 0


def test_a_quantizer_that_looks_at_all_tokens_keeps_its_padding():
    model = language_model()
    model.get_layer("up").quantize(config=quantizers.Int8QuantizationConfig(None, Coarse()))
    wanted = model(TOKENS)
    tw.keras.fuse(model, skip_padding=True)
    compare.assert_close(model.predict(TOKENS, verbose=0), wanted)


def test_a_keras_that_computes_something_else_keeps_its_own_product(monkeypatch):
    stock = quantizers.AbsMaxQuantizer.__call__

    def changed(*args, **kwargs):
        values, scale = stock(*args, **kwargs)
        return values // 2, scale

    layer = made("dense", CONFIGS["int8"]())
    monkeypatch.setattr(quantizers.AbsMaxQuantizer, "__call__", changed)
    monkeypatch.setattr(quantized_trial, "_outcome", quantized_trial._outcome.__wrapped__)
    assert "has changed inside" in " ".join(check(layer, count=0).split())


def test_a_group_that_does_not_exist_is_an_error():
    layer = made("dense", CONFIGS["int4"]())
    tw.keras.fuse(layer)
    layer.g_idx.assign(layer.g_idx + 1)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"g_idx holds 3.* have 3 groups"):
        layer(X)


@pytest.mark.parametrize("config", ["int4", "int4 by channel"])
@pytest.mark.parametrize("kind", [layers.Embedding, layers.ReversibleEmbedding])
def test_a_lookup_unpacks_only_its_own_rows(kind, config):
    table = kind(1000, 7)
    table(TOKENS)
    table.quantize(config=CONFIGS[config]())
    table.enable_lora(2)
    wanted = compare.observe(compare.randomized(table), TOKENS)
    tw.keras.fuse(table)
    for jit in None, False, True:
        specs = tf.TensorSpec([None, None], tf.int32)
        compare.assert_close(compare.observe(table, TOKENS, jit=jit, specs=specs), wanted)
    assert compare.largest_tensor(table, TOKENS) <= 1000 * 4
