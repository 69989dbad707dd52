"""Attention on its native ops, with their gradients and batching rule."""

import itertools
from collections.abc import Sequence

import tensorflow as tf

from tf_where._attention import stock
from tf_where._attention.problem import Problem
from tf_where._core import _dtypes, _shapes, _tf_private
from tf_where._core._backend import OnGpu, twin_of
from tf_where._core._library import ops
from tf_where._core._pullback import pulled_back
from tf_where._core._tf_private import Batched, BatchedCall, CannotBatchError
from tf_where._core._types import Gradients

FORWARD = "TfWhere>MaskedAttention"
_GRADIENT = "TfWhere>MaskedAttentionGrad"
_BIAS_GRADIENT = "TfWhere>MaskedAttentionBiasGrad"
# Inputs of each op.
_SCALE, _SEEDS, _BIAS = 3, 4, 5


@twin_of(stock.attend, OnGpu.NEVER, _dtypes.REAL)
def attend(p: Problem, name: str | None = None) -> tuple[tf.Tensor, tf.Tensor]:
    """The result, and numbers whose last for each query is 0 if that sees nothing."""
    if p.scale.dtype != tf.float64:
        p = p._replace(scale=tf.cast(p.scale, tf.float64))
    result, statistics = ops.tf_where_masked_attention(*p.inputs, *p.attrs, name=name)
    return result, statistics


def _unpack(op: tf.Operation, inputs: Sequence[tf.Tensor]) -> tuple[Problem, list[tf.Tensor]]:
    """The problem of an op with these inputs, and the inputs that are left."""
    rest = iter(inputs)
    first = list(itertools.islice(rest, _BIAS))
    counts = map(op.get_attr, ("num_biases", "num_masks", "num_segment_ids"))
    *lists, last = (list(itertools.islice(rest, count)) for count in counts)
    ids = len(last) // 2 * 2
    lists += [last[:ids], last[ids:]]
    attrs = map(op.get_attr, ("left", "right", "dropout_rate", "soft_cap", "ragged"))
    return Problem._make([*first, *lists, *attrs]), list(rest)


def problem_of(op: tf.Operation) -> Problem:
    """The arguments of an op."""
    return _unpack(op, op.inputs)[0]


def _padded(op: tf.Operation, results: Gradients) -> Gradients:
    """The gradients of query, key, value and perhaps the bias, in the places of those inputs."""
    known = [*results[:3], None, None, *results[3:]]
    return known + [None] * (len(op.inputs) - len(known))


@tf.RegisterGradient(FORWARD)
def _gradient(op: tf.Operation, grad: tf.Tensor, _: tf.Tensor | None) -> Gradients:
    """Always native, since it starts from the kernel's statistics."""
    p = problem_of(op)
    grad = tf.zeros_like(op.outputs[0]) if grad is None else tf.convert_to_tensor(grad)
    arguments = *p.inputs, *op.outputs, grad, *p.attrs
    results: Gradients = [None] * 3
    if any(_tf_private.needs_gradient(op, index) for index in range(3)):
        results = list(ops.tf_where_masked_attention_grad(*arguments))
    if p.bias and _tf_private.needs_gradient(op, _BIAS):
        results.append(ops.tf_where_masked_attention_bias_grad(*arguments))
    return _padded(op, results)


def _second_gradient(op: tf.Operation, *outer: tf.Tensor | None) -> Gradients:
    """Higher derivatives, and so forward mode, come from the stock form."""
    p, (*_, grad) = _unpack(op, [tf.identity(each) for each in op.inputs])
    sources = [p.query, p.key, p.value, *p.bias]
    # Only the bias's own op has one output.
    inner = p.bias if len(outer) == 1 else sources[:3]
    pairs = zip(inner, outer, strict=True)
    weights = [tf.zeros_like(a) if b is None else tf.convert_to_tensor(b) for a, b in pairs]
    *for_sources, for_grad = pulled_back(
        lambda: pulled_back(lambda: stock.attend(p)[0], inner, grad), [*sources, grad], weights
    )
    return [*_padded(op, for_sources)[:-1], for_grad]


tf.RegisterGradient(_GRADIENT)(_second_gradient)
tf.RegisterGradient(_BIAS_GRADIENT)(_second_gradient)


@_tf_private.batching_rule(FORWARD, _GRADIENT, _BIAS_GRADIENT)
def _batch(call: BatchedCall) -> list[Batched]:
    """The iterations join the batch. Each keeps its own seeds, and so its own dropout."""
    if call.inputs[_SCALE].is_stacked:
        raise CannotBatchError("tf_where: the op's scale must be the same in each iteration.")
    op, count = call.op, call.iterations[0]
    batch = _shapes.dim(call.stacked(0), 1)
    broadcasts = range(_BIAS, _BIAS + op.get_attr("num_biases") + op.get_attr("num_masks"))

    def joined(index: int) -> tf.Tensor:
        tensor, is_stacked = call.inputs[index]
        is_shared = index in broadcasts and not is_stacked and tensor.shape[0] == 1
        if index == _SCALE or (is_shared and (op.type, index) != (_BIAS_GRADIENT, _BIAS)):
            return tensor
        tensor = call.stacked(index)
        if index in broadcasts:
            repeats = (
                batch
                if tensor.shape[1] == 1
                else tf.where(tf.equal(_shapes.dim(tensor, 1), 1), tf.cast(batch, tf.int64), 1)
            )
            tensor = tf.tile(tensor, _shapes.as_sizes([1, repeats, 1, 1, 1]))
        return _shapes.merge_leading(tensor, 2)

    def parted(tensor: tf.Tensor, *leading: int | tf.Tensor) -> tf.Tensor:
        return _shapes.reshape(
            tensor, [count, *leading, *(_shapes.dim(tensor, d) for d in (1, 2, 3))]
        )

    p, rest = _unpack(op, [joined(index) for index in range(len(call.inputs))])
    arguments = *p.inputs, *rest, *p.attrs
    if op.type == _BIAS_GRADIENT:
        own = _shapes.dim(call.inputs[_BIAS].t, 1)
        shares = parted(
            ops.tf_where_masked_attention_bias_grad(*arguments),
            own,
            batch // _shapes.at_least_one(own),
        )
        return [Batched(tf.reduce_sum(shares, 2))]
    run = (
        ops.tf_where_masked_attention if op.type == FORWARD else ops.tf_where_masked_attention_grad
    )
    return [Batched(parted(each, batch)) for each in run(*arguments)]
