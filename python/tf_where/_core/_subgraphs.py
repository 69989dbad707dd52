"""Parts of a graph: the functions that an op calls, and the ops that a function needs."""

import graphlib
from collections.abc import Callable, Iterable
from typing import Any

import tensorflow as tf

from tf_where._core import _op_types, _tf_private


def bodies(op: tf.Operation) -> list[tuple[tf.Graph, list[tf.Tensor]]]:
    """Each function that `op` calls, with its arguments."""
    inputs = list(op.inputs)
    if op.type in _op_types.CALLS:
        functions = [op.get_attr("f")]
    elif op.type in ("While", "StatelessWhile"):
        functions = [op.get_attr("body"), op.get_attr("cond")]
    elif op.type in ("If", "StatelessIf"):
        functions, inputs = [op.get_attr("then_branch"), op.get_attr("else_branch")], inputs[1:]
    elif op.type in ("Case", "StatelessCase"):
        functions, inputs = op.get_attr("branches"), inputs[1:]
    else:
        return []
    return [(_tf_private.function_graph(op, each.name), inputs) for each in functions]


def calls_a_function(op: tf.Operation) -> bool:
    """Whether an attr of the op names one, even if `bodies` does not know the op."""
    return any("func" in each.type for each in op.op_def.attr)


def ancestors(
    tensors: Iterable[Any], sources: Callable[[tf.Tensor], Iterable[Any]] = lambda x: x.op.inputs
) -> list[tf.Tensor]:
    """The tensors of graphs among these, and all that `sources` leads to from them."""
    found: dict[int, tf.Tensor] = {}
    stack = list(tensors)
    while stack:
        if id(tensor := stack.pop()) not in found and tf.is_symbolic_tensor(tensor):
            found[id(tensor)] = tensor
            stack += sources(tensor)
    return list(found.values())


def in_order(tensors: Iterable[tf.Tensor]) -> list[tf.Operation]:
    """The ops that these tensors come from, each after its inputs."""
    sources = {x.op: [each.op for each in x.op.inputs] for x in ancestors(tensors)}
    return list(graphlib.TopologicalSorter(sources).static_order())


def reads_values(tensor: tf.Tensor) -> bool:
    """Whether a tensor depends on more than shapes and constants."""
    found = ancestors(
        [tensor], lambda x: () if x.op.type in _op_types.SHAPE_QUERIES else x.op.inputs
    )
    return any(not each.op.inputs and each.op.type != "Const" for each in found)


def may_be_sized_by_values(tensors: Iterable[tf.Tensor]) -> bool:
    """Whether a size of these tensors may depend on the data, and not only on its shapes."""

    def is_bound(x: tf.Tensor) -> bool:
        is_short = x.shape.is_fully_defined() and x.shape.rank <= 2
        return is_short and x.dtype.is_integer and reads_values(x)

    def counts(op: tf.Operation) -> bool:
        return calls_a_function(op) or op.type.startswith(("Ragged", "TfWhere>", "Unique", "Where"))

    found = ancestors(tensors, lambda x: () if x.shape.is_fully_defined() else x.op.inputs)
    ops = {x.op for x in found if not x.shape.is_fully_defined()}
    return any(counts(op) or any(map(is_bound, op.inputs)) for op in ops)


def live_ops(graph: tf.Graph, outputs: list[tf.Tensor]) -> list[tf.Operation]:
    """The ops that a function with these outputs needs."""
    ops: list[tf.Operation] = graph.get_operations()
    pending = [each.op for each in outputs] + list(graph.control_outputs)
    pending += [op for op in ops if op.op_def.is_stateful]
    live = set()
    while pending:
        if (op := pending.pop()) not in live:
            live.add(op)
            pending += [*op.control_inputs, *(each.op for each in op.inputs)]
    return [op for op in ops if op in live]
