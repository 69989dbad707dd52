"""`generate()` after `fuse` gives the stock tokens. `make test-keras-hub` runs these."""

import re
from pathlib import Path

import keras_hub
import numpy as np
import pytest
import tensorflow as tf
from keras_hub import samplers

import tf_where as tw
from tests.keras import compare
from tests.keras_hub import families
from tf_where._rows import native
from tf_where.keras._families.table import FAMILIES
from tf_where.keras._generation import decoding

pytestmark = pytest.mark.cpu

COVERED = "GPT-2,OPT,Llama,Mistral,Qwen,Qwen3,Phi3,Gemma,Gemma 3,BART,T5".split(",")  # noqa: SIM905
COVERED += ["Bloom", "Falcon", "GPT-NeoX", *families.GENERATING]
# A larger vocabulary makes it unlikely that a wrong value gives the right token.
SIZES = {"vocabulary_size": 40}
IDS = np.random.default_rng(0).integers(1, 40, (4, 8), np.int32)
RIGHT = np.arange(8) < np.array([[2], [5], [3], [8]])
# Left padding, and a hole.
ODD = np.array([[0, 1, 1, 0, 0, 0, 0, 0], [1, 1, 0, 1, 1, 0, 0, 0], *RIGHT[2:]], bool)
ENCODED = np.array([[1, 1, 1, 0, 0, 0], [0, 1, 0, 1, 1, 0], [0] * 6, [1, 0, 0, 0, 0, 0]], bool)
SAMPLERS = {
    "greedy": samplers.GreedySampler,
    "beam": lambda: samplers.BeamSampler(3),
    "contrastive": lambda: samplers.ContrastiveSampler(3, 0.4),
    "random": lambda: samplers.RandomSampler(seed=1),
    "top_k": lambda: samplers.TopKSampler(4, seed=1),
    "top_p": lambda: samplers.TopPSampler(0.9, seed=1, temperature=2),
}


@pytest.fixture(autouse=True)
def nan_in_unwritten_slots(monkeypatch):
    """New memory is mostly zeros, which would hide a read of it."""

    def poisoned(sides, dtype):
        return empty(sides, dtype) * np.nan

    empty = decoding.empty
    monkeypatch.setattr(decoding, "empty", poisoned)


def model_of(family, **changes):
    return compare.randomized(families.task(family, **SIZES, **changes))


def prompt(model, mask=RIGHT):
    if "token_ids" in model.input:
        # As its preprocessor does for text, which Gemma 3 hands back.
        extra = {"images": np.zeros((4, 0, 1, 1, 3))} if "Gemma3" in type(model).__name__ else {}
        return {"token_ids": IDS * mask, "padding_mask": mask} | extra
    return {
        "decoder_token_ids": IDS * mask,
        "decoder_padding_mask": mask,
        "encoder_token_ids": IDS[::-1, :6],
        "encoder_padding_mask": ENCODED,
    }


def generated(model, sampler="greedy", masks=(RIGHT,), stops=None, **options):
    """For each mask, the tokens of the result, with -1 where that has none."""
    model.compile(sampler=SAMPLERS.get(sampler, sampler)(), **{"jit_compile": False} | options)
    results = [model.generate(prompt(model, each), stop_token_ids=stops) for each in masks]
    prefix = "" if "token_ids" in model.input else "decoder_"
    return [np.where(x[f"{prefix}padding_mask"], x[f"{prefix}token_ids"], -1) for x in results]


def traces_of(model):
    function = model.generate_function
    own = filter(None, getattr(function, "_traces", {}).values())
    return [*own, *function._list_all_concrete_functions()]


def ops_of(model):
    """The types of the ops in the trace of `generate`, with those in its loop."""
    graph = traces_of(model)[0].graph
    bodies = graph.as_graph_def().library.function
    return [op.type for op in graph.get_operations()] + [n.op for f in bodies for n in f.node_def]


def check(model, *args, is_ours=True, **options):
    wanted = generated(model, *args, **options)
    report = tw.keras.fuse(model)
    assert ("generate() computes only" in str(report)) == is_ours
    np.testing.assert_array_equal(generated(model, *args, **options), wanted)
    if not options.get("run_eagerly"):
        assert ("Empty" in ops_of(model)) == is_ours
    return report


def test_the_docs_list_the_families_that_are_tested():
    text = (Path(__file__).parents[2] / "docs/generation.md").read_text()
    rows = re.findall(r"^\| keras-hub's (.*?) \|", text, re.MULTILINE)
    assert {name for row in rows for name in row.split(", ")} == set(COVERED)
    known = families.FAMILIES | families.GENERATING
    assert {"".join(known[each]) for each in COVERED} == {
        k for k, v in FAMILIES.items() if v.decoder
    }


@pytest.mark.filterwarnings("error:tf_where")
@pytest.mark.parametrize("family", COVERED)
def test_each_family_with_any_padding_and_stop_tokens(family):
    # In a graph, keras-hub's Qwen cannot generate with a window.
    model = model_of(family)
    (free,) = generated(model, run_eagerly=True)
    arguments = model, "greedy", (RIGHT, ODD), (int(free[0, 3]), int(free[2, 6]))
    wanted = generated(*arguments, run_eagerly=True)
    tw.keras.fuse(model)
    np.testing.assert_array_equal(generated(*arguments), wanted)
    assert "Empty" in ops_of(model)


@pytest.mark.parametrize("sampler", [*SAMPLERS][1:])
@pytest.mark.parametrize("family", ["Llama", "T5"])
def test_each_sampler(family, sampler):
    # The second call goes on with the seed that the first has left.
    check(model_of(family), sampler, (RIGHT, ODD), stops=(3, 7, 11, 20))


@pytest.mark.parametrize(("family", "sampler"), [("Bloom", "beam"), ("GPT-NeoX", "contrastive")])
def test_beams_with_a_bias_or_a_prompt_that_differs(family, sampler):
    check(model_of(family), sampler, (RIGHT, ODD))


def test_beam_search_reorders_no_keys():
    class Watched(samplers.BeamSampler):
        def run_loop(self, *args, loop_vars, **options):
            carried.extend(tf.nest.flatten(loop_vars))
            return super().run_loop(*args, loop_vars=loop_vars, **options)

    model, carried = model_of("Llama"), []
    tw.keras.fuse(model)
    generated(model, Watched)
    assert max(each.shape.rank for each in carried) == 2


def test_one_trace_serves_every_size_and_stop_token():
    model = model_of("GPT-2")
    calls = [(slice(4), 8, 3), (slice(1), 5, 7), (slice(1, 3), 7, 11)]

    def results(**options):
        model.compile(sampler=SAMPLERS["top_k"](), **options)
        for rows, length, stop in calls:
            inputs = {name: each[rows, :length] for name, each in prompt(model).items()}
            result = model.generate(inputs, stop_token_ids=[stop])
            yield np.where(result["padding_mask"], result["token_ids"], -1).tolist()

    wanted = list(results(run_eagerly=True))
    tw.keras.fuse(model)
    assert list(results(jit_compile=False)) == wanted
    assert len(traces_of(model)) == 1
    assert ops_of(model).count(compare.ATTENTION) == model.backbone.num_layers


def test_a_stop_token_that_fills_the_padding_ends_the_loop_as_in_keras_hub():
    model = model_of("GPT-2")
    masks = [np.arange(8) < np.array([[2], [5], [3], [last]]) for last in (4, 8)]
    (free,) = generated(model, run_eagerly=True)
    arguments = model, "top_k", masks, (0, int(free[0, 3]))
    wanted = generated(*arguments, run_eagerly=True)
    tw.keras.fuse(model)
    np.testing.assert_array_equal(generated(*arguments, run_eagerly=True), wanted)


@pytest.mark.parametrize(
    ("family", "sampler"), [("GPT-2", "greedy"), ("Gemma 3", "top_k"), ("BART", "beam")]
)
@pytest.mark.parametrize("option", ["jit_compile", "run_eagerly"])
def test_under_xla_and_eagerly(family, sampler, option):
    check(model_of(family), sampler, (RIGHT, ODD), **{option: True})


@pytest.mark.parametrize(
    ("family", "sampler"), [("GPT-2", "greedy"), ("Mistral", "greedy"), ("Mistral", "beam")]
)
def test_a_cache_of_several_tiles_of_keys(family, sampler):
    model = model_of(
        family, **{"max_sequence_length": 140} if family == "GPT-2" else {"sliding_window": 70}
    )
    mask = np.arange(140) < np.array([[60], [67], [131]])
    inputs = {"token_ids": np.resize(IDS, mask.shape) * mask, "padding_mask": mask}
    model.compile(sampler=SAMPLERS[sampler](), jit_compile=False)
    wanted = model.generate(inputs, stop_token_ids=None)["token_ids"]
    tw.keras.fuse(model)
    np.testing.assert_array_equal(model.generate(inputs, stop_token_ids=None)["token_ids"], wanted)
    assert "Empty" in ops_of(model)


def test_a_backbone_that_is_told_to_use_fewer_blocks():
    model = model_of("Llama")
    tw.keras.fuse(model)
    (whole,) = generated(model)
    model.backbone.num_layers = 1
    (found,) = generated(model)
    tw.keras.unfuse(model)
    np.testing.assert_array_equal(found, *generated(model))
    assert (found != whole).any()


@pytest.mark.parametrize("family", ["GPT-2", "OPT", "BART"])
def test_more_tokens_than_positions_is_an_error_with_both_numbers(family):
    model = model_of(family, max_sequence_length=7)
    tw.keras.fuse(model)
    with pytest.raises(ValueError, match=r"max_length is more than .* 8 7"):
        generated(model)


def test_phi3_with_frequencies_that_depend_on_the_length():
    factors = {"rope_scaling_short_factor": [1.0, 1.5], "rope_scaling_long_factor": [4.0, 9.0]}
    options = {"rope_scaling_type": "su", "pretraining_sequence_length": 5}
    check(model_of("Phi3", **factors, **options), "greedy", (RIGHT, np.roll(RIGHT, 2, 1) | RIGHT))


@pytest.mark.parametrize(
    ("family", "how"), [("Gemma", "lora"), ("Gemma", "int8"), ("Gemma", "int4"), ("Llama", "int4")]
)
def test_changed_weights(family, how):
    model = model_of(family)
    if how == "lora":
        model.backbone.enable_lora(2)
        compare.randomized(model)
    else:
        model.quantize(how)
    check(model)


def test_weights_that_change_after_the_trace():
    model = model_of("Llama")
    tw.keras.fuse(model)
    (before,) = generated(model)
    for weight in model.weights:
        weight.assign(tf.reverse(weight, [0]))
    after = model.generate(prompt(model), stop_token_ids=None)["token_ids"]
    tw.keras.unfuse(model)
    assert (after != before).any()
    np.testing.assert_array_equal(after, *generated(model))
    assert "Empty" not in ops_of(model)


@pytest.mark.parametrize("dtype", ["bfloat16", "mixed_bfloat16"])
def test_bfloat16_chooses_the_best_token_but_for_rounding(dtype):
    exact, model = model_of("Llama"), families.task("Llama", **SIZES, dtype=dtype)
    model.set_weights(exact.get_weights())
    tw.keras.fuse(model)
    (ids,) = generated(model)
    logits = exact({"token_ids": ids, "padding_mask": np.ones_like(RIGHT)}).numpy()[:, :-1]
    chosen = np.take_along_axis(logits, ids[:, 1:, None], 2)[..., 0]
    assert (logits.max(2) - chosen)[~RIGHT[:, 1:]].max() < 0.1 * logits.std()
    assert "Empty" in ops_of(model)


class Lowest(samplers.Sampler):
    """It needs AutoGraph, and looks at all rows."""

    def get_next_token(self, probabilities):
        if tf.reduce_max(probabilities) > 0:
            probabilities = -probabilities
        return tf.argmax(probabilities + tf.roll(probabilities, 1, 0), 1)


class OwnLoop(samplers.GreedySampler):
    def __call__(self, *args, **kwargs):
        return super().__call__(*args, **kwargs)


@pytest.mark.parametrize(("sampler", "is_ours"), [(Lowest, True), (OwnLoop, False)])
def test_a_sampler_of_ones_own(sampler, is_ours):
    check(model_of("GPT-2"), sampler, stops=(3, 7, 11, 20), is_ours=is_ours)


def test_a_sampler_of_ones_own_with_a_prompt_that_is_kept():
    check(model_of("Gemma 3"), Lowest, (RIGHT, ODD))


def test_another_family_generates_as_before():
    model = keras_hub.models.GptOssCausalLM(families.backbone("GptOss", **SIZES))
    assert "GptOssCausalLM is of no family" in str(check(model, is_ours=False))


def test_a_task_with_its_own_step_keeps_that():
    class Negated(keras_hub.models.GPT2CausalLM):
        def call_with_cache(self, *args):
            logits, *rest = super().call_with_cache(*args)
            return -logits, *rest

    model = compare.randomized(Negated(families.backbone("GPT2", **SIZES)))
    assert "its own call_with_cache" in str(check(model, is_ours=False))


def test_a_step_that_is_replaced_after_fuse_is_used():
    model = model_of("GPT-2")
    (before,), stock = generated(model), model.call_with_cache

    def negated(*args):
        logits, *rest = stock(*args)
        return -logits, *rest

    tw.keras.fuse(model)
    model.call_with_cache = negated
    assert (generated(model)[0] != before).any()


@pytest.mark.parametrize(("family", "sampler"), [("Gemma 3", "greedy"), ("OPT", "contrastive")])
def test_a_mask_of_integers(family, sampler):
    check(model_of(family), sampler, [ODD.astype(np.int32)], (int(IDS[0, 1]), 3), run_eagerly=True)


def test_a_block_with_its_own_code_keeps_the_cache():
    model = model_of("Llama")
    layer = model.backbone.transformer_layers[0]._feedforward_layernorm
    layer.call = lambda x: x * tf.cast(tf.shape(x)[1], x.dtype)
    assert "has code of its own" in str(check(model, is_ours=False))


def test_the_function_can_still_be_traced_and_nested():
    model = model_of("OPT")
    (wanted,) = generated(model)
    tw.keras.fuse(model)
    function = model.make_generate_function()
    arguments = tf.nest.map_structure(tf.constant, prompt(model)), None
    nested = tf.function(lambda *each: function(*each))
    for call in function.get_concrete_function(*arguments), function, nested:
        np.testing.assert_array_equal(call(*arguments)["token_ids"], wanted)


def test_a_portable_trace_has_stock_ops():
    model = model_of("Llama")
    wanted = generated(model)
    tw.keras.fuse(model)
    with tw.portable():
        np.testing.assert_array_equal(generated(model), wanted)
        assert not [each for each in ops_of(model) if each.startswith("TfWhere")]


def test_a_saved_model_generates_at_any_size(tmp_path):
    model = model_of("Mistral")
    (wanted,) = generated(model)
    tw.keras.fuse(model)
    module, specs = tf.Module(), [tf.TensorSpec([None, None], each) for each in (tf.int32, tf.bool)]
    module.weights = [each.value for each in model.variables]
    module.run = tf.function(
        lambda ids, mask: model.generate_step({"token_ids": ids, "padding_mask": mask}), specs
    )
    tf.saved_model.save(module, str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path))
    found = loaded.run((IDS * RIGHT)[:3, :7], RIGHT[:3, :7])
    np.testing.assert_array_equal(found["token_ids"], wanted[:3, :7])


@pytest.mark.parametrize("jit", [False, True])
def test_an_empty_prompt_is_an_error(jit):
    model = model_of("GPT-2")
    tw.keras.fuse(model)
    with pytest.raises(tf.errors.OpError, match="Give each prompt a token"):
        generated(model, masks=[RIGHT & [[True], [True], [False], [True]]], jit_compile=jit)


@pytest.mark.parametrize("jit", [None, False, True])
def test_a_users_own_cache(jit):
    model, cache = model_of("Llama"), tf.random.stateless_normal([4, 2, 2, 8, 1, 4], [1, 2])
    before, wanted = cache.numpy().copy(), model.call_with_cache(IDS[:, :2], cache, 6)
    tw.keras.fuse(model)
    call = model.call_with_cache
    call = call if jit is None else tf.function(call, jit_compile=jit)
    compare.assert_close(call(IDS[:, :2], cache, tf.constant(6)), wanted)
    np.testing.assert_array_equal(cache, before)
    for index in -1, 7:
        with pytest.raises(tf.errors.OpError, match="do not fit into the cache"):
            call(IDS[:, :2], cache, tf.constant(index))


def test_only_the_tokens_that_exist_are_multiplied(monkeypatch):
    model, counts = model_of("Llama"), {"head": [], "block": []}
    (free,) = generated(model)
    tw.keras.fuse(model)

    def counting(inputs, kernel, *args, where, **options):
        name = {(40, 8): "head", (8, 40): "head", (16, 8): "block"}.get(tuple(kernel.shape))
        if name:
            counts[name].append(np.prod(inputs.shape[:-1]) if where is None else np.sum(where))
        return dense(inputs, kernel, *args, where=where, **options)

    dense = native.dense._native
    monkeypatch.setattr(native.dense, "_native", counting)
    (found,) = generated(model, stops=(int(free[0, 3]),), run_eagerly=True)
    # The last token of a row is read by nothing.
    added = ((found >= 0) & ~RIGHT).sum(1)
    assert sum(counts["head"]) == added.sum()
    assert sum(counts["block"]) == 2 * ((found >= 0).sum(1) - 1)[added > 0].sum()
    # All prompts are in the first pass, and each later one has a token of each row that goes on.
    assert counts["block"][0] == RIGHT[added > 0].sum()
    assert len(counts["head"]) == added.max()
    assert (found < 0).any()
