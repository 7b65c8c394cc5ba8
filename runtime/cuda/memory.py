"""GPU memory for calls whose arrays bring no allocator, and blocking copies to and from it."""

import contextlib
import weakref
from dataclasses import replace

import numpy as np

from mlsysc.errors import LaunchError
from mlsysc.runtime.arrays.view import HOST, View
from mlsysc.runtime.cuda.driver import active, call, gpu_numbered, stuck_gpus, wait


class Block:
    """An allocation that is freed with this object."""

    def __init__(self, size: int, device: int) -> None:
        self.address = 0
        if size:
            with active(gpu_numbered(device)):
                self.address = int(call("cuMemAlloc", size, about=f"of {size:,} bytes"))
            weakref.finalize(self, _free, self.address, device).atexit = False


def _free(address: int, device: int) -> None:
    if device not in stuck_gpus:
        # A finalizer has no caller to tell, and a fault that breaks this call breaks the next one too.
        with contextlib.suppress(LaunchError), active(gpu_numbered(device)):
            call("cuMemFree", address)


def transfer(target: View, source: View) -> None:
    """Copy between any two views through the host. Both must be idle; on return, both are."""
    if source.is_empty:
        return
    if source.device != HOST:
        if target.device == HOST and target.is_dense() and source.is_dense():
            _download(target.address, source)
            return
        source = _mirror(source, fill=True)
    if target.device == HOST:
        target.words()[...] = source.words()
        return
    if not (target.is_dense() and source.is_dense()):
        # The gaps of a strided target belong to someone else, and must go back as they were.
        mirror = _mirror(target, fill=not target.is_dense())
        mirror.words()[...] = source.words()
        source = mirror
    with active(gpu_numbered(target.device)):
        call("cuMemcpyHtoD", target.span().start, source.span().start, len(target.span()))
    wait(ordinal=target.device)


def _mirror(view: View, *, fill: bool) -> View:
    """The same strides over host memory."""
    storage = np.empty(len(view.span()), np.uint8)
    if fill:
        _download(storage.ctypes.data, view)
    address = storage.ctypes.data + view.address - view.span().start
    return replace(view, array=storage, address=address, device=HOST, writable=True)


def _download(address: int, view: View) -> None:
    with active(gpu_numbered(view.device)):
        call("cuMemcpyDtoH", address, view.span().start, len(view.span()))
