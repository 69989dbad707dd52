"""Device memory, from CuPy or PyTorch, or host memory for the simulated grid."""

import importlib
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

POISON = 0xFF  # A NaN in every float type.
_GUARD_BYTES = 256


class Device:
    """The host, standing in for a GPU. Buffers are arrays of bytes."""

    name = "the simulated grid"
    architecture: str | None = None

    def upload(self, data: np.ndarray) -> Any:
        aligned = np.empty(data.size + _GUARD_BYTES, np.uint8)
        aligned = aligned[-aligned.ctypes.data % _GUARD_BYTES :][: data.size]
        aligned[:] = data
        return aligned

    def download(self, buffer: Any) -> np.ndarray:
        return np.array(buffer)

    def address(self, buffer: Any) -> int:
        return int(buffer.ctypes.data)

    def synchronize(self) -> None:
        """Waits for all queued work."""


class _CuPy(Device):
    def __init__(self) -> None:
        self._cupy = importlib.import_module("cupy")
        self.name = self._cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
        self.architecture = f"sm_{self._cupy.cuda.Device().compute_capability}"

    def upload(self, data: np.ndarray) -> Any:
        return self._cupy.asarray(data)

    def download(self, buffer: Any) -> np.ndarray:
        return np.asarray(buffer.get())

    def address(self, buffer: Any) -> int:
        return int(buffer.data.ptr)

    def synchronize(self) -> None:
        self._cupy.cuda.runtime.deviceSynchronize()


class _Torch(Device):
    def __init__(self) -> None:
        self._torch = importlib.import_module("torch")
        self.name = self._torch.cuda.get_device_name()
        self.architecture = "sm_{}{}".format(*self._torch.cuda.get_device_capability())

    def upload(self, data: np.ndarray) -> Any:
        return self._torch.from_numpy(data).cuda()

    def download(self, buffer: Any) -> np.ndarray:
        return np.asarray(buffer.cpu().numpy())

    def address(self, buffer: Any) -> int:
        return int(buffer.data_ptr())

    def synchronize(self) -> None:
        self._torch.cuda.synchronize()


def find_gpu() -> Device:
    """The first GPU, through whichever library reaches it."""
    problems = []
    kinds: list[Callable[[], Device]] = [_CuPy, _Torch]
    for kind in kinds:
        try:
            return kind()
        except Exception as error:  # Each library has errors of its own for a missing driver.
            problems.append(str(error).strip().partition("\n")[0])
    sys.exit(f"Neither CuPy nor PyTorch reaches a GPU ({'; '.join(problems)}). Try --simulate.")


class Buffer:
    """An array on the device, `offset` bytes from alignment, with poison on both sides."""

    def __init__(self, device: Device, array: np.ndarray, offset: int = 0) -> None:
        self._device, self._shape, self._dtype = device, array.shape, array.dtype
        self._data = slice(_GUARD_BYTES + offset, _GUARD_BYTES + offset + array.nbytes)
        whole = np.full(self._data.stop + _GUARD_BYTES, POISON, np.uint8)
        whole[self._data] = array.reshape(-1).view(np.uint8)
        self._buffer = device.upload(whole)
        self.address = device.address(self._buffer) + self._data.start

    @classmethod
    def poisoned(cls, device: Device, shape: Any, dtype: Any, offset: int = 0) -> "Buffer":
        """An output in which whatever a kernel does not write stands out."""
        array = np.empty(shape, dtype)
        array.reshape(-1).view(np.uint8)[:] = POISON
        return cls(device, array, offset)

    def read(self) -> np.ndarray:
        """The array. Fails if anything beside it was written."""
        whole = self._device.download(self._buffer)
        for guard in (whole[: self._data.start], whole[self._data.stop :]):
            if (guard != POISON).any():
                raise AssertionError("A kernel wrote outside its buffer.")
        return np.frombuffer(whole[self._data].tobytes(), self._dtype).reshape(self._shape)
