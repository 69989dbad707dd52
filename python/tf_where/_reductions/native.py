"""The reductions on their native ops, with their gradients and batching rule."""

from collections.abc import Callable

import tensorflow as tf

from tf_where._core import _dtypes, _operands, _ragged, _shapes, _tf_private
from tf_where._core._backend import OnGpu, twin_of
from tf_where._core._library import ops
from tf_where._core._pullback import pulled_back
from tf_where._core._tf_private import Batched, BatchedCall, CannotBatchError
from tf_where._core._types import Axes, Gradients
from tf_where._reductions import stock
from tf_where._reductions.segments import RaggedRows
from tf_where._reductions.slices import function_of
from tf_where._select.native import select


def _listed(axes: Axes, x: tf.Tensor) -> tf.Tensor:
    if axes is None:
        rank = _shapes.rank_of(x)
        axes = tuple(range(rank)) if isinstance(rank, int) else tf.cast(tf.range(rank), tf.int64)
    return _operands.to_small_constant(axes) if isinstance(axes, tuple) else axes


@twin_of(stock.reduce, OnGpu.NEVER, _dtypes.REAL)
def reduce(
    x: tf.Tensor,
    mask: tf.Tensor,
    axes: Axes | RaggedRows,
    fill: tf.Tensor,
    reduction: str,
    keepdims: bool,
    name: str | None = None,
) -> tf.Tensor:
    """A reduction or a softmax. `fill` is a scalar of the result's dtype."""
    if type(axes) is RaggedRows:
        return ops.tf_where_ragged_reduce(x, mask, axes.splits, fill, reduction, name)
    result = ops.tf_where_masked_reduce(x, mask, _listed(axes, x), fill, reduction, keepdims, name)
    if axes is None and not keepdims and not tf.executing_eagerly():
        result.set_shape([])  # The op cannot tell that of an unknown rank.
    return result


@twin_of(stock.gradient, OnGpu.NEVER, _dtypes.REAL)
def gradient(
    x: tf.Tensor,
    mask: tf.Tensor,
    axes: Axes | RaggedRows,
    grad: tf.Tensor,
    reduction: str,
    keepdims: bool,
) -> tf.Tensor:
    """The gradient of `reduce` for `x`. For a softmax, `x` is its result."""
    if type(axes) is RaggedRows:
        return ops.tf_where_ragged_reduce_grad(x, mask, axes.splits, grad, reduction)
    return ops.tf_where_masked_reduce_grad(x, mask, _listed(axes, x), grad, reduction, keepdims)


@twin_of(stock.position, OnGpu.NEVER, _dtypes.REAL)
def position(x: tf.Tensor, mask: tf.Tensor, axes: Axes | RaggedRows, reduction: str) -> tf.Tensor:
    """`argmax` or `argmin`, as int64."""
    if type(axes) is RaggedRows:
        return ops.tf_where_ragged_arg_reduce(x, mask, axes.splits, reduction)
    return ops.tf_where_masked_arg_reduce(x, mask, _listed(axes, x), reduction)


def _attrs(op: tf.Operation) -> tuple[str, bool]:
    keepdims = "Ragged" not in op.type and op.get_attr("keepdims")
    return tf.compat.as_str(op.get_attr("reduction")), keepdims


def _known(axes: tf.Tensor) -> tuple[int, ...] | tf.Tensor:
    value = tf.get_static_value(axes)
    return axes if value is None else tuple(value.ravel().tolist())


def _axes_of(op: tf.Operation) -> Axes | RaggedRows:
    return RaggedRows(op.inputs[2]) if "Ragged" in op.type else _known(op.inputs[2])


@tf.RegisterGradient("TfWhere>RaggedReduce")
@tf.RegisterGradient("TfWhere>MaskedReduce")
def _reduce_gradient(op: tf.Operation, grad: tf.Tensor) -> Gradients:
    x, mask, _, _ = op.inputs
    reduction, keepdims = _attrs(op)
    axes, grad = _axes_of(op), tf.convert_to_tensor(grad)  # It may be IndexedSlices.
    results: Gradients = [None] * 4
    if _tf_private.needs_gradient(op, 0):
        saved = op.outputs[0] if reduction == "softmax" else x
        results[0] = gradient.on(x.dtype)(saved, mask, axes, grad, reduction, keepdims)
    if _tf_private.needs_gradient(op, 3) and reduction != "softmax":
        is_filled = stock.is_filled(x, mask, axes, reduction, keepdims)
        zero = tf.zeros([], x.dtype)
        results[3] = reduce.on(x.dtype)(grad, is_filled, None, zero, "sum", False)
    return results


@tf.RegisterGradient("TfWhere>RaggedReduceGrad")
@tf.RegisterGradient("TfWhere>MaskedReduceGrad")
def _gradient_gradient(op: tf.Operation, outer: tf.Tensor) -> Gradients:
    """Higher derivatives, and so forward mode, come from the stock form."""
    x, mask, _, grad = op.inputs
    x, grad = tf.identity(x), tf.identity(grad)
    for_x, for_grad = pulled_back(
        lambda: stock.gradient(x, mask, _axes_of(op), grad, *_attrs(op)),
        [x, grad],
        tf.convert_to_tensor(outer),
    )
    return [for_x, None, None, for_grad]


tf.no_gradient("TfWhere>MaskedArgReduce")
tf.no_gradient("TfWhere>RaggedArgReduce")


def _reduce_each(
    x: tf.Tensor,
    mask: tf.Tensor,
    axes: Axes | RaggedRows,
    fills: Batched,
    reduction: str,
    keepdims: bool,
    stack: Callable[[tf.Tensor], tf.Tensor],
) -> tf.Tensor:
    """`reduce`, where each iteration may have its own fill. `stack` puts the iterations first."""
    fill, is_stacked = fills
    scalar = tf.zeros([], x.dtype) if is_stacked else fill
    result = stack(reduce.on(x.dtype)(x, mask, axes, scalar, reduction, keepdims))
    if not is_stacked or reduction == "softmax":
        return result
    is_filled = stack(stock.is_filled(x, mask, axes, reduction, keepdims))
    fill = _shapes.align_leading(fill, _shapes.rank_of(result))
    return select.on(x.dtype)(is_filled, fill, result, False)


@_tf_private.batching_rule(
    "TfWhere>MaskedReduce", "TfWhere>MaskedReduceGrad", "TfWhere>MaskedArgReduce"
)
def _batch(call: BatchedCall) -> list[Batched]:
    x = call.stacked(0)
    _, (mask, is_mask_stacked), (axes, are_axes_stacked), *other = call.inputs
    if are_axes_stacked:
        raise CannotBatchError("tf_where: axis must be the same in each iteration.")
    if is_mask_stacked:
        mask = _shapes.insert_ones(mask, 1, _shapes.rank_of(x) - _shapes.rank_of(mask))
    axes = _known(axes)
    if isinstance(axes, tuple):
        axes = tuple(axis + (axis >= 0) for axis in axes)
    else:
        axes += tf.cast(axes >= 0, tf.int64)
    reduction, keepdims = _attrs(call.op)
    if not other:
        result = position.on(x.dtype)(x, mask, axes, reduction)
        return [Batched(tf.expand_dims(result, tf.reshape(axes, [])) if keepdims else result)]
    if call.op.type.endswith("Grad"):
        return [Batched(gradient.on(x.dtype)(x, mask, axes, call.stacked(3), reduction, keepdims))]
    return [Batched(_reduce_each(x, mask, axes, other[0], reduction, keepdims, lambda each: each))]


@_tf_private.batching_rule(
    "TfWhere>RaggedReduce", "TfWhere>RaggedReduceGrad", "TfWhere>RaggedArgReduce"
)
def _batch_rows(call: BatchedCall) -> list[Batched]:
    """The rows of all iterations, one after the other."""
    x, mask, splits = map(call.stacked, range(3))
    reduction, _ = _attrs(call.op)
    iterations, count = _shapes.dim(x, 0), _shapes.dim(x, 1)
    rows = RaggedRows(_ragged.chained(function_of(reduction), splits, count))
    mask = _shapes.insert_ones(mask, 1, _shapes.rank_of(x) - _shapes.rank_of(mask))
    sizes = _shapes.join([iterations, count], _shapes.shape_of(mask)[2:])
    mask = _shapes.merge_leading(tf.broadcast_to(mask, _shapes.as_sizes(sizes)), 2)
    flat, is_gradient = _shapes.merge_leading(x, 2), call.op.type.endswith("Grad")
    length = count if is_gradient or "softmax" in reduction else _shapes.dim(splits, 1) - 1

    def split(result: tf.Tensor) -> tf.Tensor:
        return _shapes.reshape(result, _shapes.join([iterations, length], _shapes.shape_of(x)[2:]))

    if len(call.inputs) == 3:
        return [Batched(split(position.on(x.dtype)(flat, mask, rows, reduction)))]
    if is_gradient:
        grad = _shapes.merge_leading(call.stacked(3), 2)
        return [Batched(split(gradient.on(x.dtype)(flat, mask, rows, grad, reduction, False)))]
    return [Batched(_reduce_each(flat, mask, rows, call.inputs[3], reduction, False, split))]
