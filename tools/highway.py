"""Finds Highway's headers, for the tools that compile without Bazel."""

import importlib.util
import sys
from pathlib import Path


def include_dir() -> Path:
    """The copy in TensorFlow's wheel."""
    spec = importlib.util.find_spec("tensorflow")
    if spec is None or spec.origin is None:
        sys.exit("Highway's headers come with TensorFlow. Install it.")
    return Path(spec.origin).parent / "include/external/highway"
