"""MiniLM's sentence embeddings, against ONNX Runtime and OpenVINO. It downloads the weights."""

import functools
import importlib
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import tf_where as tw
from benchmarks.common import hub, report, tables
from benchmarks.common.report import OURS
from benchmarks.common.timing import race

_NAME, _ONNX = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
_STOCK, _BATCH = "stock", 16
# The stock model is timed only once if it takes this long.
_SLOW_S = 5
# From the ids of a batch, with zeros as padding, to its embeddings.
Embed = Callable[[np.ndarray], np.ndarray]


def _in_keras(skips: bool) -> Embed:
    model = hub.models().TextEmbedder.from_preset(f"hf://{_NAME}", preprocessor=None)
    if skips:
        tw.keras.fuse(model, skip_padding=True)

    @tf.function(input_signature=[tf.TensorSpec([None, None], tf.int32)])
    def embed(ids: tf.Tensor) -> Any:
        valid = tf.cast(ids > 0, tf.int32)
        return model({"token_ids": ids, "padding_mask": valid, "segment_ids": 0 * ids})

    call = embed.get_concrete_function()
    return lambda ids: np.asarray(call(tf.constant(ids)))


def _pooled(run: Callable[[dict[str, np.ndarray]], Any], ids: np.ndarray) -> np.ndarray:
    valid, wide = ids > 0, ids.astype(np.int64)
    inputs = {
        "input_ids": wide,
        "attention_mask": valid.astype(np.int64),
        "token_type_ids": 0 * wide,
    }
    sums = (valid[:, None].astype(np.float32) @ run(inputs)[0])[:, 0]
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))


def _runtimes() -> dict[str, Embed]:
    onnxruntime, openvino = map(importlib.import_module, ("onnxruntime", "openvino"))
    path, threads = hub.download(_ONNX, "onnx/model.onnx"), len(os.sched_getaffinity(0))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options)
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    compiled = openvino.Core().compile_model(
        path, "CPU", settings | {"ENABLE_HYPER_THREADING": True}
    )
    return {
        "ONNX Runtime": functools.partial(_pooled, functools.partial(session.run, None)),
        "OpenVINO": functools.partial(_pooled, compiled),
    }


def _batches(texts: list[list[int]], length: int | None = None) -> list[np.ndarray]:
    """Padded to `length`, or else each to its longest."""
    groups = [texts[i : i + _BATCH] for i in range(0, len(texts), _BATCH)]
    return [
        np.array([t + [0] * ((length or max(map(len, group))) - len(t)) for t in group], np.int32)
        for group in groups
    ]


def _race(
    rivals: dict[str, Embed], texts: list[list[int]], length: int | None, sorts: bool
) -> dict[str, float]:
    """Keras gets the texts as they come. The runtimes get them with the least padding."""
    order = np.argsort(list(map(len, texts))) if sorts else np.arange(len(texts))
    tight, given = _batches([texts[i] for i in order]), _batches(texts, length)

    def embed_all(name: str) -> np.ndarray:
        is_keras = name in (OURS, _STOCK)
        found = np.concatenate(list(map(rivals[name], given if is_keras else tight)))
        return found if is_keras else found[np.argsort(order)]

    rivals[_STOCK](given[0][:1])
    start, wanted = time.perf_counter(), embed_all(_STOCK)
    seconds = time.perf_counter() - start
    for name in rivals.keys() - {_STOCK}:
        # keras-hub's BERT approximates the GELU, which the ONNX file does not.
        np.testing.assert_allclose(embed_all(name), wanted, 0, 1e-5 if name == OURS else 2e-3)
    is_slow = seconds > _SLOW_S
    calls = {n: functools.partial(embed_all, n) for n in rivals if not (is_slow and n == _STOCK)}
    return race(calls, 3 if seconds > 20 else 7, 0.2) | ({_STOCK: 1e3 * seconds} if is_slow else {})


def _results() -> str:
    texts, rivals = hub.paragraphs(_NAME, 256), {OURS: _in_keras(True), _STOCK: _in_keras(False)}
    rivals |= _runtimes()
    short = [each for each in texts if 22 <= len(each) <= 38][: 2 * _BATCH]
    query = [next(each for each in texts if len(each) == 24)]
    goals = {
        "500 paragraphs in batches of 16, which only the runtimes get sorted": (
            1.1,
            _race(rivals, texts[:500], None, True),
        ),
        "32 texts of about 30 tokens, which only Keras gets padded to 512": (
            1,
            _race(rivals, short, 512, False),
        ),
        "one query of 24 tokens": (0.85, _race(rivals, query, None, False)),
    }
    targets = [
        tables.at_least(f"{name}, against the faster runtime", goal, report.gain_on_best(row))
        for name, (goal, row) in goals.items()
    ]
    return "\n\n".join(
        [
            "# Sentence embeddings: results",
            hub.machine("onnxruntime", "openvino"),
            tables.targets_table(targets),
            f"## `{_NAME}` in float32, with `skip_padding`, in ms",
            report.times_table({name: row for name, (_, row) in goals.items()}, _STOCK),
        ]
    )


def run(folder: Path) -> str:
    """Returns the tables."""
    return hub.run_suite(__name__, folder)


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(_results())
