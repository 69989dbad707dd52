"""Generation with quantized weights, and its quality, against CTranslate2 and llama.cpp."""

import functools
import importlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import generation
from benchmarks.common import hub, llama_cpp, report, tables, workers
from benchmarks.common.libraries import keras_hub, tf, torch, tw
from benchmarks.common.rivals import OURS
from benchmarks.common.timing import Call, race

_INT8, _INT4 = f"{OURS}, int8", f"{OURS}, int4"
_PROMPT, _STEPS = 48, 32
# Perplexity is that of the second half of each window, as llama.cpp measures it.
_WINDOW, _WINDOWS = 256, 8
_FIRST_SCORED = _WINDOW // 2 + 1
Times = dict[str, dict[str, float]]


@functools.cache
def _in_keras(rival: str, folder: Path) -> Any:
    model = keras_hub.models.CausalLM.from_preset(str(folder), preprocessor=None, dtype="float32")
    hub.quantize(model, rival.partition(", ")[2])
    model.compile(sampler="greedy", jit_compile=False)
    return model


@functools.cache
def _generator(rival: str, path: Path) -> Callable[[np.ndarray, int], np.ndarray]:
    """From a prompt and a count to the new tokens."""
    if rival == llama_cpp.NAME:
        return functools.partial(llama_cpp.generate, path)
    if rival == generation.PEER_IN_INT8:
        batched = generation.in_ctranslate2(generation.load(rival, path), path)
        return lambda prompt, count: batched(0, prompt[None], count)[0]
    tw.keras.fuse(model := _in_keras(rival, path))

    def generate(prompt: np.ndarray, count: int) -> np.ndarray:
        ids, given = (np.pad(each, (0, count))[None] for each in (prompt, prompt >= 0))
        result = model.generate({"token_ids": ids, "padding_mask": given}, stop_token_ids=None)
        return np.asarray(result["token_ids"][0, len(prompt) :])

    return generate


def _build(rival: str, path: Path, prompt: np.ndarray, count: int) -> Call:
    return functools.partial(_generator(rival, path), prompt, count)


def _check(outputs: Mapping[str, Any]) -> None:
    """A close choice can flip with any rounding, so the values are checked by the perplexity."""
    for name, tokens in outputs.items():
        if tokens.shape != (int(name.rpartition("/")[2]),):
            raise AssertionError(f"{name} gives {tokens}.")


def _tokens(folder: Path, text: str) -> np.ndarray:
    tokenizer = importlib.import_module("tokenizers").Tokenizer
    ids = tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
    return np.array(ids[: _WINDOWS * _WINDOW], np.int32).reshape(_WINDOWS, _WINDOW)


def _perplexity_in_keras(rival: str, folder: Path, windows: np.ndarray) -> float:
    model, losses = _in_keras(rival, folder), []
    for ids in windows[:, None]:
        logits = model({"token_ids": ids, "padding_mask": ids >= 0})[:, _FIRST_SCORED - 1 : -1]
        losses.append(
            tf.nn.sparse_softmax_cross_entropy_with_logits(ids[:, _FIRST_SCORED:], logits)
        )
    return float(np.exp(np.mean(losses)))


def _perplexity_in_ctranslate2(rival: str, folder: Path, windows: np.ndarray) -> float:
    words = np.array(json.loads((folder / "vocabulary.json").read_text()), object)
    results = generation.load(rival, folder).score_batch(words[windows].tolist(), max_batch_size=1)
    return float(np.exp(-np.mean([each.log_probs[_FIRST_SCORED - 1 :] for each in results])))


def _perplexity_in_llama_cpp(path: Path, windows: np.ndarray) -> float:
    found = [llama_cpp.log_probabilities(path, ids)[_FIRST_SCORED - 1 :] for ids in windows]
    return float(np.exp(-np.mean(found)))


def _perplexities(paths: dict[str, Path], windows: np.ndarray) -> dict[str, float]:
    """Ours are those of Keras's own products too, or else it is an error."""
    found = {}
    for rival, path in paths.items():
        if rival == llama_cpp.NAME:
            found[rival] = workers.run(rival, _perplexity_in_llama_cpp, path, windows)
        elif rival == generation.PEER_IN_INT8:
            found[rival] = workers.run(rival, _perplexity_in_ctranslate2, rival, path, windows)
        else:
            stock = workers.run(rival, _perplexity_in_keras, rival, path, windows)
            workers.run(rival, lambda *given: bool(_generator(*given)), rival, path)
            found[rival] = workers.run(rival, _perplexity_in_keras, rival, path, windows)
            np.testing.assert_allclose(found[rival], stock, 0.03, err_msg=rival)
    return found


def _race(name: str) -> tuple[dict[str, float], ...]:
    """By rival: the ms of each later token and of the first, and the perplexity."""
    folder, text = hub.download(name), " ".join(hub.texts()[:300])
    paths = dict.fromkeys([OURS, _INT8, _INT4], folder)
    if torch:
        paths[generation.PEER_IN_INT8] = generation.converted(folder)
    llama_cpp.install()
    paths[llama_cpp.NAME] = workers.run(llama_cpp.NAME, llama_cpp.converted, folder)
    windows = workers.run(OURS, _tokens, folder, text)
    quality = _perplexities(paths, windows)
    builders = {
        f"{rival}/{count}": functools.partial(_build, rival, path, windows[0, :_PROMPT], count)
        for rival, path in paths.items()
        for count in (1, 1 + _STEPS)
    }
    ms = race(builders, _check)
    first = {rival: ms[f"{rival}/1"] for rival in paths}
    return {k: (ms[f"{k}/{1 + _STEPS}"] - v) / _STEPS for k, v in first.items()}, first, quality


def run(_folder: Path) -> report.Results:
    """Runs the suite."""
    steps: Times = {}
    first: Times = {}
    quality: Times = {}
    targets = []
    for name in hub.LANGUAGE_MODELS:
        short = name.partition("/")[2]
        with hub.environment():
            steps[short], first[short], quality[short] = _race(name)
        for own in _INT8, _INT4:
            gain = steps[short][OURS] / steps[short][own]
            targets.append(tables.at_least(f"{short}: a token of {own}, over float32", 2.5, gain))
        for measure, goal, row in ("a token", 1.1, steps[short]), ("the first", 1, first[short]):
            gain = report.gain_on_best(row, _INT8)
            targets.append(tables.at_least(f"{measure} in int8, against the faster", goal, gain))
    page = [
        f"Greedy search from a prompt of {_PROMPT} tokens, after Keras's `quantize` with its "
        "defaults and plain `fuse`. The first column is float32.",
        report.section("Each later token, in ms", steps, f"The mean of {_STEPS}.", _INT8),
        report.section("The first token of a later call, in ms", first, ours=_INT8),
        "## Perplexity",
        f"On the second halves of {_WINDOWS} windows of {_WINDOW} tokens of Python's language "
        "reference. Lower is better. Ours are within 3% of those that the same models have without "
        "`fuse`, so they are the price of Keras's quantization.",
        report.figures(quality, "model"),
    ]
    return report.Results("Quantized generation", page, targets)
