"""Arrays of any other library, through DLPack, and arrays in memory that comes from the driver itself."""

import ctypes
import math
from dataclasses import replace
from typing import Any

import numpy as np

from mlsysc.runtime.arrays.libraries import NUMPY
from mlsysc.runtime.arrays.view import HOST, Library, UnknownDType, Unusable, View
from mlsysc.runtime.cuda import memory
from mlsysc.runtime.dtypes import DTYPES, DType
from mlsysc.runtime.plan import Layout

# DLDeviceType in dlpack.h.
_CPU, _CUDA, _CUDA_HOST, _CUDA_MANAGED = 1, 2, 3, 13
_LEGACY_STREAM = 1
_READ_ONLY, _IS_COPIED = 1, 2

_BY_CODE = {(dtype.dlpack_code, 8 * dtype.size, 1): dtype for dtype in DTYPES.values()}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _open(capsule: Any) -> tuple[_Tensor, int]:
    """The tensor and its flags. The capsule stays unconsumed, so that dropping it frees the tensor."""
    name = _capsule_name(capsule)
    if name == b"dltensor_versioned":
        managed = _VersionedTensor.from_address(_capsule_pointer(capsule, name))
        return managed.tensor, managed.flags
    return _Tensor.from_address(_capsule_pointer(capsule, b"dltensor")), 0


def _ordinal(kind: int, number: int) -> int:
    if kind not in (_CPU, _CUDA, _CUDA_HOST, _CUDA_MANAGED):
        raise Unusable(f"is on DLPack device type {int(kind)}, not on the CPU or a CUDA GPU")
    return HOST if kind in (_CPU, _CUDA_HOST) else number


class Exported:
    """A view of a GPU's memory, which other libraries take without a copy by either protocol."""

    def __init__(self, view: View) -> None:
        self.view, self.shape = view, view.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.view.dtype.numpy

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        view = self.view
        return {
            "version": 3,
            "shape": view.shape,
            "typestr": self.dtype.str if view.dtype.is_in_numpy else f"|V{view.dtype.size}",
            "data": (view.address, not view.writable),
            "strides": None if view.is_dense() else view.byte_strides,
            "stream": None,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CUDA, self.view.device

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """The elements are ready, so no `stream` has to wait. Only the CPU can be given a copy."""
        view, place = self.view, tuple(dl_device or self.__dlpack_device__())
        if place[0] == _CPU and copy is not False:
            view = NUMPY.view(NUMPY.empty(view.shape, view.dtype))
            memory.transfer(view, self.view)
        elif copy or place != self.__dlpack_device__():
            raise BufferError(f"this array is on GPU {view.device}, and can be copied only to the CPU")
        # NumPy builds the capsule and manages its lifetime; only the device and the type need correcting.
        words = view.words()
        capsule = words.__dlpack__(max_version=max_version) if max_version else words.__dlpack__()
        tensor, _flags = _open(capsule)
        tensor.device_type, tensor.device_id = place
        tensor.code, tensor.data = view.dtype.dlpack_code, view.address
        return capsule


class DeviceArray(Exported):
    """A dense array in memory that comes from the driver."""

    def __init__(self, shape: tuple[int, ...], dtype: DType, device: int) -> None:
        block = memory.Block(math.prod(shape) * dtype.size, device)
        strides = tuple(stride * dtype.size for stride in Layout.dense(shape).strides)
        super().__init__(View(block, dtype, shape, strides, block.address, device))


class DLPack(Library):
    """DLPack has no current stream and no allocator, so these calls use the driver's, and wait."""

    def __init__(self, device: int, like: Any = None) -> None:
        """Results are of the kind of `like`, if its library follows the array API."""
        self.device, self._like = device, like

    @staticmethod
    def of(array: Any) -> "DLPack":
        return DLPack(_ordinal(*array.__dlpack_device__()), array)

    def view(self, array: Any) -> View:
        if isinstance(array, Exported):
            return replace(array.view, array=array)
        if isinstance(array, np.ndarray):
            return NUMPY.view(array)
        capsule = self._export(array)
        tensor, flags = _open(capsule)
        if _ordinal(tensor.device_type, tensor.device_id) != self.device:
            raise Unusable("exports memory on another device than its __dlpack_device__ names")
        dtype = _BY_CODE.get((tensor.code, tensor.bits, tensor.lanes))
        if dtype is None:
            raise UnknownDType(f"DLPack type {tensor.code} of {tensor.bits} bits")
        shape = tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ()
        strides = tensor.strides[: tensor.ndim] if tensor.strides else Layout.dense(shape).strides
        address, writable = tensor.data + tensor.byte_offset, not flags & (_READ_ONLY | _IS_COPIED)
        return View(
            capsule, dtype, shape, tuple(s * dtype.size for s in strides), address, self.device, writable
        )

    def _export(self, array: Any) -> Any:
        stream = None if self.device == HOST else _LEGACY_STREAM
        try:
            try:
                return array.__dlpack__(stream=stream, max_version=(1, 0))
            except TypeError:  # A library from before DLPack 1.0.
                return array.__dlpack__(stream=stream)
        except (BufferError, RuntimeError) as error:
            raise Unusable(f"cannot be exported through DLPack: {error}") from None

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Any:
        return NUMPY.empty(shape, dtype) if self.device == HOST else DeviceArray(shape, dtype, self.device)

    def copy(self, target: View, source: View) -> None:
        memory.transfer(target, source)

    def present(self, array: Any) -> Any:
        if not hasattr(self._like, "__array_namespace__"):
            return array
        namespace = self._like.__array_namespace__()
        if self.device != HOST:
            return namespace.from_dlpack(array)
        # The library's default device may well be a GPU.
        place = {"device": self._like.device} if hasattr(self._like, "device") else {}
        return namespace.asarray(array, **place)
