"""Pretrained keras-hub models, stock and fused. It downloads their weights."""

import functools
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import tf_where as tw
from benchmarks.common import hub, memory, report, tables
from benchmarks.common.report import OURS
from benchmarks.common.timing import race
from benchmarks.common.workloads import half_valid

_STOCK = "stock"
_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_DISTILBERT = "distilbert/distilbert-base-uncased"
_SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
_VIT, _T5 = "google/vit-base-patch16-224", "google-t5/t5-small"
Times = dict[str, float]


@functools.cache
def _backbone(name: str) -> keras.Model:
    if name == _T5:  # keras-hub cannot convert its weights, so these are random.
        return hub.models().T5Backbone(32128, 6, 8, 512, 2048, use_gated_activation=False)
    return hub.models().Backbone.from_preset(f"hf://{name}", dtype="float32")


def _inputs(name: str, valid: np.ndarray) -> dict[str, np.ndarray]:
    ids = hub.text(name, valid)
    given = {"token_ids": ids, "padding_mask": valid.astype(np.int32), "segment_ids": 0 * ids}
    return {
        k: given[k.removeprefix("encoder_").removeprefix("decoder_")] for k in _backbone(name).input
    }


def _traced(model: keras.Model, inputs: Any, jit: bool = False) -> Callable[[], Any]:
    """The model as it is now. A later `fuse` does not change this trace."""
    tensors = tf.nest.map_structure(tf.constant, inputs)
    traced = tf.function(lambda x: model(x), jit_compile=jit, autograph=False)
    return functools.partial(traced.get_concrete_function(tensors), tensors)


def _exported(model: keras.Model, inputs: Any) -> Callable[[], Any]:
    with tempfile.TemporaryDirectory() as folder, tw.portable():
        model.export(folder, verbose=False)
        loaded = tf.saved_model.load(folder)
    tensors = tf.nest.map_structure(tf.constant, inputs)
    return lambda: loaded.serve(tensors)


def _forward(
    name: str,
    valid: np.ndarray | None,
    skips: bool,
    make: Callable[[keras.Model, Any], Callable[[], Any]] = _traced,
) -> Times:
    model = _backbone(name)
    images = np.random.default_rng(0).normal(size=(4, 224, 224, 3)).astype(np.float32)
    inputs = images if valid is None else _inputs(name, valid)
    tw.keras.unfuse(model)
    stock = make(model, inputs)
    tw.keras.fuse(model, skip_padding=skips)
    ours = make(model, inputs) if skips else _traced(model, inputs)
    for found, wanted in zip(*(tf.nest.flatten(each()) for each in (ours, stock)), strict=True):
        counted = valid if skips and found.shape.rank == 3 else ...
        error = np.abs(found.numpy()[counted] - wanted.numpy()[counted]).max()
        np.testing.assert_array_less(error, 1e-3 * np.abs(wanted).max(), err_msg=name)
    return race({OURS: ours, _STOCK: stock}, 3)


def _fine_tuning(valid: np.ndarray) -> Times:
    inputs, labels, calls, losses = _inputs(_DISTILBERT, valid), np.arange(len(valid)) % 2, {}, []
    for rival in OURS, _STOCK:
        keras.utils.set_random_seed(0)
        backbone = _backbone.__wrapped__(_DISTILBERT)
        model = hub.models().DistilBertTextClassifier(backbone, 2, preprocessor=None)
        model.compile(keras.optimizers.Adam(2e-5), jit_compile=False)
        if rival == OURS:
            tw.keras.fuse(model, skip_padding=True)
        losses.append(model.test_on_batch(inputs, labels)[0])
        calls[rival] = functools.partial(model.train_on_batch, inputs, labels)
    np.testing.assert_allclose(losses[0], losses[1], 1e-4)
    return race(calls, 3)


def _cost_of_fuse() -> tuple[float, float]:
    """The seconds, and the growth of resident memory as a share of the weights."""
    model, start = _backbone(_SMOLLM), time.perf_counter()
    growth = memory.resident_growth(lambda: tw.keras.fuse(model, skip_padding=True))
    return time.perf_counter() - start, growth / (4 * model.count_params())


def _results() -> str:
    seconds, growth = _cost_of_fuse()
    half = functools.partial(half_valid, np.random.default_rng(0))
    third = np.pad(half(16, 128), [(0, 0), (0, 64)])
    compiled = functools.partial(_traced, jit=True)
    goals = {
        "MiniLM, 16x128 with no padding, plain `fuse` against stock XLA": (
            1.5,
            _forward(_MINILM, np.ones((16, 128), bool), False, compiled),
        ),
        "ViT, 4 images, the same": (1, _forward(_VIT, None, False, compiled)),
        "SmolLM2-135M, 4x128, the same": (
            1,
            _forward(_SMOLLM, np.ones((4, 128), bool), False, compiled),
        ),
        "DistilBERT, a step of fine-tuning, 16x128, half valid": (2.3, _fine_tuning(half(16, 128))),
        "SmolLM2-135M, forward, 8x128, half valid": (2.4, _forward(_SMOLLM, half(8, 128), True)),
        "t5-small, the same": (2.4, _forward(_T5, half(8, 128), True)),
        "MiniLM, 16x192, a third valid, both under XLA": (
            2,
            _forward(_MINILM, third, True, compiled),
        ),
        "the same, both as portable exports": (1.3, _forward(_MINILM, third, True, _exported)),
    }
    targets = [
        tables.at_least(n, goal, row[_STOCK] / row[OURS]) for n, (goal, row) in goals.items()
    ]
    targets += [
        tables.target("`fuse` on SmolLM2-135M", "under 20 s", f"{seconds:.1f} s", seconds < 20),
        tables.target("its memory, beside the weights", "under 20%", f"{growth:.0%}", growth < 0.2),
    ]
    return "\n\n".join(
        [
            "# Pretrained models: results",
            hub.machine(),
            tables.targets_table(targets),
            "## One call in ms, with `skip_padding` where there is padding",
            report.times_table({name: row for name, (_, row) in goals.items()}, _STOCK),
        ]
    )


def run(folder: Path) -> str:
    """Returns the tables."""
    return hub.run_suite(__name__, folder)


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(_results())
