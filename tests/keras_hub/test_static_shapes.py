"""Each family packs its batch into fewer rows under XLA on stock ops, as it does on a GPU."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests.keras import bins, compare
from tests.keras.bins import TOKENS, VALID
from tests.keras_hub import families

pytestmark = pytest.mark.filterwarnings("error:tf_where")

_INPUTS = {
    "token_ids": TOKENS,
    "padding_mask": VALID,
    "segment_ids": TOKENS % 2,
    "encoder_token_ids": TOKENS[::-1],
    "encoder_padding_mask": VALID[::-1],
    "encoder_features": np.random.default_rng(0).normal(size=(len(TOKENS), 10, 4)),
    "decoder_token_ids": TOKENS,
    "decoder_padding_mask": VALID,
}


def inputs_of(model):
    return {name: _INPUTS[name].astype(each.dtype) for name, each in model.input.items()}


@pytest.mark.parametrize("family", families.FAMILIES)
def test_a_backbone_gives_stocks_values_from_fewer_rows(family):
    model = families.backbone(families.FAMILIES[family][0], num_layers=1)
    if isinstance(model.output, dict):
        name = "sequence_output" if "sequence_output" in model.output else "decoder_sequence_output"
        model = keras.Model(model.input, model.output[name])
    inputs = inputs_of(compare.randomized(model))
    wanted = compare.masked(model(inputs), VALID)
    with tw.portable(), bins.sizes() as seen:
        tw.keras.fuse(model, skip_padding=True)
        found = tf.function(lambda x: model(x), jit_compile=True, autograph=False)(inputs)
    compare.assert_close(found, wanted, 1e-3)
    assert [rows <= 7 for _, rows in seen] == [True]


@pytest.mark.parametrize("family", ["BERT", "Llama", "T5"])
def test_a_task_trains_as_the_stock_one(family):
    model, is_per_token = families.task(family, num_layers=1), family != "BERT"
    labels, valid = (TOKENS[:, ::-1], VALID) if is_per_token else (TOKENS[:, 0] % 3, None)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    assert bins.check_job(model, inputs_of(model), labels, valid, valid, loss=loss) <= 7
