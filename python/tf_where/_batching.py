"""Rules by which `tf.vectorized_map` batches the native ops, with no loop.

A rule gets each input with a flag: whether it is stacked, that is, has the batch dimension.
"""

from typing import Any

import tensorflow as tf

from tf_where import _backend, _shapes, _tf_private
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
        else pfor_result(tf.reshape(result, tf.concat([batch, shape], 0)), True)
        for result, shape in zip(results, shapes, strict=True)
    ]


# The stock truth test reads bits, and TensorFlow has no rule for that.
if not _tf_private.has_pfor_rule("Bitcast"):

    @RegisterPFor("Bitcast")
    def _batch_bitcast(call: Any) -> Any:
        return pfor_result(tf.bitcast(call.stacked_input(0), call.get_attr("type")), True)
