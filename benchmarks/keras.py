"""Whole training steps of Keras transformers, stock and after `tw.keras.fuse`."""

import functools
import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.common import checks, report, tables
from benchmarks.common.libraries import keras, tw
from benchmarks.common.rivals import OURS, OURS_XLA, STOCK, XLA
from benchmarks.common.timing import Check, Probed, race
from benchmarks.common.workloads import half_valid

_PACKED = f"{OURS}, skip_padding"
_MIXED, _STOCK_MIXED = f"{OURS}, mixed_bfloat16", f"{STOCK}, mixed_bfloat16"
_WORDS = 100


def _fused(model: Any, rival: str) -> Any:
    if rival.startswith(OURS):
        tw.keras.fuse(model, skip_padding=rival == _PACKED)
    return model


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

    def build(self, rival: str) -> Probed:
        """It classifies by the first token or, if it is causal, predicts each next word."""
        keras.utils.set_random_seed(0)
        is_mixed = rival in (_MIXED, _STOCK_MIXED)
        keras.config.set_dtype_policy("mixed_bfloat16" if is_mixed else "float32")
        layers = keras.layers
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
        model.compile("adam", loss, jit_compile=rival in (XLA, OURS_XLA))
        data = self.data()
        logits = _fused(model, rival).predict_on_batch(data[0])
        return Probed(functools.partial(model.train_on_batch, *data), logits)

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng(0)
        tokens = rng.integers(1, _WORDS, (self.batch, self.length), np.int32)
        if self.is_padded:
            tokens *= half_valid(rng, self.batch, self.length)
        return tokens, np.roll(tokens, -1, 1) if self.is_causal else tokens[:, 1]


class _Tutorial(NamedTuple):
    name: str
    # Words, length, width, heads and the feed-forward width.
    sizes: tuple[int, ...]
    batch: int

    def build(self, rival: str) -> Probed:
        keras.utils.set_random_seed(0)
        rng, recommends = np.random.default_rng(0), self.name == "Recommender"

        def tokens() -> Any:
            ids = rng.integers(1, self.sizes[0], (self.batch, self.sizes[1]), np.int32)
            return ids * half_valid(rng, *ids.shape)[:, :: -1 if recommends else 1]

        last = tokens()
        inputs = (tokens(), last) if self.name == "translator" else last
        next_words = np.roll(last, -1, 1), 1.0 * (last > 0)
        data = (last[:, 0] % 2,) if self.name == "classifier" else next_words
        tutorials = importlib.import_module("benchmarks.common.tutorials")  # It imports Keras.
        model = getattr(tutorials, self.name)(*self.sizes)
        model(inputs)
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=recommends)
        model.compile("adam", loss, weighted_metrics=["accuracy"], jit_compile=rival == XLA)
        first = _fused(model, rival).test_on_batch(inputs, *data)[0]
        return Probed(functools.partial(model.train_on_batch, inputs, *data), first)


_MODELS = {
    "classifier": _Model(32, 200, 32, 2, 32, 1, dropout=0.1, is_padded=True),
    "encoder": _Model(16, 256, 128, 4, 512, 2, is_padded=True),
    "causal": _Model(2, 1024, 128, 4, 512, 2, is_causal=True),
}
_SHORT = _Model(64, 32, 128, 4, 512, 2)
# With the layers of MiniLM, and of BERT.
_WIDE = {
    "width 384": _Model(16, 128, 384, 12, 1536, 3),
    "width 768": _Model(16, 128, 768, 12, 3072, 2),
}


_TUTORIALS = {
    "classifier": _Tutorial("classifier", (20_000, 200, 32, 2, 32), 32),
    "translator": _Tutorial("translator", (15_000, 20, 256, 8, 2048), 64),
    "recommender": _Tutorial("Recommender", (3_500, 200, 64, 2, 256), 32),
}
_MANY_ITEMS = _Tutorial("Recommender", (50_000, 100, 64, 2, 256), 16)


def _race(build: Callable[[str], Probed], ours: list[str], check: Check) -> dict[str, float]:
    return race({name: functools.partial(build, name) for name in (*ours, STOCK, XLA)}, check)


def _race_model(spec: _Model) -> dict[str, float]:
    ours = [OURS, OURS_XLA, *[_PACKED] * spec.is_padded]
    return _race(spec.build, ours, checks.close(STOCK, 0, 1e-4))


def _race_mixed(spec: _Model) -> dict[str, float]:
    builders = {name: functools.partial(spec.build, name) for name in (OURS, _MIXED, _STOCK_MIXED)}
    return race(builders, checks.near(OURS, 0.03))


def _race_tutorial(spec: _Tutorial) -> dict[str, float]:
    return _race(spec.build, [_PACKED, OURS], checks.close(STOCK, 1e-4))


def run(_folder: Path) -> report.Results:
    """Runs the suite."""
    times = {name: _race_model(spec) for name, spec in _MODELS.items()}
    written = {name: _race_tutorial(spec) for name, spec in _TUTORIALS.items()}
    items, short = _race_tutorial(_MANY_ITEMS), _race_model(_SHORT)
    gains, packed = report.gains(times, STOCK), report.gains(written, STOCK, _PACKED)
    targets = [
        tables.mean_at_least("the tutorials' models with `skip_padding`, against stock", 3, packed),
        tables.at_least("a recommender of 50,000 items, too", 3, items[STOCK] / items[_PACKED]),
        tables.mean_at_least("three transformers after plain `fuse`, against stock", 2.5, gains),
        tables.at_least("the worst of the three", 1.7, min(gains)),
        tables.worst_at_least("the three, against stock under XLA", 1, report.gains(times, XLA)),
        tables.at_least("32 tokens and no padding, against stock", 1, short[STOCK] / short[OURS]),
    ]
    mixed = {name: _race_mixed(spec) for name, spec in _WIDE.items()}
    if "avx512_bf16" in Path("/proc/cpuinfo").read_text():
        gains = report.gains(mixed, OURS, _MIXED)
        targets.append(tables.mean_at_least("`mixed_bfloat16`, against our float32", 1.3, gains))
    written["recommender, 50,000 items"], times["32 tokens, no padding"] = items, short
    title = "`train_on_batch` of the tutorials' models, half valid, in ms"
    page = [
        report.section(title, written, ours=_PACKED),
        report.section("`train_on_batch` of functional transformers, in ms", times),
        report.section(
            "The same on 16x128 tokens, in float32 and mixed, in ms", mixed, ours=_MIXED
        ),
    ]
    return report.Results("Keras training", page, targets)
