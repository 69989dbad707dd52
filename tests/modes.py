"""Every way to run a function. Each takes arrays and returns arrays."""

import contextlib
import dataclasses
from collections.abc import Callable

import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests.arrays import assert_same_bits


def op_types(graph):
    """The types of the ops in a graph and in the functions that it calls."""
    graph_def = graph.as_graph_def()
    bodies = [graph_def.node, *(function.node_def for function in graph_def.library.function)]
    return {node.op for body in bodies for node in body}


def native_ops(graph):
    return {op for op in op_types(graph) if op.startswith("TfWhere>")}


def vectorized(fn, *batches):
    return tf.vectorized_map(lambda args: fn(*args), batches, fallback_to_while_loop=False)


def to_numpy(result):
    return tf.nest.map_structure(lambda t: np.asarray(t.numpy(), t.dtype.as_numpy_dtype), result)


def _eager(fn, arrays):
    return to_numpy(fn(*map(tf.constant, arrays)))


def _traced(shape_of=lambda shape: shape, jit=False):
    def run(fn, arrays):
        tensors = [tf.constant(array) for array in arrays]
        specs = [tf.TensorSpec(shape_of(t.shape), t.dtype) for t in tensors]
        function = tf.function(lambda *args: fn(*args), specs, jit_compile=jit, autograph=False)
        return to_numpy(function(*tensors))

    return run


def _v1_graph(fn, arrays):
    dtypes = [tf.constant(array).dtype for array in arrays]
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        inputs = [
            tf.compat.v1.placeholder(d, np.shape(a)) for d, a in zip(dtypes, arrays, strict=True)
        ]
        outputs = fn(*inputs)
        results = session.run(outputs, dict(zip(inputs, arrays, strict=True)))
    return tf.nest.map_structure(
        lambda r, t: np.asarray(r, t.dtype.as_numpy_dtype), results, outputs
    )


def _batched(run, compare=assert_same_bits):
    def run_twice(fn, arrays):
        def only(pair):
            compare(pair[1, ...], pair[0, ...])
            return pair[0, ...]

        doubled = [np.stack([to_numpy(tf.constant(array))] * 2) for array in arrays]
        return tf.nest.map_structure(only, run(lambda *args: vectorized(fn, *args), doubled))

    return run_twice


@dataclasses.dataclass(frozen=True)
class Mode:
    run: Callable
    xla: bool = False
    batched: bool = False
    portable: bool = False

    def __call__(self, fn, *arrays):
        with tw.portable() if self.portable else contextlib.nullcontext():
            return self.run(fn, arrays)

    @property
    def static(self):
        """Whether shapes may not depend on values."""
        return self.xla or self.batched


_NATIVE_MODES = {
    "eager": Mode(_eager),
    "function": Mode(_traced()),
    "unknown_dims": Mode(_traced(lambda shape: [None] * shape.rank)),
    "unknown_rank": Mode(_traced(lambda shape: None)),
    "v1_graph": Mode(_v1_graph),
    "xla": Mode(_traced(jit=True), xla=True),
    "xla_unknown_dims": Mode(_traced(lambda shape: [None] * shape.rank, jit=True), xla=True),
    "vectorized": Mode(_batched(_traced()), batched=True),
    "vectorized_xla": Mode(_batched(_traced(jit=True)), xla=True, batched=True),
}
MODES = _NATIVE_MODES | {
    f"portable_{name}": dataclasses.replace(mode, portable=True)
    for name, mode in _NATIVE_MODES.items()
}


def _assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, 1e-12, 1e-14, strict=True)


def allowing_rounding(mode):
    """For arithmetic. Stock ops round an element by its place in a vector, so iterations differ."""
    if not mode.batched:
        return mode
    return dataclasses.replace(mode, run=_batched(_traced(jit=mode.xla), _assert_close))


# A kernel raises the second, and a shape function the first.
SHAPE_ERRORS = (ValueError, tf.errors.InvalidArgumentError)

unbatched_modes = pytest.mark.parametrize(
    "mode", [pytest.param(m, id=n) for n, m in MODES.items() if not m.batched]
)
