"""Keeps a compiled function from where XLA would get its run-time lengths wrong.

That is inside an auto-cluster, and for most functions, on a GPU. XLA compiles a function for the
device of its call, and ignores the device scopes inside it. A trace that was made for a CPU may
later be called anywhere, so each of its calls is checked too.
"""

import contextlib
import functools
import inspect
import traceback
import weakref
from collections.abc import Callable, Iterator

import tensorflow as tf

from tf_where._core import _subgraphs, _tf_private
from tf_where._core._lengths import gpu

# The compiled graphs in which a length starts.
_compiled: weakref.WeakSet[tf.Graph] = weakref.WeakSet()
# The error for each graph that may run only on a CPU.
_objections: weakref.WeakKeyDictionary[tf.Graph, str] = weakref.WeakKeyDictionary()


def _refuse_unless_on_a_cpu(objection: str) -> None:
    scoped, call_site, in_use = _tf_private.device_types()
    device = scoped or call_site or ("GPU" if "GPU" in in_use else "CPU")
    if device == "GPU" and not _tf_private.is_tracing_for_dataset():
        raise ValueError(objection)


def _is_loading_a_model() -> bool:
    code = inspect.unwrap(tf.saved_model.load).__code__
    return any(frame.f_code is code for frame, _ in traceback.walk_stack(None))


def check(graph: tf.Graph, has_source: bool) -> None:
    """For a compiled function, which is being defined where it is first called."""
    if has_source:
        _compiled.add(graph)
    scoped, call_site, in_use = _tf_private.device_types()
    if "GPU" in {scoped, call_site, *in_use} and (objection := gpu.objection(graph, has_source)):
        _objections[graph] = objection
        if not _is_loading_a_model():  # The model's other functions stay usable.
            _refuse_unless_on_a_cpu(objection)


def _inherited_objection(graph: tf.Graph) -> str | None:
    for op in graph.get_operations():
        for body, _ in _subgraphs.bodies(op):
            if body in _objections and tf.DeviceSpec.from_string(op.device).device_type != "CPU":
                return _objections[body]
    return None


@contextlib.contextmanager
def _calling(objection: str | None) -> Iterator[None]:
    if objection:
        _refuse_unless_on_a_cpu(objection)
    if tf.executing_eagerly():
        yield
    else:  # In a cluster, the caller's ops would get the lengths with no repair or check.
        with tf.xla.experimental.jit_scope(compile_ops=False):
            yield


def block_of(graph: tf.Graph) -> Callable[[], contextlib.AbstractContextManager[None]] | None:
    """What must surround each call of a function that has a length, or that needs a CPU."""
    objection = (_objections.get(graph) or _inherited_objection(graph)) if _objections else None
    if objection:
        _objections[graph] = objection
    return functools.partial(_calling, objection) if objection or graph in _compiled else None
