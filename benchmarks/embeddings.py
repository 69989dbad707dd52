"""MiniLM's sentence embeddings, against ONNX Runtime and OpenVINO. It downloads the weights."""

import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import checks, hub, libraries, report, tables
from benchmarks.common.libraries import keras_hub, tf, tw
from benchmarks.common.rivals import OURS
from benchmarks.common.timing import Call, race

_NAME, _ONNX = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
_STOCK, _SORTED, _ORT, _OPENVINO = "stock", "stock, sorted", "ONNX Runtime", "OpenVINO"
_INT8, _HALF = f"{_ORT}, int8", f"{_OPENVINO}, bfloat16"
_OWN_INT8, _OWN_INT4, _OTHER_INT8 = f"{OURS}, int8", f"{OURS}, int4", f"{_OPENVINO}, int8"
_BATCH, _TEXTS = 16, 256
# The error allowed, by the norm. keras-hub's BERT approximates the GELU, unlike the ONNX file.
_TOLERANCES = {OURS: 1e-4, _STOCK: 1e-4, _SORTED: 1e-4, _ORT: 1e-2, _OPENVINO: 1e-2}
_ROUGH = {_OWN_INT8: 0.25, _OWN_INT4: 0.5, _INT8: 0.25, _OTHER_INT8: 0.25, _HALF: 0.05}
# From the ids of a batch, with zeros as padding, to its embeddings.
Embed = Callable[[np.ndarray], np.ndarray]


def _in_keras(rival: str, folder: Path) -> Embed:
    model = keras_hub.models.TextEmbedder.from_preset(str(folder), preprocessor=None)
    if rival.startswith(OURS):
        hub.quantize(model, rival.partition(", ")[2])
        tw.keras.fuse(model, skip_padding=True)

    @tf.function(input_signature=[tf.TensorSpec([None, None], tf.int32)])
    def embed(ids: Any) -> Any:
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


@functools.cache
def _embedder(rival: str, path: Path) -> Embed:
    threads = len(os.sched_getaffinity(0))
    if rival.startswith(_ORT):
        onnxruntime = libraries.load("onnxruntime")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(path, options)
        return functools.partial(_pooled, functools.partial(session.run, None))
    if rival.startswith(_OPENVINO):
        settings = {"INFERENCE_NUM_THREADS": threads, "ENABLE_HYPER_THREADING": True}
        precision = {"INFERENCE_PRECISION_HINT": "bf16" if rival == _HALF else "f32"}
        compiled = (
            libraries.load("openvino").Core().compile_model(path, "CPU", settings | precision)
        )
        return functools.partial(_pooled, functools.partial(compiled, share_outputs=True))
    return _in_keras(rival, path)


def _batches(texts: list[list[int]], length: int | None = None) -> list[np.ndarray]:
    """Padded to `length`, or else each to its longest."""
    groups = [texts[i : i + _BATCH] for i in range(0, len(texts), _BATCH)]
    return [
        np.array([t + [0] * ((length or max(map(len, group))) - len(t)) for t in group], np.int32)
        for group in groups
    ]


def _build(rival: str, path: Path, texts: list[list[int]], length: int | None) -> Call:
    """Ours and stock get the texts as they come. The others get them with the least padding."""
    order = np.arange(len(texts))
    if not rival.startswith(OURS) and rival != _STOCK:
        order, length = np.argsort(list(map(len, texts))), None
    embed, batches = _embedder(rival, path), _batches([texts[i] for i in order], length)
    back = np.argsort(order)
    return lambda: np.concatenate(list(map(embed, batches)))[back]


def _race(
    paths: dict[str, Path], texts: list[list[int]], length: int | None
) -> tuple[dict[str, float], dict[str, np.ndarray]]:
    """The times; and for each smaller type, the cosines to its own runtime's float32."""
    cosines = {}

    def check(outputs: Mapping[str, Any]) -> None:
        for rival, output in outputs.items():
            checks.near(outputs[_STOCK], (_TOLERANCES | _ROUGH)[rival])({rival: output})
            if rival in _ROUGH:
                cosines[rival] = np.sum(output * outputs[rival.partition(",")[0]], 1)

    builders = {k: functools.partial(_build, k, v, texts, length) for k, v in paths.items()}
    return race(builders, check), cosines


def _targets(times: report.Times) -> list[list[str]]:
    batch, _, query = times.values()
    in_int8 = min(query[_INT8], query[_OTHER_INT8]) / query[_OWN_INT8]
    has_vnni = "vnni" in Path("/proc/cpuinfo").read_text()
    return [
        *(
            tables.at_least(
                f"{name}, against the faster runtime",
                goal,
                min(row[_ORT], row[_OPENVINO]) / row[OURS],
            )
            for goal, (name, row) in zip((1.1, 1, 0.95), times.items(), strict=True)
        ),
        tables.at_least("the same, both in int8", 0.8, in_int8),
        tables.at_least(
            "paragraphs in int8, against our float32",
            1.8 if has_vnni else 1.3,
            batch[OURS] / batch[_OWN_INT8],
        ),
        tables.at_least(f"against {_INT8}", 0.95, batch[_INT8] / batch[_OWN_INT8]),
    ]


def run(_folder: Path) -> report.Results:
    """Runs the suite."""
    with hub.environment():
        onnx = hub.download(_ONNX, "onnx/model.onnx", "onnx/model_quantized.onnx") / "onnx"
        paths = {
            **dict.fromkeys([OURS, _OWN_INT8, _OWN_INT4, _STOCK, _SORTED], hub.download(_NAME)),
            **dict.fromkeys([_ORT, _OPENVINO, _HALF], onnx / "model.onnx"),
            **dict.fromkeys([_INT8, _OTHER_INT8], onnx / "model_quantized.onnx"),
        }
        texts = hub.paragraphs(_NAME, 256)
        short = [each for each in texts if 22 <= len(each) <= 38][:_BATCH]
        workloads = {
            f"{_TEXTS} paragraphs in batches of {_BATCH}": (texts[:_TEXTS], None),
            f"{_BATCH} texts of about 30 tokens, padded to 512": (short, 512),
            "one query of 24 tokens": ([next(each for each in texts if len(each) == 24)], None),
        }
        results = {name: _race(paths, *work) for name, work in workloads.items()}
    times = {name: row for name, (row, _) in results.items()}
    floats, smaller = (
        {
            name: {k: v for k, v in row.items() if (k in _ROUGH) == is_rough}
            for name, row in times.items()
        }
        for is_rough in (False, True)
    )
    _, cosines = next(iter(results.values()))
    page = [
        f"The model is `{_NAME}`. Ours is fused with `skip_padding`. It and `stock` keras-hub get "
        "the texts as they come. All others get them sorted by length, with each batch padded only "
        "to its longest text.",
        report.section("In float32, in ms", floats),
        report.section(
            "In smaller types, in ms",
            smaller,
            "Ours are after Keras's `quantize`. The others' int8 is the quantized ONNX file.",
            _OWN_INT8,
        ),
        "## The cosine of each paragraph's embedding to that of the same runtime in float32",
        tables.table(
            ["rival", "mean", "worst"],
            ([k, f"{v.mean():.4f}", f"{v.min():.4f}"] for k, v in cosines.items()),
        ),
    ]
    return report.Results("Sentence embeddings", page, _targets(times))
