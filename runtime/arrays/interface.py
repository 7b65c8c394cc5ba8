"""Arrays that describe themselves by `__cuda_array_interface__`, as Numba's and PyCUDA's do."""

from typing import Any

import numpy as np

from mlsysc.errors import LaunchError
from mlsysc.runtime.arrays.dlpack import DLPack, Exported
from mlsysc.runtime.arrays.view import Unusable, View, known
from mlsysc.runtime.cuda import driver
from mlsysc.runtime.dtypes import of_numpy
from mlsysc.runtime.plan import Layout


class CudaInterface(DLPack):
    """Like DLPack, this protocol has no allocator, so results are the driver's and a call waits."""

    @staticmethod
    def of(array: Any) -> "CudaInterface":
        return CudaInterface(_read(array)[0].device)

    def view(self, array: Any) -> View:
        if isinstance(array, Exported):
            return super().view(array)
        view, stream = _read(array)
        if stream is not None:  # The protocol's 1 and 2 are also the driver's names for its default streams.
            driver.wait(None, view.device, stream)
        return view


def _read(array: Any) -> tuple[View, int | None]:
    """The array, and the stream on which its elements may still be computed."""
    try:
        stated = array.__cuda_array_interface__
        shape, element = tuple(map(int, stated["shape"])), np.dtype(stated["typestr"])
        address, is_read_only = stated["data"]
        dense = (stride * element.itemsize for stride in Layout.dense(shape).strides)
        strides = tuple(map(int, stated.get("strides") or dense))
        if len(strides) != len(shape):
            raise ValueError(f"it has the strides {strides} for the shape {shape}")
    except (KeyError, TypeError, ValueError) as error:
        raise Unusable(f"has a damaged __cuda_array_interface__: {error}") from None
    if stated.get("mask") is not None:
        raise Unusable("has a mask; pass its filled values")
    # The protocol has no names for bf16 and fp8, but the array's own type may.
    own = getattr(array, "dtype", None)
    if element.kind == "V" and isinstance(own, np.dtype) and own.itemsize == element.itemsize:
        element = own
    dtype, device = known(of_numpy(element), element), _device_of(None if 0 in shape else address)
    return View(array, dtype, shape, strides, address or 0, device, not is_read_only), stated.get("stream")


def _device_of(address: int | None) -> int:
    """An empty array has no address, and counts as being on the current GPU."""
    gpu = driver.current_gpu() or driver.gpu_numbered(0)
    if address is None:
        return gpu.ordinal
    try:
        with driver.active(gpu):
            attribute = driver.api().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
            return int(driver.call("cuPointerGetAttribute", attribute, address))
    except LaunchError:
        raise Unusable(f"has the address {address:#x}, which is not in the memory of a GPU") from None
