"""Trains a small transformer on padded sequences, as it is and after `tw.keras.fuse`."""

import statistics
import time

import keras
import numpy as np

import tf_where as tw

BATCH, LENGTH, WIDTH, HEADS, WORDS = 16, 256, 32, 4, 16
STEPS = 30


def transformer() -> keras.Model:
    """Plain Keras. It learns whether a sequence has more odd words than even ones."""
    keras.utils.set_random_seed(0)
    tokens = keras.Input([None], dtype="int32")
    x = keras.layers.Embedding(WORDS + 1, WIDTH, mask_zero=True)(tokens)
    for _ in range(2):
        y = keras.layers.LayerNormalization()(x)
        x = keras.layers.Add()([x, keras.layers.MultiHeadAttention(HEADS, WIDTH // HEADS)(y, y)])
        y = keras.layers.Dense(2 * WIDTH, "relu")(keras.layers.LayerNormalization()(x))
        x = keras.layers.Add()([x, keras.layers.Dense(WIDTH)(y)])
    model = keras.Model(tokens, keras.layers.Dense(1)(keras.layers.GlobalAveragePooling1D()(x)))
    model.compile(keras.optimizers.SGD(0.05), keras.losses.BinaryCrossentropy(from_logits=True))
    return model


def batch(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Words from 1 up, then zeros as padding; and the labels."""
    is_odd = rng.random((BATCH, LENGTH)) < rng.random((BATCH, 1))
    words = 2 * rng.integers(1, WORDS // 2 + 1, (BATCH, LENGTH)) - is_odd
    is_word = np.arange(LENGTH) < rng.integers(8, LENGTH, (BATCH, 1))
    return words * is_word, np.mean(is_odd, 1, where=is_word) > 0.5


def main() -> None:
    """Trains the models on the same batches, in turns."""
    models = {name: transformer() for name in ("stock", "fused", "skip_padding")}
    print(tw.keras.fuse(models["fused"]), end="\n\n")
    tw.keras.fuse(models["skip_padding"], skip_padding=True)

    rng = np.random.default_rng(0)
    losses: dict[str, list[float]] = {name: [] for name in models}
    seconds: dict[str, list[float]] = {name: [] for name in models}
    for _ in range(STEPS):
        tokens, labels = batch(rng)
        for name, model in models.items():
            model.reset_metrics()
            start = time.perf_counter()
            losses[name].append(float(model.train_on_batch(tokens, labels)))
            seconds[name].append(time.perf_counter() - start)

    for name in models:
        step = statistics.median(seconds[name])
        print(
            f"{name:12}  loss {losses[name][0]:.5f} -> {losses[name][-1]:.5f}  "
            f"{1e3 * step:6.1f} ms per step  {statistics.median(seconds['stock']) / step:.1f}x"
        )
        np.testing.assert_allclose(losses[name], losses["stock"], atol=1e-3)
    print("The losses match.")


if __name__ == "__main__":
    main()
