"""A dense layer with a quantized kernel on its native op, with its gradient and batching rule."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tf_where._core import _shapes, _tf_private
from tf_where._core._backend import OnGpu, twin_of
from tf_where._core._library import ops
from tf_where._core._pullback import pulled_back
from tf_where._core._tf_private import Batched, BatchedCall
from tf_where._core._types import Gradients
from tf_where._reductions.matmul import widened
from tf_where._rows import quantized_stock, slopes
from tf_where._rows.calls import listed
from tf_where._rows.quantized_stock import Kernel, Layout

OP = "TfWhere>QuantizedDense"
# The op's inputs in order. For a list of one tensor or none, the attr that says which.
_INPUTS = {
    "inputs": None,
    "where": "num_masks",
    "codes": None,
    "bias": "num_biases",
    "scales": None,
    "zeros": "num_groupings",
    "groups": "num_groupings",
}


@twin_of(quantized_stock.dense, OnGpu.NEVER, frozenset([tf.float16, tf.bfloat16, tf.float32]))
def dense(
    inputs: tf.Tensor,
    kernel: Kernel,
    layout: Layout,
    bias: tf.Tensor | None = None,
    *,
    where: tf.Tensor | None = None,
    activation: str = "",
) -> tf.Tensor:
    """`activation(inputs @ kernel + bias)` for the selected rows."""
    tensors = inputs, listed(where), kernel.codes, listed(bias), kernel.scales
    return ops.tf_where_quantized_dense(
        *tensors,
        listed(kernel.zeros),
        listed(kernel.groups),
        activation=activation,
        **layout._asdict(),
    )


class _Call(NamedTuple):
    """The arguments of `dense`."""

    inputs: tf.Tensor
    kernel: Kernel
    layout: Layout
    bias: tf.Tensor | None
    where: tf.Tensor | None
    activation: str

    def run(self, **changes: Any) -> tf.Tensor:
        return dense.on(self.inputs.dtype)(**self._asdict() | changes)

    def selected(self, rows: tf.Tensor) -> tf.Tensor:
        """A tensor that has the rows of the inputs, with zeros in the others."""
        if self.where is None:
            return rows
        where = _shapes.align_leading(self.where, _shapes.rank_of(rows))
        return tf.where(where, rows, tf.zeros([], rows.dtype))


def _names(op: tf.Operation) -> list[str]:
    return [name for name, count in _INPUTS.items() if count is None or op.get_attr(count)]


def _call(op: tf.Operation, tensors: Sequence[tf.Tensor]) -> _Call:
    """With these tensors in the place of the op's inputs."""
    given: Any = dict(zip(_names(op), tensors, strict=True)).get
    return _Call(
        given("inputs"),
        Kernel(*map(given, Kernel._fields)),
        Layout(*map(op.get_attr, Layout._fields)),
        given("bias"),
        given("where"),
        tf.compat.as_str(op.get_attr("activation")),
    )


def _on_stock_ops(call: _Call, name: str, grad: tf.Tensor) -> tf.Tensor:
    """The bare product's gradient for "inputs" or "scales"."""
    given = {"inputs": tf.identity(call.inputs), "scales": tf.identity(call.kernel.scales)}
    kernel = call.kernel._replace(scales=given["scales"])

    def product() -> tf.Tensor:
        return quantized_stock.dense(call.selected(given["inputs"]), kernel, call.layout)

    return pulled_back(product, [given[name]], call.selected(grad))[0]


def _for_inputs(call: _Call, result: tf.Tensor, grad: tf.Tensor) -> tf.Tensor:
    """`grad` is that of the bare product."""
    layout, depth = call.layout, call.inputs.shape[-1]
    if depth is None:
        return _on_stock_ops(call, "inputs", grad)
    if layout.straight_through or not layout.rounds_inputs:
        flipped = layout._replace(
            units=depth, transpose_kernel=not layout.transpose_kernel, rounds_inputs=False
        )
        return call.run(inputs=grad, layout=flipped, bias=None, activation="")
    # Rounded values are constant, so a row's results move with its greatest magnitude alone.
    is_bare = call.bias is None and not call.activation
    product = result if is_bare else call.run(bias=None, activation="")
    total = tf.reduce_sum(widened(grad) * widened(product), -1, keepdims=True)
    x = call.selected(call.inputs)
    is_greatest = tf.cast(tf.equal(tf.abs(x), tf.reduce_max(tf.abs(x), -1, True)), total.dtype)
    share = (
        total / widened(quantized_stock.greatest(x, layout)) / tf.reduce_sum(is_greatest, -1, True)
    )
    return call.selected(tf.cast(share * is_greatest, x.dtype) * tf.sign(x))


@tf.RegisterGradient(OP)
def _gradient(op: tf.Operation, grad: tf.Tensor) -> Gradients:
    """It is made of ops that have gradients, so there are derivatives of any order.

    After a gradient inside a gradient, a fused model computes its padding. So `pulled_back` serves
    only the scales, and inputs of an unknown depth.
    """
    call, names, grad = _call(op, op.inputs), _names(op), tf.convert_to_tensor(grad)
    if call.activation:  # To keep its slopes would cost each call, and few are differentiated.
        chained = slopes.chained(call.activation, widened(call.run(activation="")), widened(grad))
        grad = tf.cast(chained, grad.dtype)
    wanted = {name for i, name in enumerate(names) if _tf_private.needs_gradient(op, i)}
    found = {}
    if "inputs" in wanted:
        found["inputs"] = _for_inputs(call, op.outputs[0], grad)
    if "bias" in wanted:
        rows = tf.reshape(widened(call.selected(grad)), [-1, call.layout.units])
        found["bias"] = tf.cast(tf.reduce_sum(rows, 0), grad.dtype)
    if "scales" in wanted and not call.layout.straight_through:
        found["scales"] = _on_stock_ops(call, "scales", grad)
    return [found.get(name) for name in names]


@_tf_private.batching_rule(OP)
def _batch(batched: BatchedCall) -> list[Batched]:
    """Iterations that share their weights are more rows. Otherwise stock ops are batched."""
    op, tensors = batched.op, [each.t for each in batched.inputs]
    stacked = {i: each.t for i, each in enumerate(batched.inputs) if each.is_stacked}
    if {_names(op)[i] for i in stacked} <= {"inputs", "where"}:
        call = _call(op, [batched.stacked(0), *tensors[1:]])
        if call.where is None:
            return [Batched(call.run())]
        where = call.where if 1 in stacked else tf.expand_dims(call.where, 0)
        return [Batched(call.run(where=_shapes.align_leading(where, _shapes.rank_of(call.inputs))))]

    def one(own: dict[int, tf.Tensor]) -> tf.Tensor:
        call = _call(op, [own.get(i, each) for i, each in enumerate(tensors)])
        return quantized_stock.dense(**call._asdict())

    return [Batched(tf.vectorized_map(one, stacked))]
