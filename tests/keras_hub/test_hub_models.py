"""Small keras-hub models with random weights. `make test-keras-hub` runs these."""

import contextlib
import re

import keras
import keras_hub
import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests.keras import compare
from tests.keras.compare import TOKENS, VALID, check_packed
from tests.keras_hub import families
from tf_where.keras import _self_check

pytestmark = pytest.mark.cpu

INPUTS = {"token_ids": TOKENS, "padding_mask": VALID.astype(np.int32)}


def backbone(prefix, **changes):
    model = families.backbone(prefix, **changes)
    return model, families.inputs_of(model)


@pytest.mark.parametrize("prefix", ["Bert", "GPT2"])
def test_a_backbone_with_no_dropout(prefix):
    report = check_packed(*backbone(prefix, dropout=0.0))
    assert {"transformer_layer_0", "transformer_layer_1"} <= set(report.packed)


def test_a_classifier_is_saved_as_a_stock_one(tmp_path):
    inner, inputs = backbone("DistilBert", dropout=0.0)
    model = keras_hub.models.DistilBertTextClassifier(inner, 3, preprocessor=None)
    assert "transformer_layer_0" in check_packed(model, inputs).packed
    model.fit(inputs, np.arange(5) % 3, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    compare.assert_close(loaded.predict(inputs, verbose=0), model.predict(inputs, verbose=0))


@pytest.mark.parametrize(("dropout", "first"), [(0.0, False), (0.1, True)])
@pytest.mark.parametrize("kind", ["TransformerEncoder", "TransformerDecoder"])
def test_a_stack_with_a_keras_mask(dropout, first, kind):
    tokens = keras.Input([None], dtype="int32")
    x = keras_hub.layers.TokenAndPositionEmbedding(9, 6, 8, mask_zero=True)(tokens)
    for _ in range(2):
        x = getattr(keras_hub.layers, kind)(16, 2, dropout, normalize_first=first)(x)
    assert not check_packed(keras.Model(tokens, x), TOKENS).skipped


@pytest.mark.parametrize("prefix", ["GPT2", "Llama", "Gemma", "Gemma3", "Bloom"])
def test_a_decoder_builds_no_square_mask(prefix):
    model = families.backbone(prefix, **{"max_sequence_length": 1000} if prefix == "GPT2" else {})
    inputs = {name: np.ones((1, 1000), np.int32) for name in INPUTS}
    assert compare.largest_tensor(model, inputs) >= 1000**2
    tw.keras.fuse(model)
    assert compare.largest_tensor(model, inputs) <= 16 * 1000


@pytest.mark.parametrize("how", ["xla", "portable", "lora", "int8", "int4"])
def test_llama_keeps_its_gain(how):
    model, inputs = backbone("Llama")
    compare.randomized(model)
    if how == "lora":
        model.enable_lora(2)
    elif how.startswith("int"):
        model.quantize(how)
    outputs, gradients = compare.observe(compare.randomized(model), inputs, VALID)
    report = tw.keras.fuse(model, skip_padding=True)
    with tw.portable() if how == "portable" else contextlib.nullcontext():
        found = compare.observe(model, inputs, VALID, how == "xla")
    compare.assert_close(found, (compare.masked(outputs, VALID), gradients), 1e-3)
    assert "100% is on the kernels, and 100% skips the padding" in str(report)


def test_a_family_that_the_table_lacks_gets_its_dense_layers_and_norms():
    model, inputs = backbone("Qwen3_5", layer_types=["full_attention"] * 2, mrope_section=[1, 1, 0])
    wanted = compare.observe(compare.randomized(model), inputs, VALID)
    report = tw.keras.fuse(model, skip_padding=True)
    compare.assert_close(compare.observe(model, inputs, VALID, False)[1], wanted[1])
    assert re.search(r"kernels: \d+ dense, .*\d+ norm", str(report))
    assert "attends with its own code" in str(report)


@pytest.mark.filterwarnings("error:tf_where")
@pytest.mark.parametrize("prefix", ["SmolLM3", "Gemma4"])
def test_a_family_that_came_for_generation_trains_on_the_kernels(prefix):
    model, inputs = backbone(prefix)
    check_packed(model, inputs)
    assert compare.kernels_of(model, inputs)[compare.ATTENTION] == model.num_layers


def test_a_family_that_reads_its_padding_keeps_its_values():
    model, inputs = backbone("FNet")
    wanted = compare.observe(compare.randomized(model), inputs)
    assert not tw.keras.fuse(model, skip_padding=True).packed
    compare.assert_close(compare.observe(model, inputs, jit=False), wanted)


def test_a_text_embedder_skips_its_padding():
    inner, inputs = backbone("Bert")
    model = keras_hub.models.BertTextEmbedder(inner, preprocessor=None)
    assert not check_packed(model, inputs).skipped


@pytest.mark.parametrize("prefix", ["Mixtral", "QwenMoe", "Qwen3Moe"])
def test_the_attention_of_a_model_with_experts(prefix):
    sizes = {"num_experts": 3, "top_k": 2}
    sizes |= {} if prefix == "Mixtral" else {"moe_intermediate_dim": 4}
    sizes |= {"shared_expert_intermediate_dim": 4} if prefix == "QwenMoe" else {}
    compare.check_fused(*backbone(prefix, **sizes), jit=False, attentions=2)


class Narrowing(keras_hub.layers.CachedMultiHeadAttention):
    def call(self, query, value, attention_mask=None, **options):
        return super().call(query, value, attention_mask=attention_mask * [1, 0, 1, 1, 1, 1])


@pytest.mark.parametrize("jit", [None, False])
def test_a_subclass_that_narrows_its_mask_does_not_see_the_future(jit):
    x, block = keras.Input([6, 8]), keras_hub.layers.TransformerDecoder(16, 2)
    model = keras.Model(x, block(x))
    block._self_attention_layer.__class__ = Narrowing
    values = np.random.default_rng(0).normal(size=(5, 6, 8)).astype(np.float32)
    compare.check_fused(model, values, jit=jit)


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize("prefix", ["Llama", "Gemma", "Bloom"])
def test_a_hook_that_casts_the_mask_does_not_see_the_future(prefix, is_late):
    model, inputs = backbone(prefix)
    wanted = compare.randomized(model)(inputs)
    if is_late:
        tw.keras.fuse(model)
    for layer in model._flatten_layers():
        if type(layer).__name__.endswith("Attention"):

            def hook(*args, attention_mask, call=layer.call, **options):
                return call(*args, attention_mask=tf.cast(attention_mask, tf.int64), **options)

            vars(layer)["call"] = hook
    if not is_late:
        tw.keras.fuse(model)
    compare.assert_close([model(inputs), tf.function(model)(inputs)], [wanted] * 2)


@pytest.mark.parametrize("skip_padding", [False, True])
def test_t5_with_scores_that_survive_its_mask(skip_padding):
    model, inputs = backbone("T5")
    compare.randomized(model)
    for layer in model._flatten_layers():
        if hasattr(layer, "query_projector"):
            layer.query_projector.kernel.assign(layer.query_projector.kernel * 60)
    model = keras.Model(model.input, model.output["decoder_sequence_output"][:, 0])
    wanted = compare.observe(model, inputs)
    tw.keras.fuse(model, skip_padding=skip_padding)
    compare.assert_close(compare.observe(model, inputs, jit=False), wanted, 2e-3)


@pytest.mark.filterwarnings("error:tf_where")
@pytest.mark.parametrize("prefix", ["Gemma", "T5", "Mistral"])
def test_bfloat16_as_the_default_float_type(prefix, monkeypatch):
    monkeypatch.setattr(_self_check, "_of_class", _self_check._of_class.__wrapped__)
    keras.config.set_floatx("bfloat16")
    keras.config.set_dtype_policy("bfloat16")
    try:
        model, inputs = backbone(prefix)
        wanted = compare.randomized(model)(inputs)
        tw.keras.fuse(model)
        compare.assert_close(model(inputs), wanted, 0.1)
        assert compare.kernels_of(model, inputs)[compare.ATTENTION] >= 2
        assert keras.config.floatx() == "bfloat16"
    finally:
        keras.config.set_floatx("float32")
        keras.config.set_dtype_policy("float32")


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize("family", ["BERT", "GPT-2"])
def test_a_quantized_task_multiplies_no_padding(family, is_late):
    model = compare.randomized(families.task(family))
    inputs, valid = families.inputs_of(model), VALID if family == "GPT-2" else None
    if is_late:
        tw.keras.fuse(model, skip_padding=True)
    model.quantize("int8")
    if not is_late:
        tw.keras.fuse(model, skip_padding=True)
    wanted = compare.masked(model(inputs), valid)
    compare.assert_close(model.predict(inputs, verbose=0), wanted, 2e-3)
    rows = compare.rows_multiplied(model, inputs)
    assert len(rows) >= 12
    assert max(rows) <= VALID.sum() + len(VALID)  # A classifier also reads each first token.
