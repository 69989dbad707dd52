"""Notes on ops about run-time lengths. They are attrs, so saved models keep them."""

import tensorflow as tf

from tf_where._core import _tf_private

# These list outputs of an op. At a source, a length starts: it is the tensor's, or its value.
_SOURCE = "_tf_where_length_source"
# A source whose value is the length.
_COUNT = "_tf_where_length_count"
# A source that XLA gets wrong on a GPU, whatever follows it.
_CPU_ONLY = "_tf_where_length_cpu_only"
_FENCED = "_tf_where_fenced"
# These are about the whole op.
_REPLACED = "_tf_where_replaced"
_STATIC = "_tf_where_static"
_CHECKED = "_tf_where_checked"


def _noted(op: tf.Operation, name: str) -> list[int]:
    try:
        return list(op.get_attr(name))
    except ValueError:
        return []


def _note(tensor: tf.Tensor, name: str) -> None:
    _tf_private.set_attr(tensor.op, name, [*_noted(tensor.op, name), tensor.value_index])


def mark_source(tensor: tf.Tensor, needs_a_cpu: bool = False) -> None:
    """Notes that the shape of `tensor` depends on the data."""
    _note(tensor, _SOURCE)
    if needs_a_cpu:
        _note(tensor, _CPU_ONLY)


def mark_count(tensor: tf.Tensor) -> None:
    """Notes integers that depend on the data, and that may become sizes."""
    _note(tensor, _SOURCE)
    _note(tensor, _COUNT)


def mark_fenced(tensor: tf.Tensor) -> None:
    """Notes that a fence stands right before or after `tensor`."""
    _note(tensor, _FENCED)


def mark_replaced(op: tf.Operation) -> None:
    """Takes an op that nothing reads any more out of all later searches."""
    _tf_private.set_attr(op, _REPLACED, [1])


def mark_static(op: tf.Operation) -> None:
    """Notes that the inputs of `op` have shapes that XLA knows, though the graph does not."""
    _tf_private.set_attr(op, _STATIC, [1])


def mark_checked(op: tf.Operation) -> None:
    """Notes that the lengths of the inputs of `op` need no further assertion."""
    _tf_private.set_attr(op, _CHECKED, [1])


def sources_of(op: tf.Operation) -> list[tf.Tensor]:
    """The outputs of `op` that `mark_source` or `mark_count` got."""
    return [op.outputs[index] for index in _noted(op, _SOURCE)]


def is_source(tensor: tf.Tensor) -> bool:
    """Whether `mark_source` or `mark_count` got `tensor`."""
    return tensor.value_index in _noted(tensor.op, _SOURCE)


def is_count(tensor: tf.Tensor) -> bool:
    """Whether `mark_count` got `tensor`."""
    return tensor.value_index in _noted(tensor.op, _COUNT)


def needs_a_cpu(tensor: tf.Tensor) -> bool:
    """Whether `mark_source` was told so."""
    return tensor.value_index in _noted(tensor.op, _CPU_ONLY)


def is_fenced(tensor: tf.Tensor) -> bool:
    """Whether `mark_fenced` got `tensor`."""
    return tensor.value_index in _noted(tensor.op, _FENCED)


def is_replaced(op: tf.Operation) -> bool:
    """Whether `mark_replaced` got `op`."""
    return bool(_noted(op, _REPLACED))


def is_static(op: tf.Operation) -> bool:
    """Whether `mark_static` got `op`."""
    return bool(_noted(op, _STATIC))


def is_checked(op: tf.Operation) -> bool:
    """Whether `mark_checked` got `op`."""
    return bool(_noted(op, _CHECKED))
