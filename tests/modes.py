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


def _shifted(array):
    """Another input of the same kind. Arrays that lined up still do, and a mask keeps its count."""
    return np.roll(array, 1, tuple(range(array.ndim))) if array.ndim else array


def _batched(jit=False, compare=assert_same_bits):
    """Beside an iteration on other inputs, once before that and once after it."""

    def run(fn, arrays):
        own = [to_numpy(tf.constant(array)) for array in arrays]
        batches = [tf.constant(np.stack([_shifted(each), each])) for each in own]
        swapped = [tf.constant(np.stack([each, _shifted(each)])) for each in own]
        function = tf.function(lambda *a: vectorized(fn, *a), jit_compile=jit, autograph=False)

        def only(pair, swapped_pair):
            compare(swapped_pair[::-1], pair)
            return pair[1, ...]

        return tf.nest.map_structure(only, *(to_numpy(function(*b)) for b in (batches, swapped)))

    return run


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
    "vectorized": Mode(_batched(), batched=True),
    "vectorized_xla": Mode(_batched(jit=True), xla=True, batched=True),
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
    return dataclasses.replace(mode, run=_batched(mode.xla, _assert_close))


# A kernel raises the second, and a shape function the first.
SHAPE_ERRORS = (ValueError, tf.errors.InvalidArgumentError)

unbatched_modes = pytest.mark.parametrize(
    "mode", [pytest.param(m, id=n) for n, m in MODES.items() if not m.batched]
)


def xla_on_a_cpu(names):
    """The names of modes, as parameters of which the compiled ones need the CPU.

    On a GPU, XLA drops assertions, and little may follow a result with no `size`.
    """
    return [pytest.param(name, marks=[pytest.mark.cpu] * MODES[name].xla) for name in names]


def modes_with_xla_on_a_cpu(names=MODES):
    """The `mode` fixture's values, marked as in `xla_on_a_cpu`."""
    pairs = zip(names, xla_on_a_cpu(names), strict=True)
    return pytest.mark.parametrize(
        "mode", [pytest.param(MODES[name], id=name, marks=each.marks) for name, each in pairs]
    )


raising_modes = modes_with_xla_on_a_cpu()
unsized_modes = modes_with_xla_on_a_cpu([n for n, m in MODES.items() if not m.batched])


def allowing_tf32(tolerance):
    """For float32 products under XLA, which a GPU rounds to 10 bits even with TF32 turned off."""
    return max(tolerance, 4e-3) if tf.config.get_visible_devices("GPU") else tolerance
