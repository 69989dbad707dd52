"""Uneven batches, streams, turns of a chat and beams, on two pretrained language models."""

import functools
import itertools
import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import checks, hub, report, tables, workers
from benchmarks.common.libraries import keras_hub, torch, tw
from benchmarks.common.rivals import OURS
from benchmarks.common.timing import Builders, Call, race, seconds
from benchmarks.generation import converted, load

_STOCK, _PEER = "stock", "CTranslate2"
_PROMPTS, _NEW = (16, 40, 100, 400), 16
# A row's stop token is looked for among so many of its tokens.
_MOST_NEW = 24
_SHORT, _STEPS = 48, 32
_HISTORY, _TURN = 400, 20
_BEAMS, _BEAM_LENGTH = 4, 256
# Batch sizes and values of `max_length` that no other call has, for prompts of `_SHORT` tokens.
_NEW_SHAPES = (2, 52), (3, 53), (1, 56)
_FIRST, _FUSE = "the first call", "`fuse`"
_APART, _WHOLE, _GENERATE = (f"{OURS}/{each}" for each in ("one by one", "all", "`generate()`"))
Ids = Sequence[int]
Row = dict[str, float]


def _answers(model: Any, prompts: Sequence[Ids], length: int, stops: Ids | None = None) -> Any:
    """What `generate` adds to each prompt."""
    ids = np.array([[*each, *[-1] * (length - len(each))] for each in prompts], np.int32)
    inputs = {"token_ids": np.maximum(ids, 0), "padding_mask": ids >= 0}
    result = model.generate(inputs, stop_token_ids=stops)
    return list(map(np.compress, result["padding_mask"] & (ids < 0), result["token_ids"]))


def _peer(
    folder: Path, prompts: Sequence[Ids], count: int, stops: Ids = (), past: Ids = ()
) -> Call:
    words = json.loads((folder / "vocabulary.json").read_text())
    first, *rest = ([words[each] for each in ids] for ids in (past, *prompts))
    options = {
        "max_length": count,
        "include_prompt_in_result": False,
        "end_token": list(stops) or [len(words) - 2],  # That one is rare.
        "return_end_token": True,
        "static_prompt": first or None,
    }
    generate = load(_PEER, folder).generate_batch
    return lambda: [np.array(each.sequences_ids[0]) for each in generate(rest, **options)]


def _start(rival: str, folder: Path, prompt: Ids) -> Row:
    model = load(rival, folder)
    model.compile(sampler="greedy", jit_compile=False)
    stages = {_FUSE: seconds(lambda: tw.keras.fuse(model))} if rival == OURS else {}
    return stages | {_FIRST: seconds(lambda: _answers(model, [prompt], len(prompt) + 1))}


def _new_shapes(folder: Path, prompt: Ids) -> float:
    """The median ratio of a first call with a new shape to a later call."""
    ratios = []
    for batch, length in _NEW_SHAPES:
        call = functools.partial(_answers, load(OURS, folder), [prompt] * batch, length)
        first, *later = (seconds(call) for _ in range(4))
        ratios.append(first / statistics.median(later))
    return statistics.median(ratios)


def _greedy(folder: Path, prompt: Ids, count: int) -> np.ndarray:
    """Our tokens, after a check that one pass of the stock model finds each of them best."""

    def best(ids: np.ndarray) -> np.ndarray:
        logits = load(_STOCK, folder)({"token_ids": ids, "padding_mask": ids >= 0})
        return np.asarray(np.argmax(logits[0, len(prompt) - 1 : -1], 1))

    (answer,) = workers.run(
        OURS, lambda: _answers(load(OURS, folder), [prompt], len(prompt) + count)
    )
    checks.equal(workers.run(_STOCK, best, np.array([[*prompt, *answer]])))({OURS: answer})
    return np.asarray(answer)


def _cut(answers: list[np.ndarray]) -> list[np.ndarray]:
    """Each up to a token that stands in no other place before, as close to `_NEW` as can be."""
    for counts in sorted(
        itertools.product(range(1, _MOST_NEW + 1), repeat=len(answers)),
        key=lambda counts: sum((each - _NEW) ** 2 for each in counts),
    ):
        found = [answer[:count] for answer, count in zip(answers, counts, strict=True)]
        if not {x[-1] for x in found} & {token for x in found for token in x[:-1]}:
            break
    return found


def _race(builders: Builders, wanted: Any) -> Row:
    return race({k: v for k, v in builders.items() if torch or k != _PEER}, checks.equal(wanted), 5)


def _batch(folder: Path, peer: Path, prompts: list[Ids]) -> tuple[Row, list[int]]:
    """The times, and how many tokens each row adds."""
    wanted = _cut([_greedy(folder, each, _MOST_NEW) for each in prompts])
    stops = [int(each[-1]) for each in wanted]

    def run(some: list[Ids]) -> Any:
        return _answers(load(OURS, folder), some, max(map(len, some)) + _MOST_NEW, stops)

    builders: Builders = {
        OURS: lambda: lambda: run(prompts),
        _APART: lambda: lambda: [run([each])[0] for each in prompts],
        _PEER: lambda: _peer(peer, prompts, _MOST_NEW, stops),
    }
    return _race(builders, wanted), list(map(len, wanted))


def _each_token(folder: Path, prompt: Ids) -> Row:
    wanted = _greedy(folder, prompt, _STEPS + 1)

    def stream() -> Call:
        """After the first call, the cache has the prompt."""
        generate = tw.keras.Stream(load(OURS, folder)).generate
        return lambda: np.array(list(generate(prompt, _STEPS + 1, None)))

    def generate(count: int) -> Call:
        return lambda: _answers(load(OURS, folder), [prompt], len(prompt) + count)[0]

    def check(outputs: Any) -> None:
        for name, output in outputs.items():
            checks.equal(wanted[:1] if name == _WHOLE else wanted)({name: output})

    builders = {OURS: stream, _GENERATE: lambda: generate(_STEPS + 1), _WHOLE: lambda: generate(1)}
    ms = race(builders, check, 5)
    return {OURS: ms[OURS] / (_STEPS + 1), _GENERATE: (ms[_GENERATE] - ms[_WHOLE]) / _STEPS}


def _turn(folder: Path, peer: Path, text: Ids) -> Row:
    past, turn = text[:_HISTORY], text[_HISTORY : _HISTORY + _TURN]
    whole = [*past, *turn]

    def stream() -> Call:
        """Two turns that differ from their first token on take each other's place."""
        generate = tw.keras.Stream(load(OURS, folder)).generate
        histories = itertools.cycle([whole, [*past, turn[0] + 1, *turn[1:]]])
        next(generate(past, 1, None))
        return lambda: [np.array(list(generate(next(histories), 1, None)))]

    builders: Builders = {
        OURS: stream,
        _WHOLE: lambda: lambda: _answers(load(OURS, folder), [whole], len(whole) + 1),
        _PEER: lambda: _peer(peer, [turn], 1, past=past),
    }
    return _race(builders, [_greedy(folder, whole, 1)])


def _beams(rival: str, folder: Path, prompt: Ids) -> Call:
    class Limited(keras_hub.samplers.BeamSampler):
        def run_loop(self, *args: Any, **kwargs: Any) -> Any:
            return super().run_loop(*args, **kwargs | {"maximum_iterations": _NEW})

    model = load(rival, folder)
    model.compile(sampler=Limited(_BEAMS), jit_compile=False)
    return lambda: _answers(model, [prompt], _BEAM_LENGTH)


def _measure(name: str) -> tuple[dict[str, Row], list[int]]:
    """A row for each table, and the number of tokens that each row of the batch adds."""
    folder = hub.download(name)
    peer = converted(folder) if torch else folder
    texts = hub.text(name, np.ones([len(_PROMPTS), _HISTORY + _TURN], bool)).tolist()
    short = texts[0][:_SHORT]
    starts = {rival: workers.run(rival, _start, rival, folder, short) for rival in (OURS, _STOCK)}
    rows = {
        "start": {f"{rival}/{k}": v for rival, row in starts.items() for k, v in row.items()},
        "shapes": {"a new shape, over a later call": workers.run(OURS, _new_shapes, folder, short)},
    }
    rows["batch"], counts = _batch(
        folder, peer, [x[:n] for x, n in zip(texts, _PROMPTS, strict=True)]
    )
    rows["token"], rows["turn"] = _each_token(folder, short), _turn(folder, peer, texts[0])
    beams = {rival: functools.partial(_beams, rival, folder, short) for rival in (OURS, _STOCK)}
    return rows | {"beams": _race(beams, _STOCK)}, counts


def _targets(name: str, rows: dict[str, Row]) -> list[list[str]]:
    def gain(table: str, rival: str) -> float:
        return rows[table][rival] / rows[table][OURS]

    start = rows["start"]
    ours = start[f"{OURS}/{_FUSE}"] + start[f"{OURS}/{_FIRST}"]
    return [
        tables.at_least(f"{name}: four prompts, against one by one", 1.3, gain("batch", _APART)),
        tables.at_most("a first call with a new shape", 1.2, max(rows["shapes"].values())),
        tables.at_most("a stream's token, over `generate()`'s", 1.1, 1 / gain("token", _GENERATE)),
        tables.at_least("a turn's first token, against computing all", 5, gain("turn", _WHOLE)),
        *([tables.at_least(f"against {_PEER}", 1, gain("turn", _PEER))] if torch else []),
        tables.at_least("four beams, against stock", 2.5, gain("beams", _STOCK)),
        tables.at_least(
            f"{_FUSE} and {_FIRST}, against stock", 2, start[f"{_STOCK}/{_FIRST}"] / ours
        ),
    ]


def run(_folder: Path) -> report.Results:
    """Runs the suite."""
    found, counts = {}, {}
    for name in hub.LANGUAGE_MODELS:
        with hub.environment():
            short = name.partition("/")[2]
            found[short], counts[short] = _measure(name)

    def table(key: str) -> str:
        return report.figures({name: rows[key] for name, rows in found.items()}, "model")

    added = "; ".join(f"{', '.join(map(str, v))} for {k}" for k, v in counts.items())
    page = [
        "In float32, after plain `fuse`; `stock` is keras-hub without it. The search is greedy, "
        "but for the beams. All rivals give the stock model's tokens.",
        "## Four prompts of different lengths, in ms",
        f"They have {', '.join(map(str, _PROMPTS))} tokens. Stop tokens end each row after about "
        f"{_NEW} more: {added}.",
        table("batch"),
        "## Each token of a `Stream`, in ms",
        f"The mean of {_STEPS}, after a prompt of {_SHORT}.",
        table("token"),
        "## The first token of a turn, in ms",
        f"The turn adds {_TURN} tokens to {_HISTORY} that a `Stream` has seen, and that {_PEER} "
        "has as its `static_prompt`. `all` is our `generate()` on the whole history.",
        table("turn"),
        f"## {_BEAMS} beams, in ms",
        f"{_NEW} steps after a prompt of {_SHORT}, with a `max_length` of {_BEAM_LENGTH}.",
        table("beams"),
        "## From a loaded model to its first token, in seconds",
        f"Measured once, on a prompt of {_SHORT}.",
        table("start"),
        "The first call with a new batch size or `max_length` needs no trace:",
        table("shapes"),
    ]
    targets = [row for name, rows in found.items() for row in _targets(name, rows)]
    return report.Results("Serving", page, targets)
