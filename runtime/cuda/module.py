"""A program's kernels on one GPU."""

import math
import threading
from typing import Any

from mlsysc.errors import LaunchError
from mlsysc.runtime.cuda.driver import OLDEST_CAPABILITY, Gpu, api, call, driver_version
from mlsysc.runtime.manifest import Launch, Manifest

_PORTABLE_CLUSTER = 8
_ELF_MAGIC = b"\x7fELF"

# Images are loaded once and never unloaded: a captured CUDA graph may outlive its program.
_libraries: dict[bytes, Any] = {}
_shared_limits: dict[tuple[int, int], int] = {}
_lock = threading.Lock()


def check_compatible(gpu: Gpu, manifest: Manifest) -> None:
    if gpu.capability < OLDEST_CAPABILITY:
        raise LaunchError(
            f"GPU {gpu.ordinal} ({gpu.name}) is {gpu.target}, and mlsysc needs sm_80 or later.\n"
            'note: use device="sim" (--device=sim)'
        )
    if not gpu.runs_ptx(manifest.target):
        raise LaunchError(
            f"{manifest.name} was compiled for {manifest.target}, but GPU {gpu.ordinal} ({gpu.name}) is "
            f"{gpu.target}.\nnote: compile with no target or --target={gpu.target}, or use "
            'device="sim" (--device=sim)'
        )
    # A cubin runs on any driver of its ptxas's major release or a later one.
    driver, ptxas = driver_version(), manifest.ptxas_version
    if driver and ptxas and driver[0] < ptxas[0]:
        raise LaunchError(
            f"{manifest.name} was assembled by ptxas {'.'.join(map(str, ptxas))}, but the driver serves "
            f"CUDA up to {driver[0]}.{driver[1]}.\nnote: update the NVIDIA driver, or set MLSYSC_PTXAS to a "
            f"CUDA {driver[0]} ptxas (the package nvidia-cuda-nvcc-cu{driver[0]}) and compile again"
        )


def launch_config(launch: Launch, grid: tuple[int, ...], *, overlap: bool) -> Any:
    cuda, attributes = api(), []
    if math.prod(launch.cluster) > 1:
        attributes.append(cluster := cuda.CUlaunchAttribute())
        cluster.id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        shape = cluster.value.clusterDim
        shape.x, shape.y, shape.z = launch.cluster
    if overlap:
        attributes.append(early := cuda.CUlaunchAttribute())
        early.id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        early.value.programmaticStreamSerializationAllowed = 1
    config = cuda.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = grid
    config.blockDimX, config.blockDimY, config.blockDimZ = launch.block
    config.sharedMemBytes = launch.shared_bytes
    if attributes:
        config.attrs, config.numAttrs = attributes, len(attributes)
    return config


class Module:
    """The kernels come from the library API, so they run in any context of the GPU. One must be current."""

    def __init__(self, gpu: Gpu, image: bytes) -> None:
        self._gpu = gpu
        self._kernels: dict[tuple[Any, ...], tuple[Any, int]] = {}
        with _lock:
            if image not in _libraries:
                about = "of the cubin" if image.startswith(_ELF_MAGIC) else "of the PTX"
                _libraries[image] = call(
                    "cuLibraryLoadData", image, None, None, 0, None, None, 0, about=about
                )
            self._library = _libraries[image]

    def function(self, launch: Launch) -> Any:
        return self._kernel(launch)[0]

    def resident(self, launch: Launch) -> int:
        """How many CTAs of this launch the GPU holds at once."""
        return self._kernel(launch)[1]

    def _kernel(self, launch: Launch) -> tuple[Any, int]:
        key = (launch.kernel, launch.block, launch.cluster, launch.shared_bytes)
        with _lock:
            if key not in self._kernels:
                self._kernels[key] = self._prepare(launch)
            return self._kernels[key]

    def _prepare(self, launch: Launch) -> tuple[Any, int]:
        about = f"for {launch.kernel}"
        kernel = call("cuLibraryGetKernel", self._library, launch.kernel.encode(), about=about)
        # The limit belongs to the kernel, which other launches share, so it may only grow.
        if launch.shared_bytes > _shared_limits.get((int(kernel), self._gpu.handle), 0):
            self._set(kernel, "MAX_DYNAMIC_SHARED_SIZE_BYTES", launch.shared_bytes, about)
            _shared_limits[int(kernel), self._gpu.handle] = launch.shared_bytes
        threads, cluster = math.prod(launch.block), math.prod(launch.cluster)
        if cluster > _PORTABLE_CLUSTER:
            self._set(kernel, "NON_PORTABLE_CLUSTER_SIZE_ALLOWED", 1, about)
        loaded = call("cuKernelGetFunction", kernel, about=about)
        if cluster > 1:
            config = launch_config(launch, launch.cluster, overlap=False)
            resident = cluster * call("cuOccupancyMaxActiveClusters", loaded, config, about=about)
        else:
            query = "cuOccupancyMaxActiveBlocksPerMultiprocessor"
            resident = self._gpu.sms * call(query, loaded, threads, launch.shared_bytes, about=about)
        if not resident:
            raise LaunchError(
                f"{launch.kernel} does not fit on {self._gpu.name}: it has {threads} threads, "
                f"{launch.shared_bytes} bytes of shared memory and clusters of {cluster}.\n"
                "note: use a smaller tile, fewer stages or a smaller cluster"
            )
        return api().CUfunction(int(kernel)), resident

    def _set(self, kernel: Any, name: str, number: int, about: str) -> None:
        attribute = getattr(api().CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        call(
            "cuKernelSetAttribute",
            attribute,
            number,
            kernel,
            self._gpu.handle,
            about=f"{name}={number} {about}",
        )
