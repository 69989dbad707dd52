"""Small keras-hub models with random weights. `make test-keras-hub` runs these."""

import contextlib
import re

import keras
import keras_hub
import numpy as np
import pytest

import tf_where as tw
from tests.keras import compare
from tests.keras.compare import TOKENS, VALID, check_packed
from tests.keras_hub import families

INPUTS = {"token_ids": TOKENS, "padding_mask": VALID.astype(np.int32)}
_SMOLLM3 = {
    "attention_bias": False,
    "attention_dropout": 0.0,
    "rope_layer_enabled_list": [True, False],
    "layer_types": ["full_attention"] * 2,
    "mlp_bias": False,
    "layer_norm_epsilon": 1e-5,
    "max_position_embeddings": 8,
    "rope_theta": 1e4,
    "partial_rotary_factor": 1.0,
}


def backbone(prefix, **changes):
    model = families.backbone(prefix, **changes)
    return model, families.inputs_of(model)


@pytest.mark.parametrize("prefix", ["Bert", "GPT2"])
def test_a_backbone_with_no_dropout_and_an_eager_call(prefix):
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


@pytest.mark.parametrize("prefix", ["GPT2", "Llama", "Gemma", "Bloom"])
def test_a_decoder_builds_no_square_mask(prefix):
    model = families.backbone(prefix, **{"max_sequence_length": 1000} if prefix == "GPT2" else {})
    inputs = {name: np.ones((1, 1000), np.int32) for name in INPUTS}
    assert compare.largest_tensor(model, inputs) >= 1000**2
    tw.keras.fuse(model)
    assert compare.largest_tensor(model, inputs) <= 16 * 1000


@pytest.mark.parametrize("how", ["xla", "portable", "lora", "int8"])
def test_llama_keeps_its_gain(how):
    model, inputs = backbone("Llama")
    compare.randomized(model)
    if how == "lora":
        model.enable_lora(2)
    elif how == "int8":
        model.quantize("int8")
    outputs, gradients = compare.observe(compare.randomized(model), inputs, VALID)
    report = tw.keras.fuse(model, skip_padding=True)
    with tw.portable() if how == "portable" else contextlib.nullcontext():
        found = compare.observe(model, inputs, VALID, how == "xla")
    compare.assert_close(found, (compare.masked(outputs, VALID), gradients), 1e-3)
    assert "100% skips the padding" in str(report)
    assert ("quantized" in str(report)) == (how == "int8")


def test_a_family_that_the_table_lacks_gets_its_dense_layers_and_norms():
    model, inputs = backbone("SmolLM3", **_SMOLLM3)
    wanted = compare.observe(compare.randomized(model), inputs, VALID)
    report = tw.keras.fuse(model, skip_padding=True)
    compare.assert_close(compare.observe(model, inputs, VALID, False)[1], wanted[1])
    assert re.search(r"kernels: \d+ dense, .*\d+ norm", str(report))
    assert "attends with its own code" in str(report)


def test_a_family_that_reads_its_padding_keeps_its_values():
    model, inputs = backbone("FNet")
    wanted = compare.observe(compare.randomized(model), inputs)
    assert not tw.keras.fuse(model, skip_padding=True).packed
    compare.assert_close(compare.observe(model, inputs, jit=False), wanted)


def test_a_text_embedder_skips_its_padding():
    inner, inputs = backbone("Bert")
    model = keras_hub.models.BertTextEmbedder(inner, preprocessor=None)
    assert not check_packed(model, inputs).skipped
