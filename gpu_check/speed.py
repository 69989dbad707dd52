"""The select workloads, scaled past the L2 cache, against a copy, PyTorch and JAX."""

import dataclasses
import importlib
import math
import os
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.common.tables import table
from benchmarks.common.workloads import WORKLOADS, Workload, sum_to_shape
from gpu_check.kernels import Kernels
from gpu_check.masks import MaskCall
from gpu_check.memory import Buffer, Device

# Calls are queued back to back, so that the GPU never waits for Python.
_QUEUED_CALLS = 20
_ROUNDS = 5


def _scaled(work: Workload, scale: int) -> Workload:
    """Lengthens the first dimension of the result."""
    first = len(work.shape), work.shape[0]

    def grow(shape: tuple[int, ...]) -> tuple[int, ...]:
        return (shape[0] * scale, *shape[1:]) if (len(shape), *shape[:1]) == first else shape

    return dataclasses.replace(work, condition=grow(work.condition), x=grow(work.x), y=grow(work.y))


class Bench:
    """Milliseconds per call, with each result checked."""

    def __init__(self, kernels: Kernels, device: Device) -> None:
        self.kernels, self.device = kernels, device
        self.place = "cpu" if device.architecture is None else "cuda"
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        os.environ.setdefault("JAX_PLATFORMS", self.place)
        self.torch = self._peer("torch", lambda torch: torch.zeros(1, device=self.place))
        self.jax = self._peer("jax", lambda jax: jax.numpy.zeros(1))

    @staticmethod
    def _peer(name: str, use: Callable[[Any], object]) -> Any:
        try:
            module = importlib.import_module(name)
            use(module)
        except Exception as error:  # Not installed, or built without CUDA.
            print(f"{name} is left out: {error}")
            return None
        return module

    def time(self, call: Callable[[], Any]) -> float:
        """The median of several rounds, after one that warms up."""
        # On the host, this only shows that the script works.
        count, calls = (_ROUNDS, _QUEUED_CALLS) if self.device.architecture else (1, 1)
        rounds = []
        for _ in range(count + 1):
            start = time.perf_counter()
            for _ in range(calls):
                result = call()
            if hasattr(result, "block_until_ready"):
                result.block_until_ready()
            self.device.synchronize()
            rounds.append(time.perf_counter() - start)
        return 1e3 * statistics.median(rounds[1:]) / calls

    def copy_bandwidth(self, size: int) -> float:
        """Bytes read and written per millisecond, by the library's copy within the device."""
        source, copy = (self.device.upload(np.ones(size, np.uint8)) for _ in range(2))
        return 2 * size / self.time(lambda: copy.__setitem__(Ellipsis, source))

    def forward(self, work: Workload) -> dict[str, float]:
        """Ours and the peers'."""
        arrays = work.operands()
        expected = np.where(*arrays)
        buffers = [Buffer(self.device, each) for each in arrays]
        buffers.append(Buffer.poisoned(self.device, work.shape, work.dtype))
        shapes = [work.condition, work.x, work.y]
        launch = self.kernels.select(shapes, expected.itemsize, *(b.address for b in buffers))
        times = {"tf_where": self.time(launch)}
        results = [buffers[-1].read()]
        if self.torch:
            tensors = [self.torch.tensor(each, device=self.place) for each in arrays]
            times["PyTorch"] = self.time(lambda: self.torch.where(*tensors))
            results.append(self.torch.where(*tensors).cpu().numpy())
        if self.jax:
            placed, where = self.jax.device_put(arrays), self.jax.jit(self.jax.numpy.where)
            times["JAX"] = self.time(lambda: where(*placed))
            results.append(np.asarray(where(*placed)))
        if not all(np.array_equal(result, expected) for result in results):
            raise AssertionError(f"{work.name}: a result differs from NumPy's")
        return times

    def backward(self, work: Workload) -> dict[str, float]:
        """Ours and PyTorch's, for both x and y."""
        condition, x, y = work.operands()
        grad = work.values(work.shape, 3)
        buffers = [Buffer(self.device, condition), Buffer(self.device, grad)]
        buffers += [Buffer.poisoned(self.device, each.shape, work.dtype) for each in (x, y)]
        shapes = [work.condition, work.x, work.y]
        size, bind = self.kernels.select_grad(shapes, work.dtype, *(b.address for b in buffers))
        scratch = Buffer.poisoned(self.device, size, np.uint8)
        times = {"tf_where": self.time(bind(scratch.address))}
        results = {"tf_where": [each.read() for each in buffers[2:]]}
        if self.torch:
            c, *values, g = (
                self.torch.tensor(a, device=self.place) for a in (condition, x, y, grad)
            )
            out = self.torch.where(c, *(each.requires_grad_() for each in values))
            pull = self.torch.autograd.grad
            times["PyTorch"] = self.time(lambda: pull(out, values, g, retain_graph=True))
            results["PyTorch"] = [each.cpu().numpy() for each in pull(out, values, g)]
        for i, (mask, shape) in enumerate([(condition, work.x), (~condition, work.y)]):
            expected = np.where(mask, grad, 0)
            if shape != work.shape:
                expected = sum_to_shape(expected, shape)
            tolerance = 1e-4 * math.sqrt(grad.size / expected.size)
            for name, gradients in results.items():
                if not np.abs(gradients[i] - expected).max() <= tolerance:
                    raise AssertionError(f"{work.name}: {name}'s gradient differs from NumPy's")
        return times

    def mask(self, size: int, density: float) -> dict[str, float]:
        """`boolean_mask` on a vector of float32. PyTorch's must wait for the count."""
        rng = np.random.default_rng(0)
        values, mask = rng.random(size, np.float32), rng.random(size, np.float32) < density
        expected = values[mask]
        layout = 1, 1, size, 1, expected.size, 4
        call = MaskCall(self.kernels, self.device, Buffer(self.device, mask), layout)
        source, fill = Buffer(self.device, values), Buffer(self.device, values[:1])
        out = Buffer.poisoned(self.device, expected.shape, np.float32)
        times = {"tf_where": self.time(call.move(True, source, out, fill))}
        np.testing.assert_array_equal(out.read(), expected)
        if self.torch:
            tensors = [self.torch.tensor(each, device=self.place) for each in (values, mask)]
            times["PyTorch"] = self.time(lambda: tensors[0][tensors[1]])
            np.testing.assert_array_equal(tensors[0][tensors[1]].cpu().numpy(), expected)
        return times


def run(kernels: Kernels, device: Device, scale: int) -> str:
    """Markdown tables of the times."""
    bench = Bench(kernels, device)
    bandwidth = bench.copy_bandwidth(scale << 24)
    rows = []
    for work in (_scaled(each, scale) for each in WORKLOADS if "cache" not in each.name):
        print(f"timing {work.name}", flush=True)
        forward = bench.forward(work)
        backward = bench.backward(work) if work.has_gradient else {}
        share = (sum(work.read_bytes) + work.result_bytes) / forward["tf_where"] / bandwidth
        cells = [forward.get(name) for name in ("tf_where", "PyTorch", "JAX")]
        cells += [backward.get(name) for name in ("tf_where", "PyTorch")]
        rows.append([work.name, f"{share:.0%}", *(f"{t:.3g}" if t else "" for t in cells)])

    masks = {f"{d:.0%} true": bench.mask(scale << 22, d) for d in (0.01, 0.5, 0.99)}
    mask_rows = [[name, *(f"{t:.3g}" for t in times.values())] for name, times in masks.items()]
    header = ["workload", "share of a copy's bandwidth", "tf_where", "PyTorch", "JAX"]
    return "\n\n".join(
        [
            f"On {device.name}, at {scale} times the CPU's sizes, in ms. "
            f"A copy moves {bandwidth / 1e6:.0f} GB/s.",
            table([*header, "gradient: tf_where", "gradient: PyTorch"], rows),
            table(["boolean_mask", *masks["1% true"]], mask_rows),
        ]
    )
