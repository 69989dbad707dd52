"""Compiled `fit` steps on stock ops: on a GPU if there is one, or else inside `portable()`."""

import functools
import importlib
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from benchmarks.common import checks, hub, memory, report, tables, workers
from benchmarks.common.libraries import keras, tf, tw
from benchmarks.common.rivals import OURS, XLA
from benchmarks.common.stream import LIMIT
from benchmarks.common.timing import Probed, race

_EPOCH = 24


class _Model(NamedTuple):
    """keras-hub's BERT classifier, or its GPT-2, with their default dropout."""

    is_causal: bool
    batch: int
    length: int
    width: int
    layers: int
    words: int
    policy: str

    def __str__(self) -> str:
        name = "GPT-2" if self.is_causal else "BERT classifier"
        return f"{name}, {self.batch} x {self.length}, {self.layers} layers of {self.width}"

    def data(self, is_padded: bool, batch: int) -> tuple[Any, ...]:
        """Padded lengths are spread evenly, up to two thirds of a row."""
        rng = np.random.default_rng(0)
        lengths = rng.permutation(np.linspace(2, 2 * self.length / 3 - 2, batch).round())
        valid = np.arange(self.length) < (lengths + self.length * (not is_padded))[:, None]
        tokens = (rng.integers(1, self.words, valid.shape) * valid).astype(np.int32)
        inputs = {"token_ids": tokens, "padding_mask": valid.astype(np.int32)}
        if self.is_causal:
            return inputs, np.roll(tokens, -1, 1), valid.astype(np.float32)
        return inputs | {"segment_ids": tokens * 0}, tokens[:, 0] % 2

    def task(self, fuses: bool) -> Any:
        keras.utils.set_random_seed(0)
        keras.config.set_dtype_policy(self.policy)
        models = importlib.import_module("keras_hub").models
        sizes = self.words, self.layers, self.width // 64, self.width, 4 * self.width
        if self.is_causal:
            backbone = models.GPT2Backbone(*sizes, max_sequence_length=self.length)
            task = models.GPT2CausalLM(backbone, preprocessor=None)
        else:
            backbone = models.BertBackbone(*sizes, max_sequence_length=self.length)
            task = models.BertTextClassifier(backbone, 2, preprocessor=None)
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        task.compile(optimizer=keras.optimizers.Adam(1e-5), loss=loss, jit_compile=True)
        if fuses:
            _on_stock_ops(tw.keras.fuse, task, skip_padding=True)
        return task


def _on_stock_ops(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with tw.portable():
        return function(*args, **kwargs)


def _gpu() -> str | None:
    found = tf.config.get_visible_devices("GPU")
    return (
        str(tf.config.experimental.get_device_details(found[0])["device_name"]) if found else None
    )


def _step(spec: _Model, rival: str, is_padded: bool = True) -> Probed:
    """The limit is the stock model on as many tokens, with no padding."""
    task = spec.task(rival == OURS)
    batch = round(spec.batch / 3) if rival == LIMIT else spec.batch
    data = spec.data(is_padded and rival != LIMIT, batch)
    run = _on_stock_ops if rival == OURS else lambda function, *args: function(*args)
    loss = None if rival == LIMIT else np.ravel(run(task.test_on_batch, *data))[0]
    return Probed(functools.partial(run, task.train_on_batch, *data), loss)


def _race(spec: _Model, is_padded: bool) -> dict[str, float]:
    builders = {name: functools.partial(_step, spec, name, is_padded) for name in (OURS, XLA)}
    limits = {LIMIT: functools.partial(_step, spec, LIMIT)} if is_padded else None
    return race(builders, checks.close(XLA, 1e-4 if spec.policy == "float32" else 2e-2), 7, limits)


def _megabytes(spec: _Model, rival: str) -> float:
    """The peak of a step, with the weights and the optimizer's state."""
    step, device = _step(spec, rival).call, "GPU:0" if _gpu() else "CPU:0"
    step()
    tf.config.experimental.reset_memory_stats(device)
    step()
    return float(tf.config.experimental.get_memory_info(device)["peak"] / 1e6)


def _traces(spec: _Model, fuses: bool) -> int:
    task, data = spec.task(fuses), spec.data(True, _EPOCH * spec.batch - 3)
    step = task.train_step = mock.Mock(wraps=task.train_step)
    _on_stock_ops(task.fit, *data, spec.batch, verbose=0)
    return step.call_count


def _epoch(spec: _Model, fuses: bool) -> dict[str, float]:
    """For one with a short last batch. XLA writes a file for each step that it compiles."""
    with tempfile.TemporaryDirectory() as folder:
        run = functools.partial(_traces, spec, fuses)
        traces = workers.run_once(run, XLA_FLAGS=f"--xla_dump_to={folder}")
        steps = list(Path(folder).glob("*one_step_on_data*before_optimizations.txt"))
    return {"compilations": len(steps), "traces": traces}


# On a CPU, a step of a GPU's model would take minutes.
_FOR_A_CPU = (
    _Model(False, 48, 128, 256, 3, 2000, "float32"),
    _Model(True, 24, 128, 256, 3, 8000, "float32"),
)
_FOR_A_GPU = (
    _Model(False, 64, 512, 768, 6, 30_522, "mixed_bfloat16"),
    _Model(True, 16, 512, 768, 6, 50_257, "mixed_bfloat16"),
)
# The counts of an epoch depend on the batch and its lengths alone.
_TINY = _Model(False, 32, 128, 64, 1, 100, "float32")


def run(_folder: Path) -> report.Results:
    """Runs the suite."""
    with hub.environment(pretrained=False), workers.use_any_device():
        gpu = workers.run(XLA, _gpu)
        specs = _FOR_A_GPU if gpu else _FOR_A_CPU
        padded, full = ({str(x): _race(x, each) for x in specs} for each in (True, False))
        counts = {name: _epoch(_TINY, name == OURS) for name in (OURS, XLA)}
        workers.close()
        peaks = {
            str(spec): {
                name: workers.run_once(functools.partial(_megabytes, spec, name), **memory.TRACKING)
                for name in (OURS, XLA)
            }
            for spec in specs
        }
    targets = [
        row
        for name, times in padded.items()
        for row in (
            tables.at_least(f"{name}: against stock", 2, times[XLA] / times[OURS]),
            tables.at_most("its time over the limit", 1.3, times[OURS] / times[LIMIT]),
            tables.at_most("its memory over stock's", 0.5, peaks[name][OURS] / peaks[name][XLA]),
            tables.at_most(
                "no padding, time over stock's", 1.05, full[name][OURS] / full[name][XLA]
            ),
        )
    ]
    targets += [
        tables.at_most("compilations in an epoch", 4, counts[OURS]["compilations"], ""),
        tables.at_most("traces over stock's", 1, counts[OURS]["traces"] / counts[XLA]["traces"]),
    ]
    where = f"on {gpu}" if gpu else "on the CPU, inside `portable()`"
    note = (
        f"Each rival is compiled with XLA, and runs {where}, in {specs[0].policy}. `{OURS}` has "
        f"`skip_padding`. The `{LIMIT}` is the stock model on as many tokens, with no padding."
    )
    page = [
        report.section("`train_on_batch` with a third of the tokens valid, in ms", padded, note),
        report.section("The same with no padding, in ms", full),
        "## Peak memory with a third valid, in MB",
        report.figures(peaks),
        f"## An epoch of {_EPOCH} batches with random lengths, whose last is short",
        report.figures(counts, "rival"),
    ]
    return report.Results("Static shapes", page, targets)
