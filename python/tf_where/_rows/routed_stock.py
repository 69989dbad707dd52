"""`routed_dense` on stock ops. Arguments are named as in the native op."""

import math

import tensorflow as tf

from tf_where._core import _checks, _ragged, _shapes
from tf_where._core._types import Size
from tf_where._reductions.matmul import as_operand, product, wide_dtype, widened
from tf_where._rows.expert_blocks import ExpertBlocks, never_empty
from tf_where._rows.selection import SelectedRows, checked
from tf_where._rows.stock import ACTIVATIONS


def _shaped(tensor: tf.Tensor, *sides: Size | None) -> tf.Tensor:
    """With a static rank, and those of the sizes that are ints."""
    tensor = tf.identity(tensor)
    tensor.set_shape([side if isinstance(side, int) else None for side in sides])
    return tensor


def _by_expert(x: tf.Tensor, kernels: tf.Tensor, routes: tf.Tensor, transposes: bool) -> tf.Tensor:
    """The eager form of `ExpertBlocks.times`: a product for each expert that has rows."""
    count = kernels.shape[0] + 1
    places = tf.dynamic_partition(tf.range(x.shape[0]), routes + 1, count)
    unrouted, *parts = tf.split(_ragged.gather(x, tf.concat(places, 0)), list(map(len, places)))
    results = [tf.zeros([len(unrouted), kernels.shape[2 - transposes]], wide_dtype(x.dtype))]
    # With no rows at all, one empty product keeps the gradients from being None.
    results += [
        product(as_operand(part), as_operand(kernel), transpose_b=transposes, may_round=True)
        for expert, (part, kernel) in enumerate(zip(parts, tf.unstack(kernels), strict=True))
        if len(part) or expert == 0
    ]
    return _ragged.gather(tf.concat(results, 0), tf.argsort(tf.concat(places, 0)))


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
    """`routes` is int64, with the very shape of the rows. `activation` is empty for none."""
    function = "routed_dense"
    rows = SelectedRows(function, inputs, None)
    sides: list[tuple[str, Size | None]] = [("depth", rows.depth), ("units", None)]
    sides = [("experts", None), *sides[:: -1 if transpose_kernel else 1]]
    kernels = _shaped(checked(function, "kernels", kernels, dict(sides)), *dict(sides).values())
    experts, units = _shapes.dim(kernels, 0), _shapes.dim(kernels, 1 if transpose_kernel else 2)
    routes = _shaped(rows.column(function, "routes", routes), rows.count, 1)
    if where is not None:
        routes = tf.where(SelectedRows(function, inputs, where).mask, routes, -1)
    exists = routes < experts
    message = (
        f"{function}: routes holds a number beyond the experts of kernels. A negative route "
        "leaves its row out."
    )
    routes = _checks.ensure(tf.reduce_all(exists), message, routes, spoils=False)
    is_routed = (routes >= 0) & exists
    routes = tf.cast(tf.where(is_routed, routes, -1), tf.int32)[:, 0]

    x = _shaped(rows.all(), rows.count, rows.depth)
    if tf.executing_eagerly():
        result = _by_expert(x, never_empty(kernels), routes, transpose_kernel)
    else:
        result = ExpertBlocks(routes, kernels).times(x, kernels, transpose_kernel)
    zero = tf.zeros([], result.dtype)
    if biases is not None:
        biases = checked(function, "biases", biases, {"experts": experts, "units": units})
        biases = never_empty(_shaped(widened(biases), experts, units))
        result += tf.where(is_routed, _ragged.gather(biases, tf.maximum(routes, 0)), zero)
    if activation:
        result = tf.where(is_routed, ACTIVATIONS[activation](result), zero)
    # Where the check is dropped, this spoils the row.
    return rows.restored(tf.where(exists, result, zero + math.nan), units, name)
