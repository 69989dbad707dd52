"""The rivals' names, and builders of one computation on each library from NumPy's arrays."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from benchmarks.common.libraries import jax, tf, torch, tw
from benchmarks.common.timing import Builder, Call

OURS, OURS_XLA = "tf_where", "tf_where, XLA"
# Our stock form, which every export gets.
PORTABLE = "portable()"
STOCK, XLA = "TensorFlow", "TensorFlow, XLA"
NUMPY, TORCH, JAX = "NumPy", "PyTorch", "JAX"
# Many suites race these, so their processes outlive a suite.
COMMON = OURS, OURS_XLA, PORTABLE, STOCK, XLA, NUMPY, TORCH, JAX

Function = Callable[..., Any]
# A builder whose call gives the output to check.
Plain = Callable[[], Call]
Arrays = Sequence[np.ndarray]


def _constants(arrays: Any) -> Any:
    return tf.nest.map_structure(lambda each: None if each is None else tf.constant(each), arrays)


def eager(function: Function, *arrays: Any) -> Plain:
    """Calls `function` on tensors. An argument may be a list or a dict of arrays."""
    return lambda: functools.partial(function, *_constants(arrays))


def traced(function: Function, *arrays: Any, jit: bool = False) -> Plain:
    """The same, in a `tf.function`."""
    return lambda: eager(tf.function(function, jit_compile=jit, autograph=False), *arrays)()


def portably(builder: Builder) -> Plain:
    """The same builder and its calls, inside `tw.portable()`."""

    def inside(call: Any) -> Any:
        with tw.portable():
            return call()

    return lambda: functools.partial(inside, inside(builder))


def in_numpy(function: Function, *arrays: np.ndarray) -> Plain:
    """Calls `function` on copies, which lie in memory as NumPy itself would place them."""
    return lambda: functools.partial(function, *(each.copy() for each in arrays))


def to_torch(array: np.ndarray) -> Any:
    """A copy, which may be of bfloat16."""
    if array.dtype == ml_dtypes.bfloat16:
        return torch.tensor(array.astype(np.float32)).bfloat16()
    return torch.tensor(array)


def in_torch(function: Function, *arrays: np.ndarray) -> dict[str, Builder]:
    """PyTorch's entry, if it is installed."""
    return {TORCH: lambda: functools.partial(function, *map(to_torch, arrays))} if torch else {}


def in_jax(function: Function, *arrays: Any, jit: bool = True) -> dict[str, Builder]:
    """JAX's entry, if it is installed."""

    def build() -> Call:
        call = functools.partial(jax.jit(function) if jit else function, *jax.device_put(arrays))

        def wait() -> Any:
            result = call()
            for each in result if isinstance(result, list | tuple) else [result]:
                each.block_until_ready()
            return result

        return wait

    return {JAX: build} if jax else {}


def tensorflow_step(
    function: Function, inputs: Arrays, others: Arrays, grad: np.ndarray | None, jit: bool = False
) -> Plain:
    """A `tf.function` of `function(*inputs, *others)`, and of its gradients if given `grad`."""

    def step(inputs: Any, others: Any, grad: Any) -> Any:
        if grad is None:
            return [function(*inputs, *others)]
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            result = function(*inputs, *others)
        return [result, *map(tf.convert_to_tensor, tape.gradient(result, inputs, grad))]

    return traced(step, list(inputs), list(others), grad, jit=jit)


def torch_step(
    function: Function, inputs: Arrays, others: Arrays, grad: np.ndarray | None
) -> dict[str, Builder]:
    """The same, eagerly in PyTorch."""

    def build() -> Call:
        leaves = [to_torch(each).requires_grad_(grad is not None) for each in inputs]
        constants = list(map(to_torch, others))
        incoming = None if grad is None else to_torch(grad)

        def step() -> Sequence[Any]:
            result = function(*leaves, *constants)
            if incoming is None:
                return [result]
            return [result.detach(), *torch.autograd.grad(result, leaves, incoming)]

        return step

    return {TORCH: build} if torch else {}


def jax_step(
    function: Function, inputs: Arrays, others: Arrays, grad: np.ndarray | None
) -> dict[str, Builder]:
    """The same, under `jax.jit`."""

    def step(inputs: Any, others: Any, grad: Any) -> Any:
        if grad is None:
            return [function(*inputs, *others)]
        result, backward = jax.vjp(lambda *inputs: function(*inputs, *others), *inputs)
        return [result, *backward(grad)]

    return in_jax(step, list(inputs), list(others), grad)
