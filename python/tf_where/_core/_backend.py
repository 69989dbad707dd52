"""The one place that decides between the native ops and their stock forms."""

import contextlib
import enum
import threading
from collections.abc import Callable, Iterator
from typing import Generic, ParamSpec, TypeVar

import tensorflow as tf

from tf_where._core import _dtypes, _library, _tf_private

_P = ParamSpec("_P")
_R = TypeVar("_R")

_NATIVE_DTYPES = _dtypes.NUMBER | {tf.string}
# TensorFlow cannot hand these to an op on a GPU.
_HOST_DTYPES = {tf.qint16, tf.quint16} | {d for d in _dtypes.FLOAT8 if d.name.endswith("fnuz")}


# For each `portable()` block that is open now, its thread. Usually there is none, which is fast
# to see.
_open_blocks: list[int] = []


def _portable_marker(create: Callable[..., tf.Variable], **kwargs: object) -> tf.Variable:
    """A variable creator that changes nothing, and only marks a `portable()` block.

    `tf.distribute` runs each replica in a thread of its own, which did not open the block. It does
    copy the open variable creators to that thread, so the replica finds this one.
    """
    return create(**kwargs)


def is_portable() -> bool:
    """Whether a `portable()` block is open."""
    return bool(_open_blocks) and (
        threading.get_ident() in _open_blocks
        or _tf_private.is_variable_creator_active(_portable_marker)
    )


@contextlib.contextmanager
def portable() -> Iterator[None]:
    """Makes this package emit only stock TensorFlow ops inside the block.

    A model that is saved or converted in the block needs no `tf_where` to load. Results are the
    same. A `tf.function` is traced again for the block, and keeps its native trace for use
    outside it. A concrete function or a loaded SavedModel keeps the ops that it already has.
    Blocks nest, and do not affect other threads.

    Example:
        >>> relu = tf.function(lambda x: tw.where_v2(x > 0, x, 0))
        >>> with tw.portable():
        ...     graph = relu.get_concrete_function(tf.TensorSpec([4])).graph
        >>> [op.type for op in graph.get_operations() if "Select" in op.type]
        ['SelectV2']
    """
    _tf_private.retrace_functions_when(is_portable)
    thread = threading.get_ident()
    _open_blocks.append(thread)
    try:
        with tf.variable_creator_scope(_portable_marker):
            yield
    finally:
        _open_blocks.remove(thread)


def _runs_on(supported: frozenset[str]) -> bool:
    """Whether a new op is sure to be placed on one of these device types."""
    scoped, call_site, in_use = _tf_private.device_types()
    if scoped is not None:
        return scoped in supported
    # With no scope of its own, TensorFlow may place the op on any device. A scope around the call
    # of the `tf.function` is no guarantee, because the trace is reused under other scopes.
    if (call_site or "CPU") in supported and in_use <= supported:
        return True
    return "CPU" in supported and _tf_private.is_tracing_for_dataset()


def runs_on_a_cpu() -> bool:
    """Whether new ops are sure to, be they native or stock."""
    return _runs_on(_library.CPU_ONLY)


def keeps_assertions() -> bool:
    """Whether a new assertion is sure to be checked, even if the graph is compiled later."""
    return runs_on_a_cpu() and not is_portable()


def _may_choose_the_cpu() -> bool:
    """Whether there is a GPU to avoid. XLA compiles for one device, and an export names none."""
    if "GPU" not in _tf_private.device_types()[2]:
        return False
    return tf.executing_eagerly() or not (is_portable() or _tf_private.is_tracing_for_xla())


class OnGpu(enum.Enum):
    """When a native op can run on a GPU."""

    ALWAYS = "It has a CUDA kernel, and XLA lowers it to plain HLO."
    OUTSIDE_XLA = "It has a CUDA kernel, but XLA lowers it to a call of its CPU kernel."
    NEVER = "It has only a CPU kernel."


class Forms(Generic[_P, _R]):
    """A function that is written twice: on native ops, and on stock ops."""

    def __init__(
        self,
        native: Callable[_P, _R],
        stock: Callable[_P, _R],
        gpu: OnGpu,
        dtypes: frozenset[tf.DType],
    ) -> None:
        self._native, self._stock, self._gpu, self._dtypes = native, stock, gpu, dtypes
        # A dtype is slow to hash, and that of a tensor is always the same object.
        self._usual_dtypes = frozenset(map(id, dtypes) if _library.CPU_ONLY else ())

    def on(self, dtype: tf.DType) -> Callable[_P, _R]:
        """The form that is to run on values of `dtype`, here and now."""
        if self.runs_at_once(dtype):
            return self._native
        if dtype in _HOST_DTYPES and _may_choose_the_cpu():
            return lambda *args, **kwargs: self._on_the_cpu(dtype, *args, **kwargs)
        return self._native if self.runs_native(dtype) else self._stock

    def _on_the_cpu(self, dtype: tf.DType, /, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        with tf.device("CPU:0"):
            return (self._native if self.runs_native(dtype) else self._stock)(*args, **kwargs)

    def runs_at_once(self, dtype: tf.DType) -> bool:
        """Whether this is the usual eager call, which is native. It is fast to ask."""
        is_usual = id(dtype) in self._usual_dtypes and not _open_blocks
        return is_usual and _tf_private.is_eager_on_a_lone_cpu()

    def runs_native(self, dtype: tf.DType) -> bool:
        """Whether that is the native one."""
        if dtype not in self._dtypes or is_portable():
            return False
        devices = _library.device_types()
        if "GPU" in devices and not self._fits_a_gpu():
            devices = _library.CPU_ONLY
        return _runs_on(devices)

    def _fits_a_gpu(self) -> bool:
        if self._gpu is OnGpu.OUTSIDE_XLA:
            return not _tf_private.is_tracing_for_xla()
        return self._gpu is OnGpu.ALWAYS


def twin_of(
    stock: Callable[_P, _R], gpu: OnGpu, dtypes: frozenset[tf.DType] = _NATIVE_DTYPES
) -> Callable[[Callable[_P, _R]], Forms[_P, _R]]:
    """Decorates a native function. mypy checks that it has the signature of its stock twin."""
    return lambda native: Forms(native, stock, gpu, dtypes)
