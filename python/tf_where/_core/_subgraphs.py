"""Parts of a graph: the functions that an op calls, and the ops that a function needs."""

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
