"""Undoes what a function wrote to variables, if it had no rows to work on."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from tf_where._core import _op_types, _tf_private
from tf_where._core._types import Nest
from tf_where._lazy.callbacks import Callback


def _read(handle: tf.Tensor) -> tf.Tensor | None:
    dtype = _tf_private.variable_dtype(handle)
    return None if dtype is None else tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype)


def _write(values: list[tuple[tf.Tensor, tf.Tensor]]) -> list[tf.Operation]:
    return [tf.raw_ops.AssignVariableOp(resource=handle, value=value) for handle, value in values]


def undone_eagerly(
    user: Callback, graph: tf.Graph | None, call: Callable[[], Nest]
) -> tuple[Nest, list[tf.Tensor]]:
    """`call()`, after which the variables of its trace are put back. Also a read of each."""
    known = [] if graph is None else graph.external_captures
    saved = {id(each): _read(each) for each in known if each.dtype == tf.resource}
    used: dict[int, tf.Tensor] = {}
    written: set[int] = set()

    def note(op_type: str, inputs: Sequence[tf.Tensor], outputs: Sequence[tf.Tensor]) -> None:
        if op_type == "VarHandleOp":  # A new variable is left alone.
            saved[id(outputs[0])], used[id(outputs[0])] = None, outputs[0]
        if handles := {id(t): t for t in inputs if getattr(t, "dtype", None) is tf.resource}:
            used.update(handles)
            if any(map(_op_types.may_write_a_variable, _tf_private.op_types_in(op_type))):
                written.update(handles)

    with _tf_private.after_each_eager_op(note):
        results = call()
    _write([(used[key], saved[key]) for key in written if saved.get(key) is not None])
    if written - saved.keys():
        raise ValueError(
            f"{user.function}: nothing is selected, but {user.label} may have changed a variable. "
            "That is undone only if tf.function can trace it. Move its use of NumPy into "
            "tf.py_function, or make it return at once when it gets no rows."
        )
    return results, [value for value in map(_read, used.values()) if value is not None]


def undone_unless(keeps: tf.Tensor, call: Callable[[], Nest]) -> Nest:
    """`call()` in a graph, after which its variables are put back if `keeps` is false."""
    saved: dict[int, tf.Tensor | None] = {}
    users: list[tf.Operation] = []

    def before(op_type: str, inputs: list[tf.Tensor]) -> list[tf.Tensor]:
        if _op_types.may_write_a_variable(op_type):
            for each in inputs:
                if each.dtype == tf.resource and id(each) not in saved:
                    saved[id(each)] = _read(each)
        return inputs

    def after(op: tf.Operation, inputs: list[tf.Tensor]) -> None:
        if op.type == "VarHandleOp":  # A new variable, whose initializer follows.
            saved[id(op.outputs[0])] = None
        elif any(saved.get(id(each)) is not None for each in inputs):
            users.append(op)

    with _tf_private.around_each_graph_op(before, after):
        results = call()
    written = {}
    for op in users:
        for handle in _tf_private.written_resources(op):
            if (value := saved.get(id(handle))) is not None:
                _tf_private.run_after(op, value.op)
                written[id(handle)] = handle, value
    if not written:
        return results

    def put_back() -> tf.Tensor:
        with tf.control_dependencies(_write(list(written.values()))):
            return tf.identity(keeps)

    with tf.control_dependencies(users):
        done = tf.cond(keeps, lambda: tf.identity(keeps), put_back)
    with tf.control_dependencies([done]):
        return tf.nest.map_structure(tf.identity, results)
