"""Whole training steps of Keras transformers, stock and after `tw.keras.fuse`."""

import functools
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
from keras import layers

import tf_where as tw
from benchmarks.common import report, tables, tutorials
from benchmarks.common.report import OURS
from benchmarks.common.timing import race
from benchmarks.common.workloads import half_valid

_STOCK, _XLA = "stock", "stock, XLA"
_PACKED, _OURS_XLA = f"{OURS}, skip_padding", f"{OURS}, XLA"
_WORDS = 100


class _Model(NamedTuple):
    batch: int
    length: int
    width: int
    heads: int
    feed_forward: int
    blocks: int
    dropout: float = 0.0
    is_padded: bool = False
    is_causal: bool = False

    def build(self, jit: bool = False) -> keras.Model:
        """It classifies by the first token or, if it is causal, predicts each next word."""
        keras.utils.set_random_seed(0)
        tokens = keras.Input([self.length], dtype="int32")
        x = layers.Embedding(_WORDS, self.width)(tokens)
        mask = (tokens > 0)[:, None, :] if self.is_padded else None
        for _ in range(self.blocks):
            attention = layers.MultiHeadAttention(
                self.heads, self.width // self.heads, dropout=self.dropout
            )
            y = attention(x, x, attention_mask=mask, use_causal_mask=self.is_causal)
            x = layers.LayerNormalization()(x + layers.Dropout(self.dropout)(y))
            y = layers.Dense(self.width)(layers.Dense(self.feed_forward, "relu")(x))
            x = layers.LayerNormalization()(x + layers.Dropout(self.dropout)(y))
        model = keras.Model(tokens, layers.Dense(_WORDS)(x if self.is_causal else x[:, 0]))
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile("adam", loss, jit_compile=jit)
        return model

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng(0)
        tokens = rng.integers(1, _WORDS, (self.batch, self.length), np.int32)
        if self.is_padded:
            tokens *= half_valid(rng, self.batch, self.length)
        return tokens, np.roll(tokens, -1, 1) if self.is_causal else tokens[:, 1]


_MODELS = {
    "classifier": _Model(32, 200, 32, 2, 32, 1, dropout=0.1, is_padded=True),
    "encoder": _Model(16, 256, 128, 4, 512, 2, is_padded=True),
    "causal": _Model(2, 1024, 128, 4, 512, 2, is_causal=True),
}
_SHORT = _Model(64, 32, 128, 4, 512, 2)


def _race(spec: _Model) -> dict[str, float]:
    models = {OURS: spec.build(), _OURS_XLA: spec.build(jit=True)}
    for each in models.values():
        tw.keras.fuse(each)
    if spec.is_padded:
        models[_PACKED] = spec.build()
        tw.keras.fuse(models[_PACKED], skip_padding=True)
    models |= {_STOCK: spec.build(), _XLA: spec.build(jit=True)}
    tokens, labels = spec.data()
    wanted = models[_STOCK].predict_on_batch(tokens)
    for name, each in models.items():
        np.testing.assert_allclose(each.predict_on_batch(tokens), wanted, atol=1e-4, err_msg=name)
    return race(
        {n: functools.partial(m.train_on_batch, tokens, labels) for n, m in models.items()}, 5
    )


# Words, length, width, heads and the feed-forward width; the batch; whether padding comes first.
_TUTORIALS = {
    "classifier": ((20_000, 200, 32, 2, 32), 32, False),
    "translator": ((15_000, 20, 256, 8, 2048), 64, False),
    "Recommender": ((3_500, 200, 64, 2, 256), 32, True),
}


_MANY_ITEMS = (50_000, 100, 64, 2, 256), 16, True


def _race_tutorial(
    name: str, sizes: tuple[int, ...], batch: int, pads_first: bool
) -> dict[str, float]:
    rng = np.random.default_rng(0)

    def tokens() -> np.ndarray:
        ids = rng.integers(1, sizes[0], (batch, sizes[1]), np.int32)
        return ids * half_valid(rng, *ids.shape)[:, :: -1 if pads_first else 1]  # type: ignore[no-any-return]

    last = tokens()
    inputs = (tokens(), last) if name == "translator" else last
    data = (last[:, 0] % 2,) if name == "classifier" else (np.roll(last, -1, 1), 1.0 * (last > 0))
    calls, losses = {}, []
    for rival in _PACKED, OURS, _STOCK, _XLA:
        keras.utils.set_random_seed(0)
        model = getattr(tutorials, name)(*sizes)
        model(inputs)
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=name == "Recommender")
        model.compile("adam", loss, weighted_metrics=["accuracy"], jit_compile=rival == _XLA)
        if rival.startswith(OURS):
            tw.keras.fuse(model, skip_padding=rival == _PACKED)
        losses.append(model.test_on_batch(inputs, *data)[0])
        calls[rival] = functools.partial(model.train_on_batch, inputs, *data)
    np.testing.assert_allclose(losses, losses[0], 1e-4)
    return race(calls, 5)


def run(_folder: Path) -> str:
    """Returns the tables."""
    times = {name: _race(spec) for name, spec in _MODELS.items()}
    written = {name.lower(): _race_tutorial(name, *each) for name, each in _TUTORIALS.items()}
    items = _race_tutorial("Recommender", *_MANY_ITEMS)
    short = _race(_SHORT)
    gains = report.gains(times, _STOCK)
    targets = [
        tables.mean_at_least(
            "the tutorials' models with `skip_padding`, against stock",
            3,
            report.gains(written, _STOCK, _PACKED),
        ),
        tables.at_least(
            "a recommender of 50,000 items, the same", 3, items[_STOCK] / items[_PACKED]
        ),
        tables.mean_at_least("three transformers after plain `fuse`, against stock", 2.5, gains),
        tables.at_least("the worst of the three", 1.7, min(gains)),
        tables.at_least(
            "the worst against stock with `jit_compile=True`", 1, min(report.gains(times, _XLA))
        ),
        tables.at_least("32 tokens and no padding, against stock", 1, short[_STOCK] / short[OURS]),
    ]
    return "\n\n".join(
        [
            "# Keras training: results",
            f"{report.machine()} Keras is {keras.__version__}.",
            tables.targets_table(targets),
            "## `train_on_batch` of the tutorials' models, half valid, in ms",
            report.times_table(written | {"recommender, 50,000 items": items}, _STOCK, _PACKED),
            "## `train_on_batch` of functional transformers, in ms",
            report.times_table(times | {"32 tokens, no padding": short}, _STOCK),
        ]
    )
