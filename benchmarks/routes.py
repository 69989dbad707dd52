"""`routed_dense` against `dense`, sorting and splitting by hand, and computing all experts."""

import functools
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.common import checks, memory, report, rivals, tables, workers
from benchmarks.common.libraries import tf, torch, tw
from benchmarks.common.rivals import OURS, PORTABLE, STOCK, TORCH, XLA
from benchmarks.common.timing import race

_DENSE, _GROUPED = f"{OURS}/dense", f"{TORCH}/grouped_mm"


class _Layer(NamedTuple):
    tokens: int
    depth: int
    units: int
    experts: int
    chosen: int
    is_skewed: bool = False

    def __str__(self) -> str:
        sides = " x ".join(f"{each:,}" for each in self[:3])
        return f"{sides}, {self.chosen} of {self.experts}, {'skewed' if self.is_skewed else 'even'}"

    def arguments(self) -> tuple[list[np.ndarray], list[np.ndarray], np.ndarray]:
        """The tokens and the kernels; the routes; the result's gradient."""
        rng = np.random.default_rng(0)
        shapes = self[:2], (self.experts, *self[1:3]), (self.tokens, self.chosen, self.units)
        x, kernels, grad = (rng.random(each, np.float32) - 0.5 for each in shapes)
        scores = rng.gumbel(size=(self.tokens, self.experts))
        scores -= self.is_skewed * np.log1p(rng.permutation(self.experts))
        return [x, kernels], [np.argsort(-scores)[:, : self.chosen].copy()], grad


_LAYERS = [
    _Layer(*sides, is_skewed)
    for sides in [(256, 1024, 1024, 8, 2), (2048, 512, 1024, 8, 2), (1024, 768, 512, 64, 4)]
    for is_skewed in (False, True)
]
_COMPILED = [_Layer(4096, 512, 512, 32, 4, is_skewed) for is_skewed in (False, True)]
# The second has the rows of the first for eight times the experts, and the third twice the rows.
_MEASURED = [_Layer(tokens, 512, 512, n, 4) for tokens, n in [(2048, 8), (2048, 64), (4096, 64)]]


def _ours(x: Any, kernels: Any, routes: Any) -> Any:
    return tw.routed_dense(x[:, None], kernels, routes)


def _by_hand(x: Any, kernels: Any, routes: Any) -> Any:
    flat = tf.reshape(routes, [-1])
    order = tf.argsort(flat)
    counts = tf.math.bincount(tf.cast(flat, tf.int32), minlength=kernels.shape[0])
    parts = tf.split(tf.gather(x, order // routes.shape[1]), counts, num=kernels.shape[0])
    results = tf.concat(list(map(tf.matmul, parts, tf.unstack(kernels))), 0)
    return tf.gather(results, tf.reshape(tf.math.invert_permutation(order), routes.shape))


def _all_experts(x: Any, kernels: Any, routes: Any) -> Any:
    return tf.gather(tf.einsum("td,edu->teu", x, kernels), routes, batch_dims=1)


def _in_torch(is_grouped: bool, x: Any, kernels: Any, routes: Any) -> Any:
    order = routes.flatten().argsort()
    counts = routes.flatten().bincount(minlength=len(kernels))
    rows = x.index_select(0, order // routes.shape[1])
    if is_grouped:
        results = torch._grouped_mm(rows, kernels, counts.cumsum(0).int())  # noqa: SLF001
    else:
        results = torch.cat(list(map(torch.mm, rows.split(counts.tolist()), kernels.unbind())))
    return results.index_select(0, order.argsort()).unflatten(0, routes.shape)


def _forward(layer: _Layer) -> dict[str, float]:
    (x, kernels), (routes,), _ = layer.arguments()
    wanted = np.zeros((*routes.shape, layer.units), np.float32)
    for expert, kernel in enumerate(kernels):
        wanted[routes == expert] = x[np.nonzero(routes == expert)[0]] @ kernel
    ours = {OURS: rivals.traced(_ours, x, kernels, routes)}
    dense = rivals.traced(lambda *a: tw.dense(*a), x.repeat(layer.chosen, 0), kernels[0])
    return race(ours, checks.near(wanted, 1e-5), 5, {_DENSE: dense})


def _with_gradients(layer: _Layer) -> dict[str, float]:
    arguments = layer.arguments()
    builders: dict[str, Any] = {
        OURS: rivals.tensorflow_step(_ours, *arguments),
        STOCK: rivals.tensorflow_step(_by_hand, *arguments),
    }
    for name, is_grouped in ((TORCH, False), (_GROUPED, True)) if torch else ():
        step = rivals.torch_step(functools.partial(_in_torch, is_grouped), *arguments)
        builders[name] = step[TORCH]
    return race(builders, checks.near(STOCK, 1e-5), 3)


def _compiled(layer: _Layer) -> dict[str, float]:
    arguments = *layer.arguments()[:2], None
    builders = {
        PORTABLE: rivals.portably(rivals.tensorflow_step(_ours, *arguments, jit=True)),
        XLA: rivals.tensorflow_step(_all_experts, *arguments, jit=True),
    }
    return race(builders, checks.near(XLA, 1e-5), 3)


def _megabytes() -> dict[str, dict[str, float]]:
    """With the gradients: the extra memory of each form, and the size of the routed rows."""
    found = {}
    for layer in _MEASURED:
        step = rivals.tensorflow_step(_ours, *layer.arguments())
        compiled = rivals.tensorflow_step(_ours, *layer.arguments(), jit=True)
        forms = {OURS: step, PORTABLE: rivals.portably(step)}
        forms[f"{PORTABLE}, XLA"] = rivals.portably(compiled)
        found[str(layer)] = {name: memory.extra_bytes(each()) / 1e6 for name, each in forms.items()}
        found[str(layer)]["rows"] = layer.tokens * layer.chosen * (layer.depth + layer.units) * 4e-6
    return found


def run(_folder: Path) -> report.Results:
    """Runs the suite."""
    forward = {str(layer): _forward(layer) for layer in _LAYERS}
    both = {str(layer): _with_gradients(layer) for layer in _LAYERS}
    compiled = {str(layer): _compiled(layer) for layer in _COMPILED}
    sizes = workers.run_once(_megabytes, **memory.TRACKING)
    mean, gains = tables.mean_at_least, report.gains
    on_torch = [min(row[TORCH], row[_GROUPED]) / row[OURS] for row in both.values() if torch]
    few, many, _ = sizes.values()
    targets = [
        mean("the rate, over that of `dense` on as many rows", 0.8, gains(forward, _DENSE)),
        mean("with the gradient, against TensorFlow by hand", 1.5, gains(both, STOCK)),
        *([mean("the same, against PyTorch's faster way", 1.2, on_torch)] if torch else []),
        mean("the stock form under XLA, against all experts", 4, gains(compiled, XLA, PORTABLE)),
        *(
            tables.at_most(f"extra memory of {name}, for 8x the experts", 1.25, many[name] / own)
            for name, own in few.items()
            if name != "rows"
        ),
    ]
    page = [
        "A layer is named by tokens x depth x units, and by the experts that a token takes. With "
        "skewed routes, the n-th most popular expert is chosen 1/n as readily as the first.",
        "## Forward, in ms",
        "`dense` multiplies as many rows by one kernel.",
        report.figures(forward),
        report.section(
            "With both gradients, in ms",
            both,
            "The rivals sort the rows, and take a product for each expert or a grouped one.",
        ),
        report.section(
            "The stock form under XLA against all experts, in ms", compiled, "", PORTABLE
        ),
        "## Memory beyond inputs and results, with both gradients, in MB",
        "`rows` is the size of the routed rows and of their results.",
        report.figures(sizes),
    ]
    return report.Results("`routed_dense`", page, targets)
