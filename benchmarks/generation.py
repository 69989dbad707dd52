"""`generate()` of two pretrained language models, against stock keras-hub and CTranslate2."""

import functools
import importlib
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

import tf_where as tw
from benchmarks.common import hub, memory, report, stream, tables
from benchmarks.common.peers import torch
from benchmarks.common.report import OURS
from benchmarks.common.timing import race

_STOCK, _XLA, _PEER, _HALF, _READ = "stock", "stock XLA", "CTranslate2", "bfloat16", "one read"
_NAMES = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
_STEPS, _ROUNDS = 16, 5
# Takes the prompts and how many tokens to add, and returns those.
Generate = Callable[[np.ndarray, int], np.ndarray]
Times = dict[str, dict[str, float]]


class _Workload(NamedTuple):
    batch: int
    prompt: int
    max_length: int

    def __str__(self) -> str:
        return f"{self.batch}x{self.prompt} of {self.max_length}"


_SHORT, _LONG, _FOUR = _Workload(1, 48, 256), _Workload(1, 48, 1024), _Workload(4, 24, 256)


def _in_keras(name: str, rival: str) -> Callable[[int, np.ndarray, int], np.ndarray]:
    """Its first argument is `max_length`."""
    limit = tf.Variable(0)

    class Limited(importlib.import_module("keras_hub").samplers.GreedySampler):  # type: ignore[misc]
        def run_loop(self, *args: Any, **kwargs: Any) -> Any:
            return super().run_loop(*args, **kwargs | {"maximum_iterations": limit.read_value()})

    dtype = _HALF if rival == _HALF else "float32"
    model = hub.models().CausalLM.from_preset(f"hf://{name}", preprocessor=None, dtype=dtype)
    model.compile(sampler=Limited(), jit_compile=rival == _XLA)
    if rival in (OURS, _HALF):
        tw.keras.fuse(model)

    def generate(max_length: int, prompts: np.ndarray, count: int) -> np.ndarray:
        limit.assign(count)
        given, rest = prompts.shape[1], [(0, 0), (0, max_length - prompts.shape[1])]
        inputs = {"token_ids": np.pad(prompts, rest), "padding_mask": np.pad(prompts >= 0, rest)}
        return np.asarray(model.generate(inputs, None, None)["token_ids"][:, given : given + count])

    # A step reads all but the table of positions.
    read = (each for each in model.weights if "position" not in each.path)
    vars(generate)["sizes"] = [4 * int(np.prod(each.shape)) for each in read]
    return generate


def _in_ctranslate2(name: str) -> Generate:
    peer = importlib.import_module("ctranslate2")
    with tempfile.TemporaryDirectory() as folder:
        peer.converters.TransformersConverter(name).convert(folder, force=True)
        threads = len(os.sched_getaffinity(0))
        generator = peer.Generator(folder, compute_type="float32", intra_threads=threads)
    kind = importlib.import_module("tokenizers").Tokenizer
    tokenizer = kind.from_file(hub.download(name, "tokenizer.json"))
    options = {"include_prompt_in_result": False, "end_token": [tokenizer.get_vocab_size() - 2]}

    def generate(prompts: np.ndarray, count: int) -> np.ndarray:
        tokens = [list(map(tokenizer.id_to_token, each)) for each in prompts]
        results = generator.generate_batch(tokens, max_length=count, **options)
        return np.array([each.sequences_ids[0] for each in results])

    return generate


def _race(name: str) -> tuple[Times, Times, Times]:
    """By workload and rival: ms to the first token, for each next, and of the first call."""
    models = {rival: _in_keras(name, rival) for rival in (OURS, _HALF, _STOCK, _XLA)}
    peers = {_PEER: _in_ctranslate2(name)} if torch else {}
    calls: dict[str, Callable[[], object]] = {_READ: stream.read(vars(models[OURS])["sizes"])}
    cold: Times = {}
    for work in _SHORT, _LONG, _FOUR:
        prompts, tokens = hub.text(name, np.ones(work[:2], bool)), {}
        rivals = {k: functools.partial(v, work.max_length) for k, v in models.items()} | peers
        for rival, generate in rivals.items():
            start = time.perf_counter()
            tokens[rival] = generate(prompts, 1 + _STEPS)
            cold.setdefault(str(work), {})[rival] = 1e3 * (time.perf_counter() - start)
            if rival != _HALF:
                np.testing.assert_array_equal(tokens[rival], tokens[OURS], rival)
            for count in 1, 1 + _STEPS:
                calls[f"{work} {rival} {count}"] = functools.partial(generate, prompts, count)
    # Stock's calls take seconds, and are far from ours: fewer rounds do for them.
    slow = {label: calls.pop(label) for label in list(calls) if _STOCK in label}
    ms = race(calls, _ROUNDS) | race(slow, 1, is_warm=True)
    first = {work: {rival: ms[f"{work} {rival} 1"] for rival in row} for work, row in cold.items()}
    steps = {
        work: {k: (ms[f"{work} {k} {1 + _STEPS}"] - v) / _STEPS for k, v in row.items()}
        | {_READ: ms[_READ]}
        for work, row in first.items()
    }
    return first, steps, cold


def _targets(name: str, first: Times, steps: Times, cold: Times) -> list[list[str]]:
    """Each is for the worst workload that it is about."""

    def gain(times: Times, works: list[_Workload], *rivals: str) -> float:
        rows = [times[str(each)] for each in works]
        return min(min(row[each] for each in rivals) / row[OURS] for row in rows)

    one, every = [_SHORT, _LONG], [_SHORT, _LONG, _FOUR]
    rows = []
    for measure, times, works, goals in (
        (f"{name}: a token at a batch of 1", steps, one, (2.5, 1.1)),
        ("a token at a batch of 4", steps, [_FOUR], (3, 1.1)),
        ("the first token", first, every, (4, 0.9)),
    ):
        over_stock = gain(times, works, _STOCK, _XLA)
        rows.append(tables.at_least(f"{measure}, against the faster stock", goals[0], over_stock))
        if torch:
            rows.append(
                tables.at_least(f"the same, against {_PEER}", goals[1], gain(times, works, _PEER))
            )
    for measure, goal, ratio in (
        ("a token's time over one read of the weights", 1.5, 1 / gain(steps, every, _READ)),
        ("that at 1,024 over that at 256", 1.1, steps[str(_LONG)][OURS] / steps[str(_SHORT)][OURS]),
    ):
        rows.append(tables.target(measure, f"{goal}x or less", f"{ratio:.3g}x", ratio <= goal))
    half = min(row[OURS] / row[_HALF] for row in steps.values())
    rows.append(tables.at_least("a token with bfloat16 weights, against our float32", 1.5, half))
    return [*rows, tables.at_least("the first call, against stock", 1, gain(cold, every, _STOCK))]


def _results() -> str:
    targets: list[list[str]] = []
    merged: tuple[Times, Times, Times] = {}, {}, {}
    for name in _NAMES:
        short, found = name.partition("/")[2], memory.in_new_process(functools.partial(_race, name))
        targets += _targets(short, *found)
        for into, times in zip(merged, found, strict=True):
            into |= {f"{short}, {work}": row for work, row in times.items()}
    first, steps, cold = (report.times_table(each, _STOCK) for each in merged)
    return "\n\n".join(
        [
            "# Generation: results",
            hub.machine("ctranslate2"),
            "Greedy search after plain `fuse`. A workload is the batch, each prompt's length, "
            f"and `max_length`. A later token's time is the mean of {_STEPS}. The column `{_HALF}` "
            "is ours with such weights; all others give the same tokens. Each target is for its "
            "worst workload.",
            tables.targets_table(targets),
            *("## Each later token, in ms", steps, "## The first token, in ms", first),
            *(f"## The first call, with its tracing and {1 + _STEPS} tokens, in ms", cold),
        ]
    )


def run(folder: Path) -> str:
    """Returns the tables."""
    return hub.run_suite(__name__, folder)


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(_results())
