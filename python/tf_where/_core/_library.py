"""Loads the op library, if it was built for the running TensorFlow."""

import ctypes
import functools
import json
import warnings
from pathlib import Path
from typing import Any

import tensorflow as tf

from tf_where._core import _compatibility
from tf_where._core._types import Shape, Size

_PATH = Path(__file__).resolve().parents[1] / "_libtf_where.so"


def _read_manifest() -> dict[str, Any]:
    try:
        manifest: dict[str, Any] = json.loads(_PATH.with_suffix(".json").read_text())
    except (OSError, ValueError):
        return {}
    return manifest


def _load(manifest: dict[str, Any]) -> tuple[Any, str | None, str | None]:
    """Returns the library's ops, or else why it cannot be used and the remedy."""
    if "tensorflow" not in manifest or not _PATH.exists():
        return None, f"the op library {_PATH} has not been built", _compatibility.remedy(None)
    if problem := _compatibility.mismatch(manifest):
        return None, problem, _compatibility.remedy(manifest["tensorflow"])
    try:
        return tf.load_op_library(str(_PATH)), None, None
    except tf.errors.OpError as error:
        problem = f"the op library did not load in TensorFlow {tf.__version__} ({error.message})"
        return None, problem, _compatibility.remedy(None)


def c_function(name: str, returns: Any) -> Any:
    """One of the C functions of the library, which is loaded."""
    function = getattr(ctypes.CDLL(str(_PATH)), name)
    function.restype = returns
    return function


def _ask(name: str) -> str:
    return str(c_function(name, ctypes.c_char_p)().decode(errors="replace"))


_manifest = _read_manifest()
ops, _problem, _remedy = _load(_manifest)

if _problem is not None:
    warnings.warn(
        f"tf_where: {_problem}. Results stay the same, but come from slower stock ops. {_remedy}",
        RuntimeWarning,
        stacklevel=1,
    )
elif _simd_error := _ask("TfWhereSimdError"):
    raise ValueError(f"tf_where: {_simd_error}")

_has_cuda = ops is not None and bool(_manifest.get("cuda"))

CPU_ONLY = frozenset(["CPU"] if ops is not None else [])
_CPU_AND_GPU = CPU_ONLY | {"GPU"}


@functools.cache
def _can_run_the_kernels(gpu: tf.config.PhysicalDevice) -> bool:
    capability = tf.config.experimental.get_device_details(gpu).get("compute_capability")
    return capability is not None and list(capability) >= _manifest["oldest_gpu"]


def device_types() -> frozenset[str]:
    """The device types that have native kernels. One GPU that is too old rules out all."""
    if _has_cuda and all(map(_can_run_the_kernels, tf.config.get_visible_devices("GPU"))):
        return _CPU_AND_GPU
    return CPU_ONLY


def size_input(size: Size | None) -> Size | Shape:
    """An op's input `size`, which it ignores unless it is `padded`."""
    return on_host(0 if size is None else size)


def on_host(sizes: Size | Shape) -> Size | Shape:
    """For an int64 input that kernels read on the host. A GPU would have to hand it back."""
    if not _has_cuda or tf.is_tensor(sizes):
        return sizes
    with tf.device("CPU:0"):
        return tf.constant(sizes, tf.int64)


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
