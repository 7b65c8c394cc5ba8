"""Arrays of any other library, through DLPack, and arrays in memory that comes from the driver itself."""

import ctypes
import math
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from mlsysc.runtime.arrays.libraries import NUMPY, UnknownDType
from mlsysc.runtime.arrays.view import HOST, Library, Unusable, View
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


class DeviceArray:
    """A dense array on a GPU. Any library's `from_dlpack` takes it without a copy."""

    def __init__(self, shape: tuple[int, ...], dtype: DType, device: int) -> None:
        self.shape = shape
        block = memory.Block(math.prod(shape) * dtype.size, device)
        strides = tuple(stride * dtype.size for stride in Layout.dense(shape).strides)
        self.view = View(block, dtype, shape, strides, block.address, device)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.view.dtype.numpy

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CUDA, self.view.device

    def __dlpack__(
        self, *, max_version: tuple[int, int] | None = None, copy: bool | None = None, **_: Any
    ) -> Any:
        if copy:
            raise BufferError("a DeviceArray cannot be exported as a copy")
        # NumPy builds the capsule and manages its lifetime; only the device and the type need correcting.
        words = self.view.words()
        capsule = words.__dlpack__(max_version=max_version) if max_version else words.__dlpack__()
        tensor, _flags = _open(capsule)
        tensor.device_type, tensor.device_id = self.__dlpack_device__()
        tensor.code, tensor.data = self.view.dtype.dlpack_code, self.view.address
        return capsule


class DLPack(Library):
    """DLPack has no current stream and no allocator, so these calls use the driver's, and wait."""

    def __init__(self, device: int, namespace: Any = None) -> None:
        self.device, self._namespace = device, namespace

    @staticmethod
    def of(array: Any) -> "DLPack":
        kind, number = array.__dlpack_device__()
        if kind not in (_CPU, _CUDA, _CUDA_HOST, _CUDA_MANAGED):
            raise Unusable(f"is on DLPack device type {int(kind)}, not on the CPU or a CUDA GPU")
        namespace = array.__array_namespace__() if hasattr(array, "__array_namespace__") else None
        return _library(HOST if kind in (_CPU, _CUDA_HOST) else number, namespace)

    def view(self, array: Any) -> View:
        if isinstance(array, DeviceArray):
            return replace(array.view, array=array)
        if isinstance(array, np.ndarray):
            return NUMPY.view(array)
        capsule = self._export(array)
        tensor, flags = _open(capsule)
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
        if self._namespace is None:
            return array
        return (self._namespace.asarray if self.device == HOST else self._namespace.from_dlpack)(array)


_library = cache(DLPack)
