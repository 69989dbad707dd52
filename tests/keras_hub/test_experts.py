"""After `fuse`, a token of a model with experts meets only those that it has chosen."""

import keras
import keras_hub
import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests.keras import bins, compare, jobs
from tests.keras.compare import TOKENS, VALID
from tests.keras_hub import families

pytestmark = [pytest.mark.cpu, pytest.mark.filterwarnings("error:tf_where")]

ROUTED = "TfWhere>RoutedDense"
LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
# For each family: its backbone's settings, and the routed products in one layer.
FAMILIES = {
    "Mixtral": ({}, 3),
    "QwenMoe": ({"norm_top_k_prob": False, "decoder_sparse_step": 1}, 2),
    "Qwen3Moe": ({"norm_top_k_prob": True}, 2),
    "Qwen3_5Moe": (
        {
            "shared_expert_intermediate_size": 4,
            "layer_types": ["full_attention"],
            "mrope_section": [1, 1, 0],
        },
        2,
    ),
    "GptOss": ({}, 2),
    "Gemma4": (
        {
            "enable_moe_block": True,
            "num_experts": 4,
            "num_experts_per_token": 2,
            "expert_intermediate_dim": 4,
            "layer_types": ["sliding_attention"],
            "num_kv_shared_layers": 0,
        },
        3,
    ),
}


def task(prefix, **changes):
    backbone = families.backbone(prefix, **FAMILIES[prefix][0] | {"num_layers": 1} | changes)
    return getattr(keras_hub.models, f"{prefix}CausalLM")(backbone=backbone, preprocessor=None)


def inputs_of(model, tokens=TOKENS):
    given = {"token_ids": tokens, "padding_mask": tokens > 0}
    given["position_ids"] = np.indices(tokens.shape)[1]
    return {name: given[name].astype(each.dtype) for name, each in model.input.items()}


def routed_rows(model, inputs, jit=False, **options):
    """For each routed product of a traced call with its added losses, the rows that it computes."""

    def count(inputs):
        ends = [*tf.nest.flatten(model(inputs, **options)), *model.losses]
        ops = [op for op in compare.live_ops(ends) if op.type == ROUTED]
        return [tf.reduce_sum(tf.cast(op.inputs[-1] >= 0, tf.int32)) for op in ops]

    return list(map(int, tf.function(count, jit_compile=jit, autograph=False)(inputs)))


def banks_of(model):
    return [
        x for x in model._flatten_layers() if type(x).__name__.endswith(("Experts", "MoEBlock"))
    ]


@pytest.mark.parametrize("prefix", FAMILIES)
def test_outputs_gradients_and_fit_with_its_auxiliary_loss_are_stocks(prefix):
    model = task(prefix)
    inputs = inputs_of(model)
    report = jobs.check_job(model, inputs, VALID, TOKENS[:, ::-1], VALID, loss=LOSS)
    assert "meets only its own experts: 1." in str(report)
    assert not [path for path, why in report.skipped.items() if "experts" in why]
    assert routed_rows(model, inputs) == [2 * VALID.sum()] * FAMILIES[prefix][1]


@pytest.mark.parametrize(("prefix", "tokens"), [("Mixtral", VALID.sum()), ("Qwen3Moe", VALID.size)])
def test_training_skips_the_padding_unless_the_auxiliary_loss_reads_it(prefix, tokens):
    model = task(prefix, num_layers=2)
    tw.keras.fuse(model, skip_padding=True)
    assert max(routed_rows(model, inputs_of(model), training=True)) == 2 * tokens


def test_under_xla_a_padded_token_has_no_route():
    model = compare.randomized(task("Mixtral"))
    inputs = inputs_of(model)
    wanted = compare.masked(model(inputs), VALID)
    tw.keras.fuse(model, skip_padding=True)
    assert routed_rows(model, inputs, jit=True) == [2 * VALID.sum()] * 3
    found = tf.function(lambda x: model(x), jit_compile=True, autograph=False)(inputs)
    compare.assert_close(found, wanted)


@pytest.mark.parametrize("prefix", ["Mixtral", "Gemma4"])
def test_on_stock_ops_the_experts_are_routed_in_packed_rows(prefix):
    model = task(prefix)
    inputs, valid = inputs_of(model, bins.TOKENS), bins.VALID
    model.compile(jit_compile=True)
    with tw.portable():
        assert not tw.keras.fuse(model, skip_padding=True).skipped
    tw.keras.unfuse(model)
    assert bins.check_job(model, inputs, bins.TOKENS[:, ::-1], valid, valid, loss=LOSS) <= 5


@pytest.mark.parametrize("policy", ["mixed_bfloat16"], indirect=True)
def test_mixed_precision_with_every_expert_chosen(policy):
    model = compare.randomized(task("GptOss", top_k=4))
    wanted = model(inputs_of(model))
    tw.keras.fuse(model)
    compare.assert_close(model(inputs_of(model)), wanted, 0.05)
    assert routed_rows(model, inputs_of(model)) == [4 * VALID.size] * 2


def test_a_hook_on_the_bank_still_sees_every_expert():
    model = compare.randomized(task("Qwen3Moe"))
    (bank,), inputs = banks_of(model), inputs_of(model)
    stock = bank.call
    tw.keras.fuse(model)
    bank.call = lambda x: stock(x)[::-1]
    found = model(inputs)
    assert "has code of its own" in str(tw.keras.fuse(model))
    tw.keras.unfuse(model)
    compare.assert_close(found, model(inputs))


def test_the_report_names_an_attention_with_sinks():
    report = tw.keras.fuse(task("GptOss"))
    assert list(report.skipped.values()) == ["the kernel does not take its arguments"]
    assert all(path.endswith("attention") for path in report.skipped)


def test_the_report_names_experts_that_are_not_routed():
    class MyExperts(keras.Layer):
        def build(self, shape):
            self.kernels = self.add_weight([3, shape[-1], 2])

        def call(self, x):
            return keras.ops.einsum("th,ehm->tm", x, self.kernels)

    report = tw.keras.fuse(keras.Sequential([keras.Input([4]), MyExperts(name="mine")], name="m"))
    assert "tw.routed_dense" in report.skipped["m/mine"]
