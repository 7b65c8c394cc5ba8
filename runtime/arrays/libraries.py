"""NumPy, CuPy, and which library an array belongs to. CuPy and PyTorch come with their arrays, unimported."""

import sys
from collections.abc import Hashable
from functools import cache
from typing import Any

import numpy as np

from mlsysc.runtime.arrays.pytorch import Torch
from mlsysc.runtime.arrays.view import HOST, Allocator, Library, StreamedLibrary, Unusable, View, known
from mlsysc.runtime.dtypes import DType, of_numpy
from mlsysc.runtime.manifest import ALIGNMENT


class NumPy(Library):
    device = HOST

    def view(self, array: Any) -> View:
        array = np.asarray(array)
        dtype = known(of_numpy(array.dtype), array.dtype)
        return View(array, dtype, array.shape, array.strides, array.ctypes.data, HOST, array.flags.writeable)

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Any:
        return np.empty(shape, dtype.numpy)


class CuPy(StreamedLibrary):
    is_asynchronous = True

    def __init__(self, device: int) -> None:
        self.cupy, self.device = sys.modules["cupy"], device

    @staticmethod
    def probe(array: Any) -> tuple[Hashable, int]:
        memory = array.data
        return (array.shape, array.strides, memory.ptr % ALIGNMENT, array.dtype, memory.device_id), memory.ptr

    def view(self, array: Any) -> View:
        dtype = known(of_numpy(array.dtype), array.dtype)
        return View(array, dtype, array.shape, array.strides, array.data.ptr, self.device)

    def adopt(self, array: Any) -> Any:
        with self.cupy.cuda.Device(self.device):
            return self.cupy.from_dlpack(array.detach() if hasattr(array, "detach") else array)

    def allocator(self, shape: tuple[int, ...], dtype: DType) -> Allocator:
        def allocate() -> tuple[Any, int]:
            with self.cupy.cuda.Device(self.device):
                array = self.cupy.empty(shape, dtype.numpy)
            return array, array.data.ptr

        return allocate

    def copy(self, target: View, source: View) -> None:
        words = f"u{source.dtype.size}"  # CuPy has no kernels for the fp8 types.
        with self.cupy.cuda.Device(self.device):
            self.cupy.copyto(target.array.view(words), source.array.view(words))

    def stream(self) -> int:
        return int(self.cupy.cuda.get_current_stream(self.device).ptr)


NUMPY = NumPy()
_torch_on, _cupy_on = cache(Torch), cache(CuPy)


def _is_instance(array: Any, module: str, name: str) -> bool:
    return isinstance(array, getattr(sys.modules.get(module), name, ()))


def native_library(array: Any) -> Library | None:
    if isinstance(array, np.ndarray | np.generic):
        return NUMPY
    if _is_instance(array, "torch", "Tensor"):
        if array.device.type not in ("cpu", "cuda"):
            raise Unusable(f"is on the device {array.device}, not on the CPU or a CUDA GPU")
        return _torch_on(array.device.index if array.is_cuda else HOST)
    if _is_instance(array, "cupy", "ndarray"):
        return _cupy_on(array.device.id)
    return None
