"""Reads and edits a graph that is still being built."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from tf_where._core._tf_private.lookup import find, member, required

_Block = Callable[[], contextlib.AbstractContextManager[None]]
# Takes a value for each of a graph's inputs, and gives those that a call is to get.
Feed = Callable[[list[tf.Tensor]], list[tf.Tensor]]


@required
def reroute(consumers: list[tf.Operation], old: tf.Tensor, new: tf.Tensor) -> None:
    """Makes ops of a graph that is still being built read `new` in place of `old`."""
    for op in consumers:
        for index, each in enumerate(list(op.inputs)):
            if each is old:
                member(op, "_update_input")(index, new)


@required
def run_after(op: tf.Operation, earlier: tf.Operation) -> None:
    """Adds a control dependency to an op that exists."""
    member(op, "_add_control_input")(earlier)


@required
def set_attr(op: tf.Operation, name: str, integers: list[int]) -> None:
    """Notes something on an op. TensorFlow ignores a name that starts with an underscore."""
    value = tf.compat.v1.AttrValue
    member(op, "_set_attr")(name, value(list=value.ListValue(i=integers)))


@required
def number_of(op: tf.Operation) -> int:
    """A later op of a graph has a greater number."""
    return int(member(op, "_id"))


def number_now() -> int:
    """A number between those of the current graph's ops so far, and those to come."""
    return number_of(tf.no_op())


def has_own_gradient(op: tf.Operation) -> bool:
    """Whether the op's gradient is not that of its type, as in `tf.custom_gradient`."""
    try:
        return bool(op.get_attr("_gradient_op_type"))
    except ValueError:
        return False


@required
def copy_op(op: tf.Operation, inputs: list[tf.Tensor], **changes: int | str) -> list[tf.Tensor]:
    """Adds an op like `op` on other inputs, and shows it to the tapes. `changes` replace attrs."""
    attrs = {name: value for name, value in op.node_def.attr.items() if not name.startswith("_")}
    for name, value in changes.items():
        field = {"s": value.encode()} if isinstance(value, str) else {"i": value}
        attrs[name] = tf.compat.v1.AttrValue(**field)
    graph = tf.compat.v1.get_default_graph()
    new = graph.create_op(op.type, inputs, attrs=attrs, name=op.name.rpartition("/")[2])
    flat = tuple(each for name in attrs for each in (name, new.get_attr(name)))
    find("python.eager.backprop:record_gradient")(op.type, new.inputs, flat, new.outputs)
    return list(new.outputs)


@required
def new_function_graph(name: str) -> tf.Graph:
    """An empty graph that captures variables, as that of a `tf.function` does."""
    return find("python.framework.func_graph:FuncGraph")(name)


def capture_as(tensor: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    """A new input of the current function. It is the eager `tensor`, unless a `Feed` says else."""
    with tf.control_dependencies(None):
        placeholder = tf.compat.v1.placeholder(spec.dtype, spec.shape)
    tf.compat.v1.get_default_graph().add_capture(tensor, placeholder)
    return placeholder


@required
def function_graph(op: tf.Operation, name: str) -> tf.Graph:
    """The body of a function that `op` calls."""
    return member(op.graph, "_get_function")(name).graph


@required
def written_resources(op: tf.Operation) -> list[tf.Tensor]:
    """The inputs of `op` that are resources which it may change."""
    reads_and_writes = find(
        "python.framework.auto_control_deps_utils:get_read_write_resource_inputs"
    )
    return list(reads_and_writes(op)[1])


@required
def variable_dtype(handle: tf.Tensor) -> tf.DType | None:
    """The dtype of the variable behind a resource handle. None for another kind of resource."""
    parts = find("python.ops.resource_variable_ops:get_eager_safe_handle_data")(
        handle
    ).shape_and_type
    return tf.as_dtype(parts[0].dtype) if len(parts) == 1 else None


@contextlib.contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@required
def around_each_graph_op(
    before: Callable[[str, list[tf.Tensor]], list[tf.Tensor]],
    after: Callable[[tf.Operation, list[tf.Tensor]], None],
) -> contextlib.AbstractContextManager[None]:
    """Shows each op that the block adds to the current graph to two callbacks.

    `before(op_type, inputs)` returns the inputs that the op is to get. It is not shown the ops
    that it makes itself. `after(op, inputs)` gets the inputs as they were before that.
    """
    graph = tf.compat.v1.get_default_graph()
    create = member(graph, "_create_op_internal")
    is_busy = False

    def create_watched(
        op_type: str, inputs: Sequence[tf.Tensor], *args: object, **kwargs: object
    ) -> tf.Operation:
        nonlocal is_busy
        if is_busy:
            return create(op_type, inputs, *args, **kwargs)
        is_busy = True
        try:
            op = create(op_type, before(op_type, list(inputs)), *args, **kwargs)
        finally:
            is_busy = False
        after(op, list(inputs))
        return op

    return _replaced(graph, "_create_op_internal", create_watched)


def _wrap_calls(function: Any, block: _Block = contextlib.nullcontext, feed: Feed = list) -> None:
    """The function has slots, so only a class of its own can give it another method."""
    plain = type(function)

    def call_flat(self: object, *args: tf.Tensor) -> object:
        with block():
            return plain.call_flat(self, *feed(list(args)))

    function.__class__ = type(plain.__name__, (plain,), {"__slots__": (), "call_flat": call_flat})


@required
def after_each_trace(finish: Callable[[tf.Graph], Feed | None]) -> None:
    """From now on, shows each finished graph to `finish`, in the context of the graph's caller."""
    module = find("python.eager.polymorphic_function.atomic_function:")
    define = member(module, "from_func_graph")
    member(module, "AtomicFunction.call_flat")

    @functools.wraps(define)
    def define_finished(name: str, graph: tf.Graph, *args: object, **kwargs: object) -> object:
        feed = finish(graph)
        function = define(name, graph, *args, **kwargs)
        if feed:
            _wrap_calls(function, feed=feed)
        return function

    module.from_func_graph = define_finished


@required
def before_each_function_is_defined(
    prepare: Callable[[tf.Graph, bool], list[tf.Tensor]],
    choose_ops: Callable[[tf.Graph, list[tf.Tensor]], list[tf.Operation]],
    block_of: Callable[[tf.Graph], _Block | None],
) -> None:
    """From now on, shows each finished graph to `prepare(graph, is_compiled)`.

    It may add ops and reroute them, and returns the tensors that the function is to return.
    Then `choose_ops(graph, outputs)` says which ops the function is to hold, and
    `block_of(graph)` which `with` block is to surround each call of the function, if any.
    """
    module = find("python.eager.polymorphic_function.atomic_function:")
    define = member(module, "from_func_graph")
    member(tf.Graph, "_get_function")  # Or else `function_graph` would fail in other people's code.
    member(module, "AtomicFunction.call_flat")

    @functools.wraps(define)
    def define_prepared(
        name: str, graph: tf.Graph, attrs: dict[str, object] | None, *args: object, **kwargs: object
    ) -> object:
        setting = (attrs or {}).get("_XlaMustCompile", False)
        outputs = prepare(graph, bool(getattr(setting, "b", setting)))
        # TensorFlow finds a gradient's inputs among the graph's outputs, so those are put back.
        ops = choose_ops(graph, outputs)
        with _replaced(graph, "outputs", outputs), _replaced(graph, "get_operations", ops.copy):
            function = define(name, graph, attrs, *args, **kwargs)
        if block := block_of(graph):
            _wrap_calls(function, block)
        return function

    module.from_func_graph = define_prepared
