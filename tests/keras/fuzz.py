"""Random models, heads, losses and metrics, fused against stock.

`python -m tests.keras.fuzz FIRST COUNT` runs a range of seeds. Each fourth is compiled on stock
ops, as it would be on a GPU.
"""

import contextlib
import sys
import warnings

import keras
import numpy as np
from keras import layers, ops

import tf_where as tw
from tests.keras import compare, jobs

WIDTH, CLASSES = 6, 4


def _attention(x, valid, rng):
    kind = rng.integers(3)
    options = {"dropout": rng.choice([0.0, 0.5]), "sliding_window": rng.choice([None, None, 2])}
    layer = (
        layers.GroupQueryAttention(3, 2, 1, **options)
        if kind == 0
        else layers.MultiHeadAttention(2, 3, **options)
    )
    masks = [valid[:, None], valid[:, None], valid[:, None] & valid[..., None], None]
    y = layer(x, x, attention_mask=masks[rng.integers(4)], use_causal_mask=bool(rng.integers(2)))
    return [y, x + y, layers.Add()([x, y])][rng.integers(3)]


def _ones(valid):
    return ops.cast(valid, "float32")[..., None]


BODIES = [
    *[_attention] * 8,
    lambda x, v, r: layers.Dense(WIDTH, r.choice(["gelu", "tanh", "elu", "softmax"]))(x),
    lambda x, v, r: layers.Dense(WIDTH, "silu")(x) * layers.Dense(WIDTH)(x),
    lambda x, v, r: layers.EinsumDense("btd,de->bte", (None, WIDTH), bias_axes="e")(x),
    lambda x, v, r: layers.LayerNormalization()(x),
    lambda x, v, r: layers.RMSNormalization()(x),
    lambda x, v, r: layers.UnitNormalization()(x),
    lambda x, v, r: layers.BatchNormalization()(x),
    lambda x, v, r: layers.Attention()([x, x], mask=[None, v]),
    lambda x, v, r: layers.Conv1D(WIDTH, 2, padding="causal")(x * _ones(v)),
    lambda x, v, r: layers.ActivityRegularization(l2=0.01)(x),
    lambda x, v, r: ops.where(v[..., None], x, 1.0),
    lambda x, v, r: x + x[:, :1],
    lambda x, v, r: x - tw.reduce_mean(x, 1, True, where=v[..., None]),
    lambda x, v, r: ops.concatenate(ops.split(x, 2, -1)[::-1], -1),
    lambda x, v, r: ops.log(1 + ops.square(x)) / ops.sqrt(ops.sum(x * x, -1, True) + 1),
]
POOLINGS = [
    *[lambda x, v: x] * 6,
    lambda x, v: x[:, 0],
    lambda x, v: x[:, -1],
    lambda x, v: layers.GlobalMaxPooling1D()(x),
    lambda x, v: ops.sum(x * _ones(v), 1) / (1 + ops.sum(_ones(v), 1)),
]


def _objective(rng, shape):
    """The last activation, the labels, the loss, and metrics to choose from."""
    labels, losses = rng.integers(0, CLASSES, shape), keras.losses
    reduction = rng.choice(["sum_over_batch_size", "mean_with_sample_weight", "sum"])
    has_logits, kind = bool(rng.integers(2)), rng.integers(5)
    if kind < 2:
        loss = losses.SparseCategoricalCrossentropy(has_logits, rng.choice([None, 0]), reduction)
        metrics = ["accuracy", "accuracy", keras.metrics.SparseTopKCategoricalAccuracy(2)]
        return None if has_logits else "softmax", labels, loss, metrics
    activation, loss = [
        (None if has_logits else "softmax", losses.CategoricalCrossentropy(has_logits)),
        (None if has_logits else "sigmoid", losses.BinaryCrossentropy(has_logits)),
        (None, losses.Huber(reduction=reduction)),
    ][kind - 2]
    metrics = ["mae", "categorical_accuracy", "cosine_similarity"]
    return activation, np.eye(CLASSES, dtype=np.float32)[labels], loss, metrics


def check(seed):
    """Returns whether any layer skips its padding."""
    rng = np.random.default_rng(seed)
    batch, length = rng.choice([1, 4, WIDTH]), rng.choice([CLASSES, 5, WIDTH])
    ids = np.int32(rng.integers(1, 9, (batch, length)) * (rng.random((batch, length)) < 0.6))
    tokens = keras.Input([rng.choice([None, int(length)])], dtype="int32")
    x, valid = layers.Embedding(9, WIDTH, mask_zero=bool(rng.integers(2)))(tokens), tokens > 0
    for index in rng.integers(len(BODIES), size=rng.integers(1, 5)):
        x = BODIES[index](x, valid, rng)
    x = POOLINGS[rng.integers(len(POOLINGS))](x, valid)
    shape = ids.shape[: x.ndim - 1]
    activation, labels, loss, metrics = _objective(rng, shape)
    model = keras.Model(tokens, layers.Dense(CLASSES, activation)(x))
    jobs.without_dropout(compare.randomized(model))
    weights = [[], [ids > 0 if x.ndim == 3 else ids[:, 0]], [rng.integers(0, 3, shape)]]
    data = ids, labels, *map(np.float32, weights[rng.choice([0, 1, 1, 2])])
    place, metric = rng.choice(["metrics", *["weighted_metrics"] * 3]), metrics[rng.integers(3)]
    options = {"loss": loss, str(place): [metric], "jit_compile": bool(rng.random() < 0.2)}
    wanted = jobs.trained(model, data, 2, **options)
    on_stock_ops = seed % 4 == 3
    options["jit_compile"] |= on_stock_ops
    with warnings.catch_warnings(), tw.portable() if on_stock_ops else contextlib.nullcontext():
        warnings.filterwarnings("error", "tf_where")
        warnings.filterwarnings("ignore", "tf_where: the padding of")
        report = tw.keras.fuse(model, skip_padding=bool(rng.random() < 0.8))
        compare.assert_close(jobs.trained(model, data, 2, **options), wanted, 1e-3)
    return bool(report.packed)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for each in range(first, first + count):
        print(each, end=" ", flush=True)
        print("skips" if check(each) else "whole")
