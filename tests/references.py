"""What the functions must return, in NumPy."""

import numpy as np

from tests.arrays import truth


def align_leading(condition, x, y):
    return condition.reshape(condition.shape + (1,) * (max(x.ndim, y.ndim) - condition.ndim))


def select(condition, x, y):
    """np.where, on raw bytes so that it cannot change a bit or a dtype."""
    if x.dtype == object:
        return np.where(truth(condition), x, y)
    raw = f"V{x.dtype.itemsize}"
    return np.where(truth(condition), x.view(raw), y.view(raw)).view(x.dtype)


def sum_to_shape(terms, shape):
    padded = (1,) * (terms.ndim - len(shape)) + tuple(shape)
    axes = tuple(axis for axis, side in enumerate(padded) if side == 1)
    return np.asarray(terms.sum(axes)).reshape(shape)


def select_gradients(condition, grad, x_shape, y_shape):
    wide = grad.astype(np.complex128 if grad.dtype.kind == "c" else np.float64)
    with np.errstate(over="ignore"):
        return (
            sum_to_shape(np.where(truth(condition), wide, 0), x_shape).astype(grad.dtype),
            sum_to_shape(np.where(truth(condition), 0, wide), y_shape).astype(grad.dtype),
        )
