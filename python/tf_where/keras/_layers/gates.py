"""Moves the SiLU of a gated feed-forward block into the product before it."""

import tensorflow as tf

from tf_where._core import _tf_private
from tf_where._padding import steps
from tf_where._rows import calls, quantized


def _before_casts(x: tf.Tensor) -> tf.Tensor:
    while x.op.type == "Cast" and x.op.inputs[0].dtype.is_floating:
        x = x.op.inputs[0]
    return x


def _activated(gate: tf.Tensor) -> tf.Tensor | None:
    silu = _before_casts(gate).op
    step = steps.silu(silu) if silu.type == "IdentityN" else None
    product = _before_casts(step.inputs[0]).op if step else None
    if not product or product.type not in (calls.DENSE, quantized.OP):
        return None
    if product.get_attr("activation") or product.outputs[0].dtype != gate.dtype:
        return None
    return _tf_private.copy_op(product, list(product.inputs), activation="silu")[0]


def with_fewer_ops(x: tf.Tensor) -> tf.Tensor:
    """The same values. If `x` is `up * silu(gate)`, a graph can then drop four ops."""
    if not tf.is_symbolic_tensor(x) or x.op.type != "Mul":
        return x
    for gate, up in x.op.inputs, x.op.inputs[::-1]:
        if (activated := _activated(gate)) is not None:
            return activated * up
    return x
