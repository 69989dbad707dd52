"""A `Stream` yields the stock model's tokens. `make test-keras-hub` runs these."""

import concurrent.futures
import itertools
import types

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras_hub import samplers

import tf_where as tw
from tests.keras import compare
from tests.keras_hub import families
from tf_where.keras._generation import stream_trace

pytestmark = pytest.mark.cpu

LENGTH = 80
# It ends just before a tile of keys does.
HISTORY = np.random.default_rng(0).integers(1, 40, 62).tolist()


class Recording(samplers.GreedySampler):
    """A tiny model often repeats one token, which would hide a wrong value."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def get_next_token(self, probabilities):
        self.seen.append(np.log(probabilities))
        return super().get_next_token(probabilities)


def model_of(family="Llama", **changes):
    model = compare.randomized(families.task(family, vocabulary_size=40, **changes))
    model.compile(sampler="greedy", run_eagerly=True)
    return model


def stock(model, history, count=4, length=None):
    """What `generate` adds, for a model that is not fused."""
    mask = np.arange(length or len(history) + count)[None] < len(history)
    inputs = {"token_ids": np.resize(np.int32(history), mask.shape) * mask, "padding_mask": mask}
    ids = model.generate_step(tf.nest.map_structure(tf.constant, inputs), None)["token_ids"]
    return ids.numpy()[0, len(history) :][:count].tolist()


def streamed(stream, history, count=4, **options):
    return list(stream.generate(history, count, None, **options))


def checked(stream, model, history, count=4, length=None):
    """The answer, after a check that it comes from the stock model's probabilities."""
    ours, stocks = Recording(), Recording()
    answer = streamed(stream, history, count, sampler=ours)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(model, "sampler", stocks)
        assert answer == stock(model, history, count, length)
    np.testing.assert_allclose(ours.seen, stocks.seen[:count], atol=1e-3)
    return answer


@pytest.fixture(scope="module")
def model():
    return model_of()


@pytest.fixture
def computed(monkeypatch):
    """The number of tokens in each pass."""

    def counting(trace, ids, *rest):
        counts.append(len(ids))
        return logits(trace, ids, *rest)

    counts, logits = [], stream_trace.Trace.logits
    monkeypatch.setattr(stream_trace.Trace, "logits", counting)
    return counts


PHI3 = {
    "rope_scaling_short_factor": [1.0, 1.5],
    "rope_scaling_long_factor": [4.0, 9.0],
    "rope_scaling_type": "su",
    "pretraining_sequence_length": 9,
}


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("GPT-2", {"max_sequence_length": 12}),
        ("GPT-NeoX", {}),
        ("Phi3", PHI3),
        ("Falcon", {}),
        ("Gemma 4", {}),
        ("Mixtral", {}),
    ],
)
def test_a_second_turn_is_what_generate_makes_of_the_whole_history(family, changes):
    model = model_of(family, **changes)
    stream, history = tw.keras.Stream(model, 12), HISTORY[:3]
    for _ in range(2):
        history = [*history, *checked(stream, model, history, length=12), 5]


def test_only_what_follows_the_shared_prefix_is_computed(model, computed):
    stream = tw.keras.Stream(model, LENGTH)
    answer = checked(stream, model, HISTORY)
    longer, edited = [*HISTORY, *answer, 1, 2], [*HISTORY[:30], 0, *HISTORY[31:35]]
    for history, first in (longer, 3), (longer, 1), (edited, 5), (edited[:9], 1):
        computed.clear()
        checked(stream, model, history, 2)
        assert computed == [first, 1]
    stream.reset()
    assert streamed(stream, edited, 1) == stock(model, edited, 1)
    assert computed[2:] == [35]


def test_a_token_comes_before_the_next_is_computed_and_answers_may_interleave(model, computed):
    stream = tw.keras.Stream(model, LENGTH)
    first, second = (stream.generate(each, 4, None) for each in (HISTORY, HISTORY[5:9]))
    start = next(first)
    assert type(start) is int
    assert computed == [len(HISTORY)]
    assert list(itertools.islice(second, 2)) == stock(model, HISTORY[5:9], 2)
    assert [start, *first] == stock(model, HISTORY)


def test_an_answer_ends_with_a_stop_token_or_at_max_length(model):
    stream, history = tw.keras.Stream(model, 9), HISTORY[:4]
    wanted = stock(model, history, 5)
    assert list(stream.generate(history, stop_token_ids=None)) == wanted
    short = wanted[: wanted.index(wanted[2]) + 1]
    assert list(stream.generate(history, stop_token_ids=[wanted[2]])) == short
    assert streamed(stream, history, 0) == streamed(stream, HISTORY[:9]) == []
    tokenizer = types.SimpleNamespace(end_token_id=-1, end_token2_id=wanted[2])
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(vars(model), "_preprocessor", types.SimpleNamespace(tokenizer=tokenizer))
        assert list(stream.generate(history)) == short


def test_a_seed_gives_the_tokens_of_generate(model, monkeypatch):
    def sampler():
        return samplers.TopPSampler(0.9, seed=3, temperature=3)

    stream, greedy = tw.keras.Stream(model, LENGTH), stock(model, HISTORY, 6)
    monkeypatch.setattr(model, "sampler", sampler())
    wanted = stock(model, HISTORY, 6)
    assert streamed(stream, HISTORY, 6, sampler=sampler()) == wanted != greedy
    assert streamed(stream, HISTORY, 6, sampler="greedy") == greedy
    model.sampler = sampler()
    assert streamed(stream, HISTORY, 6) == wanted
    model.sampler.temperature = 1e-4
    assert streamed(stream, HISTORY, 6) == greedy


def test_the_history_may_be_an_array_or_a_tensor(model):
    stream, wanted = tw.keras.Stream(model, LENGTH), stock(model, HISTORY)
    for kind in tuple, np.uint8, tf.constant:
        assert streamed(stream, kind(HISTORY)) == wanted
    history = np.int32(HISTORY)
    tokens = stream.generate(history, 4, None)
    history[:] = 0
    assert list(tokens) == wanted


def test_streams_on_threads_share_one_trace_and_no_cache(monkeypatch):
    def counting(*args):
        traces.append(args)
        return trace(*args)

    def answer(size):
        stream = tw.keras.Stream(model, size + 20)
        return [streamed(stream, HISTORY[-size:], 6) for _ in range(5)]

    model, sizes, traces, trace = model_of(), (3, 20, 41, 62), [], stream_trace.Trace
    wanted = [[stock(model, HISTORY[-size:], 6)] * 5 for size in sizes]
    tw.keras.fuse(model)
    monkeypatch.setattr(stream_trace, "Trace", counting)
    with concurrent.futures.ThreadPoolExecutor(len(sizes)) as pool:
        assert list(pool.map(answer, sizes)) == wanted
    assert len(traces) == 1


def test_a_model_that_is_not_fused_stays_so():
    model = model_of()
    tw.keras.Stream(model)
    assert not compare.kernels_of(model, families.inputs_of(model))


def test_reset_follows_new_weights_lora_and_quantization():
    model = model_of("Gemma")
    stream = tw.keras.Stream(model, LENGTH)

    def flip():
        for weight in model.weights:
            weight.assign(tf.reverse(weight, [-1]) * 1.5)

    def add_lora():
        model.backbone.enable_lora(2)
        compare.randomized(model)

    for change in flip, add_lora, flip:
        change()
        stream.reset()
        checked(stream, model, HISTORY)
    model = model_of()
    stream = tw.keras.Stream(model, LENGTH)
    model.quantize("int8")
    stream.reset()
    checked(stream, model, HISTORY)


@pytest.mark.parametrize("dtype", ["bfloat16", "mixed_bfloat16"])
def test_bfloat16_chooses_the_best_token_but_for_rounding(model, dtype):
    half = families.task("Llama", vocabulary_size=40, dtype=dtype)
    half.set_weights(model.get_weights())
    answer = streamed(tw.keras.Stream(half), HISTORY, 8, sampler="greedy")
    ids = np.array([HISTORY + answer])
    logits = model({"token_ids": ids, "padding_mask": ids >= 0}).numpy()[0, -9:-1]
    assert (logits.max(1) - logits[range(8), answer]).max() < 0.1 * logits.std()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"token_ids": []}, "is empty"),
        ({"token_ids": [1] * 9}, "has 9 tokens, and max_length is 8"),
        ({"token_ids": [1, 40]}, "40 is outside the vocabulary of 40"),
        ({"token_ids": [-1]}, "-1 is outside"),
        ({"token_ids": [2**32 + 1]}, "is outside"),
        ({"token_ids": [[1, 2]]}, "no batch axis"),
        ({"token_ids": [1.5]}, "float64"),
        ({"max_new_tokens": -1}, "at least 0"),
        ({"stop_token_ids": "auto"}, "needs a model with a preprocessor"),
        ({"sampler": "beam"}, "BeamSampler cannot stream"),
    ],
)
def test_a_bad_argument_is_an_error_before_the_loop(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        tw.keras.Stream(model, 8).generate(**{"token_ids": [1], "stop_token_ids": None} | arguments)


def test_a_model_that_cannot_stream_says_why(model):
    def refuses(message, *arguments):
        with pytest.raises(ValueError, match=message):
            tw.keras.Stream(*arguments)

    refuses("Dense is of no family", keras.layers.Dense(1))
    refuses("not its backbone", model.backbone)
    refuses("it has an encoder", families.task("BART"))
    refuses("at least 1", model, 0)
    with tw.portable():
        refuses("the kernels do not run here", model)
    model = families.task("GPT-2")
    refuses("max_length is 9, but the model has 8 positions", model, 9)
    assert tw.keras.Stream(model).max_length == 8
    model.backbone.layer_norm.call = lambda x: tf.cumsum(x, 1)
    refuses("has code of its own", model)
    model.generate_step = lambda inputs, stop_token_ids: inputs
    refuses("its own generate_step", model)
