"""The CUDA driver: checked calls, the GPUs that it offers, their contexts, and waiting."""

import ctypes
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from mlsysc.errors import LaunchError

# In these generations, the instructions that matter exist only in the targets that end in "a".
_SPECIFIC_MAJORS = (9, 10, 11)
# Cubins run on later cards of their generation, but not on the Jetson boards among those.
_JETSONS = ((8, 7),)
OLDEST_CAPABILITY = (8, 0)
# A wait spins at first, since most kernels take microseconds, and then sleeps between polls.
_SPIN_SECONDS = 0.002
_POLL_SECONDS = 0.0005

_SIMULATE = 'note: the simulator can find the cause: use device="sim" (--device=sim), at a small size'
_FAULT = f"{_SIMULATE}. The GPU stays unusable until this process ends"
_ADVICE = {
    "CUDA_ERROR_ILLEGAL_ADDRESS": _FAULT,
    "CUDA_ERROR_ILLEGAL_INSTRUCTION": _FAULT,
    "CUDA_ERROR_LAUNCH_FAILED": _FAULT,
    "CUDA_ERROR_MISALIGNED_ADDRESS": _FAULT,
    "CUDA_ERROR_OUT_OF_MEMORY": "note: free some GPU memory, or use smaller arrays",
    "CUDA_ERROR_NOT_INITIALIZED": "note: CUDA does not survive a fork; start worker processes with spawn",
    "CUDA_ERROR_UNSUPPORTED_PTX_VERSION": "note: update the NVIDIA driver, or compile with an older ptxas",
}

stuck_gpus: set[int] = set()
"""GPUs whose last wait failed. Freeing their memory would wait for the kernel, maybe for ever."""


@dataclass(frozen=True)
class Gpu:
    ordinal: int
    name: str
    capability: tuple[int, int]
    sms: int
    l2_bytes: int
    memory_bytes: int
    handle: int

    @property
    def target(self) -> str:
        major, minor = self.capability
        return f"sm_{major}{minor}" + ("a" if major in _SPECIFIC_MAJORS else "")

    def runs_cubin(self, target: str) -> bool:
        wanted, suffix = _parse_target(target)
        if suffix == "a" or self.capability in _JETSONS:
            return self.capability == wanted
        return self.capability[0] == wanted[0] and self.capability >= wanted

    def runs_ptx(self, target: str) -> bool:
        wanted, suffix = _parse_target(target)
        return self.runs_cubin(target) or (not suffix and self.capability >= wanted)


@cache
def _parse_target(target: str) -> tuple[tuple[int, int], str]:
    digits, suffix = re.findall(r"([0-9]+)([a-z]?)", target)[0]
    return divmod(int(digits), 10), suffix


@cache
def api() -> Any:
    """cuda-python's driver module, imported late because that takes a tenth of a second."""
    from cuda.bindings import driver

    return driver


def failure(status: Any, doing: str) -> LaunchError:
    meaning = api().cuGetErrorString(status)[1] or b"unknown error"
    advice = f"\n{_ADVICE[status.name]}" if status.name in _ADVICE else ""
    return LaunchError(f"{doing} failed with {status.name}: {meaning.decode()}{advice}")


def call(function: str, *args: Any, about: str = "") -> Any:
    """Call the driver, raise on failure, and give the first output if there is one."""
    status, *outputs = getattr(api(), function)(*args)
    if status:
        raise failure(status, f"{function} {about}".rstrip())
    return outputs[0] if outputs else None


@cache
def driver_version() -> tuple[int, int] | None:
    """The newest CUDA release that the installed driver serves."""
    version = ctypes.c_int()
    try:
        status = ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except (OSError, AttributeError):
        return None
    return None if status else (version.value // 1000, version.value % 1000 // 10)


@cache
def _discover() -> tuple[tuple[Gpu, ...], str]:
    version = driver_version()
    if version is None:
        return (), "no CUDA driver was found"
    if version < (12, 0):
        return (), f"the driver serves CUDA {version[0]}.{version[1]}, and mlsysc needs 12.0 or later"
    try:
        call("cuInit", 0)
        found = tuple(_describe(ordinal) for ordinal in range(call("cuDeviceGetCount")))
    except ImportError:
        return (), "the package cuda-bindings is not installed"
    except (LaunchError, RuntimeError) as error:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        return (), str(error) + ("" if visible is None else f" (CUDA_VISIBLE_DEVICES={visible!r})")
    return found, "" if found else "the CUDA driver has no GPU"


def _describe(ordinal: int) -> Gpu:
    device = call("cuDeviceGet", ordinal)

    def attribute(name: str) -> int:
        key = getattr(api().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call("cuDeviceGetAttribute", key, device))

    return Gpu(
        ordinal,
        name=call("cuDeviceGetName", 128, device).split(b"\0")[0].decode(),
        capability=(attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")),
        sms=attribute("MULTIPROCESSOR_COUNT"),
        l2_bytes=attribute("L2_CACHE_SIZE"),
        memory_bytes=call("cuDeviceTotalMem", device),
        handle=int(device),
    )


def gpus() -> tuple[Gpu, ...]:
    """The GPUs that this process may use. This makes no context."""
    return _discover()[0]


def why_no_gpu() -> str:
    return _discover()[1]


def gpu_numbered(ordinal: int) -> Gpu:
    if not 0 <= ordinal < len(gpus()):
        raise LaunchError(f"there is no GPU {ordinal}: {why_no_gpu() or f'the driver has {len(gpus())}'}")
    return gpus()[ordinal]


def current_gpu() -> Gpu | None:
    """The GPU of this thread's context, if it has one."""
    if not gpus() or not int(call("cuCtxGetCurrent")):
        return None
    handle = int(call("cuCtxGetDevice"))
    return next(gpu for gpu in gpus() if gpu.handle == handle)


def present_target() -> str | None:
    """The target that suits this thread's GPU, or else the first one."""
    return (current_gpu() or gpus()[0]).target if gpus() else None


@cache
def _primary_context(handle: int) -> Any:
    """The context that PyTorch, CuPy and JAX use too. It is kept for the life of the process."""
    return call("cuDevicePrimaryCtxRetain", handle)


@contextmanager
def active(gpu: Gpu) -> Iterator[None]:
    """Use the caller's context if it is on this GPU, and otherwise the primary one for a while."""
    if current_gpu() is gpu:
        yield
        return
    call("cuCtxPushCurrent", _primary_context(gpu.handle))
    try:
        yield
    finally:
        call("cuCtxPopCurrent")


@contextmanager
def beside_captures() -> Iterator[None]:
    """Let this thread load and allocate without spoiling a graph that any thread is capturing."""
    relaxed = api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    before = call("cuThreadExchangeStreamCaptureMode", relaxed)
    try:
        yield
    finally:
        call("cuThreadExchangeStreamCaptureMode", before)


def wait(timeout: float | None = None, ordinal: int = 0, stream: int = 0, *, event: Any = None) -> None:
    """Wait for a stream or an event. Polling, unlike the driver's wait, can time out or be interrupted."""
    with active(gpu_numbered(ordinal)):
        query = partial(api().cuStreamQuery, stream) if event is None else partial(api().cuEventQuery, event)
        try:
            _poll(query, timeout)
        except BaseException:
            stuck_gpus.add(ordinal)
            raise
        stuck_gpus.discard(ordinal)


def _poll(query: Callable[[], Any], timeout: float | None) -> None:
    not_ready, start = api().CUresult.CUDA_ERROR_NOT_READY, time.monotonic()
    while (status := query()[0]) == not_ready:
        waited = time.monotonic() - start
        if timeout is not None and waited > timeout:
            raise LaunchError(f"the GPU did not finish in {timeout:g} s, and may be deadlocked.\n{_SIMULATE}")
        if waited > _SPIN_SECONDS:
            time.sleep(_POLL_SECONDS)
    if status:
        raise failure(status, "work on the GPU")
