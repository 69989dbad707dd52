"""Pretrained keras-hub models, stock and fused. It downloads their weights."""

import functools
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import checks, hub, memory, report, tables, workers
from benchmarks.common.libraries import keras, keras_hub, tf, tw
from benchmarks.common.rivals import OURS
from benchmarks.common.timing import Call, Probed, race, seconds
from benchmarks.common.workloads import half_valid

_STOCK = "stock"
_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_DISTILBERT = "distilbert/distilbert-base-uncased"
_SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
_VIT, _T5 = "google/vit-base-patch16-224", "google-t5/t5-small"
Times = dict[str, float]


@functools.cache
def _backbone(folder: Path | None) -> Any:
    if folder is None:  # keras-hub cannot convert T5's weights, so these are random.
        keras.utils.set_random_seed(0)
        return keras_hub.models.T5Backbone(32128, 6, 8, 512, 2048, use_gated_activation=False)
    return keras_hub.models.Backbone.from_preset(str(folder), dtype="float32")


def _inputs(model: Any, ids: np.ndarray, valid: np.ndarray) -> dict[str, np.ndarray]:
    given = {"token_ids": ids, "padding_mask": valid.astype(np.int32), "segment_ids": 0 * ids}
    return {k: given[k.removeprefix("encoder_").removeprefix("decoder_")] for k in model.input}


def _traced(model: Any, inputs: Any, jit: bool = False) -> Call:
    tensors = tf.nest.map_structure(tf.constant, inputs)
    traced = tf.function(lambda x: model(x), jit_compile=jit, autograph=False)
    return functools.partial(traced.get_concrete_function(tensors), tensors)


def _exported(model: Any, inputs: Any) -> Callable[[], Any]:
    with tempfile.TemporaryDirectory() as folder, tw.portable():
        model.export(folder, verbose=False)
        loaded = tf.saved_model.load(folder)
    tensors = tf.nest.map_structure(tf.constant, inputs)
    return lambda: loaded.serve(tensors)


def _forward(
    name: str, valid: np.ndarray | None, skips: bool, make: Callable[[Any, Any], Call] = _traced
) -> Times:
    folder = None if name == _T5 else hub.download(name)
    images = np.random.default_rng(0).standard_normal((4, 224, 224, 3), np.float32)
    given = images if valid is None else hub.text(name, valid)

    def build(rival: str) -> Call:
        model = _backbone(folder)
        inputs = given if valid is None else _inputs(model, given, valid)
        if rival == OURS:
            tw.keras.unfuse(model)
            tw.keras.fuse(model, skip_padding=skips)
        call = (make if skips or rival == _STOCK else _traced)(model, inputs)
        return lambda: tf.nest.flatten(call())

    def check(outputs: Mapping[str, Any]) -> None:
        for found, wanted in zip(outputs[OURS], outputs[_STOCK], strict=True):
            counted = valid if skips and found.ndim == 3 else ...
            checks.close(wanted[counted], 0, 1e-3 * np.abs(wanted).max())({name: found[counted]})

    return race({rival: functools.partial(build, rival) for rival in (OURS, _STOCK)}, check)


def _fine_tuning(valid: np.ndarray) -> Times:
    folder, ids = hub.download(_DISTILBERT), hub.text(_DISTILBERT, valid)

    def build(rival: str) -> Probed:
        backbone = _backbone.__wrapped__(folder)
        keras.utils.set_random_seed(0)
        model = keras_hub.models.DistilBertTextClassifier(backbone, 2, preprocessor=None)
        model.compile(keras.optimizers.Adam(2e-5), jit_compile=False)
        if rival == OURS:
            tw.keras.fuse(model, skip_padding=True)
        data = _inputs(backbone, ids, valid), np.arange(len(valid)) % 2
        return Probed(functools.partial(model.train_on_batch, *data), model.test_on_batch(*data)[0])

    builders = {rival: functools.partial(build, rival) for rival in (OURS, _STOCK)}
    return race(builders, checks.close(_STOCK, 1e-4))


def _cost_of_fuse(folder: Path) -> tuple[float, float]:
    """The seconds, and the growth of resident memory as a share of the weights."""
    model, taken = _backbone(folder), []
    fuse = functools.partial(tw.keras.fuse, model, skip_padding=True)
    growth = memory.resident_growth(lambda: taken.append(seconds(fuse)))
    return taken[0], growth / (4 * model.count_params())


def _goals() -> dict[str, tuple[float, Times]]:
    half = functools.partial(half_valid, np.random.default_rng(0))
    third = np.pad(half(16, 128), [(0, 0), (0, 64)])
    compiled = functools.partial(_traced, jit=True)
    return {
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


def run(_folder: Path) -> report.Results:
    """Runs the suite."""
    with hub.environment():
        # Not in a worker, whose allocator would hand out memory that loading has left behind.
        taken, growth = workers.run_once(functools.partial(_cost_of_fuse, hub.download(_SMOLLM)))
        goals = _goals()
    targets = [
        *(tables.at_least(n, goal, row[_STOCK] / row[OURS]) for n, (goal, row) in goals.items()),
        tables.at_most("`fuse` on SmolLM2-135M", 20, taken, " s"),
        tables.at_most("its memory, beside the weights", 20, 100 * growth, "%"),
    ]
    times = {name: row for name, (_, row) in goals.items()}
    page = [
        report.section("One call in ms, with `skip_padding` where there is padding", times),
        f"On SmolLM2-135M, `fuse` with `skip_padding` takes {taken:.1f} s, and memory of "
        f"{growth:.0%} of the weights.",
    ]
    return report.Results("Pretrained models", page, targets)
