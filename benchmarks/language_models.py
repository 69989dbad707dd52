"""A step of fine-tuning a pretrained language model, against stock Keras and `transformers`."""

import functools
import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np

import tf_where as tw
from benchmarks.common import hub, memory, report, tables
from benchmarks.common.peers import torch
from benchmarks.common.report import OURS
from benchmarks.common.timing import race
from benchmarks.common.workloads import half_valid

_STOCK, _TORCH = "stock", "transformers"
_NAMES = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
_SHAPE, _RATE = (8, 256), 1e-5
Batch = tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]


def _batch(name: str) -> Batch:
    """The second half of each text is its answer, and only that is scored."""
    valid = half_valid(np.random.default_rng(0), *_SHAPE)
    ids = hub.text(name, valid)
    scored = valid & (2 * np.arange(_SHAPE[1]) >= valid.sum(1, keepdims=True))
    return {"token_ids": ids, "padding_mask": valid}, np.roll(ids, -1, 1), scored.astype("f4")


def _in_keras(name: str, rival: str) -> keras.Model:
    model = hub.models().CausalLM.from_preset(f"hf://{name}", preprocessor=None, dtype="float32")
    model.compile(keras.optimizers.Adam(_RATE), jit_compile=False)
    model.optimizer.build(model.trainable_variables)
    if rival == OURS:
        tw.keras.fuse(model, skip_padding=True)
    return model


def _in_torch(name: str, batch: Batch) -> tuple[float, Callable[[], None]]:
    """The loss without dropout, and a step."""
    kind = importlib.import_module("transformers").AutoModelForCausalLM
    model = kind.from_pretrained(name, dtype=torch.float32)
    optimizer = torch.optim.Adam(model.parameters(), _RATE, fused=True)
    ids, valid = (torch.tensor(each).long() for each in batch[0].values())
    labels = torch.tensor(np.where(batch[2], batch[1], -100)).long().flatten()

    def loss() -> Any:
        logits = model(ids, attention_mask=valid, use_cache=False).logits.flatten(0, 1)
        return torch.nn.functional.cross_entropy(logits, labels, reduction="sum") / len(labels)

    def step() -> None:
        loss().backward()
        optimizer.step()
        optimizer.zero_grad()

    with torch.no_grad():
        first = float(loss())
    model.train()
    return first, step


def _race(name: str) -> dict[str, float]:
    batch, losses = _batch(name), {}
    calls: dict[str, Callable[[], object]] = {}
    for rival in OURS, _STOCK:
        model = _in_keras(name, rival)
        losses[rival] = model.test_on_batch(*batch)[0]
        calls[rival] = functools.partial(model.train_on_batch, *batch)
    if torch:
        losses[_TORCH], calls[_TORCH] = _in_torch(name, batch)
    for rival, loss in losses.items():
        np.testing.assert_allclose(loss, losses[_STOCK], 1e-3, err_msg=rival)
    return race(calls, 3)


def _peak(name: str, rival: str) -> int:
    step = functools.partial(_in_keras(name, rival).train_on_batch, *_batch(name))
    return memory.extra_bytes(step, has_results=False)


def _results() -> str:
    times, peaks, targets = {}, [], []
    for name in _NAMES:
        short = name.partition("/")[2]
        row = times[short] = memory.in_new_process(functools.partial(_race, name))
        targets.append(tables.at_least(f"{short}, against stock", 2.8, row[_STOCK] / row[OURS]))
        if torch:
            gain = row[_TORCH] / row[OURS]
            targets.append(tables.at_least("the same, against `transformers`", 1.8, gain))
        ours, stock = (
            memory.in_tracking_process(functools.partial(_peak, name, each))
            for each in (OURS, _STOCK)
        )
        measure = "its peak memory beyond the weights and the optimizer, as a share of stock's"
        targets.append(
            tables.target(measure, "33% or less", f"{ours / stock:.0%}", 3 * ours <= stock)
        )
        peaks.append([short, f"{ours / 1e6:.0f}", f"{stock / 1e6:.0f}"])
    return "\n\n".join(
        [
            "# Fine-tuning language models: results",
            hub.machine("transformers"),
            "A batch is 8x256, with half of the tokens valid and a quarter scored. The optimizer "
            "is Adam, and the model is fused with `skip_padding`.",
            tables.targets_table(targets),
            "## One step, in ms",
            report.times_table(times, _STOCK),
            "## Its peak memory, in MB",
            tables.table(["model", OURS, _STOCK], peaks),
        ]
    )


def run(folder: Path) -> str:
    """Returns the tables."""
    return hub.run_suite(__name__, folder)


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(_results())
