"""A top-2 expert layer of one's own, trained with `tw.routed_dense` and the dense way.

The dense way multiplies every token by every expert, and then by a weight that is mostly zero.
"""

import time
from collections.abc import Callable

import numpy as np
import tensorflow as tf

import tf_where as tw

TOKENS, WIDTH, HIDDEN, EXPERTS, STEPS = 512, 32, 128, 16, 60


def routed(x: tf.Tensor, router: tf.Tensor, up: tf.Tensor, down: tf.Tensor) -> tf.Tensor:
    """Each token meets only its two experts."""
    scores, routes = tf.math.top_k(x @ router, 2)  # [tokens, 2]
    hidden = tw.routed_dense(x[:, None], up, routes, activation="silu")  # [tokens, 2, HIDDEN]
    outputs = tw.routed_dense(hidden, down, routes)  # [tokens, 2, WIDTH]
    return tf.reduce_sum(outputs * tf.nn.softmax(scores)[..., None], 1)


def dense(x: tf.Tensor, router: tf.Tensor, up: tf.Tensor, down: tf.Tensor) -> tf.Tensor:
    """The same values, from all experts."""
    scores, routes = tf.math.top_k(x @ router, 2)
    shares = tf.einsum("tk,tke->te", tf.nn.softmax(scores), tf.one_hot(routes, EXPERTS))
    hidden = tf.nn.silu(tf.einsum("td,edh->eth", x, up))
    return tf.einsum("etd,te->td", hidden @ down, shares)


def train(layer: Callable[..., tf.Tensor]) -> tuple[list[float], float]:
    """Returns the loss at each step, and the milliseconds that a step takes."""
    rng = np.random.default_rng(0)
    x = tf.constant(rng.normal(size=(TOKENS, WIDTH)), tf.float32)
    shapes = (WIDTH, EXPERTS), (EXPERTS, WIDTH, HIDDEN), (EXPERTS, HIDDEN, WIDTH)
    weights = [tf.Variable(rng.normal(0, s[-2] ** -0.5, s), dtype=tf.float32) for s in shapes]

    @tf.function
    def step() -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((layer(x, *weights) - tf.abs(x)) ** 2)
        for weight, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
            weight.assign_sub(5 * gradient)
        return loss

    losses, start = [float(step())], time.perf_counter()
    losses += [float(step()) for _ in range(STEPS)]
    return losses, (time.perf_counter() - start) * 1e3 / STEPS


if __name__ == "__main__":
    for way in dense, routed:
        losses, milliseconds = train(way)
        print(f"{way.__name__:7} loss {losses[0]:.3f} -> {losses[-1]:.3f}, {milliseconds:.1f} ms")
