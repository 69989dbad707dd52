"""The layers and their gradients in NumPy's float64."""

import math

import numpy as np
import tensorflow as tf

_erfc = np.vectorize(math.erfc, otypes=[float])


def _sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def _gelu(x):
    normal = _erfc(-x / math.sqrt(2)) / 2
    return x * normal, normal + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi)


def _gelu_approximate(x):
    factor = math.sqrt(2 / math.pi)
    tanh = np.tanh(factor * (x + 0.044715 * x**3))
    change = (1 - tanh**2) * factor * (1 + 3 * 0.044715 * x**2)
    return x * (1 + tanh) / 2, (1 + tanh + x * change) / 2


# Each gives the value and the derivative.
ACTIVATIONS = {
    None: lambda x: (x, np.ones_like(x)),
    "relu": lambda x: (np.maximum(x, 0), np.float64(x > 0)),
    "gelu": _gelu,
    "gelu_approximate": _gelu_approximate,
    "silu": lambda x: (x * _sigmoid(x), _sigmoid(x) * (1 + x * _sigmoid(-x))),
    "tanh": lambda x: (np.tanh(x), 1 - np.tanh(x) ** 2),
    "sigmoid": lambda x: (_sigmoid(x), _sigmoid(x) * _sigmoid(-x)),
}


def chosen_rows(x, where):
    """An entry for each row of `x`."""
    where = np.asarray(True if where is None else where, bool)
    return np.broadcast_to(where[..., 0] if where.ndim == x.ndim else where, x.shape[:-1])


def poisoned(x, where):
    """With NaN in the rows that are not selected."""
    return np.where(chosen_rows(x, where)[..., None], x, np.asarray(np.nan, x.dtype))


def _placed(rows, chosen):
    result = np.zeros((*chosen.shape, rows.shape[-1]))
    result[chosen] = rows
    return result


def _wide(array):
    return np.asarray(array, np.float64)


def dense(x, kernel, bias, grad, where, activation=None, transpose_kernel=False):
    """The result, and the gradients for the first three."""
    chosen = chosen_rows(x, where)
    rows, weights = _wide(x)[chosen], _wide(kernel.T if transpose_kernel else kernel)
    result, slopes = ACTIVATIONS[activation](rows @ weights + _wide(bias))
    inner = _wide(grad)[chosen] * slopes
    for_kernel = inner.T @ rows if transpose_kernel else rows.T @ inner
    return [_placed(result, chosen), _placed(inner @ weights.T, chosen), for_kernel, inner.sum(0)]


def routed_dense(x, kernels, biases, routes, grad, **options):
    """The same for routes that have the shape of the rows."""
    found = [np.zeros(np.shape(each)) for each in (grad, x, kernels, biases)]
    for e in np.unique(routes[routes >= 0]):
        result, for_x, found[2][e], found[3][e] = dense(
            x, kernels[e], biases[e], grad, routes == e, **options
        )
        found[0] += result
        found[1] += for_x
    return found


def cross_entropy(
    x, kernel, bias, labels, grad, where, transpose_kernel=False, label_smoothing=0, soft_cap=None
):
    """The losses, and the gradients for the first three."""
    chosen = chosen_rows(x, where)
    rows, weights = _wide(x)[chosen], _wide(kernel.T if transpose_kernel else kernel)
    logits, slopes = rows @ weights + _wide(bias), 1
    if soft_cap:
        ratios = np.tanh(logits / soft_cap)
        logits, slopes = soft_cap * ratios, 1 - ratios**2
    logs = logits - logits.max(1, keepdims=True)
    logs -= np.log(np.exp(logs).sum(1, keepdims=True))
    target = np.full_like(logs, label_smoothing / logs.shape[1])
    target[np.arange(len(logs)), labels[chosen]] += 1 - label_smoothing
    losses = -np.sum(target * np.where(target, logs, 0), 1, keepdims=True)
    inner = _wide(grad)[chosen, None] * (np.exp(logs) - target) * slopes
    for_kernel = inner.T @ rows if transpose_kernel else rows.T @ inner
    for_x = _placed(inner @ weights.T, chosen)
    return [_placed(losses, chosen)[..., 0], for_x, for_kernel, inner.sum(0)]


def norm(x, scale, offset, grad, where, centers, epsilon):
    """The same for a norm."""
    chosen = chosen_rows(x, where)
    rows, grad, scale = _wide(x)[chosen], _wide(grad)[chosen], _wide(scale)
    rows = rows - centers * rows.mean(1, keepdims=True)
    factor = (np.mean(rows**2, 1, keepdims=True) + np.float64(np.float32(epsilon))) ** -0.5
    standard, scaled = rows * factor, grad * scale
    for_x = scaled - centers * scaled.mean(1, keepdims=True)
    for_x -= standard * np.mean(scaled * standard, 1, keepdims=True)
    return [
        _placed(standard * scale + _wide(offset), chosen),
        _placed(for_x * factor, chosen),
        np.sum(grad * standard, 0),
        grad.sum(0),
    ]


def with_gradients(function, inputs, grad):
    """The result of a function of tensors, and then its gradients."""
    inputs = list(map(tf.convert_to_tensor, inputs))
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        result = function(*inputs)
    gradients = tape.gradient(result, inputs, tf.convert_to_tensor(grad))
    return [result, *gradients]


def assert_close(found, wanted, tolerance):
    """Each error is small beside the largest value of its tensor."""
    for got, want in zip(found, wanted, strict=True):
        limit = tolerance * np.abs(want).max(initial=0.1)
        np.testing.assert_allclose(_wide(got), want, 0, limit, equal_nan=False, strict=True)
