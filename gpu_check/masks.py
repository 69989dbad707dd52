"""Calls of the mask kernels, with their counts and scratch memory."""

import ctypes
from collections.abc import Callable, Sequence

import numpy as np

from gpu_check.kernels import Kernels, int64s
from gpu_check.memory import Buffer, Device


class MaskCall:
    """A mask on the device. `layout` is batch, outer, length, inner, size and width."""

    def __init__(
        self, kernels: Kernels, device: Device, mask: Buffer, layout: Sequence[int]
    ) -> None:
        self._kernels, self._mask, self._layout = kernels, mask, int64s(layout)
        size = ctypes.c_int64()
        kernels.bind("MaskScratchBytes", self._layout, ctypes.byref(size))()
        self.scratch = Buffer.poisoned(device, size.value, np.uint8)
        self.counts = Buffer.poisoned(device, layout[0], np.int64)

    def _bind(self, name: str, *arguments: object) -> Callable[[], None]:
        addresses = (each.address for each in (self._mask, self.counts, self.scratch))
        return self._kernels.bind(name, self._layout, *addresses, *arguments)

    def move(self, packs: bool, source: Buffer, out: Buffer, fill: Buffer) -> Callable[[], None]:
        """`boolean_mask` if it packs, else `boolean_unmask`."""
        return self._bind("MoveRows", int(packs), source.address, out.address, fill.address)

    def argwhere(self, extents: Sequence[int], out: Buffer, fill: Buffer) -> Callable[[], None]:
        """`argwhere`, for masks of the shape `extents`."""
        return self._bind("Argwhere", int64s(extents), out.address, fill.address)
