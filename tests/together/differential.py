"""Chains of random public functions, run in every way and compared with eager execution.

`python -m tests.together.differential FIRST_SEED COUNT` prints each disagreement. It is a
program of its own, because a fault may end the process, and auto-clustering is set at start-up.
"""

import contextlib
import os
import sys

import numpy as np
import tensorflow as tf

import tf_where as tw

LENGTH = 7


def restore(v, t):
    return tw.boolean_unmask(tw.boolean_mask(v, v > t) * 2, v > t, fill_value=0.5)


def distinct(v, **options):
    """Eager ops round an element by its place in a vector, which could set equal ones apart."""
    fixed = tf.stop_gradient(v)
    return tw.unique(tf.round(fixed * 2**20) / 2**20 + (v - fixed), **options)


def spread_unique(v, _):
    found = distinct(v, sorted=False)
    return tf.gather(found.values * tf.cast(found.counts, v.dtype), found.inverse_indices)


def in_graph_order(v, t):
    head = tw.boolean_mask(v, v > t, size=3, fill_value=1).values
    edges = head[:, None] < head
    return tf.gather(head, tw.topological_sort(edges).values) * tf.cast(tw.is_dag(edges), v.dtype)


def attend(v, t):
    x = v[None, :, None, None]
    return v + tf.reshape(tw.dot_product_attention(x, x, x, mask=v > t, is_causal=True), [-1])


def classify(v, t):
    labels = tf.cast(v > t + 1, tf.int32)
    return v + tw.linear_cross_entropy(v[:, None], [[0.5, -0.3]], labels, [0, 1], where=v > t)


def route(v, t):
    routes = tf.cast(tf.stack([v > t, v > t + 1], 1), tf.int32) - [0, 1]
    found = tw.routed_dense(v[:, None, None], [[[0.5]], [[-0.3]]], routes, activation="tanh")
    return v + tf.reduce_sum(found, [1, 2])


def up_to_the_count(v, t):
    values, count = tw.boolean_mask(v, v > t, size=LENGTH)
    return values[:count]


# Each takes a vector and a threshold, and returns a vector.
STEPS = {
    "where_v2": lambda v, t: tw.where_v2(v > t, v * 2, -v),
    "batch_select": lambda v, t: tw.batch_select(v > t, tf.stack([v, -v], 1), 1)[:, 1],
    "boolean_mask": lambda v, t: tw.boolean_mask(v, v > t),
    "sized boolean_mask": lambda v, t: tw.boolean_mask(v, v < t, size=4, fill_value=2).values,
    "count": up_to_the_count,
    "boolean_unmask": restore,
    "padded boolean_unmask": lambda v, t: tw.boolean_unmask(tw.boolean_mask(v, v, size=3), v > t),
    "argwhere": lambda v, t: tf.gather(v, tw.argwhere(v > t)[:, 0]),
    "nonzero": lambda v, t: tf.gather(v, tw.nonzero(v <= t)[0]),
    "unique": lambda v, _: distinct(v).values,
    "sized unique": lambda v, _: distinct(v, size=5, fill_value=-3).values,
    "inverse": spread_unique,
    "apply_where": lambda v, t: tw.apply_where(v > t, v, lambda u: tf.sqrt(u - t), tf.square),
    "masked_map": lambda v, t: tw.masked_map(lambda u: tf.math.log(u - t), v, v > t, chunk_size=2),
    "graph order": in_graph_order,
    "attention": attend,
    "dense": lambda v, t: (
        v + tw.dense(v[:, None], [[0.5]], [1], activation="tanh", where=v > t)[:, 0]
    ),
    "linear_cross_entropy": classify,
    "routed_dense": route,
    "softmax": lambda v, t: tw.softmax(v, where=v > t) + v,
    "centred": lambda v, t: v - tw.reduce_mean(v, where=v > t) + tw.reduce_max(v, where=v < t),
}
# What people do next with a length that depends on the data.
ENDINGS = {
    "nothing": lambda v: v,
    "tail": lambda v: v[-2:],
    "reverse": lambda v: v[::-1],
    "cumsum": tf.cumsum,
    "sum": lambda v: tf.reduce_sum(v * v),
}


def with_gradient(function, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        result = function(x)
        flat = tf.reshape(result, [-1])
        loss = tf.reduce_sum(flat * tf.cast(tf.range(tf.size(flat)) + 1, flat.dtype))
    return result, tf.convert_to_tensor(tape.gradient(loss, x, unconnected_gradients="zero"))


def ways(chain, jit_settings):
    """By name, functions that return the result and its gradient."""
    for jit in jit_settings:
        trace = tf.function(jit_compile=jit, autograph=False)
        yield f"jit={jit}, tape inside", trace(lambda x: with_gradient(chain, x))
        yield f"jit={jit}, tape outside", lambda x, f=trace(chain): with_gradient(f, x)  # noqa: B008


def disagreements(seed, jit_settings):
    rng = np.random.default_rng(seed)
    names = rng.choice(list(STEPS), rng.integers(2, 4)).tolist()
    ending = str(rng.choice(list(ENDINGS)))
    # No value that a step makes lies on a threshold, so rounding cannot change a mask.
    thresholds = rng.uniform(-2, 2, len(names)).tolist()
    inputs = [tf.constant(rng.integers(-3, 5, LENGTH), tf.float64) for _ in range(3)]
    is_portable = seed % 3 == 2

    def chain(x):
        for name, threshold in zip(names, thresholds, strict=True):
            x = STEPS[name](x, threshold)
        return ENDINGS[ending](x)

    expected = [with_gradient(chain, x) for x in inputs]
    for way, run in ways(chain, jit_settings):
        case = f"seed {seed}: {[*names, ending]}, {way}, portable={is_portable}"
        print(case, file=sys.stderr, flush=True)  # The last line names the case of a crash.
        try:
            with tw.portable() if is_portable else contextlib.nullcontext():
                results = [run(x) for x in inputs]
            for got, want in zip(*map(tf.nest.flatten, (results, expected)), strict=True):
                np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-12, strict=True)
        except (AssertionError, ValueError, tf.errors.OpError) as error:
            yield f"{case}: {type(error).__name__}: {' '.join(str(error).split())[:300]}"


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    is_clustering = "auto_jit" in os.environ.get("TF_XLA_FLAGS", "")
    for each in range(first, first + count):
        for line in disagreements(each, [None] if is_clustering else [None, True]):
            print(line, flush=True)
    print(f"{count} chains ran")
