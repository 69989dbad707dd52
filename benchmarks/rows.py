"""Dense layers, norms and dropout against OpenBLAS, PyTorch, stock TensorFlow and the memory."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import tensorflow as tf

import tf_where as tw
from benchmarks.common import report, rivals, stream, tables
from benchmarks.common.peers import torch
from benchmarks.common.report import OURS, Times
from benchmarks.common.rivals import GRAPH, XLA
from benchmarks.common.timing import race
from tf_where._rows import layers

_BLAS, _READ, _TORCH = "OpenBLAS", "reading the kernel", "PyTorch"
_HALVES = {"bfloat16": ml_dtypes.bfloat16, "float16": np.float16}
# The depth and the units of the feed-forward layers, and of one of attention's.
_MODELS = {
    "MiniLM": [(384, 1536), (1536, 384), (384, 384)],
    "DistilBERT": [(768, 3072), (3072, 768), (768, 768)],
    "SmolLM2": [(576, 1536), (1536, 576), (576, 192)],
}
_RANDOM_SHAPES = 9
# OpenBLAS's threads spin for a tenth of a second after their work.
_SETTLE_S = 0.15


@dataclasses.dataclass
class _Layer:
    model: str
    rows: int
    depth: int
    units: int
    transposes: bool

    def __str__(self) -> str:
        layout = ", transposed" if self.transposes else ""
        return f"{self.model}: {self.rows} x {self.depth} x {self.units}{layout}"

    @functools.cached_property
    def arrays(self) -> list[np.ndarray]:
        """The inputs, the kernel, the bias and the incoming gradient."""
        rng, sides = np.random.default_rng(0), (self.depth, self.units)
        shapes = (self.rows, self.depth), sides[:: -1 if self.transposes else 1], self.units
        x, kernel, bias = (rng.standard_normal(each, np.float32) for each in shapes)
        grad = rng.standard_normal((self.rows, self.units), np.float32)
        return [x, kernel / np.float32(self.depth**0.5), bias, grad]

    def as_matrix(self, kernel: Any) -> Any:
        return kernel.T if self.transposes else kernel

    def repeated(
        self, function: rivals.Function, others: Sequence[np.ndarray], x: np.ndarray
    ) -> Callable[[], Any]:
        """Several calls in one graph, one after another, as a model makes them."""

        def step(inputs: list[tf.Tensor], others: list[tf.Tensor]) -> Any:
            samples: list[tf.Tensor] = []
            for each in inputs:
                with tf.control_dependencies(samples[-1:]):
                    result = function(each, *others)
                samples.append(tf.gather_nd(result, [0, 0]))
            return [result], tf.stack(samples)

        # Each call has an argument and an output of its own, or the graph would merge or drop it.
        first = tf.constant(x)
        arguments = [tf.identity(first) for _ in range(self.repeats)], [*map(tf.constant, others)]
        traced = tf.function(step, autograph=False).get_concrete_function(*arguments)
        return lambda: traced(*arguments)[0]

    @property
    def repeats(self) -> int:
        """Enough to spread the time that the call of a `tf.function` takes."""
        return int(np.clip(2e9 // ((self.rows + 16) * self.depth * self.units), 1, 100))

    def looped(self, call: Callable[[], Any]) -> Callable[[], Any]:
        def run() -> Any:
            for _ in range(self.repeats):
                result = call()
            return [result]

        return run

    def ours(self, dtype: Any = np.float32) -> Callable[[], Any]:
        x, kernel = (each.astype(dtype) for each in self.arrays[:2])
        bare = functools.partial(tw.dense, transpose_kernel=self.transposes)
        return self.repeated(bare, [kernel], x)

    def blas(self, rows: Any = slice(None)) -> Callable[[], Any]:
        x, kernel = self.arrays[0][rows], self.as_matrix(self.arrays[1])
        out = np.empty((len(x), self.units), np.float32)
        return self.looped(lambda: np.matmul(x, kernel, out=out))

    def race(self, calls: Mapping[str, Callable[[], Any]]) -> dict[str, float]:
        times = race(calls, 5, _SETTLE_S) if _BLAS in calls else race(calls)
        return {name: time / self.repeats for name, time in times.items()}


def _log_uniform(rng: np.random.Generator, least: int, most: int) -> int:
    return round(float(np.exp(rng.uniform(np.log(least), np.log(most)))))


def _layers(least_rows: int, most_rows: int) -> Iterator[_Layer]:
    """Those of the models, and as many random ones. The layouts alternate."""
    rng = np.random.default_rng([least_rows, most_rows])
    sides = [(model, *each) for model, shapes in _MODELS.items() for each in shapes]
    for _ in range(_RANDOM_SHAPES):
        sides.append(("random", _log_uniform(rng, 64, 4096), _log_uniform(rng, 64, 4096)))
    for index, (model, depth, units) in enumerate(sides):
        yield _Layer(model, _log_uniform(rng, least_rows, most_rows), depth, units, index % 2 == 1)


def _half_selected(layer: _Layer) -> tuple[dict[str, float], dict[str, float]]:
    """With a bias and GELU: forward against the bare product, and then with the gradient."""
    *inputs, grad = layer.arrays
    mask = np.random.default_rng(1).permutation(layer.rows) % 2 == 0

    def ours(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        options: dict[str, Any] = {"activation": "gelu", "transpose_kernel": layer.transposes}
        return tw.dense(x, kernel, bias, where=mask, **options)

    def stock(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        product = tf.matmul(x, kernel, transpose_b=layer.transposes)
        return tf.where(mask[:, None], tf.nn.gelu(tf.nn.bias_add(product, bias)), 0)

    forward = {OURS: layer.repeated(ours, [*inputs[1:], mask], inputs[0])}
    rivals.check(forward, rivals.in_tensorflow(stock, inputs, [mask], None), 1e-5)
    both = {
        OURS: rivals.in_tensorflow(ours, inputs, [mask], grad),
        report.PORTABLE: report.portably(rivals.in_tensorflow(ours, inputs, [mask], grad)),
        GRAPH: rivals.in_tensorflow(stock, inputs, [mask], grad),
        XLA: rivals.in_tensorflow(stock, inputs, [mask], grad, jit=True),
    }
    rivals.check(both, both[GRAPH], 1e-5)
    return layer.race(forward | {_BLAS: layer.blas(mask)}), race(both, 5)


def _some_rows(layer: _Layer) -> dict[str, float]:
    calls = {OURS: layer.ours(), _BLAS: layer.blas()}
    if torch:
        x, kernel = map(torch.tensor, layer.arrays[:2])
        calls[_TORCH] = layer.looped(functools.partial(torch.mm, x, layer.as_matrix(kernel)))
    rivals.check(calls, calls[_BLAS], 1e-5)
    return layer.race(calls)


def _in_each_dtype(layer: _Layer, rival: Mapping[str, Callable[[], Any]]) -> dict[str, float]:
    calls = {OURS: layer.ours(), **{name: layer.ours(dtype) for name, dtype in _HALVES.items()}}
    wanted = [layer.arrays[0] @ layer.as_matrix(layer.arrays[1])]
    for name, call in calls.items():
        rivals.check({name: call}, lambda: wanted, 1e-5 if name == OURS else 1e-2)
    return layer.race(calls | dict(rival))


def _all_rows(layer: _Layer) -> dict[str, float]:
    stock = functools.partial(tf.matmul, transpose_b=layer.transposes)
    return _in_each_dtype(layer, {GRAPH: layer.repeated(stock, layer.arrays[1:2], layer.arrays[0])})


def _few_rows() -> Iterator[tuple[str, dict[str, float]]]:
    """Kernels of 50 MB or more."""
    rng = np.random.default_rng(0)
    for rows in 1, 2, 4, 8:
        sides = {"SmolLM2's head": [576, 49152], "random": rng.integers(3600, 4097, 2).tolist()}
        for model, (depth, units) in sides.items():
            for transposes in False, True:
                layer = _Layer(model, rows, depth, units, transposes)
                read = layer.looped(stream.read([layer.arrays[1].nbytes]))
                yield str(layer), _in_each_dtype(layer, {_READ: read})


def _stock_layer_norm(x: tf.Tensor, scale: tf.Tensor, offset: tf.Tensor) -> tf.Tensor:
    mean, variance = tf.nn.moments(x, -1, keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + 1e-5) * scale + offset


def _stock_rms_norm(x: tf.Tensor, scale: tf.Tensor) -> tf.Tensor:
    return x * tf.math.rsqrt(tf.reduce_mean(tf.square(x), -1, keepdims=True) + 1e-5) * scale


def _row_by_row(kind: str) -> Iterator[tuple[str, dict[str, float]]]:
    """A norm or dropout with its gradient."""
    kinds: dict[str, tuple[int, rivals.Function, rivals.Function]] = {
        "layer norm": (3, functools.partial(layers.layer_norm, epsilon=1e-5), _stock_layer_norm),
        "RMS norm": (2, functools.partial(layers.rms_norm, epsilon=1e-5), _stock_rms_norm),
        "dropout": (
            1,
            lambda x, seed: layers.dropout(x, 0.1, seed),
            lambda x, seed: tf.nn.experimental.stateless_dropout(x, 0.1, seed),
        ),
    }
    count, ours, stock = kinds[kind]
    rng = np.random.default_rng(0)
    shapes = [(2048, sides[0][0]) for sides in _MODELS.values()]
    shapes += [(_log_uniform(rng, 512, 8192), _log_uniform(rng, 64, 4096)) for _ in range(4)]
    for rows, depth in shapes:
        x, grad = rng.standard_normal((2, rows, depth), np.float32)
        inputs = [x, *rng.standard_normal((count - 1, depth), np.float32)]
        data = inputs, [np.array([1, 2], np.int32)] if kind == "dropout" else [], grad
        calls = {
            OURS: rivals.in_tensorflow(ours, *data),
            GRAPH: rivals.in_tensorflow(stock, *data),
            XLA: rivals.in_tensorflow(stock, *data, jit=True),
        }
        if kind == "dropout":  # Each has a pattern of its own.
            for name, call in calls.items():
                factor = np.any(call(), 0) / 0.9
                rivals.check({name: call}, functools.partial(np.multiply, [x, grad], factor), 1e-5)
        else:
            rivals.check(calls, calls[GRAPH], 1e-4)
        yield f"{kind}: {rows} x {depth}", race(calls, 5)


def _worst_at_least(measure: str, goal: float, gains: list[float]) -> list[str]:
    return tables.target(
        measure, f"worst {goal}x or more", tables.spread(gains), min(gains) >= goal
    )


def _halves(times: Times) -> list[float]:
    return [gain for name in _HALVES for gain in report.gains(times, OURS, name)]


def run(_folder: Path) -> str:
    """Returns the tables."""
    forward, both = {}, {}
    for layer in _layers(512, 8192):
        forward[str(layer)], both[str(layer)] = _half_selected(layer)
    some = {str(layer): _some_rows(layer) for layer in _layers(16, 128)}
    every = {str(layer): _all_rows(layer) for layer in _layers(1, 8192)}
    few = dict(_few_rows())
    by_kind = {kind: dict(_row_by_row(kind)) for kind in ("layer norm", "RMS norm", "dropout")}

    read_bound = {name: row for name, row in few.items() if row[OURS] <= 1.15 * row[_READ]}
    mean = tables.mean_at_least
    targets = [
        mean(
            "half selected, with bias and GELU, against OpenBLAS's bare product of those rows",
            0.9,
            report.gains(forward, _BLAS),
        ),
        mean("the same with its gradient, against the stock graph", 3, report.gains(both, GRAPH)),
        mean("the same, against XLA", 2, report.gains(both, XLA)),
        tables.no_target(
            "the stock form of that, against the stock graph",
            report.gains(both, GRAPH, report.PORTABLE),
        ),
        mean(
            "16 to 128 rows, against the fastest rival", 1, map(report.gain_on_best, some.values())
        ),
        tables.worst_at_most(
            "1 to 8 rows, time over that of reading the kernel", 1.3, report.gains(few, OURS, _READ)
        ),
        mean("half types, against our float32", 1, _halves(every)),
        mean(
            "the same, where float32 is within 15% of reading the kernel",
            1.5,
            _halves(read_bound or few),
        ),
        _worst_at_least(
            "a bare product of all rows, against `tf.matmul`", 0.95, report.gains(every, GRAPH)
        ),
    ]
    for kind, times in by_kind.items():
        targets.append(
            mean(
                f"{kind} with its gradient, against the stock graph", 4, report.gains(times, GRAPH)
            )
        )
        targets.append(mean("the same, against XLA", 1.3, report.gains(times, XLA)))
    sections = {
        "Half of the rows selected, forward": report.times_table(forward, _BLAS),
        "Half of the rows selected, with the gradient": report.times_table(both, GRAPH),
        "16 to 128 rows": report.times_table(some, _BLAS),
        "A bare product of all rows": report.times_table(every, GRAPH),
        "1 to 8 rows": report.times_table(few, _READ),
        "Norms and dropout, with the gradient": report.times_table(
            {name: row for times in by_kind.values() for name, row in times.items()}, GRAPH
        ),
    }
    return "\n\n".join(
        [
            "# Dense layers, norms and dropout: results",
            report.machine(),
            "A dense layer is named by rows x depth x units.",
            tables.targets_table(targets),
            *(f"## {title}, in ms\n\n{table}" for title, table in sections.items()),
        ]
    )
