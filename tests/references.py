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


def _pad(rows, size, fill, axis):
    rows = rows[(slice(None),) * axis + (slice(size),)]
    shape = list(rows.shape)
    shape[axis] = size - shape[axis]
    return np.concatenate([rows, np.broadcast_to(np.asarray(fill, rows.dtype), shape)], axis)


def _per_problem(function, batch, shape, dtype):
    result = np.empty((*batch, *shape), dtype)
    for index in np.ndindex(*batch):
        result[(*index, ...)] = function(index)
    return result


def count_true(mask, batch_dims=0):
    return np.asarray(truth(mask).sum(tuple(range(batch_dims, mask.ndim)), np.int64))


def argwhere(mask, size, fill=-1, batch_dims=0):
    def one(index):
        return _pad(np.argwhere(truth(mask)[index]), size, fill, 0)

    return _per_problem(one, mask.shape[:batch_dims], (size, mask.ndim - batch_dims), np.int64)


def boolean_mask(tensor, mask, axis, size, fill, batch_dims=0):
    def one(index):
        rows = tensor[(*index, *[slice(None)] * (axis - batch_dims), truth(mask)[index])]
        # NumPy moves the picked axis to the front when a slice separates it from an integer.
        rows = np.moveaxis(rows, 0, axis - batch_dims) if index and axis > batch_dims else rows
        return _pad(rows, size, fill, axis - batch_dims)

    shape = (*tensor.shape[batch_dims:axis], size, *tensor.shape[axis + mask.ndim - batch_dims :])
    return _per_problem(one, mask.shape[:batch_dims], shape, tensor.dtype)


def boolean_unmask(values, mask, count, fill, axis=0, batch_dims=0):
    outer, inner = values.shape[batch_dims:axis], values.shape[axis + 1 :]
    shape = (*outer, *mask.shape[batch_dims:], *inner)

    def one(index):
        flat = np.empty((*outer, mask[index].size, *inner), values.dtype)
        flat[...] = fill
        positions = np.flatnonzero(truth(mask)[index])[
            : max(min(count[index], values.shape[axis]), 0)
        ]
        before = (slice(None),) * len(outer)
        flat[(*before, positions)] = values[index][(*before, slice(positions.size))]
        return flat.reshape(shape)

    return _per_problem(one, mask.shape[:batch_dims], shape, values.dtype)
