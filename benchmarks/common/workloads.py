"""The select workloads. Needs only NumPy, so that the GPU check can use it too."""

import dataclasses
import math

import numpy as np

Shape = tuple[int, ...]


def sum_to_shape(terms: np.ndarray, shape: Shape) -> np.ndarray:
    """The reverse of broadcasting, in double precision."""
    padded = (1,) * (terms.ndim - len(shape)) + tuple(shape)
    axes = tuple(axis for axis, side in enumerate(padded) if side == 1)
    return np.asarray(
        terms.sum(axes, np.complex128 if terms.dtype.kind == "c" else np.float64)
    ).reshape(shape)


@dataclasses.dataclass(frozen=True)
class Workload:
    """A select on random values, with a random condition that is half true."""

    name: str
    condition: Shape
    x: Shape
    y: Shape
    dtype: str = "float32"

    @property
    def shape(self) -> Shape:
        """The result's."""
        return np.broadcast_shapes(self.condition, self.x, self.y)

    @property
    def result_bytes(self) -> int:
        """The result's size."""
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def read_bytes(self) -> list[int]:
        """How much of the condition, x and y any select must read."""
        width = np.dtype(self.dtype).itemsize
        # A condition for long rows spares the half of each input that it does not select.
        spares = self.condition[-1] == 1 and self.shape[-1] * width >= 256
        values = (math.prod(shape) * width // (2 if spares else 1) for shape in (self.x, self.y))
        return [math.prod(self.condition), *values]

    @property
    def has_gradient(self) -> bool:
        """Whether the values are floats."""
        return np.dtype(self.dtype).kind == "f"

    def values(self, shape: Shape, seed: int) -> np.ndarray:
        """Random values of the workload's dtype."""
        values = np.random.default_rng(seed).standard_normal(shape, np.float32)
        return np.asarray(values if self.has_gradient else values * 20).astype(self.dtype)

    def operands(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The condition, x and y."""
        condition = np.random.default_rng(0).integers(0, 2, self.condition, bool)
        return condition, self.values(self.x, 1), self.values(self.y, 2)


_N = (1 << 22,)
_MATRIX = (4096, 1024)
_SCORES = (8, 8, 256, 256)

WORKLOADS = [
    Workload("same", _N, _N, _N),
    Workload("same, in cache", (1 << 18,), (1 << 18,), (1 << 18,)),
    Workload("same, float16", _N, _N, _N, "float16"),
    Workload("same, int8", _N, _N, _N, "int8"),
    Workload("scalar else", _N, _N, ()),
    Workload("attention mask", (8, 1, 256, 256), _SCORES, ()),
    Workload("key padding", (8, 1, 1, 256), _SCORES, ()),
    Workload("rows", (4096, 1), _MATRIX, _MATRIX),
    Workload("columns", (1024,), _MATRIX, _MATRIX),
    Workload("RGB", (4, 512, 512, 1), (4, 512, 512, 3), (3,)),
    Workload("outer", (2048, 2048), (2048, 1), (1, 2048)),
    Workload("mask token", (32, 256, 1), (32, 256, 512), (512,)),
]


def random_workload(seed: int) -> Workload:
    """A float32 select of 10^5 to 10^7 elements, with a random shape and pattern of broadcasts."""
    rng = np.random.default_rng(seed)
    size, rank = 10 ** rng.uniform(5, 7), rng.integers(1, 5)
    sides = np.maximum(np.round(size ** rng.dirichlet([2] * rank)), 2)
    sides[np.argmax(sides)] = round(size / np.prod(sides) * np.max(sides))
    varies = rng.random((3, rank)) < [[0.7], [0.85], [0.5]]
    varies[1] |= ~varies.any(axis=0)
    varies[0, rng.integers(rank)] = True
    condition, x, y = (tuple(map(int, np.where(each, sides, 1))) for each in varies)
    name = ", ".join("x".join(map(str, shape)) for shape in (condition, x, y))
    return Workload(name, condition, x, y)


def half_valid(rng: np.random.Generator, batch: int, length: int) -> np.ndarray:
    """A padding mask whose lengths are spread evenly."""
    lengths = (rng.permutation(batch) + 0.5) / batch * length
    return np.arange(length) < lengths[:, None]
