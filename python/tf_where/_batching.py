"""Rules by which `tf.vectorized_map` batches the native ops, with no loop.

A rule gets each input with a flag: whether it is stacked, that is, has the batch dimension.
"""

from typing import Any

import tensorflow as tf

from tf_where import _backend, _operands, _padding, _shapes, _tf_private
from tf_where._tf_private import RegisterPFor, pfor_result


def _rank(operand: Any) -> _shapes.Rank:
    """The rank of an input within one iteration."""
    return _shapes.rank_of(operand.t) - int(operand.is_stacked)


def _aligned(operand: Any, rank: _shapes.Rank, leading: bool = False) -> tf.Tensor:
    """The input, ready to broadcast against a stacked tensor of `rank` dimensions an iteration."""
    if leading:
        return _shapes.align_leading(operand.t, rank + int(operand.is_stacked))
    if operand.is_stacked:
        return _shapes.insert_ones(operand.t, 1, rank - _rank(operand))
    return operand.t


@RegisterPFor("TfWhere>IsNonzero")
def _batch_is_nonzero(call: Any) -> Any:
    x = call.stacked_input(0)
    return pfor_result(_backend.forms(x.dtype).is_nonzero(x), True)


@RegisterPFor("TfWhere>SelectV2")
@RegisterPFor("TfWhere>BatchSelect")
def _batch_select(call: Any) -> Any:
    condition, x, y = call.inputs
    leading = call.op_type == "TfWhere>BatchSelect"
    rank = _shapes.max_rank(*map(_rank, (x, y) if leading else call.inputs))
    operands = _aligned(condition, rank, leading), _aligned(x, rank), _aligned(y, rank)
    return pfor_result(_backend.forms(x.t.dtype).select(*operands, False), True)


@RegisterPFor("TfWhere>SelectV2Grad")
@RegisterPFor("TfWhere>BatchSelectGrad")
def _batch_select_grad(call: Any) -> list[Any]:
    call.stack_inputs([1])
    condition, grad, *shape_inputs = call.inputs
    rank = _rank(grad)
    batch = tf.cast(call.pfor.loop_len_vector, tf.int64)
    # A shape is stacked when it comes out of a loop, but is the same in each iteration.
    shapes = [tf.reduce_max(s.t, axis=0) if s.is_stacked else s.t for s in shape_inputs]
    padded = [
        tf.concat([batch, tf.ones([rank - _shapes.length_of(shape)], tf.int64), shape], 0)
        for shape in shapes
    ]
    results = _backend.forms(grad.t.dtype).select_grad(
        _aligned(condition, rank, call.op_type == "TfWhere>BatchSelectGrad"),
        grad.t,
        padded,
        [call.get_attr("need_dx"), call.get_attr("need_dy")],
        False,
    )
    return [
        pfor_result(tf.zeros([0], grad.t.dtype), False)
        if result is None
        else pfor_result(_shapes.reshape(result, tf.concat([batch, shape], 0)), True)
        for result, shape in zip(results, shapes, strict=True)
    ]


def _size(call: Any, index: int) -> Any:
    """The size of a mask op, or None. Every iteration must give the same number of rows."""
    mask, size = call.inputs[index - 1 : index + 1]
    if size.is_stacked if call.get_attr("padded") else mask.is_stacked:
        raise _tf_private.NoBatchingRule(
            f"{call.op_type}: the number of rows may differ between the iterations of "
            "tf.vectorized_map. Pass one size for all of them."
        )
    return size.t if call.get_attr("padded") else None


def _shifted(axis: int) -> int:
    return axis + 1 if axis >= 0 else axis


def _stack_mask(call: Any, indices: list[int]) -> tuple[bool, int]:
    """Stacks a mask and its counts unless all iterations can share them.

    Returns whether it did, and the new `batch_dims`.
    """
    batch_dims = call.get_attr("batch_dims")
    if batch_dims == 0 and not any(call.inputs[i].is_stacked for i in indices):
        return False, 0
    call.stack_inputs(indices)
    return True, batch_dims + 1


def _split_fill(fill: Any) -> tuple[tf.Tensor, tf.Tensor | None]:
    """The scalar for the kernel, and each iteration's own fill value if it has one."""
    if not fill.is_stacked:
        return fill.t, None
    return _operands.to_fill("vectorized_map", None, fill.t.dtype), fill.t


def _refill(result: tf.Tensor, holds_values: tf.Tensor, fills: tf.Tensor) -> tf.Tensor:
    fills = _shapes.align_leading(fills, _shapes.rank_of(result))
    return _backend.forms(result.dtype).select(holds_values, result, fills, True)


@RegisterPFor("TfWhere>Argwhere")
@RegisterPFor("TfWhere>Nonzero")
def _batch_coordinates(call: Any) -> list[Any]:
    size = _size(call, 1)
    if size is None:
        raise _tf_private.NoBatchingRule(f"{call.op_type}: fill_value needs a size.")
    call.stack_inputs([0])
    batch_dims = call.get_attr("batch_dims") + 1
    fill, fills = _split_fill(call.inputs[2])
    forms = _backend.forms(tf.bool, is_hlo=False)
    find = forms.argwhere if call.op_type == "TfWhere>Argwhere" else forms.nonzero
    values, count = find(call.stacked_input(0), size, fill, batch_dims)
    results = tf.nest.flatten(values)
    if fills is not None:
        is_kept = _padding.kept_rows(results[0], count, batch_dims, batch_dims)
        results = [_refill(each, is_kept, fills) for each in results]
    return [pfor_result(each, True) for each in (*results, count)]


@RegisterPFor("TfWhere>BooleanMask")
def _batch_mask(call: Any) -> list[Any]:
    size = _size(call, 2)
    call.stack_inputs([0])
    is_stacked, batch_dims = _stack_mask(call, [1])
    tensor, axis = call.stacked_input(0), _shifted(call.get_attr("axis"))
    fill, fills = _split_fill(call.inputs[3])
    pick = _backend.forms(tensor.dtype, is_hlo=False).boolean_mask
    values, count = pick(tensor, call.inputs[1].t, size, fill, axis, batch_dims)
    if fills is not None:
        is_kept = _padding.kept_rows(values, count, _padding.resolve(axis, tensor), batch_dims)
        values = _refill(values, is_kept, fills)
    return [pfor_result(values, True), pfor_result(count, is_stacked)]


@RegisterPFor("TfWhere>BooleanUnmask")
def _batch_unmask(call: Any) -> Any:
    is_padded = call.get_attr("padded")
    call.stack_inputs([0])
    _, batch_dims = _stack_mask(call, [1, 2] if is_padded else [1])
    values, mask, count = (each.t for each in call.inputs[:3])
    count, axis = count if is_padded else None, _shifted(call.get_attr("axis"))
    fill, fills = _split_fill(call.inputs[3])
    unmask = _backend.forms(values.dtype, is_hlo=False).boolean_unmask
    result = unmask(values, mask, count, fill, axis, batch_dims)
    if fills is not None:
        first = _padding.resolve(axis, result)
        result = _refill(
            result, _padding.placed_rows(values, mask, count, first, batch_dims), fills
        )
    return pfor_result(result, True)


@RegisterPFor("TfWhere>UniqueRows")
def _batch_unique(call: Any) -> list[Any]:
    size, rows = _size(call, 1), call.stacked_input(0)
    find = _backend.forms(rows.dtype, is_hlo=False, has_gpu_kernel=False).unique_rows
    results = find(rows, size, call.get_attr("sorted"), call.get_attr("equal_nan"))
    return [pfor_result(each, True) for each in results]


@RegisterPFor("TfWhere>TopologicalSort")
def _batch_graphs(call: Any) -> list[Any]:
    sort = _backend.forms(tf.bool, is_hlo=False, has_gpu_kernel=False).topological_sort
    return [pfor_result(each, True) for each in sort(call.stacked_input(0))]


# The stock truth test reads bits, and TensorFlow has no rule for that.
if not _tf_private.has_pfor_rule("Bitcast"):

    @RegisterPFor("Bitcast")
    def _batch_bitcast(call: Any) -> Any:
        return pfor_result(tf.bitcast(call.stacked_input(0), call.get_attr("type")), True)
