"""Select on the native ops, with their gradients and batching rules.

Each gradient is made of the other op, so any order works.
"""

import functools

import tensorflow as tf

from tf_where._core import _dtypes, _shapes, _tf_private
from tf_where._core._backend import OnGpu, twin_of
from tf_where._core._library import on_host, ops
from tf_where._core._tf_private import Batched, BatchedCall
from tf_where._core._types import Gradients, Rank, Shape
from tf_where._select import stock


@twin_of(stock.select, OnGpu.ALWAYS)
def select(
    condition: tf.Tensor, x: tf.Tensor, y: tf.Tensor, leading: bool, name: str | None = None
) -> tf.Tensor:
    """`batch_select` if `leading`, else `where_v2`."""
    op = ops.tf_where_batch_select if leading else ops.tf_where_select_v2
    return op(condition, x, y, name=name)


@twin_of(stock.select_grad, OnGpu.ALWAYS)
def select_grad(
    condition: tf.Tensor, grad: tf.Tensor, shapes: list[Shape], needed: list[bool], leading: bool
) -> list[tf.Tensor | None]:
    """The gradients for an x and a y of the given `shapes`; None for one that is not `needed`."""
    op = ops.tf_where_batch_select_grad if leading else ops.tf_where_select_v2_grad
    results = op(condition, grad, *map(on_host, shapes), need_dx=needed[0], need_dy=needed[1])
    return [result if need else None for result, need in zip(results, needed, strict=True)]


@twin_of(stock.select_first, OnGpu.NEVER, _dtypes.NUMBER)
def select_first(
    conditions: list[tf.Tensor],
    choices: list[tf.Tensor],
    default: tf.Tensor,
    name: str | None = None,
) -> tf.Tensor:
    """The choice of the first condition that holds."""
    return ops.tf_where_select_first(conditions, choices, default, name=name)


def _select_gradient(op: tf.Operation, grad: tf.Tensor, *, leading: bool) -> Gradients:
    condition, *values = op.inputs
    grad = tf.convert_to_tensor(grad)  # It may be IndexedSlices.
    shapes = [_shapes.shape_of(each) for each in values]
    needed = [_tf_private.needs_gradient(op, index) for index in (1, 2)]
    results = select_grad.on(grad.dtype)(condition, grad, shapes, needed, leading)
    pairs = zip(results, values, strict=True)
    return [
        None,
        *(None if result is None else _shapes.like(result, value) for result, value in pairs),
    ]


def _select_grad_gradient(op: tf.Operation, *grads: tf.Tensor | None, leading: bool) -> Gradients:
    condition, grad, *shapes = op.inputs
    x, y = (
        tf.convert_to_tensor(each)
        if each is not None and op.get_attr(attr)
        else tf.zeros(_shapes.as_sizes(shape), grad.dtype)
        for each, attr, shape in zip(grads, ("need_dx", "need_dy"), shapes, strict=True)
    )
    return [None, select.on(grad.dtype)(condition, x, y, leading), None, None]


for _op, _leading in (("TfWhere>SelectV2", False), ("TfWhere>BatchSelect", True)):
    tf.RegisterGradient(_op)(functools.partial(_select_gradient, leading=_leading))
    tf.RegisterGradient(f"{_op}Grad")(functools.partial(_select_grad_gradient, leading=_leading))


@tf.RegisterGradient("TfWhere>SelectFirst")
def _select_first_gradient(op: tf.Operation, grad: tf.Tensor) -> Gradients:
    """Each case takes its share of what the earlier ones left."""
    count = len(op.inputs) // 2
    conditions, values = op.inputs[:count], op.inputs[count:]
    needed = [_tf_private.needs_gradient(op, count + index) for index in range(count + 1)]
    rest = tf.convert_to_tensor(grad)
    split, whole = select_grad.on(rest.dtype), _shapes.shape_of(rest)
    shares: list[tf.Tensor | None] = []
    # The default is a last case, whose condition always holds.
    for index, condition in enumerate([*conditions, tf.constant(True)]):
        share, wanted = None, [needed[index], any(needed[index + 1 :])]
        if any(wanted):
            shapes = [_shapes.shape_of(values[index]), whole]
            share, rest = split(condition, rest, shapes, wanted, False)
        shares.append(share)
    pairs = zip(shares, values, strict=True)
    return [
        *[None] * count,
        *(None if share is None else _shapes.like(share, value) for share, value in pairs),
    ]


def _rank(operand: Batched) -> Rank:
    """The rank of an input within one iteration."""
    return _shapes.rank_of(operand.t) - int(operand.is_stacked)


def _aligned(operand: Batched, rank: Rank, leading: bool = False) -> tf.Tensor:
    """The input, ready to broadcast against a stacked tensor of `rank` dimensions an iteration."""
    if leading:
        return _shapes.align_leading(operand.t, rank + int(operand.is_stacked))
    if operand.is_stacked:
        return _shapes.insert_ones(operand.t, 1, rank - _rank(operand))
    return operand.t


@_tf_private.batching_rule("TfWhere>SelectV2", "TfWhere>BatchSelect")
def _batch_select(call: BatchedCall) -> list[Batched]:
    condition, x, y = call.inputs
    leading = call.op.type == "TfWhere>BatchSelect"
    rank = _shapes.max_rank(*map(_rank, (x, y) if leading else call.inputs))
    operands = _aligned(condition, rank, leading), _aligned(x, rank), _aligned(y, rank)
    return [Batched(select.on(x.t.dtype)(*operands, False))]


@_tf_private.batching_rule("TfWhere>SelectFirst")
def _batch_select_first(call: BatchedCall) -> list[Batched]:
    rank = _shapes.max_rank(*map(_rank, call.inputs))
    *others, default = (_aligned(each, rank) for each in call.inputs)
    count = len(others) // 2
    return [Batched(select_first.on(default.dtype)(others[:count], others[count:], default))]


@_tf_private.batching_rule("TfWhere>SelectV2Grad", "TfWhere>BatchSelectGrad")
def _batch_select_grad(call: BatchedCall) -> list[Batched]:
    call.stacked(1)
    condition, grad, *shape_inputs = call.inputs
    rank = _rank(grad)
    batch = call.iterations
    # A shape is stacked when it comes out of a loop, but is the same in each iteration.
    shapes = [tf.reduce_max(s.t, axis=0) if s.is_stacked else s.t for s in shape_inputs]
    padded = [
        tf.concat([batch, tf.ones([rank - _shapes.length_of(shape)], tf.int64), shape], 0)
        for shape in shapes
    ]
    results = select_grad.on(grad.t.dtype)(
        _aligned(condition, rank, call.op.type == "TfWhere>BatchSelectGrad"),
        grad.t,
        padded,
        [call.op.get_attr("need_dx"), call.op.get_attr("need_dy")],
        False,
    )
    return [
        Batched(tf.zeros([0], grad.t.dtype), False)
        if result is None
        else Batched(_shapes.reshape(result, tf.concat([batch, shape], 0)))
        for result, shape in zip(results, shapes, strict=True)
    ]
