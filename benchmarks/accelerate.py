"""Unchanged code, with and without `accelerate()`."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import checks, report, rivals, tables, workers
from benchmarks.common.libraries import keras, tf, tw
from benchmarks.common.rivals import STOCK
from benchmarks.common.timing import Call, race
from benchmarks.common.workloads import WORKLOADS

# `accelerate()` holds for a whole process, so it must not run in the one that other suites use.
_OURS = f"{rivals.OURS}, accelerate()"


def _replaced() -> int:
    return workers.run(_OURS, lambda: int(tw.build_info()["accelerated_nodes"]))


def _half_select() -> Call:
    work = next(work for work in WORKLOADS if work.dtype == "float16")
    tensors = [tf.constant(each) for each in work.operands()]
    return functools.partial(tf.function(lambda *args: tf.where(*args), autograph=False), *tensors)


def _attention_step() -> Callable[[], Any]:
    keras.utils.set_random_seed(0)
    tokens = keras.Input([256], dtype="int32")
    x = keras.layers.Embedding(1000, 64, mask_zero=True)(tokens)
    x = keras.layers.MultiHeadAttention(4, 16)(x, x, use_causal_mask=True)
    model = keras.Model(tokens, keras.layers.Dense(1)(x))
    model.compile("sgd", "mse", jit_compile=False)
    rng = np.random.default_rng(0)
    batch = rng.integers(1, 1000, (8, 256)) * (np.arange(256) < rng.integers(128, 256, (8, 1)))
    targets = rng.random((8, 256, 1))
    return lambda: model.train_on_batch(batch, targets)


def run(_folder: Path) -> report.Results:
    """Runs the suite."""
    makers = {
        "a float16 `tf.where` on 2^22 elements, in a `tf.function`": _half_select,
        "a training step of Keras masked attention, 8x4x256x256 scores": _attention_step,
    }
    workers.run(_OURS, lambda: tw.accelerate())
    times = {}
    for name, make in makers.items():
        before = _replaced()
        row = race({_OURS: make, STOCK: make}, checks.identical(STOCK))
        times[f"{name} ({_replaced() - before} replaced)"] = row
    gain = report.gains(times, STOCK, _OURS)[0]
    return report.Results(
        "accelerate()",
        [report.section("One call, in ms", times, ours=_OURS)],
        [tables.at_least("an unchanged float16 `tf.where`", 4, gain)],
    )
