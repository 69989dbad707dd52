"""Random quantized kernels, and what they mean, in NumPy."""

import numpy as np
import tensorflow as tf

from tf_where._rows.quantized_stock import Kernel, Layout


def packed(codes, axis):
    codes = np.moveaxis(codes, axis, 0)
    even = np.concatenate([codes, np.zeros_like(codes[: len(codes) % 2])])
    return np.moveaxis((even[::2] & 15) | (even[1::2] << 4), 0, axis)


class Case:
    """`settings` fix attrs of the layout, and `has_groups`. The others are drawn."""

    def __init__(self, rng, rows, depth, units, dtype=tf.float32, **settings):
        transposes, has_groups = bool(rng.integers(2)), settings.pop("has_groups", rng.integers(2))
        self.layout = layout = Layout(
            units,
            transposes,
            packed_axis=int(rng.choice([-1, -1, 0, 1])),
            group_axis=int(transposes != (rng.random() < 0.2)),
            rounds_inputs=bool(rng.integers(2)),
            epsilon=2.0**-10,
        )._replace(**settings)
        stored, axis = rng.choice(["int8", "int8", "uint8"]), layout.group_axis
        count = 256 if layout.packed_axis < 0 else 16
        least = -count // 2 if stored == "int8" else 0
        shape = [depth, units][:: -1 if layout.transpose_kernel else 1]
        codes = rng.integers(least, least + count, shape).astype(stored)
        groups = np.arange(shape[axis]) // rng.choice([3, 32, 128]) * has_groups
        groups = rng.permutation(groups) if rng.random() < 0.2 else groups
        shape[axis] = groups.max() + 1
        scales = np.float32(rng.uniform(0.5, 2, shape) / count / depth**0.5)
        zeros = (rng.integers(least, least + count, shape) * has_groups).astype(stored)
        weights = (np.float64(codes) - zeros.take(groups, axis)) * scales.take(groups, axis)
        self.weights = weights.T if layout.transpose_kernel else weights
        codes = codes if layout.packed_axis < 0 else packed(codes, layout.packed_axis)
        others = (scales, zeros, np.float32(groups)) if has_groups else (1 / scales.ravel(),)
        self.arrays = codes, *others
        self.kernel = Kernel(*map(tf.constant, self.arrays))
        self.x, self.bias = (
            rng.normal(size=each).astype(dtype.as_numpy_dtype) for each in [(rows, depth), units]
        )
        self.where = rng.random(rows) < rng.choice([0.5, 1])

    def poisoned(self, rows):
        return np.where(self.where[:, None], rows, np.array(np.nan, rows.dtype))

    def product(self):
        """Each step of the rounding is in the dtype of the inputs."""
        if not self.layout.rounds_inputs:
            return np.float64(self.x) @ self.weights
        levels, epsilon = np.array([127, self.layout.epsilon], self.x.dtype)
        scale = levels / (np.abs(self.x).max(1, keepdims=True) + epsilon)
        rounded = np.clip(np.round(np.float64(self.x * scale)), -127, 127)
        return rounded @ self.weights / np.float64(scale)
