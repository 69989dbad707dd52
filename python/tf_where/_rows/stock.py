"""The layers and the loss on stock ops. Arguments are named as in the native ops."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tf_where._core import _checks, _dropout, _shapes, _tf_private
from tf_where._core._types import Size
from tf_where._reductions.matmul import as_operand, product, widened
from tf_where._rows import class_blocks, row_blocks
from tf_where._rows.logits import LossOptions, Summary
from tf_where._rows.selection import SelectedRows, checked

# Under XLA, the logits of this many classes are no larger than a usual input, and need no loop.
_FEW_CLASSES = 512


def _gelu(x: tf.Tensor, approximate: bool = False) -> tf.Tensor:
    """TFLite knows the ops of `tf.nn.gelu`, but its constants have only 24 bits."""
    if x.dtype != tf.float64:
        return tf.nn.gelu(x, approximate)
    if approximate:
        return x * tf.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))
    return 0.5 * x * tf.math.erfc(x * -math.sqrt(0.5))


ACTIVATIONS: dict[str, Callable[[tf.Tensor], tf.Tensor]] = {
    # The gradient of `tf.nn.relu` multiplies, which turns an infinite one into NaN.
    "relu": lambda x: tf.where(x <= 0, tf.zeros([], x.dtype), x),
    "gelu": _gelu,
    "gelu_approximate": functools.partial(_gelu, approximate=True),
    # Not `tf.nn.silu`, whose custom gradient is lost in a SavedModel, with a warning.
    "silu": lambda x: x * tf.sigmoid(x),
    "tanh": tf.tanh,
    "sigmoid": tf.sigmoid,
}


def _checked_kernel(
    function: str, kernel: tf.Tensor, rows: SelectedRows, label: str, transposes: bool
) -> tuple[tf.Tensor, Size]:
    """The kernel, and its size that errors call `label`."""
    sides: list[tuple[str, Size | None]] = [("depth", rows.depth), (label, None)]
    kernel = checked(function, "kernel", kernel, dict(sides[::-1] if transposes else sides))
    return kernel, _shapes.dim(kernel, 0 if transposes else 1)


def dense(
    inputs: tf.Tensor,
    kernel: tf.Tensor,
    bias: tf.Tensor | None = None,
    *,
    where: tf.Tensor | None = None,
    activation: str,
    transpose_kernel: bool,
    name: str | None = None,
) -> tf.Tensor:
    """`activation` is empty for none."""
    rows = SelectedRows("dense", inputs, where)
    kernel, units = _checked_kernel("dense", kernel, rows, "units", transpose_kernel)
    x, kernel = as_operand(rows.fewest(units)), as_operand(kernel)
    result = product(x, kernel, transpose_b=transpose_kernel, may_round=True)
    if bias is not None:
        result += widened(checked("dense", "bias", bias, {"units": units}))
    if activation:
        result = ACTIVATIONS[activation](rows.zeroed(result))
    return rows.restored(result, units, name)


class Scores(NamedTuple):
    """For each row: the outputs of the cross-entropy's op."""

    losses: tf.Tensor
    predictions: tf.Tensor
    statistics: tf.Tensor


def _with_rank(tensor: tf.Tensor, rank: int) -> tf.Tensor:
    tensor = tf.identity(tensor)
    tensor.set_shape([None] * rank)
    return tensor


def _summary(
    head: LossOptions,
    x: tf.Tensor,
    weights: list[tf.Tensor],
    labels: tf.Tensor,
    where: tf.Tensor | None,
) -> Summary:
    """Takes the logits at once, in blocks of rows, or in blocks of classes."""
    by_rows = _tf_private.is_tracing_for_xla() and not _tf_private.is_tracing_for_vectorized_map()
    classes = weights[0].shape[head.axis] or math.inf
    # In a graph, TensorFlow's forward mode takes any custom gradient for zero.
    has_tangents = not tf.executing_eagerly() and _tf_private.have_tangents([x, *weights])
    if has_tangents or classes <= (_FEW_CLASSES if by_rows else class_blocks.width(x.shape[0])):
        # The gradient of a small probability would vanish in float16.
        x = widened(x) if x.dtype == tf.float16 else x
        return head.summary(head.logits(x, *weights), labels)
    if not by_rows:
        return class_blocks.summarize(head, x, weights, labels)
    where = tf.ones_like(labels, tf.bool) if where is None else where
    return row_blocks.summarize(head, x, weights, labels, where)


def linear_cross_entropy(
    inputs: tf.Tensor,
    kernel: tf.Tensor,
    bias: tf.Tensor | None = None,
    *,
    labels: tf.Tensor,
    where: tf.Tensor | None = None,
    transpose_kernel: bool,
    label_smoothing: float,
    soft_cap: float,
    name: str | None = None,
) -> Scores:
    """`labels` is int64, and a `soft_cap` of 0 is none."""
    function = "linear_cross_entropy"
    rows = SelectedRows(function, inputs, where)
    kernel, classes = _checked_kernel(function, kernel, rows, "classes", transpose_kernel)
    message = f"{function}: kernel has no classes. Pass one or more."
    kernel = _checks.ensure(classes > 0, message, kernel)
    if _shapes.is_tensor(classes) and _tf_private.is_tracing_for_xla():
        # XLA would fail further on, before it makes that check, and shows only an op's name.
        sides = [_shapes.at_least_one(classes), rows.depth]
        kernel = _shapes.reshape(kernel, sides[:: 1 if transpose_kernel else -1], "kernel_must_fit")
    weights = [_with_rank(kernel, 2)]
    if bias is not None:
        weights.append(_with_rank(checked(function, "bias", bias, {"classes": classes}), 1))
    x = _with_rank(as_operand(rows.fewest(1)), 2)
    labels = rows.column(function, "labels", labels)
    is_class = (labels >= 0) & (labels < classes)
    message = f"{function}: labels holds a number that is no class. Leave its row out with where=."
    labels = _checks.ensure(tf.reduce_all(is_class), message, labels, spoils=False)
    head = LossOptions(transpose_kernel, label_smoothing, soft_cap)
    found = _summary(head, x, weights, tf.cast(labels, tf.int32), rows.mask)
    # Where the check is dropped, this spoils that row's loss and its gradient.
    losses = found.loss * tf.cast(tf.where(is_class, 1.0, math.nan), found.loss.dtype)
    return Scores(
        tf.squeeze(rows.placed(losses, 1), -1, name),
        tf.squeeze(rows.placed(tf.cast(found.prediction, tf.int64), 1), -1),
        rows.placed(tf.stop_gradient(tf.concat([found.greatest, found.log_sum], 1)), 2),
    )


def norm(
    inputs: tf.Tensor,
    scale: tf.Tensor | None = None,
    offset: tf.Tensor | None = None,
    *,
    where: tf.Tensor | None = None,
    centers: bool,
    epsilon: float,
) -> tf.Tensor:
    """A layer norm if it `centers`, and otherwise an RMS norm. The weights are in a wide dtype."""
    rows = SelectedRows("norm", inputs, where)
    x = widened(rows.all())
    if centers:
        x -= tf.stop_gradient(x[:, :1])  # So that the mean of a constant row is exact.
        x -= tf.reduce_mean(x, 1, keepdims=True)
    x = rows.zeroed(x * tf.math.rsqrt(tf.reduce_mean(tf.square(x), 1, keepdims=True) + epsilon))
    if scale is not None:
        x *= checked("norm", "scale", scale, {"depth": rows.depth})
    if offset is not None:
        x += checked("norm", "offset", offset, {"depth": rows.depth})
    return rows.restored(x, rows.depth)


def dropout(
    inputs: tf.Tensor, seed: tf.Tensor, *, where: tf.Tensor | None = None, rate: float
) -> tf.Tensor:
    """Drops the very elements that the kernel does."""
    rows = SelectedRows("dropout", inputs, where)
    state = _dropout.state_of(checked("dropout", "seed", seed, {"2": 2}))
    of_columns = _dropout.draws(_dropout.mix(state, 0), rows.depth)
    of_rows = _dropout.draws(_dropout.mix(state, 1), rows.count)
    return rows.restored(_dropout.drop(widened(rows.all()), of_rows, of_columns, rate), rows.depth)
