"""Each function and its gradient, by NumPy in float64 on the selected elements of each slice."""

import numpy as np
import tensorflow as tf

import tf_where as tw

REDUCTIONS = [
    "reduce_sum",
    "reduce_mean",
    "reduce_max",
    "reduce_min",
    "reduce_variance",
    "reduce_std",
    "reduce_logsumexp",
]
SOFTMAXES = ["softmax", "log_softmax"]
POSITIONS = ["argmax", "argmin"]
DIFFERENTIABLE = REDUCTIONS + SOFTMAXES
EPSILON = {"float16": 2**-10, "bfloat16": 2**-7, "float32": 2**-23, "float64": 2**-52}


def _extreme(best, g, x):
    return best, g * (x == best) / np.sum(x == best)


def _logsumexp(x):
    return x.max() + np.log(np.exp(x - x.max()).sum())


def _softmax(x):
    return np.exp(x - x.max()) / np.exp(x - x.max()).sum()


def _std(x, g):
    return x.std(), g * (x - x.mean()) / (x.size * x.std()) if np.ptp(x) != 0 else 0 * x


# From the selected elements and the incoming gradient: the result, and their gradient.
_FORMULAS = {
    "reduce_sum": lambda x, g: (x.sum(), g),
    "reduce_mean": lambda x, g: (x.mean(), g / x.size),
    "reduce_max": lambda x, g: _extreme(x.max(), g, x),
    "reduce_min": lambda x, g: _extreme(x.min(), g, x),
    "reduce_variance": lambda x, g: (x.var(), 2 * g * (x - x.mean()) / x.size),
    "reduce_std": _std,
    "reduce_logsumexp": lambda x, g: (_logsumexp(x), g * _softmax(x)),
    "softmax": lambda x, g: (_softmax(x), _softmax(x) * (g - _softmax(x) @ g)),
    "log_softmax": lambda x, g: (x - _logsumexp(x), g - _softmax(x) * g.sum()),
}


def _rows(array, axes):
    moved = np.moveaxis(array, axes, range(-len(axes), 0))
    kept = moved.shape[: moved.ndim - len(axes)]
    return moved.reshape(int(np.prod(kept)), int(np.prod(moved.shape[len(kept) :]))), moved.shape


def result_shape(name, shape, axis):
    return shape if name in SOFTMAXES else np.zeros(shape, bool).any(axis).shape


def expected(name, x, mask, axis, grad=None, fill=None):
    """The result, and the gradient for `x`."""
    axes = list(range(x.ndim)) if axis is None else np.ravel(axis).astype(int).tolist()
    rows, moved_shape = _rows(np.asarray(x, np.float64), axes)
    masks, _ = _rows(np.broadcast_to(mask, x.shape), axes)
    shape = result_shape(name, x.shape, axis)
    if name in POSITIONS:
        find = getattr(np, name)
        places = [
            np.flatnonzero(m)[find(r[m])] if m.any() else -1
            for r, m in zip(rows, masks, strict=True)
        ]
        return np.array(places, np.int64).reshape(shape), None
    grad = np.ones(shape) if grad is None else np.asarray(grad, np.float64)
    is_softmax = name in SOFTMAXES
    grads = _rows(grad, axes)[0] if is_softmax else grad.ravel()
    if fill is None:
        fill = -np.inf if "log" in name else 0.0
    result, dx = np.full(grads.shape, fill, np.float64), np.zeros(rows.shape)
    for i, (row, selected) in enumerate(zip(rows, masks, strict=True)):
        counted = row[selected] != -np.inf if is_softmax or "log" in name else selected
        if counted.any():
            at = (i, selected) if is_softmax else i
            with np.errstate(all="ignore"):
                result[at], dx[i, selected] = _FORMULAS[name](row[selected], grads[at])

    def restored(array):
        return np.moveaxis(array.reshape(moved_shape), range(-len(axes), 0), axes)

    return restored(result) if is_softmax else result.reshape(shape), restored(dx)


def with_gradient(name, x, mask, axis, grad, **options):
    """The same from the package."""
    with tf.GradientTape() as tape:
        tape.watch(x)
        result = getattr(tw, name)(x, axis, where=mask, **options)
    return result, tape.gradient(result, x, grad)


def poisoned(rng, x, mask):
    """`x`, with NaN and infinities at the unselected elements."""
    return np.where(mask, x, rng.choice([np.nan, np.inf, -np.inf, 1e4], x.shape)).astype(x.dtype)
