"""The libraries that race, each imported on first use, so that a process holds only one runtime."""

import ctypes
import importlib
import importlib.util
import sys
from importlib.machinery import PathFinder
from typing import TYPE_CHECKING, Any, ClassVar

from benchmarks.common import native

_RUNTIMES = {"tensorflow", "torch", "jax", "ctranslate2", "llama_cpp", "onnxruntime", "openvino"}
# The runtime of each library that is not one itself.
_BUILT_ON = {
    "tf_where": "tensorflow",
    "keras": "tensorflow",
    "keras_hub": "tensorflow",
    "transformers": "torch",
}
_TITLES = {
    "tensorflow": "TensorFlow",
    "keras": "Keras",
    "keras_hub": "keras-hub",
    "numpy": "NumPy",
    "torch": "PyTorch",
    "transformers": "transformers",
    "jax": "JAX",
    "ctranslate2": "CTranslate2",
    "llama_cpp": "llama-cpp-python",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
}


class _Finder(PathFinder):
    """Python's own finder of modules, but for those that are hidden."""

    # This would report each import of OpenVINO over the network.
    hidden: ClassVar[set[str]] = {"openvino_telemetry"}

    @classmethod
    def find_spec(cls, fullname: str, path: Any = None, target: Any = None) -> Any:
        return None if fullname in cls.hidden else super().find_spec(fullname, path, target)


def load(name: str) -> Any:
    """Imports a library, and hides the other runtimes, which several import if they can."""
    runtime = _BUILT_ON.get(name, name)
    _Finder.hidden |= _RUNTIMES - {runtime}
    sys.meta_path[:] = [_Finder if each is PathFinder else each for each in sys.meta_path]
    is_first = runtime not in sys.modules
    if is_first and runtime == "torch":
        native.build("any_vendor.cc", ctypes.RTLD_GLOBAL)
    module = importlib.import_module(runtime)
    if is_first and runtime == "tensorflow":
        module.get_logger().setLevel("ERROR")  # Each workload is a new trace, which it warns of.
    return importlib.import_module(name)


def versions() -> dict[str, str]:
    """The version of each library in this process. Raises if it has two runtimes."""
    loaded = {name: module for name in _TITLES if (module := sys.modules.get(name))}
    if len(runtimes := loaded.keys() & _RUNTIMES) > 1:
        raise RuntimeError(f"One process has imported {' and '.join(sorted(runtimes))}.")
    return {_TITLES[name]: each.__version__.split("-")[0] for name, each in loaded.items()}


class _Lazy:
    """Stands for a module. It is true if the module is installed."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __bool__(self) -> bool:
        return importlib.util.find_spec(self._name) is not None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Lazy, (self._name,)

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        # Kept, so that a timed call pays no more than for a module's attribute.
        value = vars(self)[attribute] = getattr(load(self._name), attribute)
        return value


tf: Any = _Lazy("tensorflow")
keras: Any = _Lazy("keras")
keras_hub: Any = _Lazy("keras_hub")
torch: Any = _Lazy("torch")
jax: Any = _Lazy("jax")
if TYPE_CHECKING:
    import tf_where

    tw = tf_where
else:
    tw = _Lazy("tf_where")
