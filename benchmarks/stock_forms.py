"""The stock forms, which a GPU runs, against the plain idioms under XLA, on any device."""

import functools
import importlib
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from benchmarks.common import checks, report, rivals, tables, workers
from benchmarks.common.libraries import jax, tf, tw
from benchmarks.common.rivals import JAX, PORTABLE, XLA
from benchmarks.common.timing import Probed, race

_QUARTER, _FULL = "the loss, a quarter scored", "the loss, all scored"
_COUNTS = {"FLOPs": "flops", "bytes": "bytes accessed"}
# On a CPU, XLA hands reductions to YNNPACK, which fuses a product into them but no select.
_FUSIONS = {"XLA's own fusions": "--xla_cpu_experimental_ynn_fusion_type=", "with YNNPACK": ""}


class _Sizes(NamedTuple):
    dtype: Any
    scores: tuple[int, ...]
    tokens: tuple[int, ...]
    attention: tuple[int, ...]
    dense: tuple[int, ...]
    loss: tuple[int, ...]


_ON_A_GPU = _Sizes(
    ml_dtypes.bfloat16,
    scores=(16, 12, 512, 512),
    tokens=(256, 512, 768),
    attention=(8, 1024, 12, 64),
    dense=(16_384, 768, 3072),
    loss=(16_384, 768, 50_257),
)
_ON_A_CPU = _Sizes(
    np.float32,
    scores=(4, 4, 256, 256),
    tokens=(16, 256, 256),
    attention=(2, 512, 4, 64),
    dense=(1024, 256, 1024),
    loss=(4096, 128, 8192),
)


class _Workload(NamedTuple):
    """Two functions of `(*inputs, *others)`. With a `grad`, the inputs' gradients count too."""

    ours: rivals.Function
    idiom: rivals.Function
    inputs: list[np.ndarray]
    others: list[np.ndarray]
    grad: np.ndarray | None = None

    def step(self, rival: str) -> Any:
        """The compiled function with its arguments. Call both inside `tw.portable()`."""
        function = self.ours if rival == PORTABLE else self.idiom
        return rivals.tensorflow_step(function, self.inputs, self.others, self.grad, jit=True)()


def _random(dtype: Any, *shapes: tuple[int, ...]) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [(rng.random(shape, np.float32) - 0.5).astype(dtype) for shape in shapes]


def _valid(batch: int, length: int) -> np.ndarray:
    """Rows of 1 to `length` tokens, with padding after them."""
    return np.arange(length) < np.linspace(1, length, batch)[:, None]


def _mean(x: Any, mask: Any) -> Any:
    ones = tf.cast(mask, x.dtype)
    return tf.reduce_sum(x * ones, 1) / tf.maximum(tf.reduce_sum(ones, 1), 1)


def _hidden(x: Any, mask: Any) -> Any:
    return tf.where(mask, x, tf.constant(-1e9, x.dtype))


_REDUCTIONS: dict[str, rivals.Function] = {
    "reduce_sum": lambda x, mask: tf.reduce_sum(x * tf.cast(mask, x.dtype), 1),
    "reduce_mean": _mean,
    "reduce_max": lambda x, mask: tf.reduce_max(_hidden(x, mask), 1),
    "reduce_variance": lambda x, mask: _mean(tf.square(x - _mean(x, mask)[:, None]), mask),
    "reduce_logsumexp": lambda x, mask: tf.reduce_logsumexp(_hidden(x, mask), 1),
}


def _reduction(name: str, sizes: _Sizes) -> _Workload:
    return _Workload(
        lambda x, mask: getattr(tw, name)(x, 1, where=mask),
        _REDUCTIONS[name],
        _random(np.float32, sizes.tokens),
        [_valid(*sizes.tokens[:2])[..., None]],
    )


def _softmax(sizes: _Sizes) -> _Workload:
    return _Workload(
        lambda x, mask: tw.softmax(x, where=mask),
        lambda x, mask: tf.nn.softmax(_hidden(x, mask)),
        _random(np.float32, sizes.scores),
        [_valid(sizes.scores[0], sizes.scores[3])[:, None, None]],
    )


def _attention(is_causal: bool, sizes: _Sizes) -> _Workload:
    batch, length, _, depth = sizes.attention

    def ours(query: Any, key: Any, value: Any, mask: Any = None) -> Any:
        return tw.dot_product_attention(query, key, value, mask=mask, is_causal=is_causal)

    def idiom(query: Any, key: Any, value: Any, mask: Any = None) -> Any:
        mask = tf.range(length)[:, None] >= tf.range(length) if is_causal else mask
        scores = tf.einsum("bthd,bshd->bhts", query * depth**-0.5, key)
        return tf.einsum("bhts,bshd->bthd", tf.nn.softmax(_hidden(scores, mask)), value)

    *inputs, grad = _random(sizes.dtype, *[sizes.attention] * 4)
    masks = [] if is_causal else [_valid(batch, length)[:, None, None]]
    return _Workload(ours, idiom, inputs, masks, grad)


def _dense(sizes: _Sizes) -> _Workload:
    rows, depth, units = sizes.dense
    *inputs, grad = _random(sizes.dtype, (rows, depth), (depth, units), (units,), (rows, units))
    return _Workload(
        lambda x, kernel, bias, mask: tw.dense(x, kernel, bias, where=mask),
        lambda x, kernel, bias, mask: (x @ kernel + bias) * tf.cast(mask, x.dtype),
        inputs,
        [np.arange(rows)[:, None] % 2 == 0],
        grad,
    )


def _loss(stride: int, sizes: _Sizes) -> _Workload:
    def ours(x: Any, table: Any, labels: Any, scored: Any) -> Any:
        losses = tw.linear_cross_entropy(x, table, labels, where=scored, transpose_kernel=True)
        return tf.reduce_sum(losses)

    def idiom(x: Any, table: Any, labels: Any, scored: Any) -> Any:
        logits = tf.cast(tf.matmul(x, table, transpose_b=True), tf.float32)
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
        return tf.reduce_sum(losses * tf.cast(scored, tf.float32))

    (rows, depth, classes), rng = sizes.loss, np.random.default_rng(0)
    others = [rng.integers(0, classes, rows), rng.permutation(rows) % stride == 0]
    inputs = _random(sizes.dtype, (rows, depth), (classes, depth))
    return _Workload(ours, idiom, inputs, others, np.ones((), np.float32))


_WORKLOADS: dict[str, Callable[[_Sizes], _Workload]] = {
    "softmax": _softmax,
    **{name: functools.partial(_reduction, name) for name in _REDUCTIONS},
    "causal attention": functools.partial(_attention, True),
    "attention with a key mask": functools.partial(_attention, False),
    "dense, half selected": _dense,
    _QUARTER: functools.partial(_loss, 4),
    _FULL: functools.partial(_loss, 1),
}
# The cost analysis counts the body of a loop once, so it says nothing about the loss.
_COUNTED = [name for name in _WORKLOADS if name not in (_QUARTER, _FULL)]


def _compiled(name: str, sizes: _Sizes, rival: str, stage: str) -> bytes:
    """A stage of XLA's work on a workload, for the default device."""
    with tw.portable():
        step = _WORKLOADS[name](sizes).step(rival)
        return bytes(step.func.experimental_get_compiler_ir(*step.args)(stage))


def _modules() -> dict[tuple[str, str], bytes]:
    pairs = [(name, rival) for name in _COUNTED for rival in (PORTABLE, XLA)]
    return {
        (k, rival): _compiled(k, _ON_A_CPU, rival, "optimized_hlo_serialized") for k, rival in pairs
    }


def _analysis(module: bytes) -> dict[str, float]:
    """TensorFlow has no call for XLA's cost analysis, so JAX runs it on TensorFlow's module."""
    client, xla = jax.devices("cpu")[0].client, importlib.import_module("jaxlib.xla_client")
    parsed = xla.XlaComputation(module).as_hlo_module()
    return dict(xla._xla.hlo_module_cost_analysis(client, parsed))  # noqa: SLF001


def _count_ratios() -> dict[str, dict[str, float]]:
    """Ours over the idiom's. These are a CPU's programs: a GPU's hide their products in calls."""
    ratios: dict[str, dict[str, float]] = {name: {} for name in _COUNTED}
    for fusions, flags in _FUSIONS.items():
        modules = workers.run_once(_modules, XLA_FLAGS=flags)
        found = {key: workers.run(JAX, _analysis, each) for key, each in modules.items()}
        for (name, row), (label, key) in itertools.product(ratios.items(), _COUNTS.items()):
            row[f"{label}, {fusions}"] = found[name, PORTABLE][key] / found[name, XLA][key]
    return ratios


def _megabytes(name: str, sizes: _Sizes, rival: str) -> float:
    """What XLA allocates beyond the arguments, the constants and the results."""
    from tensorflow.compiler.xla.service import hlo_pb2

    program = _compiled(name, sizes, rival, "optimized_hlo_proto_serialized")
    return 1e-6 * sum(
        int(each.size)
        for each in hlo_pb2.HloProto.FromString(program).buffer_assignment.buffer_allocations
        if not (each.is_entry_computation_parameter or each.is_constant or each.maybe_live_out)
    )


def _build(name: str, sizes: _Sizes, rival: str) -> Probed:
    step = _WORKLOADS[name](sizes).step(rival)

    def call() -> Any:
        with tw.portable():
            results = step()
        tf.test.experimental.sync_devices()
        return results

    return Probed(call, call())


def _race(name: str, sizes: _Sizes) -> dict[str, float]:
    builders = {each: functools.partial(_build, name, sizes, each) for each in (PORTABLE, XLA)}
    return race(builders, checks.near(XLA, 1e-4 if sizes.dtype == np.float32 else 3e-2))


def _gpu() -> str | None:
    """The name of the first GPU, which each rival's process shares with the other's."""
    gpus = tf.config.get_visible_devices("GPU")
    for each in gpus:
        tf.config.experimental.set_memory_growth(each, True)
    return tf.config.experimental.get_device_details(gpus[0])["device_name"] if gpus else None


def run(_folder: Path) -> report.Results:
    """Runs the suite."""
    counts = _count_ratios() if jax else {}
    with workers.use_any_device():
        gpu, _ = (workers.run(each, _gpu) for each in (PORTABLE, XLA))
        sizes = _ON_A_GPU if gpu else _ON_A_CPU
        times = {name: _race(name, sizes) for name in _WORKLOADS}
        memory = {
            name: {k: workers.run(k, _megabytes, name, sizes, k) for k in (PORTABLE, XLA)}
            for name in (_QUARTER, "causal attention", "dense, half selected")
        }
    slowdown = {name: row[PORTABLE] / row[XLA] for name, row in times.items()}
    targets = [
        *(
            tables.worst_at_most(
                f"{k}: ours over the idiom's", 1.2, (row[k] for row in counts.values())
            )
            for k in counts.get("softmax", ())
        ),
        tables.at_least(f"{_QUARTER}, against full logits", 2, 1 / slowdown[_QUARTER]),
        tables.at_most("its memory", 0.25, memory[_QUARTER][PORTABLE] / memory[_QUARTER][XLA]),
        tables.at_most(f"{_FULL}: time over that of full logits", 1.1, slowdown[_FULL]),
    ]
    if gpu:
        targets.append(
            tables.worst_at_most("time over the idiom's", 1.2, [slowdown[k] for k in _COUNTED])
        )
    shapes = {k: " x ".join(f"{n:,}" for n in getattr(sizes, k)) for k in sizes._fields[1:]}
    note = (
        f"All ran under XLA on {gpu or 'the CPU'}. `{XLA}` is the plain idiom. The softmax of "
        f"{shapes['scores']} and the reductions of {shapes['tokens']} are float32 and forward "
        f"only. Attention ({shapes['attention']}), `dense` ({shapes['dense']}) and the loss "
        f"({shapes['loss']}) are {np.dtype(sizes.dtype).name}, with gradients."
    )
    page = [
        report.section("Time, in ms", times, note, PORTABLE),
        "## Temporary memory by XLA's buffer assignment, in MB",
        report.figures(memory),
        "## XLA's cost analysis: ours over the idiom's",
        "These count the programs that XLA compiles for a CPU, in float32. The body of a loop "
        "counts once, however often it runs. A select or a comparison is a FLOP, and an "
        "exponential is none. By default a CPU hands reductions to YNNPACK, which fuses a product "
        "into them but no select. A GPU has no such library.",
        report.figures(counts) if counts else "The analysis needs JAX, which is not installed.",
    ]
    return report.Results("The stock forms under XLA", page, targets)
