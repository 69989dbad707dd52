"""The sort on stock ops: a loop that takes one node of every graph in each step."""

import tensorflow as tf

from tf_where._core import _checks, _shapes
from tf_where._results import Padded
from tf_where._truth.stock import plain_bools


def topological_sort(adjacency: tf.Tensor, name: str | None = None) -> Padded:
    """The order and its length."""
    shape = tf.shape(adjacency, out_type=tf.int64)
    message = "topological_sort: adjacency must be square matrices, of shape [..., n, n], but has"
    is_square = (tf.size(shape) >= 2) & tf.equal(
        tf.reduce_min(shape[-2:]), tf.reduce_max(shape[-2:])
    )
    shape = _checks.ensure(is_square, message, shape, shape)
    batch, n = tf.reduce_prod(shape[:-2]), shape[-1]
    edges = tf.cast(plain_bools(_shapes.reshape(adjacency, [batch, n, n])), tf.int64)
    nodes = _shapes.indices(n)
    # A row of no edges, for a graph that has no ready node.
    rows = _shapes.reshape(tf.pad(edges, [[0, 0], [0, 1], [0, 0]]), [batch * (n + 1), n])
    first_rows = _shapes.indices(batch) * (n + 1)

    def step(i: tf.Tensor, degrees: tf.Tensor, order: tf.Tensor) -> tuple[tf.Tensor, ...]:
        node = tf.reduce_min(tf.where(tf.equal(degrees, 0), nodes, n), axis=1)
        degrees -= tf.gather(rows, first_rows + node)
        degrees += tf.cast(tf.equal(nodes, node[:, None]), tf.int64)  # It is never ready again.
        return (
            i + 1,
            degrees,
            tf.where(tf.equal(nodes, i) & (node[:, None] < n), node[:, None], order),
        )

    degrees = tf.reduce_sum(edges, axis=1)
    start = tf.constant(0, tf.int64), degrees, degrees * 0 - 1
    loose = tf.TensorShape([]), *[tf.TensorShape([None, None])] * 2
    *_, order = tf.while_loop(lambda i, *_: i < n, step, start, loose)
    order = _shapes.reshape(order, shape[:-1], name)
    order.set_shape(adjacency.shape[:-1] if adjacency.shape.rank else None)
    return Padded(order, tf.reduce_sum(tf.cast(order >= 0, tf.int64), axis=-1))
