"""Dense layers, norms and dropout against OpenBLAS, PyTorch, stock TensorFlow and the memory."""

import dataclasses
import functools
import importlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from benchmarks.common import checks, libraries, report, rivals, stream, tables, workers
from benchmarks.common.libraries import tf, tw
from benchmarks.common.report import Times
from benchmarks.common.rivals import NUMPY, OURS, PORTABLE, STOCK, XLA, Function
from benchmarks.common.stream import LIMIT
from benchmarks.common.timing import Builder, Builders, Call, Check, race

_HALVES = {f"{OURS}/bfloat16": ml_dtypes.bfloat16, f"{OURS}/float16": np.float16}
# The depth and the units of the feed-forward layers, and of one of attention's.
_MODELS = {
    "MiniLM": [(384, 1536), (1536, 384), (384, 384)],
    "DistilBERT": [(768, 3072), (3072, 768), (768, 768)],
    "SmolLM2": [(576, 1536), (1536, 576), (576, 192)],
}
_RANDOM_SHAPES = 4
_SOME, _MANY, _PAIRS = (
    f"{OURS}/{each}" for each in ("those rows", "1,000 rows", "1,000, bfloat16")
)


def _looped(repeats: int, builder: Any) -> Call:
    call = builder()

    def run() -> Any:
        for _ in range(repeats):
            result = call()
        return [result]

    return run


def _repeated(repeats: int, function: Function, x: np.ndarray, *others: np.ndarray) -> Call:
    """Several calls in one graph, one after another, as a model makes them."""

    def step(inputs: Any, others: Any) -> Any:
        samples: list[Any] = []
        for each in inputs:
            with tf.control_dependencies(samples[-1:]):
                result = function(each, *others)
            samples.append(tf.gather_nd(result, [0, 0]))
        return [result], tf.stack(samples)

    # Each call has an argument and an output of its own, or the graph would merge or drop it.
    first = tf.constant(x)
    arguments = [tf.identity(first) for _ in range(repeats)], [*map(tf.constant, others)]
    traced = tf.function(step, autograph=False).get_concrete_function(*arguments)
    return lambda: traced(*arguments)[0]


def _product(transposes: bool, x: Any, kernel: Any) -> Any:
    return x @ (kernel.T if transposes else kernel)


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

    @property
    def repeats(self) -> int:
        """Enough to spread the time that the call of a `tf.function` takes."""
        return int(np.clip(2e9 // ((self.rows + 16) * self.depth * self.units), 1, 100))

    def repeated(self, function: Function, *arrays: np.ndarray) -> Builder:
        return functools.partial(_repeated, self.repeats, function, *arrays)

    def looped(self, builders: Builders) -> dict[str, Builder]:
        return {k: functools.partial(_looped, self.repeats, v) for k, v in builders.items()}

    def ours(self, dtype: Any = np.float32) -> Builder:
        transposes, arrays = self.transposes, (each.astype(dtype) for each in self.arrays[:2])
        return self.repeated(lambda x, k: tw.dense(x, k, transpose_kernel=transposes), *arrays)

    def race(self, builders: Builders, check: Check, limits: Builders) -> dict[str, float]:
        times = race(builders, check, 3, self.looped(limits))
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
    (*inputs, grad), transposes = layer.arrays, layer.transposes
    mask = np.random.default_rng(1).permutation(layer.rows) % 2 == 0

    def ours(x: Any, kernel: Any, bias: Any, mask: Any) -> Any:
        return tw.dense(x, kernel, bias, where=mask, activation="gelu", transpose_kernel=transposes)

    def stock(x: Any, kernel: Any, bias: Any, mask: Any) -> Any:
        product = tf.matmul(x, kernel, transpose_b=transposes)
        return tf.where(mask[:, None], tf.nn.gelu(tf.nn.bias_add(product, bias)), 0)

    def check(outputs: Mapping[str, Any]) -> None:
        sums, wanted = outputs[NUMPY][0] + inputs[2], np.zeros_like(grad)
        wanted[mask] = workers.run(STOCK, lambda: tf.nn.gelu(sums).numpy())
        checks.near([wanted], 1e-5)({OURS: outputs[OURS]})

    blas = rivals.in_numpy(functools.partial(_product, transposes), inputs[0][mask], inputs[1])
    forward = {OURS: layer.repeated(ours, *inputs, mask), **layer.looped({NUMPY: blas})}
    both = {
        OURS: rivals.tensorflow_step(ours, inputs, [mask], grad),
        PORTABLE: rivals.portably(rivals.tensorflow_step(ours, inputs, [mask], grad)),
        STOCK: rivals.tensorflow_step(stock, inputs, [mask], grad),
        XLA: rivals.tensorflow_step(stock, inputs, [mask], grad, jit=True),
    }
    return layer.race(forward, check, {}), race(both, checks.near(STOCK, 1e-5), 3)


def _some_rows(layer: _Layer) -> dict[str, float]:
    product, arrays = functools.partial(_product, layer.transposes), layer.arrays[:2]
    peers = {NUMPY: rivals.in_numpy(product, *arrays), **rivals.in_torch(product, *arrays)}
    return layer.race({OURS: layer.ours(), **layer.looped(peers)}, checks.near(NUMPY, 1e-5), {})


def _in_each_dtype(layer: _Layer, others: Builders, limits: Builders) -> dict[str, float]:
    wanted = [workers.run(NUMPY, _product, layer.transposes, *layer.arrays[:2])]

    def check(outputs: Mapping[str, Any]) -> None:
        for name, output in outputs.items():
            checks.near(wanted, 1e-2 if name in _HALVES else 1e-5)({name: output})

    halves = {name: layer.ours(dtype) for name, dtype in _HALVES.items()}
    return layer.race({OURS: layer.ours(), **halves, **others}, check, limits)


def _all_rows(layer: _Layer) -> dict[str, float]:
    transposes = layer.transposes
    stock = layer.repeated(lambda x, k: tf.matmul(x, k, transpose_b=transposes), *layer.arrays[:2])
    return _in_each_dtype(layer, {STOCK: stock}, {})


def _rates(model: str, depth: int, units: int, rows: int) -> dict[str, float]:
    """GFLOPS on some rows, and on 1,000 in float32 and bfloat16."""
    some, many = (_Layer(model, each, depth, units, False) for each in (rows, 1000))
    cases = {
        _SOME: (some, np.float32),
        _MANY: (many, np.float32),
        _PAIRS: (many, ml_dtypes.bfloat16),
    }

    def check(outputs: Mapping[str, Any]) -> None:
        for name, (layer, dtype) in cases.items():
            wanted = [workers.run(NUMPY, _product, False, *layer.arrays[:2])]
            checks.near(wanted, 1e-5 if dtype == np.float32 else 1e-2)({name: outputs[name]})

    ms = race({name: layer.ours(dtype) for name, (layer, dtype) in cases.items()}, check, 3)
    return {k: 2e-6 * v.repeats * v.rows * depth * units / ms[k] for k, (v, _) in cases.items()}


def _few_rows() -> Iterator[tuple[str, dict[str, float]]]:
    """Kernels of 50 MB or more."""
    rng = np.random.default_rng(0)
    for rows in 1, 8:
        sides = {"SmolLM2's head": [576, 49152], "random": rng.integers(3600, 4097, 2).tolist()}
        for model, (depth, units) in sides.items():
            for transposes in False, True:
                layer = _Layer(model, rows, depth, units, transposes)
                yield str(layer), _in_each_dtype(layer, {}, stream.read([4 * depth * units]))


def _private() -> Any:
    libraries.load("tf_where")
    return importlib.import_module("tf_where._rows.layers")


def _stock_layer_norm(x: Any, scale: Any, offset: Any) -> Any:
    mean, variance = tf.nn.moments(x, -1, keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + 1e-5) * scale + offset


def _stock_rms_norm(x: Any, scale: Any) -> Any:
    return x * tf.math.rsqrt(tf.reduce_mean(tf.square(x), -1, keepdims=True) + 1e-5) * scale


def _check_dropout(x: np.ndarray, grad: np.ndarray, outputs: Mapping[str, Any]) -> None:
    """Each rival has a pattern of its own."""
    for name, output in outputs.items():
        kept = np.any(output, 0)
        np.testing.assert_allclose(kept.mean(), 0.9, 0, 0.01, err_msg=name)
        checks.near([x * kept / 0.9, grad * kept / 0.9], 1e-5)({name: output})


def _row_by_row(kind: str) -> Iterator[tuple[str, dict[str, float]]]:
    """A norm or dropout with its gradient."""
    kinds: dict[str, tuple[int, Function, Function]] = {
        "layer norm": (3, lambda *x: _private().layer_norm(*x, epsilon=1e-5), _stock_layer_norm),
        "RMS norm": (2, lambda *x: _private().rms_norm(*x, epsilon=1e-5), _stock_rms_norm),
        "dropout": (
            1,
            lambda x, seed: _private().dropout(x, 0.1, seed),
            lambda x, seed: tf.nn.experimental.stateless_dropout(x, 0.1, seed),
        ),
    }
    count, ours, stock = kinds[kind]
    rng = np.random.default_rng(0)
    shapes = [(2048, sides[0][0]) for sides in _MODELS.values()]
    shapes += [(_log_uniform(rng, 512, 8192), _log_uniform(rng, 64, 4096)) for _ in range(3)]
    for rows, depth in shapes:
        x, grad = rng.standard_normal((2, rows, depth), np.float32)
        inputs = [x, *rng.standard_normal((count - 1, depth), np.float32)]
        data = inputs, [np.array([1, 2], np.int32)] if kind == "dropout" else [], grad
        builders = {
            OURS: rivals.tensorflow_step(ours, *data),
            STOCK: rivals.tensorflow_step(stock, *data),
            XLA: rivals.tensorflow_step(stock, *data, jit=True),
        }
        dropped = functools.partial(_check_dropout, x, grad)
        check = dropped if kind == "dropout" else checks.near(STOCK, 1e-4)
        yield f"{rows} x {depth}", race(builders, check, 3)


def _halves(times: Times) -> list[float]:
    return [gain for name in _HALVES for gain in report.gains(times, OURS, name)]


def run(_folder: Path) -> report.Results:
    """Runs the suite."""
    forward, both = {}, {}
    for layer in _layers(512, 8192):
        forward[str(layer)], both[str(layer)] = _half_selected(layer)
    some = {str(layer): _some_rows(layer) for layer in _layers(16, 128)}
    every = {str(layer): _all_rows(layer) for layer in _layers(1, 8192)}
    rates = {
        str(each).removesuffix(", transposed"): _rates(
            each.model, each.depth, each.units, each.rows
        )
        for each in _layers(16, 32)
    }
    few = dict(_few_rows())
    by_kind = {kind: dict(_row_by_row(kind)) for kind in ("layer norm", "RMS norm", "dropout")}

    read_bound = {name: row for name, row in few.items() if row[OURS] <= 1.15 * row[LIMIT]}
    mean, gains = tables.mean_at_least, report.gains
    targets = [
        mean("half selected, against OpenBLAS's bare product", 0.9, gains(forward, NUMPY)),
        mean("the same with its gradient, against the stock graph", 3, gains(both, STOCK)),
        mean("the same, against XLA", 2, gains(both, XLA)),
        mean("16 to 128 rows, against the fastest", 1, map(report.gain_on_best, some.values())),
        mean("the rate on 16 to 32 rows, over that on 1,000", 0.8, gains(rates, _SOME, _MANY)),
        tables.worst_at_most("1 to 8 rows, time over a read's", 1.3, gains(few, OURS, LIMIT)),
        mean("half types, against our float32", 1, _halves(every)),
        mean("the same, where float32 is within 15% of a read", 1.5, _halves(read_bound or few)),
        tables.worst_at_least("all rows, against `tf.matmul`", 0.95, gains(every, STOCK)),
    ]
    if "avx512_bf16" in Path("/proc/cpuinfo").read_text():
        targets.append(mean("bfloat16, against our float32", 1.6, gains(rates, _PAIRS, _MANY)))
    page = [
        "A dense layer is named by rows x depth x units. NumPy's products are OpenBLAS's.",
        report.section(
            "Half of the rows selected, forward, in ms",
            forward,
            "Ours adds a bias and GELU. NumPy is given the selected rows, and only multiplies.",
        ),
        report.section("Half of the rows selected, with the gradient, in ms", both),
        report.section("16 to 128 rows, in ms", some),
        "## The rate on 16 to 32 rows and on 1,000, in GFLOPS",
        report.figures(rates),
        report.section("A bare product of all rows, in ms", every),
        report.section("1 to 8 rows, in ms", few, "The limit is one read of the float32 kernel."),
    ]
    for kind, times in by_kind.items():
        targets.append(mean(f"{kind}, against the stock graph", 4, gains(times, STOCK)))
        targets.append(mean("the same, against XLA", 1.3, gains(times, XLA)))
        page.append(report.section(f"The gradient and result of {kind}, in ms", times))
    return report.Results("Dense layers, norms and dropout", page, targets)
