"""Inputs whose length XLA learns only at run time, such as the result of a filter with no size."""

import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tf_where._rows import layers

pytestmark = pytest.mark.cpu  # Beside a GPU, most of these are refused.

# XLA computes scans and sums of more than 16 or 32 entries in another way.
ROWS = 40
X = np.random.default_rng(0).choice([-1.0, 0, 0, 2, 3], (ROWS, 3))
KEEPS = [np.arange(ROWS) % 7 != 1, np.arange(ROWS) == 2, np.zeros(ROWS, bool), np.ones(ROWS, bool)]


def fill_of(x):
    return tf.reduce_sum(x)


CASES = {
    "where_v2": lambda x: tw.where_v2(x, x, fill_of(x)),
    "where_v2 in float16": lambda x: tw.where_v2(
        x, tf.cast(x, "half"), tf.cast(fill_of(x), "half")
    ),
    "batch_select": lambda x: tw.batch_select(x[:, 0], x, 2 * x),
    "select": lambda x: tw.select([x > 2, x[:, :1], [0, 1, 0]], [x, fill_of(x), x[:, 1:2]], -x),
    "argwhere": tw.argwhere,
    "sized argwhere": lambda x: tw.argwhere(x, size=50),
    "batched argwhere": lambda x: tw.argwhere(x, size=2, batch_dims=1),
    "argwhere of dynamic columns": lambda x: tw.argwhere(tf.transpose(x), size=50),
    "nonzero": tw.nonzero,
    "mask of elements": lambda x: tw.boolean_mask(x, x),
    "mask of rows": lambda x: tw.boolean_mask(x, x[:, 0]),
    "mask of columns": lambda x: tw.boolean_mask(x, [1, 0, 1], 1, size=3),
    "sized mask": lambda x: tw.boolean_mask(x, x, size=50, fill_value=fill_of(x)),
    "mask with a row fill": lambda x: tw.boolean_mask(x, x[:, 0], size=20, fill_value=[1, 2, 3]),
    "batched mask": lambda x: tw.boolean_mask(x, x, size=2, batch_dims=1),
    "unmask": lambda x: tw.boolean_unmask(tw.boolean_mask(x, x[:, 0]), x[:, 0], fill_value=-1),
    "padded unmask": lambda x: tw.boolean_unmask(tw.Padded(x, 3), [0, 1, 1, 0, 1, 1]),
    "batched unmask": lambda x: tw.boolean_unmask(
        tw.boolean_mask(x, x, size=2, batch_dims=1), x, batch_dims=1, fill_value=fill_of(x)
    ),
    "update": lambda x: tw.boolean_update(x, x[:, 0], 2 * tw.boolean_mask(x, x[:, 0])),
    "update of elements": lambda x: tw.boolean_update(x, x, tw.boolean_mask(x * x, x)),
    "piecewise": lambda x: tw.piecewise(x, [x > 0, x > 2], [tf.math.log, 7, tf.square]),
    "apply_where": lambda x: tw.apply_where(x > 0, x, tf.math.log),
    "apply_where with two branches": lambda x: tw.apply_where(
        x > 2, (x, x[:, :1]), lambda a, b: b * tf.sqrt(a - 2), tf.multiply
    ),
    "masked_map": lambda x: tw.masked_map(lambda r: r / r[:, :1], x, x[:, 0]),
    "unique": tw.unique,
    "sized unique": lambda x: tw.unique(x, sorted=False, size=4, fill_value=fill_of(x)),
    "unique rows": lambda x: tw.unique(x, 0),
    "sized unique rows": lambda x: tw.unique(x, 0, size=25),
    "unique columns": lambda x: tw.unique(x, 1, size=3),
    "batched unique": lambda x: tw.unique(x, size=2, batch_dims=1),
    "mean of rows": lambda x: tw.reduce_mean(x, 0, where=x, fill_value=1),
    "variance with a static mask": lambda x: tw.reduce_variance(x, where=[1, 0, 1]),
    "max of each row": lambda x: tw.reduce_max(x, 1, True, where=x[:, :1]),
    "softmax along the rows": lambda x: tw.softmax(x, 0, where=x < 3),
    "argmin": lambda x: tw.argmin(x, 0, where=x),
    "attention along the rows": lambda x: tw.dot_product_attention(
        *[x[None, :, None]] * 3, x[:, 1], x[:, 0], is_causal=True, segment_ids=x[None, :, 2] > 0
    ),
    "attention within each row": lambda x: tw.dot_product_attention(
        *[x[:, :, None, None]] * 3, tf.reduce_sum(x, 0) / 9, x[:, None, None]
    ),
    "dense": lambda x: tw.dense(x, tf.eye(3, dtype=x.dtype) + 1, activation="tanh"),
    "linear_cross_entropy": lambda x: tw.linear_cross_entropy(
        x, tf.eye(3, dtype=x.dtype), tf.argmin(x, 1), where=x[:, 0]
    ),
    "dense with a mask": lambda x: tw.dense(x[None], tf.eye(3, dtype=x.dtype), where=x[None, :, 0]),
    "dense with dynamic units": lambda x: tw.dense(x, x, x[:, 0], transpose_kernel=True),
    "dense with a dynamic depth": lambda x: tw.dense(tf.transpose(x), x, where=[1, 0, 1]),
    "routed_dense": lambda x: tw.routed_dense(
        x[:, None], X[:36].reshape(4, 3, 9), tf.cast(x, tf.int32), X[:12].reshape(4, 9)
    ),
    "layer norm": lambda x: layers.layer_norm(x, tf.reduce_sum(x, 0), epsilon=1, where=x[:, 0] > 0),
    "dropout": lambda x: layers.dropout(x, 0.5, [1, 2]),
    "a batch of graphs": lambda x: tw.topological_sort(x[:, :, None] > x[:, None, :]),
    "a graph": lambda x: tw.topological_sort(x[:, :1] > x[:, 0]),
}


def forward(case, x, keep):
    # The product keeps the gradient dense.
    results = tf.nest.flatten(case(tf.gather(1 * x, tf.where(keep)[:, 0])))
    return tf.reduce_sum(tf.square(tf.cast(results[0], x.dtype))), results


def with_gradient(forward, case, x, keep):
    with tf.GradientTape() as tape:
        tape.watch(x)
        loss, results = forward(case, x, keep)
    return *results, tape.gradient(loss, x, unconnected_gradients="zero")


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_xla_gives_the_eager_results_and_gradients(form, case):
    compiled = tf.function(with_gradient, jit_compile=True, autograph=False)
    for keep in KEEPS:
        inputs = forward, case, tf.constant(X), tf.constant(keep)
        for result, want in zip(compiled(*inputs), with_gradient(*inputs), strict=True):
            np.testing.assert_allclose(result, want, rtol=1e-12, atol=1e-11, strict=True)
