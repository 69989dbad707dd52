"""Runs a function on exactly the selected rows, whose number is known only at run time."""

import weakref
from collections.abc import Sequence

import tensorflow as tf

from tf_where._core import _op_types, _shapes, _subgraphs, _tf_private
from tf_where._core._types import Nest, RowsFunction, TensorLike
from tf_where._lazy import lineage, probe, state, static
from tf_where._lazy.callbacks import Callback

# For each `tf.function`, the kinds of rows on which it is known to capture none.
_cleared: weakref.WeakKeyDictionary[object, set[object]] = weakref.WeakKeyDictionary()


def call(user: Callback, fn: RowsFunction, rows: Nest) -> Nest:
    """`fn(rows)`. With no rows, it leaves variables as they are and gives them zero gradients."""
    if not tf.executing_eagerly():
        return _call_in_graph(user, fn, rows)
    if tf.nest.flatten(rows)[0].shape[0] == 0:
        return _call_on_nothing(user, fn, rows)
    try:
        results, is_suspect = _call_eagerly(user, fn, rows)
    except (ValueError, tf.errors.InvalidArgumentError) as error:
        if user.captures_rows not in str(error):
            probe.examine(user, fn, rows)  # If a captured tensor is the cause, this says so.
        raise
    if is_suspect:
        probe.examine(user, fn, rows)
    return results


def _call_in_graph(user: Callback, fn: RowsFunction, rows: Nest) -> Nest:
    has_rows = tf.convert_to_tensor(_shapes.dim(tf.nest.flatten(rows)[0], 0) > 0)
    _, graph, adds_loss = probe.examine(user, fn, rows)

    def followed(given: Nest) -> Nest:
        with lineage.follow(user, given, lineage.gates_for_no_rows(has_rows)):
            return fn(given)

    # No gate reaches into a nested function, so that is not run at all. A loss cannot leave a cond.
    if graph and not adds_loss and any(map(_subgraphs.bodies, graph.get_operations())):
        captures = graph.internal_captures
        if any(each.dtype == tf.resource or lineage.is_differentiable(each) for each in captures):
            return static.call_or_skip(followed, rows, has_rows, graph.structured_outputs)
    return state.undone_unless(has_rows, lambda: followed(rows))


def _call_eagerly(user: Callback, fn: RowsFunction, rows: Nest) -> tuple[Nest, bool]:
    """The results, and whether the rows met another tensor that happens to have as many."""
    flat = tf.nest.flatten(rows)
    if isinstance(user.fn, tf.types.experimental.PolymorphicFunction):
        # Its ops cannot be watched, so it is examined once.
        kind = tuple((each.dtype, *each.shape[1:]) for each in flat)
        if kind not in _cleared.setdefault(user.fn, set()):
            probe.examine(user, fn, rows)
            _cleared[user.fn].add(kind)
        return fn(rows), False

    count = flat[0].shape[0]
    axes = {-each.shape.rank for each in flat}
    derived = set(map(_tf_private.identity_of, flat))
    is_suspect = False

    def has_rows(value: TensorLike) -> bool:
        shape = getattr(value, "shape", ())
        return any(len(shape) >= -axis and shape[axis] == count for axis in axes)

    def note(op_type: str, inputs: Sequence[tf.Tensor], outputs: Sequence[tf.Tensor]) -> None:
        nonlocal is_suspect
        others = [each for each in inputs if _tf_private.identity_of(each) not in derived]
        if len(others) < len(inputs) or _op_types.makes_values_to_size(op_type):
            derived.update(map(_tf_private.identity_of, outputs))
            is_suspect |= op_type in _op_types.BROADCASTING and any(map(has_rows, others))

    with _tf_private.after_each_eager_op(note):
        results = fn(rows)
    return results, is_suspect and count > 1


def _call_on_nothing(user: Callback, fn: RowsFunction, rows: Nest) -> Nest:
    """Empty results, from which each tensor that `fn` used gets a gradient of zero."""
    used: dict[int | None, tf.Tensor] = {
        _tf_private.identity_of(t): t for t in tf.nest.flatten(rows)
    }
    made: set[int | None] = {None}

    def note(_op_type: str, inputs: Sequence[tf.Tensor], outputs: Sequence[tf.Tensor]) -> None:
        pairs = ((_tf_private.identity_of(each), each) for each in inputs)
        used.update(pair for pair in pairs if pair[0] not in made)
        made.update(map(_tf_private.identity_of, outputs))

    graph = probe.examine(user, fn, rows).graph
    with _tf_private.after_each_eager_op(note):
        results, variables = state.undone_eagerly(user, graph, lambda: fn(rows))
    if not _tf_private.is_recording_gradients():
        return results
    sources = [each for each in (*used.values(), *variables) if lineage.is_differentiable(each)]

    def linked(result: tf.Tensor) -> tf.Tensor:
        if not (sources and lineage.is_differentiable(result)):
            return result
        parts = [tf.cast(tf.math.real(tf.reshape(t, [-1])[:0]), result.dtype) for t in sources]
        return tf.reshape(tf.concat(parts, 0), result.shape)

    return tf.nest.map_structure(linked, results)
