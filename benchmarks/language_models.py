"""A step of fine-tuning a pretrained language model, against stock Keras and `transformers`."""

import functools
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.common import checks, hub, libraries, memory, report, tables, workers
from benchmarks.common.libraries import keras, keras_hub, torch, tw
from benchmarks.common.rivals import OURS
from benchmarks.common.timing import Probed, race
from benchmarks.common.workloads import half_valid

_STOCK, _TORCH = "stock", "transformers"
_TEXTS, _LENGTH, _RATE = 4, 256, 1e-5


class _Batch(NamedTuple):
    ids: np.ndarray
    valid: np.ndarray
    labels: np.ndarray
    scored: np.ndarray


def _batch(name: str) -> _Batch:
    """Padded to its longest text. The second half of each text is its answer, which is scored."""
    valid = half_valid(np.random.default_rng(0), _TEXTS, _LENGTH)
    valid = valid[:, valid.any(0)]
    ids = hub.text(name, valid)
    scored = valid & (2 * np.arange(valid.shape[1]) >= valid.sum(1, keepdims=True))
    return _Batch(ids, valid, np.roll(ids, -1, 1), scored)


def _in_keras(folder: Path, batch: _Batch, fuses: bool) -> Probed:
    """A step, and the loss without dropout."""
    model = keras_hub.models.CausalLM.from_preset(str(folder), preprocessor=None, dtype="float32")
    model.compile(keras.optimizers.Adam(_RATE), weighted_metrics=[], jit_compile=False)
    if fuses:
        tw.keras.fuse(model, skip_padding=True)
    inputs = {"token_ids": batch.ids, "padding_mask": batch.valid}
    data = inputs, batch.labels, batch.scored.astype(np.float32)
    return Probed(functools.partial(model.train_on_batch, *data), model.test_on_batch(*data))


def _in_torch(folder: Path, batch: _Batch) -> Probed:
    """The same, on the texts packed into one row, with the head on the scored tokens alone."""
    transformers = libraries.load("transformers")
    transformers.logging.disable_progress_bar()
    config = transformers.AutoConfig.from_pretrained(folder)
    if getattr(config, "activation_function", None) == "gelu_new":
        config.activation_function = "gelu_pytorch_tanh"  # The same function, in one kernel.
    kind = transformers.AutoModelForCausalLM
    model = kind.from_pretrained(folder, config=config, dtype=torch.float32)
    optimizer = torch.optim.Adam(model.parameters(), _RATE, fused=True)
    # Positions that start again tell it where one text ends and the next begins.
    arrays = {
        "input_ids": batch.ids[batch.valid][None],
        "position_ids": batch.valid.nonzero()[1][None],
        "logits_to_keep": np.flatnonzero(batch.scored[batch.valid]),
    }
    inputs = {name: torch.tensor(each).long() for name, each in arrays.items()}
    labels = torch.tensor(batch.labels[batch.scored]).long()

    def loss() -> Any:
        logits = model(**inputs, use_cache=False).logits[0]
        return torch.nn.functional.cross_entropy(logits, labels, reduction="sum") / batch.ids.size

    def step() -> None:
        loss().backward()
        optimizer.step()
        optimizer.zero_grad()

    with torch.no_grad():
        first = float(loss())
    model.train()
    return Probed(step, first)


def _race(name: str) -> tuple[dict[str, float], dict[str, float]]:
    """The ms of a step, and the most MB that each process held."""
    folder, batch = hub.download(name), _batch(name)
    builders = {k: functools.partial(_in_keras, folder, batch, k == OURS) for k in (OURS, _STOCK)}
    if torch:
        builders[_TORCH] = functools.partial(_in_torch, folder, batch)
    times = race(builders, checks.close(_STOCK, 1e-3))
    return times, {rival: workers.run(rival, memory.resident_peak) / 1e6 for rival in builders}


def run(_folder: Path) -> report.Results:
    """Runs the suite."""
    times, peaks, targets = {}, {}, []
    for name in hub.LANGUAGE_MODELS:
        short = name.partition("/")[2]
        with hub.environment():
            row, peaks[short] = _race(name)
        times[short] = row
        targets.append(tables.at_least(f"{short}, against stock", 2.8, row[_STOCK] / row[OURS]))
        if torch:
            targets.append(tables.at_least("against `transformers`", 1.8, row[_TORCH] / row[OURS]))
    note = (
        f"A batch is {_TEXTS} texts of {_LENGTH // 2} tokens on average, padded to the longest. "
        "The second half of each is scored, and the optimizer is Adam. Ours is fused with "
        f"`skip_padding`, and `{_STOCK}` is keras-hub without it. `{_TORCH}` gets the texts packed "
        "into one row with no padding, and computes the logits of the scored tokens alone."
    )
    page = [
        report.section("One step, in ms", times, note),
        "## The peak of each process's resident memory, in MB",
        "That includes the library, the weights, the optimizer and the traces.",
        report.figures(peaks, "model"),
    ]
    return report.Results("Fine-tuning language models", page, targets)
