"""keras-hub's Qwen3 MoE with random weights, against the stock model and `transformers`."""

import functools
import json
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.common import checks, hub, libraries, report, stream, tables, workers
from benchmarks.common.libraries import keras_hub, tf, torch, tw
from benchmarks.common.rivals import OURS
from benchmarks.common.stream import LIMIT
from benchmarks.common.timing import Call, race

_STOCK, _TORCH = "stock", "transformers"
_WORDS, _LAYERS, _BATCH, _LENGTH, _PROMPT, _NEW = 2000, 2, 4, 256, 8, 32


class _Model(NamedTuple):
    experts: int
    chosen: int
    width: int
    inner: int

    def __str__(self) -> str:
        return f"{self.chosen} of {self.experts} experts, {self.width} x {self.inner}"

    def weights(self, experts: int) -> list[int]:
        """The size of each matrix that a token meets, if it goes through this many experts."""
        block = [self.width**2] * 4 + [self.width * self.experts]
        return (block + [self.width * self.inner] * 3 * experts) * _LAYERS + [self.width * _WORDS]

    def flops(self, experts: int) -> int:
        """For a token, with the whole square of attention."""
        return sum(self.weights(experts)) + _LAYERS * 2 * _LENGTH * self.width

    def save(self, folder: Path) -> None:
        """Both libraries load these weights."""
        transformers = libraries.load("transformers")
        transformers.logging.disable_progress_bar()
        torch.manual_seed(0)
        config = transformers.Qwen3MoeConfig(
            vocab_size=_WORDS,
            hidden_size=self.width,
            moe_intermediate_size=self.inner,
            num_hidden_layers=_LAYERS,
            num_attention_heads=self.width // 64,
            num_key_value_heads=self.width // 64,
            head_dim=64,
            num_experts=self.experts,
            num_experts_per_tok=self.chosen,
            norm_topk_prob=True,
            initializer_range=0.05,
        )
        transformers.Qwen3MoeForCausalLM(config).save_pretrained(folder)
        # keras-hub's converter reads the names of the older format.
        older = {"num_experts": self.experts, "rope_theta": 1e4}
        (folder / "config.json").write_text(json.dumps(config.to_dict() | older))


_MODELS = _Model(8, 2, 1024, 1024), _Model(64, 4, 512, 512)


@functools.lru_cache(1)
def _in_keras(folder: Path, fuses: bool) -> Any:
    backbone = keras_hub.models.Backbone.from_preset(str(folder), dtype="float32")
    model = keras_hub.models.Qwen3MoeCausalLM(backbone, preprocessor=None)
    model.compile(weighted_metrics=[], jit_compile=False, sampler="greedy")
    if fuses:
        tw.keras.fuse(model)
    return model


def _tokens(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).integers(1, _WORDS, shape, np.int32)


def _pass(folder: Path, fuses: bool, trains: bool) -> Call:
    """Computes the loss, and in training its gradients."""
    model, ids = _in_keras(folder, fuses), tf.constant(_tokens(_BATCH, _LENGTH))

    @tf.function(autograph=False)
    def run(ids: Any) -> Any:
        inputs = {"token_ids": ids, "padding_mask": ids > 0}
        with tf.GradientTape(watch_accessed_variables=trains) as tape:
            loss = model.compute_loss(inputs, tf.roll(ids, -1, 1), model(inputs, training=trains))
        return loss, tape.gradient(loss, model.trainable_weights) if trains else []

    return lambda: run(ids)[0]


def _generate(rival: str, folder: Path, count: int) -> Call:
    prompt = _tokens(1, _PROMPT)
    if rival == _TORCH:
        model = libraries.load("transformers").AutoModelForCausalLM.from_pretrained(folder)
        options = {"max_new_tokens": count, "min_new_tokens": count, "do_sample": False}
        return functools.partial(model.generate, torch.tensor(prompt).long(), **options)
    ids, task = np.pad(prompt, [[0, 0], [0, count]]), _in_keras(folder, rival == OURS)
    inputs = {"token_ids": ids, "padding_mask": ids > 0}
    return lambda: task.generate(inputs, stop_token_ids=None)["token_ids"]


def _each_token(spec: _Model, folder: Path) -> dict[str, float]:
    """The difference between generating many tokens and one."""
    rivals, read = (OURS, _STOCK, _TORCH), stream.read([4 * n for n in spec.weights(spec.chosen)])
    first, many = (
        race(
            {each: functools.partial(_generate, each, folder, count) for each in rivals},
            checks.close(_STOCK, 0),
            limits=read,
        )
        for count in (1, 1 + _NEW)
    )
    return {each: (many[each] - first[each]) / _NEW for each in rivals} | {LIMIT: many[LIMIT]}


def run(_folder: Path) -> report.Results:
    """Runs the suite."""
    passes, tokens, targets = {}, {}, []
    for spec in _MODELS:
        with hub.environment(), tempfile.TemporaryDirectory() as name:
            workers.run(_TORCH, spec.save, folder := Path(name))
            most = spec.flops(spec.experts) / spec.flops(spec.chosen)
            for label, trains in ("forward", False), ("with gradients", True):
                builders = {
                    each: functools.partial(_pass, folder, each == OURS, trains)
                    for each in (OURS, _STOCK)
                }
                row = passes[f"{spec}, {label}"] = race(builders, checks.close(_STOCK, 1e-3))
                measure = f"{spec}, {label}: the gain, over the FLOPs' {most:.1f}x"
                targets.append(tables.at_least(measure, 0.75, row[_STOCK] / row[OURS] / most))
            row = tokens[str(spec)] = _each_token(spec, folder)
        targets += [
            tables.at_most("each token, over one read of its weights", 1.5, row[OURS] / row[LIMIT]),
            tables.at_least("each token, against `transformers`", 1.5, row[_TORCH] / row[OURS]),
        ]
    note = (
        f"Qwen3 MoE with {_LAYERS} layers and random weights, in float32, after plain `fuse`. A "
        f"pass computes the loss of {_BATCH} x {_LENGTH} tokens with no padding, in a graph."
    )
    of_tokens = (
        f"Greedy, with a batch of 1. The `{LIMIT}` reads as many bytes as one token uses. It reads "
        "the same ones each time, and so finds many in the cache, while tokens change experts."
    )
    page = [
        report.section("A pass, in ms", passes, note),
        report.section("Each generated token, in ms", tokens, of_tokens),
    ]
    return report.Results("Models with experts", page, targets)
