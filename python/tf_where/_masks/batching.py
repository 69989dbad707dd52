"""The rules by which `tf.vectorized_map` batches the native mask ops."""

import tensorflow as tf

from tf_where._core import _operands, _shapes, _tf_private
from tf_where._core._tf_private import Batched, BatchedCall
from tf_where._core._types import Size
from tf_where._masks import native, padding, stock
from tf_where._select.native import select


def common_size(call: BatchedCall, index: int) -> Size | None:
    """The size input at `index`, or None. Every iteration must give as many rows."""
    mask, size = call.inputs[index - 1 : index + 1]
    if size.is_stacked if call.op.get_attr("padded") else mask.is_stacked:
        raise _tf_private.CannotBatchError(
            f"{call.op.type}: the number of rows may differ between the iterations of "
            "tf.vectorized_map. Pass one size for all of them."
        )
    return size.t if call.op.get_attr("padded") else None


def _shifted(axis: int) -> int:
    return axis + 1 if axis >= 0 else axis


def _stack_mask(call: BatchedCall, indices: list[int]) -> tuple[bool, int]:
    """Stacks a mask and its counts unless all iterations can share them.

    Returns whether it did, and the new `batch_dims`.
    """
    batch_dims = call.op.get_attr("batch_dims")
    if batch_dims == 0 and not any(call.inputs[i].is_stacked for i in indices):
        return False, 0
    for index in indices:
        call.stacked(index)
    return True, batch_dims + 1


def _split_fill(fill: Batched) -> tuple[tf.Tensor, tf.Tensor | None]:
    """The scalar for the kernel, and each iteration's own fill value if it has one."""
    if not fill.is_stacked:
        return fill.t, None
    return _operands.to_fill("vectorized_map", None, fill.t.dtype), fill.t


def _refill(result: tf.Tensor, holds_values: tf.Tensor, fills: tf.Tensor) -> tf.Tensor:
    fills = _shapes.align_leading(fills, _shapes.rank_of(result))
    return select.on(result.dtype)(holds_values, result, fills, True)


@_tf_private.batching_rule("TfWhere>Argwhere", "TfWhere>Nonzero")
def _batch_coordinates(call: BatchedCall) -> list[Batched]:
    size = common_size(call, 1)
    if size is None:
        raise _tf_private.CannotBatchError(f"{call.op.type}: fill_value needs a size.")
    batch_dims = call.op.get_attr("batch_dims") + 1
    fill, fills = _split_fill(call.inputs[2])
    find = (native.argwhere if call.op.type == "TfWhere>Argwhere" else native.nonzero).on(tf.bool)
    values, count = find(call.stacked(0), size, fill, batch_dims)
    results = tf.nest.flatten(values)
    if fills is not None:
        is_kept = padding.kept_rows(results[0], count, batch_dims, batch_dims)
        results = [_refill(each, is_kept, fills) for each in results]
    return [Batched(each) for each in (*results, count)]


@_tf_private.batching_rule("TfWhere>BooleanMask")
def _batch_mask(call: BatchedCall) -> list[Batched]:
    size = common_size(call, 2)
    is_stacked, batch_dims = _stack_mask(call, [1])
    tensor, axis = call.stacked(0), _shifted(call.op.get_attr("axis"))
    fill, fills = _split_fill(call.inputs[3])
    pick = native.boolean_mask.on(tensor.dtype)
    values, count = pick(tensor, call.inputs[1].t, size, fill, axis, batch_dims)
    if fills is not None:
        is_kept = padding.kept_rows(values, count, padding.resolve(axis, tensor), batch_dims)
        values = _refill(values, is_kept, fills)
    return [Batched(values), Batched(count, is_stacked)]


@_tf_private.batching_rule("TfWhere>BooleanUnmask")
def _batch_unmask(call: BatchedCall) -> list[Batched]:
    is_padded = call.op.get_attr("padded")
    call.stacked(0)
    _, batch_dims = _stack_mask(call, [1, 2] if is_padded else [1])
    values, mask, count = (each.t for each in call.inputs[:3])
    count, axis = count if is_padded else None, _shifted(call.op.get_attr("axis"))
    fill, fills = _split_fill(call.inputs[3])
    unmask = native.boolean_unmask.on(values.dtype)
    result = unmask(values, mask, count, fill, axis, batch_dims)
    if fills is not None:
        first = padding.resolve(axis, result)
        result = _refill(result, native.placed_rows(values, mask, count, first, batch_dims), fills)
    return [Batched(result)]


@_tf_private.batching_rule("TfWhere>RaggedMaskSplits")
def _batch_splits(call: BatchedCall) -> list[Batched]:
    return [Batched(stock.selected_splits(call.stacked(0), call.stacked(1)))]
