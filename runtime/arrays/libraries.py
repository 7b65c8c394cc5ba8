"""NumPy, PyTorch and CuPy. The last two are never imported here: their arrays bring them along."""

import math
import sys
from collections.abc import Hashable
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np

from mlsysc.runtime.arrays.view import HOST, Allocator, Library, Recogniser, StreamedLibrary, Unusable, View
from mlsysc.runtime.dtypes import DTYPES, DType, of_numpy
from mlsysc.runtime.manifest import ALIGNMENT
from mlsysc.runtime.plan import Layout


class UnknownDType(Unusable):
    """The elements have a type, named by the text, that no manifest has."""


def _known(dtype: DType | None, name: object) -> DType:
    if dtype is None:
        raise UnknownDType(str(name))
    return dtype


class NumPy(Library):
    device = HOST

    def view(self, array: Any) -> View:
        array = np.asarray(array)
        dtype = _known(of_numpy(array.dtype), array.dtype)
        return View(array, dtype, array.shape, array.strides, array.ctypes.data, HOST, array.flags.writeable)

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Any:
        return np.empty(shape, dtype.numpy)


class Torch(StreamedLibrary):
    def __init__(self, device: int) -> None:
        self.torch = torch = sys.modules["torch"]
        self.device, self.is_asynchronous = device, device != HOST
        self._place = torch.device("cpu") if device == HOST else torch.device("cuda", device)
        self._dtypes = {getattr(torch, dtype.torch, None): dtype for dtype in DTYPES.values()}
        # The public ways to the current stream and to a new tensor take several microseconds each. These
        # are the ones that torch.compile's own code uses, and a release without them gets the public ones.
        self._direct_allocator = None
        if self.is_asynchronous:
            with suppress(AttributeError):
                self.stream = partial(torch._C._cuda_getCurrentRawStream, device)  # type: ignore[method-assign]
            with suppress(AttributeError):
                self._direct_allocator = torch._C._dynamo.guards._empty_strided_cuda

    @staticmethod
    def probe(tensor: Any) -> tuple[Hashable, int]:
        address = tensor.data_ptr()
        facts = (
            tensor.shape,
            tensor.stride(),
            address % ALIGNMENT,
            tensor.dtype,
            tensor.device,
            tensor.is_neg(),
        )
        return facts, address

    def view(self, array: Any) -> View:
        dtype = _known(self._dtypes.get(array.dtype), array.dtype)
        if array.is_neg():
            raise Unusable("is negated lazily; pass its .resolve_neg()")
        try:
            address, shape, strides = array.data_ptr(), tuple(array.shape), array.stride()
        except RuntimeError:
            raise Unusable("is not a plain strided tensor with memory of its own") from None
        if not address and array.numel():
            raise Unusable("has no memory behind it")
        return View(array, dtype, shape, tuple(s * dtype.size for s in strides), address, self.device)

    def recogniser(self, arrays: list[Any]) -> Recogniser | None:
        """torch.compile's guard compares type, device, sizes, strides and lazy negation in one C++ call."""
        try:
            static = dict.fromkeys(("dynamic_dims_sizes", "dynamic_dims_strides"))
            matches = self.torch._C._dynamo.guards.TensorGuards(*arrays, **static).check
        except (AttributeError, TypeError):  # Another release, or an operand that is not a tensor.
            return None
        address_of = self.torch.Tensor.data_ptr

        def recognise(others: list[Any]) -> list[Any] | None:
            if matches(*others):
                addresses = [*map(address_of, others)]
                if math.gcd(ALIGNMENT, *addresses) == ALIGNMENT:
                    return addresses
            return None

        return recognise if all(address_of(array) % ALIGNMENT == 0 for array in arrays) else None

    def adopt(self, array: Any) -> Any:
        return self.torch.from_dlpack(array)

    def allocator(self, shape: tuple[int, ...], dtype: DType) -> Allocator:
        torch, device, place = self.torch, self.device, self._place
        kind, strides = getattr(torch, dtype.torch), Layout.dense(shape).strides
        direct, current_device = self._direct_allocator, getattr(torch._C, "_cuda_getDevice", None)

        def allocate() -> tuple[Any, int]:
            if direct and current_device and current_device() == device:
                tensor = direct(shape, strides, kind)
            else:
                tensor = torch.empty_strided(shape, strides, dtype=kind, device=place)
            return tensor, tensor.data_ptr()

        return allocate

    def copy(self, target: View, source: View) -> None:
        if self.device == HOST:  # There, one side may be another library's array.
            super().copy(target, source)
        else:
            target.array.detach().copy_(source.array.detach())

    def stream(self) -> int:
        return 0 if self.device == HOST else int(self.torch.cuda.current_stream(self.device).cuda_stream)


class CuPy(StreamedLibrary):
    is_asynchronous = True

    def __init__(self, device: int) -> None:
        self.cupy, self.device = sys.modules["cupy"], device

    @staticmethod
    def probe(array: Any) -> tuple[Hashable, int]:
        memory = array.data
        return (array.shape, array.strides, memory.ptr % ALIGNMENT, array.dtype, memory.device_id), memory.ptr

    def view(self, array: Any) -> View:
        dtype = _known(of_numpy(array.dtype), array.dtype)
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
