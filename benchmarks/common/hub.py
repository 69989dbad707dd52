"""What the suites on pretrained models share. They run in keras-hub's environment."""

import importlib
import subprocess
import sys
from pathlib import Path
from pydoc_data import topics
from typing import Any

import numpy as np

from benchmarks.common import report


def run_suite(module: str, folder: Path) -> str:
    """The tables of a suite that writes them to the path on its command line."""
    path = folder / f"{module.rpartition('.')[2]}.md"
    command = [sys.executable, "-m", "tools.hub", "--pretrained", "-m", module, str(path)]
    subprocess.run(command, check=True)
    return path.read_text()


def models() -> Any:
    """`keras_hub.models`."""
    return importlib.import_module("keras_hub").models


def download(name: str, file: str) -> str:
    """The path of one file of a model on Hugging Face."""
    return str(importlib.import_module("huggingface_hub").hf_hub_download(name, file))


def paragraphs(name: str, most: int) -> list[list[int]]:
    """Those of Python's language reference, shuffled, as a model's tokens: at most `most` each."""
    kind = importlib.import_module("tokenizers").Tokenizer
    tokenizer = kind.from_file(download(name, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(most)
    parts = {" ".join(p.split()) for text in topics.topics.values() for p in text.split("\n\n")}
    texts = np.random.default_rng(0).permutation(sorted(p for p in parts if len(p.split()) >= 15))
    return [each.ids for each in tokenizer.encode_batch(texts.tolist())]


def text(name: str, valid: np.ndarray) -> np.ndarray:
    """Running text at the valid positions, and zeros at the others."""
    tokens = np.concatenate(paragraphs(name, 512))[: valid.size].reshape(valid.shape)
    return np.asarray(tokens * valid, np.int32)


def machine(*modules: str) -> str:
    """`report.machine`, with the versions of Keras, keras-hub and further modules."""
    names = "keras", "keras_hub", *modules
    found = (f"{m} {importlib.import_module(m).__version__.split('-')[0]}" for m in names)
    return f"{report.machine()} Also {', '.join(found)}."
