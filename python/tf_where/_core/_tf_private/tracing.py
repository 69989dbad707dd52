"""What a graph is being traced for, and a trace of each `tf.function` for each purpose."""

import functools
import threading
import traceback
from collections.abc import Callable
from types import CodeType

import tensorflow as tf

from tf_where._core._tf_private.lookup import Feature, MissingNameError, find, member, required

_DATASET = Feature("beside a GPU, tf.data may get stock ops")
_REPLICAS = Feature("portable() does not reach the replicas of a tf.distribute strategy")

# The value of each is part of the key by which `tf.function` finds a trace.
_conditions: list[Callable[[], bool]] = []
_adding = threading.RLock()


def retrace_functions_when(is_active: Callable[[], bool]) -> None:
    """Makes every `tf.function` keep separate traces for the time that `is_active()` holds."""
    with _adding:
        if is_active not in _conditions:
            if not _conditions:
                _extend_the_cache_key()
            _conditions.append(is_active)


@required
def _extend_the_cache_key() -> None:
    """TensorFlow has no hook for this. With no condition active, the key is as it was."""
    module = find("python.eager.polymorphic_function.function_context:")
    make_key = member(module, "make_function_context")
    member(make_key(), "context")

    @functools.wraps(make_key)
    def make_longer_key(*args: object, **kwargs: object) -> object:
        key = make_key(*args, **kwargs)
        active = tuple(each.__name__ for each in _conditions if each())
        return key._replace(context=(key.context, active)) if active else key

    module.make_function_context = make_longer_key
    if not _is_traced_twice():
        module.make_function_context = make_key
        raise MissingNameError("cache key of tf.function that can be extended")


def _is_traced_twice() -> bool:
    """The self-check of the patch: whether one more condition gives one more trace."""
    thread = threading.current_thread()

    def is_checking() -> bool:
        return threading.current_thread() is thread

    function = tf.function(lambda: None, autograph=False)
    first = function.get_concrete_function()
    _conditions.append(is_checking)
    try:
        return function.get_concrete_function() is not first
    finally:
        _conditions.remove(is_checking)


def _is_marked_for_xla(graph: tf.Graph) -> bool:
    return bool(find("python.ops.control_flow_util:GraphOrParentsInXlaContext")(graph))


@required
def _is_inside_xla() -> bool:
    return not tf.executing_eagerly() and _is_marked_for_xla(tf.compat.v1.get_default_graph())


def _is_traced_by(code: CodeType) -> bool:
    if tf.executing_eagerly():
        return False
    return any(frame.f_code is code for frame, _ in traceback.walk_stack(None))


@required
def _is_inside_vectorized_map() -> bool:
    return _is_traced_by(find("python.ops.parallel_for.control_flow_ops:_pfor_impl").__code__)


@_DATASET.or_return(False)
def _is_inside_dataset() -> bool:
    wrapper = find("python.data.ops.structured_function:StructuredFunctionWrapper")
    return _is_traced_by(wrapper.__init__.__code__)


def _ask(is_active: Callable[[], bool]) -> bool:
    """The answer shapes the trace, so from now on `tf.function` keeps a trace for each answer."""
    if tf.executing_eagerly():
        return False
    retrace_functions_when(is_active)
    return is_active()


def is_tracing_for_xla() -> bool:
    """Whether new ops are known to be compiled. A concrete function may be compiled later."""
    return _ask(_is_inside_xla)


def is_tracing_for_vectorized_map() -> bool:
    """Whether new ops will be batched."""
    return _ask(_is_inside_vectorized_map)


@required
def is_tracing_for_a_tape_outside_xla() -> bool:
    """Whether new ops are the gradient of a compiled function, which is compiled apart from it."""
    # The mark of XLA is on the graph around the compiled one.
    graph, compiled = tf.compat.v1.get_default_graph(), None
    while graph.building_function and _is_marked_for_xla(graph.outer_graph):
        graph, compiled = graph.outer_graph, graph
    return compiled is None or str(compiled.name).startswith("__backward_")


def enclosing_graphs() -> list[tf.Graph]:
    """The graph of each function that is being traced, from the innermost, and then the top one."""
    graphs = [tf.compat.v1.get_default_graph()]
    while graphs[-1].building_function:
        graphs.append(graphs[-1].outer_graph)
    return graphs


@required
def is_xla_above(levels: int) -> bool:
    """Whether XLA's mark is that many graphs out, or more. A compiled call marks its caller's."""
    return any(map(_is_marked_for_xla, enclosing_graphs()[levels:]))


def is_tracing_for_dataset() -> bool:
    """Whether new ops are part of a `tf.data` pipeline."""
    return _ask(_is_inside_dataset)


@_REPLICAS.or_return(False)
def is_variable_creator_active(creator: Callable[..., tf.Variable]) -> bool:
    """Whether a `tf.variable_creator_scope(creator)` is open."""
    stack = member(tf.compat.v1.get_default_graph(), "_variable_creator_stack")
    return any(each is creator for _, each in stack)
