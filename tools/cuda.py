"""Finds the CUDA 12 toolkit that the op library is built with."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tools import conda_forge

_VERSION = "12.9"
# The last two read compiled kernels, for the tests.
_PACKAGES = ("nvcc-impl", "cudart-static", "cccl", "cuobjdump", "nvdisasm")


def is_requested() -> bool:
    """Whether the user asked for the CUDA build."""
    return os.environ.get("TF_WHERE_CUDA") == "1"


def _is_cuda_12(nvcc: Path) -> bool:
    return nvcc.is_file() and "release 12." in subprocess.getoutput(f"'{nvcc}' --version")


def home() -> Path:
    """$CUDA_HOME, an installed CUDA 12, or conda-forge's."""
    if chosen := os.environ.get("CUDA_HOME"):
        if not _is_cuda_12(Path(chosen, "bin/nvcc")):
            sys.exit(
                f"CUDA_HOME={chosen} has no bin/nvcc of CUDA 12, which TensorFlow uses. Point it "
                "at a CUDA 12 toolkit, or unset it to get conda-forge's."
            )
        return Path(chosen)
    for name in filter(None, [shutil.which("nvcc"), "/usr/local/cuda/bin/nvcc"]):
        if _is_cuda_12(Path(name)):
            return Path(name).resolve().parent.parent
    prefix = conda_forge.install(f"cuda-{_VERSION}", [f"cuda-{p}={_VERSION}" for p in _PACKAGES])
    if prefix is None:
        sys.exit(
            "TF_WHERE_CUDA=1, but no CUDA 12 toolkit was found. Set CUDA_HOME to one, install "
            "micromamba so that the build can fetch one, or unset TF_WHERE_CUDA."
        )
    return prefix


def include_dir() -> Path:
    """The toolkit's headers, in NVIDIA's layout or in conda-forge's."""
    root = home()
    folders = [root / "include", *root.glob("targets/*/include")]
    return next(folder for folder in folders if (folder / "cuda_fp16.h").exists())
