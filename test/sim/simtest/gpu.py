"""`sim.launch`'s interface on a real GPU, for contiguous arrays."""

import ctypes

import numpy as np

from mlsysc.runtime import sim

_MAP_TYPES = {"float16": "FLOAT16", "bfloat16": "BFLOAT16", "float32": "FLOAT32", "int32": "INT32"}


def _ok(result):
    assert not result[0], result[0]
    return result[1] if len(result) > 1 else None


def _tensor_map(cuda, arg, address):
    array = arg.array
    kind = _MAP_TYPES.get(array.dtype.name, f"UINT{8 * array.itemsize}")
    return _ok(
        cuda.cuTensorMapEncodeTiled(
            getattr(cuda.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{kind}"),
            array.ndim,
            address,
            [cuda.cuuint64_t(n) for n in (arg.shape or array.shape)[::-1]],
            [cuda.cuuint64_t(n) for n in array.strides[-2::-1] or [0]],
            [cuda.cuuint32_t(n) for n in arg.box[::-1]],
            [cuda.cuuint32_t(1)] * array.ndim,
            cuda.CUtensorMapInterleave(0),
            cuda.CUtensorMapSwizzle((0, 32, 64, 128).index(arg.swizzle)),
            cuda.CUtensorMapL2promotion(0),
            cuda.CUtensorMapFloatOOBfill(0),
        )
    )


def launch(ptx, grid=1, block=32, shared_bytes=0, args=(), cluster=1):
    from cuda.bindings import driver as cuda

    _ok(cuda.cuInit(0))
    _ok(cuda.cuCtxSetCurrent(_ok(cuda.cuDevicePrimaryCtxRetain(0))))
    module = _ok(cuda.cuModuleLoadData(ptx.encode() + b"\0"))
    function = _ok(cuda.cuModuleGetFunction(module, b"k"))
    buffers, values = [], []
    for arg in args:
        array = arg.array if isinstance(arg, sim.TensorMap) else arg
        if not isinstance(array, np.ndarray):
            values.append(ctypes.c_uint64(arg))
            continue
        address = int(_ok(cuda.cuMemAlloc(array.nbytes)))
        _ok(cuda.cuMemcpyHtoD(address, array.ctypes.data, array.nbytes))
        buffers.append((array, address))
        values.append(ctypes.c_uint64(address) if array is arg else _tensor_map(cuda, arg, address))
    pointers = [ctypes.addressof(v) if isinstance(v, ctypes.c_uint64) else v.getPtr() for v in values]
    table = (ctypes.c_void_p * len(pointers))(*pointers)

    config = cuda.CUlaunchConfig()
    config.gridDimX, config.blockDimX, config.sharedMemBytes = grid, block, shared_bytes
    config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1
    attribute = cuda.CUlaunchAttribute()
    attribute.id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
    attribute.value.clusterDim.x, attribute.value.clusterDim.y, attribute.value.clusterDim.z = cluster, 1, 1
    config.attrs, config.numAttrs = [attribute], 1
    limit = cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    _ok(cuda.cuFuncSetAttribute(function, limit, shared_bytes))
    _ok(cuda.cuLaunchKernelEx(config, function, ctypes.addressof(table), 0))
    _ok(cuda.cuCtxSynchronize())
    for array, address in buffers:
        _ok(cuda.cuMemcpyDtoH(array.ctypes.data, address, array.nbytes))
        _ok(cuda.cuMemFree(address))
    _ok(cuda.cuModuleUnload(module))
