"""Small keras-hub models with random weights. `make test-keras-hub` runs these."""

import keras
import keras_hub
import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests.keras import compare
from tests.keras.compare import TOKENS, VALID, check_fused, check_packed

SIZES = {"vocabulary_size": 9, "num_layers": 2, "hidden_dim": 8, "intermediate_dim": 16}
INPUTS = {"token_ids": TOKENS, "padding_mask": VALID.astype(np.int32)}
BACKBONES = ["BertBackbone", "DistilBertBackbone", "RobertaBackbone", "GPT2Backbone"]

both_paths = pytest.mark.parametrize("dropout", [0.0, 0.1])


def backbone(name, dropout=0.1, length=8):
    model = getattr(keras_hub.models, name)(
        **SIZES, num_heads=2, dropout=dropout, max_sequence_length=length
    )
    return model, INPUTS | ({"segment_ids": 0 * TOKENS} if name == "BertBackbone" else {})


@both_paths
@pytest.mark.parametrize("name", BACKBONES)
def test_backbones(name, dropout):
    report = check_fused(*backbone(name, dropout), attentions=2)
    assert (len(report.fused), report.skipped) == (2, {})


@both_paths
@pytest.mark.parametrize("name", BACKBONES)
@pytest.mark.parametrize("jit", [None, False])
def test_backbones_without_their_padding(name, dropout, jit):
    report = check_packed(*backbone(name, dropout), jit=jit)
    assert {"transformer_layer_0", "transformer_layer_1"} <= set(report.packed)


@pytest.mark.parametrize("name", ["Bert", "DistilBert"])
def test_a_classifier_on_the_first_token(name, tmp_path):
    inner, inputs = backbone(f"{name}Backbone", 0.0)
    model = getattr(keras_hub.models, f"{name}TextClassifier")(inner, 3, preprocessor=None)
    assert "transformer_layer_0" in check_packed(model, inputs).packed
    model.fit(inputs, np.arange(5) % 3, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    compare.assert_close(loaded.predict(inputs, verbose=0), model.predict(inputs, verbose=0))


@both_paths
@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("kind", ["TransformerEncoder", "TransformerDecoder"])
def test_a_stack_with_a_keras_mask(dropout, first, kind):
    tokens = keras.Input([None], dtype="int32")
    x = keras_hub.layers.TokenAndPositionEmbedding(9, 6, 8, mask_zero=True)(tokens)
    for _ in range(2):
        x = getattr(keras_hub.layers, kind)(16, 2, dropout, normalize_first=first)(x)
    assert len(check_packed(keras.Model(tokens, x), TOKENS).packed) == 2


@both_paths
def test_an_encoder_and_a_decoder(dropout):
    model, _ = backbone("BartBackbone", dropout)
    inputs = {f"encoder_{k}": v for k, v in INPUTS.items()} | {
        f"decoder_{k}": v[::-1, :4] for k, v in INPUTS.items()
    }
    assert len(check_fused(model, inputs, attentions=6).fused) == 6
    wanted = model(inputs)
    assert not tw.keras.fuse(model, skip_padding=True).packed
    compare.assert_close(model(inputs), wanted)


@both_paths
def test_a_key_value_cache(dropout):
    model = keras_hub.models.GPT2CausalLM(compare.randomized(backbone("GPT2Backbone", dropout)[0]))
    model.compile(sampler="greedy")

    def observe():
        cache = tf.zeros([5, 2, 2, 6, 2, 4])
        *first, cache = model.call_with_cache(TOKENS[:, :4], cache, 0)
        prompt = INPUTS | {"padding_mask": np.tile(np.arange(6) < 2, [5, 1])}
        generated = model.generate(prompt, stop_token_ids=None)["token_ids"]
        return first, model.call_with_cache(TOKENS[:, 4:5], cache, 4), generated

    wanted = observe()
    assert tw.keras.fuse(model).fused
    compare.assert_close(observe(), wanted)


def test_attention_of_its_own_gets_a_fused_softmax():
    model = keras_hub.models.LlamaBackbone(**SIZES, num_query_heads=2, num_key_value_heads=1)
    assert len(check_fused(model, INPUTS, attentions=0, softmaxes=2).fused) == 2


def test_a_decoder_builds_no_square_mask():
    model, _ = backbone("GPT2Backbone", length=1000)
    inputs = {name: np.ones((1, 1000), np.int32) for name in INPUTS}
    assert compare.largest_tensor(model, inputs) >= 1000**2
    tw.keras.fuse(model)
    assert compare.largest_tensor(model, inputs) <= 16 * 1000
