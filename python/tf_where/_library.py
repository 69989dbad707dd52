"""Loads the op library, if it was built for the running TensorFlow."""

import ctypes
import json
import warnings
from pathlib import Path
from typing import Any

import tensorflow as tf

_PATH = Path(__file__).resolve().with_name("_libtf_where.so")


def _read_manifest() -> dict[str, Any]:
    try:
        manifest: dict[str, Any] = json.loads(_PATH.with_suffix(".json").read_text())
    except (OSError, ValueError):
        return {}
    return manifest


def _load(built_for: str | None) -> tuple[Any, str | None]:
    """Returns the library's ops, or else why it cannot be used."""
    if built_for is None or not _PATH.exists():
        return None, f"the op library {_PATH} has not been built"
    # TensorFlow's C++ ABI changes in each release, and a mismatch may crash.
    if built_for != tf.__version__:
        return None, f"the op library was built for TensorFlow {built_for}, not {tf.__version__}"
    try:
        return tf.load_op_library(str(_PATH)), None
    except tf.errors.OpError as error:
        return None, f"the op library did not load in TensorFlow {tf.__version__} ({error.message})"


def c_function(name: str, returns: Any) -> Any:
    """One of the C functions of the library, which is loaded."""
    function = getattr(ctypes.CDLL(str(_PATH)), name)
    function.restype = returns
    return function


def _ask(name: str) -> str:
    return str(c_function(name, ctypes.c_char_p)().decode(errors="replace"))


_manifest = _read_manifest()
ops, _problem = _load(_manifest.get("tensorflow"))

if _problem is not None:
    warnings.warn(
        f"tf_where: {_problem}. Results stay the same, but come from slower stock ops. To rebuild, "
        "run `pip install --force-reinstall --no-deps --no-cache-dir .` in a checkout of tf_where.",
        RuntimeWarning,
        stacklevel=1,
    )
elif _simd_error := _ask("TfWhereSimdError"):
    raise ValueError(f"tf_where: {_simd_error}")

_has_cuda = ops is not None and bool(_manifest.get("cuda"))

# The device types that have native kernels.
DEVICE_TYPES = frozenset(["CPU", "GPU"] if _has_cuda else ["CPU"] if ops is not None else [])


def build_info() -> dict[str, Any]:
    """Describes the op library, and whether it is in use.

    Returns:
        A new dict with these keys.

        - `native`: whether the library is loaded. If not, every function runs on stock ops.
        - `reason`: why it is not loaded, or None.
        - `library`: its path, for `tf.load_op_library`.
        - `tensorflow`: the TensorFlow version that it was built for.
        - `simd`: `"avx512"`, `"avx2"` or `"baseline"`; None if it is not loaded.
        - `cuda`: whether it is loaded and has GPU kernels.
        - `accelerated_nodes`: how many stock nodes `accelerate` has replaced in this process.

    Example:
        >>> tw.build_info()["native"]
        True
    """
    return {
        "native": ops is not None,
        "reason": _problem,
        "library": str(_PATH),
        "tensorflow": _manifest.get("tensorflow"),
        "simd": None if ops is None else _ask("TfWhereSimd"),
        "cuda": _has_cuda,
        "accelerated_nodes": 0
        if ops is None
        else c_function("TfWhereReplacedNodes", ctypes.c_int64)(),
    }
