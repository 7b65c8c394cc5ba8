"""A plan as the driver takes it. Launching it again costs only the patching of addresses that changed."""

import ctypes
import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from mlsysc.runtime import plan as p
from mlsysc.runtime.arrays.view import View
from mlsysc.runtime.cuda.driver import Gpu, active, api, failure
from mlsysc.runtime.cuda.module import Module, launch_config
from mlsysc.runtime.device import Job
from mlsysc.runtime.dtypes import DType
from mlsysc.runtime.manifest import ScalarParam, TensorMapParam, Value

_TENSOR_MAP_BYTES = 128
_WORD_BYTES = 8
_BLACKWELL = 10
_SMALL_TENSOR_BYTES = 128 * 1024
_LARGE_TENSOR_BIT = 85


@lru_cache(maxsize=256)
def _fixed_arguments(spec: TensorMapParam, dtype: DType) -> tuple[Any, ...]:
    """What the driver needs to know of a tensor map, but for its address, shape and strides."""
    cuda, (element, swizzle, promotion) = api(), spec.driver_names(dtype)
    box = [cuda.cuuint32_t(extent) for extent in reversed(spec.box)]
    steps = (1, *reversed(spec.im2col.steps), 1) if spec.im2col else (1,) * len(box)
    return (
        getattr(cuda.CUtensorMapDataType, element),
        *(box[:2] if spec.im2col else [box]),
        [cuda.cuuint32_t(step) for step in steps],
        cuda.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(cuda.CUtensorMapSwizzle, swizzle),
        getattr(cuda.CUtensorMapL2promotion, promotion),
        cuda.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )


def encode_tensor_map(param: p.TensorMap, dtype: DType, address: int) -> Any:
    """The driver lists axes innermost first, and strides in bytes without the innermost."""
    cuda, (element, *rest) = api(), _fixed_arguments(param.spec, dtype)
    shape = [cuda.cuuint64_t(extent) for extent in reversed(param.shape)]
    # The driver wants a list even at rank 1, where it reads none of it.
    strides = [cuda.cuuint64_t(stride * dtype.size) for stride in reversed(param.strides[:-1] or (0,))]
    name = "cuTensorMapEncodeIm2col" if param.spec.im2col else "cuTensorMapEncodeTiled"
    mode = param.spec.im2col
    corners = [list(reversed(each)) for each in (mode.lower, param.upper)] if mode else []
    status, encoded = getattr(cuda, name)(element, len(shape), address, shape, strides, *corners, *rest)
    if status:
        geometry = f"shape {param.shape}, strides {param.strides} and box {param.spec.box}"
        raise failure(status, f"{name} with {geometry}")
    return encoded


def _may_be_flawed(gpu: Gpu, param: p.TensorMap, dtype: DType) -> bool:
    """On Blackwell, drivers may mark a small tensor as large in its map, and copies then fault at random.

    CUTLASS clears the mark for drivers up to CUDA 13.1. Later ones are reported too, so we always do.
    """
    last = sum((extent - 1) * stride for extent, stride in zip(param.shape, param.strides, strict=True))
    return gpu.capability[0] >= _BLACKWELL and (last + 1) * dtype.size < _SMALL_TENSOR_BYTES


def _mend(tensor_map: memoryview) -> None:
    tensor_map[_LARGE_TENSOR_BIT // 8] &= ~(1 << _LARGE_TENSOR_BIT % 8)


class PackedPlan:
    """`operands` has, for each value of the manifest, the address of its allocation or a scalar's number.

    The driver copies parameters as it launches, also into a graph, so one buffer serves every call.
    """

    def __init__(self, gpu: Gpu, module: Module, job: Job, values: Sequence[Value]) -> None:
        self._gpu, self._cuda, plan = gpu, api(), job.plan
        self._clears = [
            (index, job.offsets.get(index, 0), view.nbytes)
            for index, view in enumerate(job.operands)
            if values[index].clear and isinstance(view, View) and view.nbytes
        ]
        self._lock = threading.Lock()
        self._stream = 0
        self._pointers: list[tuple[memoryview, int, int]] = []
        self._scalars: list[tuple[Any, int]] = []
        self._maps: list[list[Any]] = []

        # Every parameter gets a slot of a tensor map's size and alignment, which suits the others too.
        params = [param for launch in plan.launches for param in launch.params]
        storage = np.zeros((len(params) + 1) * _TENSOR_MAP_BYTES, np.uint8)
        start = -storage.ctypes.data % _TENSOR_MAP_BYTES
        self._slots = storage[start : start + len(params) * _TENSOR_MAP_BYTES].reshape(-1, _TENSOR_MAP_BYTES)
        self._table = storage.ctypes.data + start + _TENSOR_MAP_BYTES * np.arange(len(params), dtype=np.int64)
        for param, slot in zip(params, self._slots, strict=True):
            self._pack(param, slot, values, job)

        self._launches: list[tuple[Any, Any, int, str]] = []
        table = self._table.ctypes.data
        for launch in plan.launches:
            config = launch_config(launch.spec, launch.grid, overlap=launch.spec.overlap)
            doing = f"launching {launch.spec.kernel} with grid {launch.grid} and block {launch.spec.block}"
            self._launches.append(
                (config, module.function(launch.spec), table if launch.params else 0, doing)
            )
            table += _WORD_BYTES * len(launch.params)

    def _pack(self, param: p.Param, slot: Any, values: Sequence[Value], job: Job) -> None:
        if isinstance(param, p.Integer):
            slot.view(f"i{param.bits // 8}")[0] = param.number
            return
        dtype, view = values[param.value].dtype, job.operands[param.value]
        if isinstance(param, ScalarParam):
            self._scalars.append((slot.view(dtype.numpy), param.value))
            return
        assert isinstance(view, View)
        start = job.offsets.get(param.value, 0)
        base, offset = view.address - start, start + param.offset * dtype.size
        if isinstance(param, p.Pointer):
            self._pointers.append((slot.data.cast("q"), param.value, offset))
            return
        encoded = encode_tensor_map(param, dtype, base + offset)
        place = ctypes.memmove(slot.ctypes.data, encoded.getPtr(), _TENSOR_MAP_BYTES)
        flawed = slot.data if _may_be_flawed(self._gpu, param, dtype) else None
        if flawed:
            _mend(flawed)
        self._maps.append([self._cuda.CUtensorMap(_ptr=place), param.value, offset, base, flawed])

    def launch(self, operands: Sequence[Any], stream: int) -> None:
        cuda = self._cuda
        status, device = cuda.cuCtxGetDevice()
        if status or int(device) != self._gpu.handle:  # A new thread has no context yet.
            with active(self._gpu):
                self.launch(operands, stream)
            return
        with self._lock:  # The driver reads the buffer with the GIL released.
            for word, value, offset in self._pointers:
                word[0] = operands[value] + offset
            for slot, value in self._scalars:
                slot[0] = operands[value]
            for entry in self._maps:
                tensor_map, value, offset, base, flawed = entry
                if operands[value] != base:
                    if status := cuda.cuTensorMapReplaceAddress(tensor_map, operands[value] + offset)[0]:
                        raise failure(status, "cuTensorMapReplaceAddress")
                    if flawed:
                        _mend(flawed)
                    entry[3] = operands[value]
            if stream != self._stream:
                for config, *_ in self._launches:
                    config.hStream = stream
                self._stream = stream
            for value, offset, size in self._clears:
                if status := cuda.cuMemsetD8Async(operands[value] + offset, 0, size, stream)[0]:
                    raise failure(status, "cuMemsetD8Async")
            for config, function, table, doing in self._launches:
                if status := cuda.cuLaunchKernelEx(config, function, table, 0)[0]:
                    raise failure(status, doing)
