"""Watches what eager code does, and asks the tapes."""

import contextlib
from collections.abc import Callable, Sequence

import tensorflow as tf

from tf_where._core._tf_private.lookup import Feature, find, member, required

_TAPE = Feature("an eager lazy branch that selects nothing is slower")

# Takes an op's type, inputs and outputs.
_OpCallback = Callable[[str, Sequence[tf.Tensor], Sequence[tf.Tensor]], None]


@_TAPE.or_return(True)
def is_recording_gradients() -> bool:
    """Whether a tape or an accumulator may be recording."""
    return bool(find("python.eager.record:could_possibly_record")())


@required
def have_tangents(tensors: list[tf.Tensor]) -> bool:
    """Whether a `ForwardAccumulator` follows any of these."""
    # In a graph, it follows the capture of an eager tensor, and not that tensor itself.
    captured = [tf.convert_to_tensor(each) for each in tensors]
    return bool(find("python.eager.forwardprop_util:pack_tangents")(captured)[1])


def needs_gradient(op: tf.Operation, index: int) -> bool:
    """False if a tape knows that nothing asks for the gradient of this input."""
    return index not in (getattr(op, "skip_input_indices", None) or ())


@required
def identity_of(tensor: object) -> int | None:
    """A number that no other eager tensor ever has. None for a value that is no eager tensor."""
    return member(tensor, "_id") if isinstance(tensor, tf.Tensor) else None


@required
def after_each_eager_op(callback: _OpCallback) -> contextlib.AbstractContextManager[object]:
    """Calls `callback` for each op that this thread runs, until the end of the block."""
    add = find("python.framework.op_callbacks:add_op_callback")
    remove = find("python.framework.op_callbacks:remove_op_callback")

    def adapter(
        op_type: str | bytes,
        inputs: Sequence[tf.Tensor],
        _attrs: object,
        outputs: Sequence[tf.Tensor],
        op_name: str | None = None,
        graph: tf.Graph | None = None,
    ) -> None:
        if graph is None:
            callback(tf.compat.as_str(op_type), inputs, outputs)

    block = contextlib.ExitStack()
    add(adapter)
    block.callback(remove, adapter)
    return block


@required
def op_types_in(name: str) -> list[str]:
    """The types of the ops in the function that an eager op calls; or else its own type."""
    context = find("python.eager.context:context")()
    if not member(context, "has_function")(name):
        return [name]
    return [node.op for node in member(context, "get_function_def")(name).node_def]
