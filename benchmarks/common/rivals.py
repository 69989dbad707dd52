"""One computation on each library, forward alone and with its gradient."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np
import tensorflow as tf

from benchmarks.common.peers import jax, torch

GRAPH = "TensorFlow"
XLA = "TensorFlow, XLA"

Call = Callable[[], Sequence[Any]]
# Takes the differentiable inputs, then the others, and returns one result.
Function = Callable[..., Any]


def in_tensorflow(
    function: Function,
    inputs: Sequence[np.ndarray],
    others: Sequence[np.ndarray],
    grad: np.ndarray | None,
    jit: bool = False,
) -> Call:
    """A `tf.function` that returns the result, and its gradients if `grad` is given."""

    def step(inputs: list[tf.Tensor], others: list[tf.Tensor], grad: tf.Tensor | None) -> Any:
        if grad is None:
            return [function(*inputs, *others)]
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            result = function(*inputs, *others)
        return [result, *map(tf.convert_to_tensor, tape.gradient(result, inputs, grad))]

    traced = tf.function(step, jit_compile=jit, autograph=False)
    arguments = [list(map(tf.constant, each)) for each in (inputs, others)]
    arguments.append(None if grad is None else tf.constant(grad))  # type: ignore[arg-type]
    return lambda: traced(*arguments)


def to_torch(array: np.ndarray) -> Any:
    """A copy, which may be of bfloat16."""
    if array.dtype == ml_dtypes.bfloat16:
        return torch.tensor(array.astype(np.float32)).bfloat16()
    return torch.tensor(array)


def in_torch(
    function: Function,
    inputs: Sequence[np.ndarray],
    others: Sequence[np.ndarray],
    grad: np.ndarray | None,
) -> Call:
    """The same, eagerly in PyTorch."""
    leaves = [to_torch(each).requires_grad_(grad is not None) for each in inputs]
    constants = list(map(to_torch, others))
    incoming = None if grad is None else to_torch(grad)

    def step() -> Sequence[Any]:
        result = function(*leaves, *constants)
        if grad is None:
            return [result]
        return [result.detach(), *torch.autograd.grad(result, leaves, incoming)]

    return step


def in_jax(
    function: Function,
    inputs: Sequence[np.ndarray],
    others: Sequence[np.ndarray],
    grad: np.ndarray | None,
) -> Call:
    """The same, under `jax.jit`."""

    @jax.jit
    def step(inputs: Any, others: Any, grad: Any) -> Any:
        if grad is None:
            return [function(*inputs, *others)]
        result, backward = jax.vjp(lambda *inputs: function(*inputs, *others), *inputs)
        return [result, *backward(grad)]

    arguments = jax.device_put((list(inputs), list(others), grad))
    return lambda: jax.block_until_ready(step(*arguments))


def _to_numpy(result: Any) -> np.ndarray:
    return np.asarray(result.float() if torch and torch.is_tensor(result) else result, np.float32)


def check(calls: Mapping[str, Call], reference: Call, tolerance: float) -> None:
    """Each rival's results must lie within `tolerance` of the reference, by the norm."""
    wanted = list(map(_to_numpy, reference()))
    for name, call in calls.items():
        for got, want in zip(map(_to_numpy, call()), wanted, strict=True):
            error = np.linalg.norm(got - want) / np.linalg.norm(want)
            if got.shape != want.shape or not error <= tolerance:
                raise AssertionError(f"{name} is off by {error:.3g} of the norm.")
