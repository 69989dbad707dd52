"""Tells a function's rows from what it captures, while its ops are added to a graph."""

import contextlib
from collections.abc import Callable

import tensorflow as tf

from tf_where._core import _checks, _op_types, _shapes, _tf_private
from tf_where._core._op_axes import keeps_first_axis
from tf_where._core._types import Nest
from tf_where._lazy.callbacks import Callback

# The ops whose gradient can turn a zero into a NaN.
_ARITHMETIC = (
    _op_types.ELEMENTWISE
    | _op_types.REDUCTIONS
    | _op_types.MASKED_REDUCTIONS
    | {"BatchMatMulV2", "Einsum", "MatMul"}
) - _op_types.named("Cast EnsureShape Identity StopGradient ZerosLike")


def is_differentiable(tensor: tf.Tensor) -> bool:
    """Whether a gradient can flow into it."""
    return bool(tensor.dtype.is_floating or tensor.dtype.is_complex)


def gate(is_open: tf.Tensor, tensor: tf.Tensor) -> tf.Tensor:
    """`tensor`, whose gradient is zero wherever `is_open` is false, even if it was NaN there."""
    return tf.where(is_open, tensor, tf.stop_gradient(tensor))


class Lineage:
    """Where each tensor comes from."""

    def __init__(self, rows: Nest) -> None:
        # By id: the tensors that come from the rows, each with its row axis if that is clear.
        self._axes: dict[int, int | None] = {
            id(each): each.shape.rank and -each.shape.rank for each in tf.nest.flatten(rows)
        }
        self._literals: set[int] = set()

    def is_derived(self, tensor: tf.Tensor) -> bool:
        """Whether it is computed from the rows, or may have been made to their size."""
        return id(tensor) in self._axes

    def is_parameter(self, tensor: tf.Tensor) -> bool:
        """Whether it is captured, or computed from captures alone, and can have a gradient."""
        if self.is_derived(tensor) or not is_differentiable(tensor):
            return False
        # A small eager tensor is captured as a constant.
        captures = getattr(tensor.graph, "internal_captures", ())
        return id(tensor) not in self._literals or any(each is tensor for each in captures)

    def row_axis(self, *tensors: tf.Tensor) -> int | None:
        """Where these have their rows, counted from the end. None if that is unclear."""
        axes = {self._axes.get(id(each)) for each in tensors} - {None}
        return axes.pop() if len(axes) == 1 else None

    def note(self, op: tf.Operation, inputs: list[tf.Tensor]) -> None:
        """Follows the rows through a new op."""
        if _op_types.makes_values_to_size(op.type) or any(map(self.is_derived, inputs)):
            axis = self.row_axis(*inputs) if op.type in _op_types.ELEMENTWISE else None
            for i, each in enumerate(inputs):
                if self.row_axis(each) == -(each.shape.rank or 0) and keeps_first_axis(op, i):
                    axis = -op.outputs[0].shape.rank
            self._axes.update((id(each), axis) for each in op.outputs)
        elif op.type == "Const" or (
            inputs
            and not any(each.dtype == tf.resource or self.is_parameter(each) for each in inputs)
        ):
            self._literals.update(map(id, op.outputs))


# Takes an op's type and inputs, and returns a condition for each input, or None. The gradient of an
# input is zero where its condition is false.
Gates = Callable[[Lineage, str, list[tf.Tensor]], list[tf.Tensor | None]]


def _without_rows(user: Callback, tensor: tf.Tensor, axis: int) -> tf.Tensor:
    """Checks at run time that `tensor` broadcasts along the rows, if its shape does not show it."""
    rank = tensor.shape.rank
    if rank is not None and (rank < -axis or tensor.shape[axis] is not None):
        return tensor
    shape = tf.shape(tensor, out_type=tf.int32)
    wanted = tf.where(tf.equal(tf.range(-tf.size(shape), 0), axis), 1, shape)
    if not _tf_private.is_tracing_for_xla():
        return _checks.ensure(tf.reduce_all(tf.equal(shape, wanted)), user.captures_rows, tensor)
    # XLA drops assertions, but its error for a reshape quotes the name.
    checked = tf.reshape(tensor, wanted, name=f"pass_the_captured_tensor_in_{user.rows_argument}")
    checked.set_shape(tensor.shape)
    return checked


def follow(
    user: Callback, rows: Nest, gates: Gates | None = None
) -> contextlib.AbstractContextManager[None]:
    """Follows `rows` through the ops of the block, and refuses a captured tensor that has rows."""
    lineage = Lineage(rows)

    def before(op_type: str, inputs: list[tf.Tensor]) -> list[tf.Tensor]:
        conditions = gates(lineage, op_type, inputs) if gates else [None] * len(inputs)
        if op_type in _op_types.BROADCASTING and (axis := lineage.row_axis(*inputs)):
            inputs = [t if lineage.is_derived(t) else _without_rows(user, t, axis) for t in inputs]
        pairs = zip(conditions, inputs, strict=True)
        return [each if is_open is None else gate(is_open, each) for is_open, each in pairs]

    return _tf_private.around_each_graph_op(before, lineage.note)


def gates_for_fillers(is_real: tf.Tensor) -> Gates:
    """Keeps the rows where the vector `is_real` is false out of the gradients of parameters.

    Such a row repeats a real one, and gets a zero gradient. Where the derivative is infinite, that
    zero becomes a NaN, which the sum for a parameter would take in.
    """

    def gates(lineage: Lineage, op_type: str, inputs: list[tf.Tensor]) -> list[tf.Tensor | None]:
        shared = lineage.row_axis(*inputs) if op_type in _op_types.BROADCASTING else None

        def condition(tensor: tf.Tensor) -> tf.Tensor | None:
            # These ops take their parameter whole, so their result is gated in its place.
            is_result = tensor.op.type.startswith(_op_types.WEIGHTED) and is_differentiable(tensor)
            axis = (
                shared if lineage.is_parameter(tensor) else is_result and lineage.row_axis(tensor)
            )
            return _shapes.insert_ones(is_real, 1, -axis - 1) if axis else None

        return [condition(each) for each in inputs]

    return gates


def gates_for_no_rows(has_rows: tf.Tensor) -> Gates:
    """Gives parameters a zero gradient if there are no rows, though their mean is then NaN.

    Where a parameter meets the rows themselves, its gradient is a sum over none, and needs no gate.
    """

    def gates(lineage: Lineage, op_type: str, inputs: list[tf.Tensor]) -> list[tf.Tensor | None]:
        is_safe = op_type not in _ARITHMETIC or any(
            lineage.is_derived(each) and not each.shape.is_fully_defined() for each in inputs
        )
        return [None if is_safe or not lineage.is_parameter(each) else has_rows for each in inputs]

    return gates
