"""Inference of pretrained keras-hub encoders, with their real weights, which it downloads."""

import functools
import importlib
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import tf_where as tw
from benchmarks.common import report, tables
from benchmarks.common.peers import torch
from benchmarks.common.report import OURS
from benchmarks.common.timing import race

_STOCK, _PACKED = "stock", f"{OURS}, skip_padding"
# The batch, the length, and the share of the tokens that is valid.
_MODELS = {
    "sentence-transformers/all-MiniLM-L6-v2": (16, 256, 0.57),
    "distilbert/distilbert-base-uncased": (4, 512, 0.35),
}


def _batch(batch: int, length: int, share: float) -> tuple[np.ndarray, np.ndarray]:
    """The longest row has no padding, as in a batch that is padded to its longest."""
    rng = np.random.default_rng(0)
    mean = (share * batch - 1) / (batch - 1) * length
    lengths = np.append(np.linspace(0.3, 1.7, batch - 1) * mean, length)
    valid = np.arange(length) < rng.permutation(lengths)[:, None]
    return rng.integers(1000, 20000, valid.shape, np.int32) * valid, valid


def _in_keras(
    name: str, tokens: np.ndarray, valid: np.ndarray, jit: bool = False, **fuse: bool
) -> Callable[[], Any]:
    model = importlib.import_module("keras_hub").models.Backbone.from_preset(f"hf://{name}")
    model.compile(jit_compile=jit)
    if fuse:
        tw.keras.fuse(model, **fuse)
    given = {"token_ids": tokens, "padding_mask": valid.astype(np.int32), "segment_ids": 0 * tokens}
    inputs = {key: given[key] for key in model.input}

    def call() -> Any:
        result = model.predict_on_batch(inputs)
        return result["sequence_output"] if isinstance(result, dict) else result

    return call


def _in_torch(name: str, tokens: np.ndarray, valid: np.ndarray) -> Callable[[], Any]:
    model = importlib.import_module("transformers").AutoModel.from_pretrained(name).eval()
    inputs = torch.tensor(tokens).long(), torch.tensor(valid).long()
    return torch.inference_mode()(lambda: model(inputs[0], attention_mask=inputs[1])[0].numpy())  # type: ignore[no-any-return]


def _race(name: str) -> dict[str, float]:
    tokens, valid = _batch(*_MODELS[name])
    in_keras = functools.partial(_in_keras, name, tokens, valid)
    calls = {
        OURS: in_keras(skip_padding=False),
        _PACKED: in_keras(skip_padding=True),
        _STOCK: in_keras(),
        "stock, XLA": in_keras(jit=True),
    }
    if torch:
        calls["PyTorch"] = _in_torch(name, tokens, valid)
    wanted = calls[_STOCK]()
    for rival, call in calls.items():
        # keras-hub's BERT approximates the GELU, which PyTorch's does not.
        tolerance = 0.05 if rival == "PyTorch" else 1e-3
        counted = np.ones_like(valid) if rival == OURS else valid
        np.testing.assert_allclose(call()[counted], wanted[counted], 0, tolerance, err_msg=rival)
    return race(calls, 5)


def _results() -> str:
    times = {name: _race(name) for name in _MODELS}
    on_best = [report.gain_on_best(row) * row[OURS] / row[_PACKED] for row in times.values()]
    targets = [
        tables.at_least(
            "fused, the worse of the two against stock", 1.7, min(report.gains(times, _STOCK))
        ),
        tables.at_least(
            "the same with `skip_padding`", 3, min(report.gains(times, _STOCK, _PACKED))
        ),
        tables.at_least("that against the faster of stock XLA and PyTorch", 1, min(on_best)),
    ]
    named = {"{}, {}x{}, {:.0%} valid".format(n, *_MODELS[n]): row for n, row in times.items()}
    versions = (f"{m} is {importlib.import_module(m).__version__}" for m in ("keras", "keras_hub"))
    return "\n\n".join(
        [
            "# Pretrained models: results",
            f"{report.machine()} {' and '.join(versions).capitalize()}.",
            tables.targets_table(targets),
            "## `predict_on_batch`, in ms",
            report.times_table(named, _STOCK),
        ]
    )


def run(folder: Path) -> str:
    """Returns the tables, from a process in keras-hub's environment."""
    path = folder / "pretrained.md"
    command = [sys.executable, "-m", "tools.hub", "--pretrained", "-m", __name__, str(path)]
    subprocess.run(command, check=True)
    return path.read_text()


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(_results())
