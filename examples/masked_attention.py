"""Trains a small masked-attention model with `tw.where_v2`, and again with `tf.where`."""

import statistics
import time
from collections.abc import Callable

import numpy as np
import tensorflow as tf

import tf_where as tw

BATCH, HEADS, LENGTH, DEPTH = 8, 4, 256, 16
STEPS = 40


class Trainer:
    """Causal self-attention over padded sequences. It learns the running mean of its input."""

    def __init__(self, where: Callable[..., tf.Tensor]) -> None:
        self.where = where
        rng = np.random.default_rng(0)
        self.weights = tf.Variable(0.1 * rng.normal(size=(3, HEADS, DEPTH, DEPTH)), dtype="float32")
        self.losses: list[float] = []
        self.seconds: list[float] = []

    def loss(self, inputs: tf.Tensor, is_token: tf.Tensor) -> tf.Tensor:
        """The squared error over the positions that are not padding."""
        query, key, value = tf.unstack(tf.einsum("btd,khde->kbhte", inputs, self.weights))
        positions = tf.range(LENGTH)
        visible = (positions[:, None] >= positions) & is_token[:, None, None, :]
        scores = self.where(visible, tf.matmul(query, key, transpose_b=True), -1e9)
        outputs = tf.reduce_sum(tf.nn.softmax(scores) @ value, axis=1)
        targets = tf.cumsum(inputs, axis=1) / tf.cast(positions + 1, tf.float32)[:, None]
        return tf.reduce_mean(self.where(is_token[..., None], outputs - targets, 0.0) ** 2)

    @tf.function
    def _descend(self, inputs: tf.Tensor, is_token: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = self.loss(inputs, is_token)
        self.weights.assign_sub(10 * tape.gradient(loss, self.weights))
        return loss

    def step(self, inputs: tf.Tensor, is_token: tf.Tensor) -> None:
        """Trains on one batch, and records the loss and the time."""
        start = time.perf_counter()
        self.losses.append(float(self._descend(inputs, is_token)))
        self.seconds.append(time.perf_counter() - start)


def main() -> None:
    """Trains both models on the same batches, in turns."""
    rng = np.random.default_rng(1)
    trainers = {"tw.where_v2": Trainer(tw.where_v2), "tf.where": Trainer(tf.where)}
    for _ in range(STEPS):
        inputs = tf.constant(rng.normal(size=(BATCH, LENGTH, DEPTH)), tf.float32)
        is_token = tf.constant(np.arange(LENGTH) < rng.integers(LENGTH // 2, LENGTH, (BATCH, 1)))
        for trainer in trainers.values():
            trainer.step(inputs, is_token)

    info = tw.build_info()
    print(f"native kernels: {info['native']}, SIMD target: {info['simd']}")
    for name, trainer in trainers.items():
        print(
            f"{name:12} loss {trainer.losses[0]:.5f} -> {trainer.losses[-1]:.5f}, "
            f"{1e3 * statistics.median(trainer.seconds):.1f} ms per step"
        )
    ours, stock = trainers.values()
    np.testing.assert_allclose(ours.losses, stock.losses, rtol=1e-4)
    np.testing.assert_allclose(ours.weights, stock.weights, atol=1e-5)
    print("The losses and the trained weights match.")


if __name__ == "__main__":
    main()
