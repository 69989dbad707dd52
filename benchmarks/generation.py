"""`generate()` of two pretrained language models, against stock keras-hub and CTranslate2."""

import functools
import json
import os
import subprocess
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.common import checks, hub, libraries, report, stream, tables, workers
from benchmarks.common.libraries import keras_hub, tf, torch, tw
from benchmarks.common.rivals import OURS
from benchmarks.common.stream import LIMIT
from benchmarks.common.timing import Call, race, seconds
from tools.bazel import ROOT

_STOCK, _XLA, _PEER = "stock", "stock, XLA", "CTranslate2"
_HALF, PEER_IN_INT8 = f"{OURS}, bfloat16", f"{_PEER}, int8"
_STEPS = 16
_CALL, _TOTAL = "the first call", "from start to first token"
# Takes `max_length`, the prompts and how many tokens to add, and returns those.
Generate = Callable[[int, np.ndarray, int], np.ndarray]
Times = dict[str, dict[str, float]]


class _Workload(NamedTuple):
    batch: int
    prompt: int
    max_length: int

    def __str__(self) -> str:
        return f"{self.batch}x{self.prompt} of {self.max_length}"


_SHORT, _LONG, _FOUR = _Workload(1, 48, 256), _Workload(1, 48, 1024), _Workload(4, 24, 256)


_WORKLOADS = dict(zip(hub.LANGUAGE_MODELS, ([_SHORT, _LONG, _FOUR], [_SHORT, _FOUR]), strict=True))


@functools.cache
def load(rival: str, folder: Path) -> Any:
    """A rival's model, once in each process."""
    if rival.startswith(_PEER):
        os.environ["CT2_PACKED_GEMM"] = "1"  # It chooses MKL or oneDNN by the CPU.
        settings = {"intra_threads": len(os.sched_getaffinity(0))}
        dtype = "int8" if rival == PEER_IN_INT8 else "float32"
        return libraries.load("ctranslate2").Generator(str(folder), compute_type=dtype, **settings)
    dtype = "bfloat16" if rival == _HALF else "float32"
    return keras_hub.models.CausalLM.from_preset(str(folder), preprocessor=None, dtype=dtype)


def _in_keras(model: Any, jit: bool) -> Generate:
    limit = tf.Variable(0)

    class Limited(keras_hub.samplers.GreedySampler):
        def run_loop(self, *args: Any, **kwargs: Any) -> Any:
            return super().run_loop(*args, **kwargs | {"maximum_iterations": limit.read_value()})

    model.compile(sampler=Limited(), jit_compile=jit)

    def generate(max_length: int, prompts: np.ndarray, count: int) -> np.ndarray:
        limit.assign(count)
        given, rest = prompts.shape[1], [(0, 0), (0, max_length - prompts.shape[1])]
        inputs = {"token_ids": np.pad(prompts, rest), "padding_mask": np.pad(prompts >= 0, rest)}
        return np.asarray(model.generate(inputs, None, None)["token_ids"][:, given : given + count])

    return generate


def in_ctranslate2(generator: Any, folder: Path) -> Generate:
    """Greedy search with a model that `load` gave."""
    words = json.loads((folder / "vocabulary.json").read_text())
    # It ends at a rare token, so that it makes as many as the others.
    options = {"include_prompt_in_result": False, "end_token": [len(words) - 2]}

    def generate(_max_length: int, prompts: np.ndarray, count: int) -> np.ndarray:
        tokens = [[words[each] for each in prompt] for prompt in prompts]
        results = generator.generate_batch(tokens, max_length=count, **options)
        return np.array([each.sequences_ids[0] for each in results])

    return generate


def converted(folder: Path) -> Path:
    """The model in CTranslate2's format. Converting needs PyTorch, so no rival does it."""
    result = ROOT / "build/ctranslate2" / folder.name
    if not result.exists():
        partial = result.with_suffix(".partial")
        options = ["--model", str(folder), "--output_dir", str(partial), "--force"]
        script = Path(workers.python).with_name("ct2-transformers-converter")
        subprocess.run([workers.python, script, *options], check=True)
        partial.rename(result)
    return result


@functools.cache
def _generator(rival: str, folder: Path) -> Generate:
    model = load(rival, folder)
    if rival.startswith(_PEER):
        return in_ctranslate2(model, folder)
    return _in_keras(model, rival == _XLA)


def _build(rival: str, folder: Path, work: _Workload, prompts: np.ndarray, count: int) -> Call:
    return functools.partial(_generator(rival, folder), work.max_length, prompts, count)


def _start(rival: str, folder: Path, prompts: np.ndarray) -> dict[str, float]:
    """The seconds of each stage up to the first token, in a new process."""
    stages = {"imports and loading": seconds(lambda: _generator(rival, folder))}
    if rival.startswith(OURS):
        stages["`fuse`"] = seconds(lambda: tw.keras.fuse(load(rival, folder)))
    return stages | {_CALL: seconds(_build(rival, folder, _SHORT, prompts, 1))}


def _step_bytes(folder: Path) -> list[int]:
    """A step reads all weights but the table of positions."""
    read = (each for each in load(OURS, folder).weights if "position" not in each.path)
    return [4 * int(np.prod(each.shape)) for each in read]


def _check(outputs: Mapping[str, Any]) -> None:
    """With smaller weights a close choice can flip, and all later tokens with it."""
    agreements: list[bool] = []
    for name, tokens in outputs.items():
        rival, _, job = name.partition("/")
        wanted = outputs[f"{_STOCK}/{job}"]
        if rival == _HALF and tokens.shape == wanted.shape:
            agreements.extend(tokens[:, 0] == wanted[:, 0])
        else:
            checks.equal(wanted)({name: tokens})
    if np.mean(agreements) < 0.5:
        raise AssertionError(f"Most first tokens of {_HALF} differ from stock's.")


def _race(name: str) -> tuple[Times, Times, Times]:
    """The ms of each later token and of the first, by workload; the seconds to start, by rival."""
    folders = dict.fromkeys([OURS, _HALF, _STOCK, _XLA], hub.download(name))
    if torch:
        folders[_PEER] = converted(folders[OURS])
    prompts = {work: hub.text(name, np.ones(work[:2], bool)) for work in _WORKLOADS[name]}
    # So that the rival that comes first does not pay alone for reading files from the disk.
    workers.run_once(lambda: bool(load(OURS, folders[OURS])))
    starts: Times = {}
    for rival, folder in folders.items():
        start = time.perf_counter()
        starts[rival] = workers.run(rival, _start, rival, folder, prompts[_SHORT])
        starts[rival][_TOTAL] = time.perf_counter() - start
    builders = {
        f"{rival}/{work}/{count}": functools.partial(_build, rival, folder, work, given, count)
        for work, given in prompts.items()
        for rival, folder in folders.items()
        for count in (1, 1 + _STEPS)
    }
    ms = race(builders, _check, 5, stream.read(workers.run(OURS, _step_bytes, folders[OURS])))
    first = {str(work): {rival: ms[f"{rival}/{work}/1"] for rival in folders} for work in prompts}
    steps = {
        work: {k: (ms[f"{k}/{work}/{1 + _STEPS}"] - v) / _STEPS for k, v in row.items()}
        | {LIMIT: ms[LIMIT]}
        for work, row in first.items()
    }
    if min(min(row.values()) for row in steps.values()) <= 0:
        raise RuntimeError("More tokens took less time than one. Measure on an idle machine.")
    return steps, first, starts


def _targets(name: str, steps: Times, first: Times, starts: Times) -> list[list[str]]:
    """Each is for the worst workload that it is about."""

    def gain(times: Times, batch: str, *rivals: str) -> float:
        rows = [row for work, row in times.items() if work.startswith(batch)]
        return min(min(row[each] for each in rivals) / row[OURS] for row in rows)

    rows = []
    for measure, times, batch, goals in (
        (f"{name}: a token at a batch of 1", steps, "1x", (2.5, 1.1)),
        ("a token at a batch of 4", steps, "4x", (3, 1.1)),
        ("the first token", first, "", (4, 0.9)),
    ):
        over_stock = gain(times, batch, _STOCK, _XLA)
        rows.append(tables.at_least(f"{measure}, against the faster stock", goals[0], over_stock))
        if torch:
            rows.append(tables.at_least(f"against {_PEER}", goals[1], gain(times, batch, _PEER)))
    if str(_LONG) in steps:
        growth = steps[str(_LONG)][OURS] / steps[str(_SHORT)][OURS]
        rows.append(tables.at_most("a token's time at 1,024 over that at 256", 1.1, growth))
    half = min(report.gains(steps, OURS, _HALF))
    return [
        *rows,
        tables.at_most(
            "a token's time over a read of the weights", 1.25, 1 / gain(steps, "1x", LIMIT)
        ),
        tables.at_least("a token with bfloat16 weights, against our float32", 1.5, half),
        tables.at_least(f"{_CALL}, against stock", 1, starts[_STOCK][_CALL] / starts[OURS][_CALL]),
        tables.at_most("`fuse`", 20, starts[OURS]["`fuse`"], " s"),
    ]


def run(_folder: Path) -> report.Results:
    """Runs the suite."""
    targets: list[list[str]] = []
    merged: tuple[Times, Times, Times] = {}, {}, {}
    for name in _WORKLOADS:
        with hub.environment():
            short, found = name.partition("/")[2], _race(name)
        targets += _targets(short, *found)
        for into, times in zip(merged, found, strict=True):
            into |= {f"{short}, {label}": row for label, row in times.items()}
    steps, first, starts = merged
    note = f"Each is the mean of {_STEPS}. The limit is one read of the float32 weights."
    page = [
        "Greedy search after plain `fuse`; `stock` is keras-hub without it. A workload is the "
        "batch, each prompt's length, and `max_length`. All give the same tokens, but for the one "
        "in bfloat16. [Quantized generation](quantized.md) has int8 and int4.",
        report.section("Each later token, in ms", steps, note),
        report.section("The first token of a later call, in ms", first),
        "## From the start of a process to its first token, in seconds",
        f"Measured once, on {_SHORT}, with the files in the system's cache. Keras traces in "
        f"{_CALL}; stock does so again for each new shape. The sampler here counts its steps in a "
        "`run_loop` of its own, which makes us trace the blocks twice: [Serving](serving.md) has "
        f"the start with a plain sampler. {_PEER}'s model was converted before.",
        report.figures(starts, "model and rival"),
    ]
    return report.Results("Generation", page, targets)
