"""Every use of TensorFlow's private API. An upgrade of TensorFlow starts here."""

import functools
import traceback
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.eager.polymorphic_function import function_context
from tensorflow.python.framework import device, ops
from tensorflow.python.ops import control_flow_util, resource_variable_ops
from tensorflow.python.ops.parallel_for import control_flow_ops as pfor_ops
from tensorflow.python.ops.parallel_for import pfor
from tensorflow.python.ops.ragged import ragged_tensor, ragged_tensor_shape

_F = TypeVar("_F", bound=Callable[..., Any])

# The function that traces the body of a `tf.vectorized_map`.
_PFOR_CODE = pfor_ops._pfor_impl.__code__

map_structure_up_to = tf.__internal__.nest.map_structure_up_to
watch_variable = resource_variable_ops.variable_accessed
EagerTensor = ops.EagerTensor
RegisterPFor = pfor.RegisterPFor
pfor_result = pfor.wrap
# A rule raises this to let `tf.vectorized_map` fall back to a loop, if it may.
NoBatchingRule = pfor.ConversionNotImplementedError


def has_pfor_rule(op_type: str) -> bool:
    """Whether `tf.vectorized_map` can already batch this op."""
    return op_type in pfor._pfor_converter_registry


def skip_autograph(function: _F) -> _F:
    """Like `do_not_convert`, but with no wrapper, which would slow each eager call."""
    function.autograph_info__ = None  # type: ignore[attr-defined]
    return function


def constant(array: Any, dtype: tf.DType) -> tf.Tensor:
    """`tf.constant` for a NumPy array of that dtype, at a tenth of the cost in eager mode."""
    ctx = context.context()
    if not ctx.executing_eagerly():
        return tf.constant(array, dtype)
    ctx.ensure_initialized()
    return EagerTensor(array, ctx.device_name, dtype.as_datatype_enum)


def eager_placement() -> tuple[int, str] | None:
    """The runtime and device of a new eager tensor. None while a graph is being built."""
    ctx = context.context()
    return (ctx._id, ctx.device_name) if ctx.executing_eagerly() else None


def is_tracing_for_xla() -> bool:
    """Whether new ops are known to be compiled. A trace from outside may be compiled too."""
    return not context.executing_eagerly() and bool(
        control_flow_util.GraphOrParentsInXlaContext(ops.get_default_graph())
    )


def _is_inside_pfor() -> bool:
    if context.executing_eagerly():
        return False
    frames = (frame for frame, _ in traceback.walk_stack(None))
    return any(frame.f_code is _PFOR_CODE for frame in frames)


@functools.cache
def _retrace_inside_pfor() -> None:
    retrace_functions_when(_is_inside_pfor, "tf_where.vectorized_map")


def is_tracing_for_vectorized_map() -> bool:
    """Whether new ops will be batched. Once asked, `tf.function` traces that case apart."""
    if not context.executing_eagerly():
        _retrace_inside_pfor()
    return _is_inside_pfor()


def with_callers_autograph(fn: Callable[..., Any]) -> Callable[..., Any]:
    """A user's function, converted by AutoGraph if the code that called us is."""
    autograph = tf.__internal__.autograph
    if context.executing_eagerly():
        return fn
    converted: Callable[..., Any] = autograph.tf_convert(fn, autograph.control_status_ctx(), False)
    return converted


def reroute(consumers: list[tf.Operation], old: tf.Tensor, new: tf.Tensor) -> None:
    """Makes ops of a graph that is still being built read `new` in place of `old`."""
    for op in consumers:
        for index, each in enumerate(list(op.inputs)):
            if each is old:
                op._update_input(index, new)


def needs_gradient(op: tf.Operation, index: int) -> bool:
    """False if a tape knows that nothing asks for the gradient of this input."""
    return index not in (getattr(op, "skip_input_indices", None) or ())


@functools.lru_cache(maxsize=256)
def _device_type(name: str) -> str | None:
    device_type: str | None = tf.DeviceSpec.from_string(name).device_type
    return device_type


def _graph_device_names(graph: tf.Graph) -> Iterator[str]:
    for scope in graph._device_function_stack.peek_objs():
        given = scope._device_name_or_function
        if given is None:  # `tf.device(None)` hides the scopes around it.
            return
        if isinstance(given, device.MergeDevice):
            given = given._spec
        if not callable(given):
            yield given if isinstance(given, str) else given.to_string()


def scoped_device_type() -> str | None:
    """The device type that `tf.device` sets for a new op."""
    ctx = context.context()
    if ctx.executing_eagerly():
        return _device_type(ctx.device_name)
    types = map(_device_type, _graph_device_names(ops.get_default_graph()))
    return next(filter(None, types), None)


def call_site_device_type() -> str | None:
    """The device type that `tf.device` sets around the outermost `tf.function`."""
    return _device_type(context.context().device_name)


def device_types() -> set[str]:
    """The types of all devices in use. Does not start the runtime, which would fix them."""
    ctx = context.context()
    devices = getattr(ctx, "_logical_devices", None) or ctx.get_visible_devices()
    return {d.device_type for d in devices}


def is_variable_creator_active(creator: Callable[..., Any]) -> bool:
    """Whether a `tf.variable_creator_scope(creator)` is open."""
    return any(each is creator for _, each in ops.get_default_graph()._variable_creator_stack)


def retrace_functions_when(is_active: Callable[[], bool], label: str) -> None:
    """Makes every `tf.function` keep separate traces for the time that `is_active()` holds."""
    make_context = function_context.make_function_context

    @functools.wraps(make_context)
    def make_labelled_context(*args: Any, **kwargs: Any) -> Any:
        key = make_context(*args, **kwargs)
        return key._replace(context=(key.context, label)) if is_active() else key

    function_context.make_function_context = make_labelled_context


def to_tensor_or_ragged(value: Any) -> Any:
    """Converts a value, and keeps a ragged one ragged."""
    return ragged_tensor.convert_to_tensor_or_ragged_tensor(value)


def broadcast_ragged(operands: list[Any]) -> list[Any]:
    """Broadcasts ragged and dense tensors to one shape, by the rules of `tf.where`."""
    operands = list(ragged_tensor.match_row_splits_dtypes(*operands))
    index_type = next(t.row_splits.dtype for t in operands if isinstance(t, tf.RaggedTensor))
    shapes = [
        ragged_tensor_shape.RaggedTensorDynamicShape.from_tensor(t, index_type) for t in operands
    ]
    shape = functools.reduce(ragged_tensor_shape.broadcast_dynamic_shape, shapes)
    return [ragged_tensor_shape.broadcast_to(t, shape) for t in operands]
