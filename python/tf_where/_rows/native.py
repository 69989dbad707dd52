"""The layers on their native ops, with their gradients and batching rule."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tf_where._core import _dtypes, _shapes, _tf_private
from tf_where._core._backend import OnGpu, twin_of
from tf_where._core._library import ops
from tf_where._core._tf_private import Batched, BatchedCall
from tf_where._core._types import Gradients
from tf_where._rows import stock


class _Layer(NamedTuple):
    """What an op and the op of its gradient have in common."""

    weights: tuple[str, ...]
    attrs: tuple[str, ...]
    on_stock_ops: Callable[..., tf.Tensor]


_LAYERS = {
    "TfWhere>Dense": _Layer(("kernel", "bias"), ("activation", "transpose_kernel"), stock.dense),
    "TfWhere>Norm": _Layer(("scale", "offset"), ("centers", "epsilon"), stock.norm),
    "TfWhere>Dropout": _Layer(("seed",), ("rate",), stock.dropout),
}
_DENSE, _NORM, _DROPOUT = _LAYERS
_DENSE_GRAD, _NORM_GRAD = "TfWhere>DenseGrad", "TfWhere>NormGrad"
# The inputs that are lists of one tensor or none, and the attr that says which.
_COUNTS = {
    "where": "num_masks",
    "bias": "num_biases",
    "slopes": "num_slopes",
    "scale": "num_scales",
    "offset": "num_offsets",
}


def _listed(tensor: tf.Tensor | None) -> list[tf.Tensor]:
    return [] if tensor is None else [tensor]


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
    # A plain graph skips an output that nothing reads, but XLA would compute it.
    keeps_slopes = bool(activation) and (
        _tf_private.is_recording_gradients()
        or not (tf.executing_eagerly() or _tf_private.is_tracing_for_xla())
    )
    attrs = int(keeps_slopes), activation, transpose_kernel
    return ops.tf_where_dense(inputs, _listed(where), kernel, _listed(bias), *attrs, name=name)[0]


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
    return ops.tf_where_norm(inputs, *map(_listed, (where, scale, offset)), centers, epsilon)


@twin_of(stock.dropout, OnGpu.NEVER, _dtypes.REAL)
def dropout(
    inputs: tf.Tensor, seed: tf.Tensor, *, where: tf.Tensor | None = None, rate: float
) -> tf.Tensor:
    """Dropout with a seed of two int64."""
    return ops.tf_where_dropout(inputs, _listed(where), seed, rate)


class _Call:
    """An op of this family, with its inputs and attrs by name."""

    def __init__(self, op: tf.Operation) -> None:
        self.op, self.layer = op, _LAYERS[op.type.removesuffix("Grad")]
        more = {_DENSE_GRAD: ("grad", "slopes"), _NORM_GRAD: ("grad",)}.get(op.type, ())
        self._all = "inputs", "where", *self.layer.weights, *more
        self.names = [n for n in self._all if n not in _COUNTS or op.get_attr(_COUNTS[n])]
        self.attrs = {name: op.get_attr(name) for name in self.layer.attrs}
        if "activation" in self.attrs:
            self.attrs["activation"] = tf.compat.as_str(self.attrs["activation"])

    def named(self, tensors: Sequence[tf.Tensor]) -> dict[str, tf.Tensor]:
        """Tensors that stand for the op's inputs."""
        return dict(zip(self.names, tensors, strict=True))

    def arguments(self, tensors: Sequence[tf.Tensor]) -> dict[str, Any]:
        """Those and the attrs, as the op's Python function takes them."""
        given = self.named(tensors)
        lists = {name: _listed(given.get(name)) for name in self._all if name in _COUNTS}
        return given | lists | self.attrs

    def differentiated(self) -> list[str]:
        """For the op of a gradient: the input that each of its outputs is for."""
        counts = {"inputs": "num_dinputs", "kernel": "num_dkernels"}
        return [
            name
            for name in ("inputs", *self.layer.weights)
            if name in self.names
            and (
                self.op.type != _DENSE_GRAD or name not in counts or self.op.get_attr(counts[name])
            )
        ]

    def on_stock_ops(self, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """All of the op's outputs."""
        # A tape would add up the gradients of inputs that are one tensor.
        given = self.named([tf.identity(each) for each in tensors])
        grad, _ = given.pop("grad", None), given.pop("slopes", None)
        if grad is not None:
            sources = [given[name] for name in self.differentiated()]
            return _pulled_back(
                lambda: self.layer.on_stock_ops(**given, **self.attrs), sources, grad
            )
        results = [self.layer.on_stock_ops(**given, **self.attrs)]
        if len(self.op.outputs) > 1:
            before = self.layer.on_stock_ops(**given, **self.attrs | {"activation": ""})
            activate = stock.ACTIVATIONS.get(self.attrs["activation"], tf.identity)
            results += _pulled_back(lambda: activate(before), [before], None)
        return results


def _pulled_back(fn: Callable[[], Any], sources: list[tf.Tensor], grad: Any) -> list[tf.Tensor]:
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(sources)
        result = fn()
    return list(tape.gradient(result, sources, grad, tf.UnconnectedGradients.ZERO))


def _dense_if_given(grad: tf.Tensor | None, output: tf.Tensor) -> tf.Tensor:
    return tf.zeros_like(output) if grad is None else tf.convert_to_tensor(grad)


@tf.RegisterGradient(_DENSE)
def _dense_gradient(op: tf.Operation, grad: tf.Tensor | None, *_: tf.Tensor | None) -> Gradients:
    call = _Call(op)
    arguments, slopes = call.arguments(op.inputs), list(op.outputs[1:])
    if call.attrs["activation"] and not slopes:
        slopes = ops.tf_where_dense(**arguments, num_slopes=1)[1]
    wants = call.named([_tf_private.needs_gradient(op, i) for i in range(len(op.inputs))])
    results = ops.tf_where_dense_grad(
        **arguments,
        grad=_dense_if_given(grad, op.outputs[0]),
        slopes=slopes,
        num_dinputs=int(wants["inputs"]),
        num_dkernels=int(wants["kernel"]),
    )
    found = dict(zip(("inputs", "kernel", "bias"), results, strict=True))
    return [found[name][0] if found.get(name) else None for name in call.names]


@tf.RegisterGradient(_NORM)
def _norm_gradient(op: tf.Operation, grad: tf.Tensor) -> Gradients:
    call = _Call(op)
    results = ops.tf_where_norm_grad(**call.arguments(op.inputs), grad=tf.convert_to_tensor(grad))
    found = dict(zip(call.differentiated(), tf.nest.flatten(results), strict=True))
    return [found.get(name) for name in call.names]


@tf.RegisterGradient(_DROPOUT)
def _dropout_gradient(op: tf.Operation, grad: tf.Tensor) -> Gradients:
    _, *others = op.inputs
    arguments = _Call(op).arguments([tf.convert_to_tensor(grad), *others])
    return [ops.tf_where_dropout(**arguments), *(None for _ in others)]


def _second_gradient(op: tf.Operation, *outer: tf.Tensor | None) -> Gradients:
    """Higher derivatives, and so forward mode, come from the stock form."""
    call = _Call(op)
    given = call.named([tf.identity(each) for each in op.inputs])
    names = [name for name in call.names if name not in ("where", "slopes")]
    results = _pulled_back(
        lambda: call.on_stock_ops(list(given.values())),
        [given[name] for name in names],
        list(map(_dense_if_given, outer, op.outputs)),
    )
    found = dict(zip(names, results, strict=True))
    return [found.get(name) for name in call.names]


tf.RegisterGradient(_DENSE_GRAD)(_second_gradient)
tf.RegisterGradient(_NORM_GRAD)(_second_gradient)


def _joined(call: _Call, batched: BatchedCall) -> list[tf.Tensor]:
    """Iterations that share their weights are more rows."""
    tensors = [batched.stacked(0), *(each.t for each in batched.inputs[1:])]
    if "where" in call.names:
        where = tensors[1] if batched.inputs[1].is_stacked else tf.expand_dims(tensors[1], 0)
        tensors[1] = _shapes.align_leading(where, tensors[0].shape.rank)
    arguments = call.arguments(tensors)
    if call.op.type == _NORM:
        return [ops.tf_where_norm(**arguments)]
    result, slopes = ops.tf_where_dense(**arguments, num_slopes=len(call.op.outputs) - 1)
    return [result, *slopes]


@_tf_private.batching_rule(*_LAYERS, _DENSE_GRAD, _NORM_GRAD)
def _batch(batched: BatchedCall) -> list[Batched]:
    """Where each iteration has weights, or their gradients, of its own, stock ops are batched."""
    call = _Call(batched.op)
    stacked = {name: t for name, (t, own) in call.named(batched.inputs).items() if own}
    has_ranks = all(each.shape.rank is not None for each in call.op.inputs)
    if call.op.type in (_DENSE, _NORM) and has_ranks and stacked.keys() <= {"inputs", "where"}:
        return list(map(Batched, _joined(call, batched)))

    def one(own: dict[str, tf.Tensor]) -> list[tf.Tensor]:
        shared = call.named([each.t for each in batched.inputs])
        return call.on_stock_ops(list((shared | own).values()))

    return list(map(Batched, tf.vectorized_map(one, stacked)))
