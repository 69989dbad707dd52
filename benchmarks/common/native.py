"""Builds a C++ file of this folder for the machine that runs it."""

import ctypes
import functools
import os
import subprocess
import tempfile
from pathlib import Path


@functools.cache
def build(name: str, mode: int = ctypes.DEFAULT_MODE, *flags: str) -> ctypes.CDLL:
    """The loaded library."""
    command = [os.environ.get("CXX", "c++"), "-O3", "-march=native", "-shared", "-fPIC", *flags]
    with tempfile.TemporaryDirectory() as folder:
        built = str(Path(folder) / "built.so")
        subprocess.run([*command, Path(__file__).with_name(name), "-o", built], check=True)
        return ctypes.CDLL(built, mode)
