"""What the suites on pretrained models share. Their workers run in keras-hub's environment."""

import contextlib
import functools
import importlib
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from pydoc_data import topics
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.common import workers
from tools import hub

LANGUAGE_MODELS = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
# The worker that downloads and tokenizes.
_SETUP = "setup"


@functools.cache
def _python(pretrained: bool) -> str:
    return str(hub.python(pretrained))


@contextlib.contextmanager
def environment(pretrained: bool = True) -> Iterator[None]:
    """Gives the rivals new processes, in keras-hub's environment."""
    workers.close()
    workers.python = _python(pretrained)
    try:
        yield
    finally:
        workers.close()
        workers.python = sys.executable


def download(name: str, *files: str) -> Path:
    """The folder of a model from Hugging Face: with `files`, or else its weights and settings."""

    def fetch() -> str:
        patterns = list(files or ["*.json", "*.txt", "model.safetensors"])
        client = importlib.import_module("huggingface_hub")
        importlib.import_module("huggingface_hub.utils").disable_progress_bars()
        return str(client.snapshot_download(name, allow_patterns=patterns))

    return Path(workers.run(_SETUP, fetch))


def quantize(model: Any, mode: str) -> None:
    """Keras's `quantize`, unless `mode` is empty. It would collect garbage after each layer."""
    with mock.patch("gc.collect"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of each layer that has nothing to quantize.
        if mode:
            model.quantize(mode)


def texts() -> list[str]:
    """The paragraphs of Python's language reference, shuffled."""
    parts = {" ".join(p.split()) for text in topics.topics.values() for p in text.split("\n\n")}
    long = sorted(each for each in parts if len(each.split()) >= 15)
    return list(map(str, np.random.default_rng(0).permutation(long)))


def _paragraphs(path: Path, most: int) -> list[list[int]]:
    tokenizer = importlib.import_module("tokenizers").Tokenizer.from_file(str(path))
    tokenizer.no_padding()
    tokenizer.enable_truncation(most)
    return [each.ids for each in tokenizer.encode_batch(texts())]


@functools.cache
def paragraphs(name: str, most: int) -> list[list[int]]:
    """The `texts` as a model's tokens: at most `most` each."""
    path = download(name, "tokenizer.json") / "tokenizer.json"
    return workers.run(_SETUP, _paragraphs, path, most)


def text(name: str, valid: np.ndarray) -> np.ndarray:
    """Running text at the valid positions, and zeros at the others."""
    tokens = np.concatenate(paragraphs(name, 512))[: valid.size].reshape(valid.shape)
    return np.asarray(tokens * valid, np.int32)
