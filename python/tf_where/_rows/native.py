"""The layers and the loss on their native ops, with their gradients and batching rule."""

from typing import Any

import tensorflow as tf

from tf_where._core import _dtypes, _shapes, _tf_private
from tf_where._core._backend import OnGpu, twin_of
from tf_where._core._library import ops
from tf_where._core._pullback import pulled_back
from tf_where._core._tf_private import Batched, BatchedCall
from tf_where._core._types import Gradients
from tf_where._reductions.matmul import wide_dtype
from tf_where._rows import calls, late_results, routed_stock, stock
from tf_where._rows.calls import DENSE, DROPOUT, LOSS, NORM, ROUTED, NamedOp, listed


def _num_slopes(activation: str) -> int:
    """1 if a gradient may want the slopes of the activation."""
    # A plain graph skips an output that nothing reads, but XLA would compute it.
    keeps_slopes = bool(activation) and (
        _tf_private.is_recording_gradients()
        or not (tf.executing_eagerly() or _tf_private.is_tracing_for_xla())
    )
    return int(keeps_slopes)


@twin_of(stock.dense, OnGpu.NEVER, _dtypes.REAL)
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
    """Keeps the slopes of the activation if a gradient may want them."""
    attrs = _num_slopes(activation), activation, transpose_kernel
    return ops.tf_where_dense(inputs, listed(where), kernel, listed(bias), *attrs, name=name)[0]


@twin_of(routed_stock.routed_dense, OnGpu.NEVER, _dtypes.REAL)
def routed_dense(
    inputs: tf.Tensor,
    kernels: tf.Tensor,
    biases: tf.Tensor | None = None,
    *,
    routes: tf.Tensor,
    where: tf.Tensor | None = None,
    activation: str,
    transpose_kernel: bool,
    name: str | None = None,
) -> tf.Tensor:
    """`routes` is int64, with the very shape of the rows."""
    tensors = inputs, listed(where), kernels, listed(biases), routes
    attrs = _num_slopes(activation), activation, transpose_kernel
    return ops.tf_where_routed_dense(*tensors, *attrs, name=name)[0]


@twin_of(stock.norm, OnGpu.NEVER, _dtypes.REAL)
def norm(
    inputs: tf.Tensor,
    scale: tf.Tensor | None = None,
    offset: tf.Tensor | None = None,
    *,
    where: tf.Tensor | None = None,
    centers: bool,
    epsilon: float,
) -> tf.Tensor:
    """A layer norm if it `centers`, and otherwise an RMS norm."""
    return ops.tf_where_norm(inputs, *map(listed, (where, scale, offset)), centers, epsilon)


@twin_of(stock.dropout, OnGpu.NEVER, _dtypes.REAL)
def dropout(
    inputs: tf.Tensor, seed: tf.Tensor, *, where: tf.Tensor | None = None, rate: float
) -> tf.Tensor:
    """Dropout with a seed of two int64."""
    return ops.tf_where_dropout(inputs, listed(where), seed, rate)


@twin_of(stock.linear_cross_entropy, OnGpu.NEVER, _dtypes.REAL)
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
) -> stock.Scores:
    """In a graph, the op of the gradient may later take the place of this one."""
    attrs = wide_dtype(inputs.dtype), transpose_kernel, label_smoothing, soft_cap
    losses, predictions, statistics = ops.tf_where_linear_cross_entropy(
        inputs, listed(where), kernel, listed(bias), labels, *attrs, name=name
    )
    if not tf.executing_eagerly():  # Readers that come after the gradient go through these too.
        losses, predictions = tf.identity(losses), tf.identity(predictions)
    return stock.Scores(losses, predictions, statistics)


def _dense_if_given(grad: tf.Tensor | None, output: tf.Tensor) -> tf.Tensor:
    return tf.zeros_like(output) if grad is None else tf.convert_to_tensor(grad)


def _wanted(call: NamedOp) -> dict[str, int]:
    """The attrs by which the gradient of a product leaves out what nothing asks for."""
    wants = call.named([_tf_private.needs_gradient(call.op, i) for i in range(len(call.names))])
    kernel = call.layer.weights[0]
    return {"num_dinputs": int(wants["inputs"]), "num_dkernels": int(wants[kernel])}


def _of_product(call: NamedOp, results: Any) -> Gradients:
    found = dict(zip(("inputs", *call.layer.weights[:2]), results, strict=True))
    return [found[name][0] if found.get(name) else None for name in call.names]


def _dense_ops(call: NamedOp) -> tuple[Any, Any]:
    """The op of a dense layer, be it routed or not, and that of its gradient."""
    if call.op.type == ROUTED:
        return ops.tf_where_routed_dense, ops.tf_where_routed_dense_grad
    return ops.tf_where_dense, ops.tf_where_dense_grad


@tf.RegisterGradient(DENSE)
@tf.RegisterGradient(ROUTED)
def _dense_gradient(op: tf.Operation, grad: tf.Tensor | None, *_: tf.Tensor | None) -> Gradients:
    call = NamedOp(op)
    arguments, slopes = call.arguments(op.inputs), list(op.outputs[1:])
    forward, backward = _dense_ops(call)
    if call.attrs["activation"] and not slopes:
        slopes = forward(**arguments, num_slopes=1)[1]
    results = backward(
        **arguments, grad=_dense_if_given(grad, op.outputs[0]), slopes=slopes, **_wanted(call)
    )
    return _of_product(call, results)


@tf.RegisterGradient(LOSS)
def _loss_gradient(op: tf.Operation, grad: tf.Tensor | None, *_: tf.Tensor | None) -> Gradients:
    call, (losses, predictions, statistics) = NamedOp(op), op.outputs
    grad = _dense_if_given(grad, losses)
    is_late = tf.is_symbolic_tensor(losses) and losses.op.type == LOSS
    is_late = is_late and late_results.free_from(losses.op, grad, losses.op.inputs[-1])
    results = ops.tf_where_linear_cross_entropy_grad(
        **call.arguments(op.inputs),
        grad=grad,
        statistics=[] if is_late else [statistics],
        num_results=int(is_late),
        **_wanted(call),
    )
    for old, new in zip((losses, predictions), results[3:], strict=True) if is_late else ():
        _tf_private.reroute(old.consumers(), old, *new)
    return _of_product(call, results[:3])


@tf.RegisterGradient(NORM)
def _norm_gradient(op: tf.Operation, grad: tf.Tensor) -> Gradients:
    call = NamedOp(op)
    results = ops.tf_where_norm_grad(**call.arguments(op.inputs), grad=tf.convert_to_tensor(grad))
    found = dict(zip(call.differentiated(), tf.nest.flatten(results), strict=True))
    return [found.get(name) for name in call.names]


@tf.RegisterGradient(DROPOUT)
def _dropout_gradient(op: tf.Operation, grad: tf.Tensor) -> Gradients:
    _, *others = op.inputs
    arguments = NamedOp(op).arguments([tf.convert_to_tensor(grad), *others])
    return [ops.tf_where_dropout(**arguments), *(None for _ in others)]


def _second_gradient(op: tf.Operation, *outer: tf.Tensor | None) -> Gradients:
    """Higher derivatives, and so forward mode, come from the stock form."""
    call = NamedOp(op)
    given = call.named([tf.identity(each) for each in op.inputs])
    names = [name for name in call.names if name not in calls.CONSTANTS]
    count = sum(each.dtype.is_floating for each in op.outputs)  # Any predictions come last.
    results = pulled_back(
        lambda: call.on_stock_ops(list(given.values()))[:count],
        [given[name] for name in names],
        list(map(_dense_if_given, outer, op.outputs[:count])),
    )
    found = dict(zip(names, results, strict=True))
    return [found.get(name) for name in call.names]


for _op_type in calls.GRADIENTS:
    tf.RegisterGradient(_op_type)(_second_gradient)


def _joined(call: NamedOp, batched: BatchedCall) -> list[tf.Tensor]:
    """Iterations that share their weights are more rows."""
    tensors = [batched.stacked(0), *(each.t for each in batched.inputs[1:])]
    if "where" in call.names:
        where = tensors[1] if batched.inputs[1].is_stacked else tf.expand_dims(tensors[1], 0)
        tensors[1] = _shapes.align_leading(where, tensors[0].shape.rank)
    if call.op.type in (LOSS, ROUTED):
        tensors[-1] = batched.stacked(len(tensors) - 1)
    arguments = call.arguments(tensors)
    if call.op.type == LOSS:
        return list(ops.tf_where_linear_cross_entropy(**arguments, W=call.op.get_attr("W")))
    if call.op.type == NORM:
        return [ops.tf_where_norm(**arguments)]
    result, slopes = _dense_ops(call)[0](**arguments, num_slopes=len(call.op.outputs) - 1)
    return [result, *slopes]


@_tf_private.batching_rule(*calls.LAYERS, *calls.GRADIENTS)
def _batch(batched: BatchedCall) -> list[Batched]:
    """Where each iteration has weights, or their gradients, of its own, stock ops are batched."""
    call = NamedOp(batched.op)
    stacked = {name: t for name, (t, own) in call.named(batched.inputs).items() if own}
    has_ranks = all(each.shape.rank is not None for each in call.op.inputs)
    shares_weights = stacked.keys() <= {"inputs", "where", "labels", "routes"}
    if call.op.type in (DENSE, NORM, LOSS, ROUTED) and has_ranks and shares_weights:
        return list(map(Batched, _joined(call, batched)))

    def one(own: dict[str, tf.Tensor]) -> list[tf.Tensor]:
        shared = call.named([each.t for each in batched.inputs])
        return call.on_stock_ops(list((shared | own).values()))

    return list(map(Batched, tf.vectorized_map(one, stacked)))
