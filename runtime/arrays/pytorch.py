"""PyTorch's tensors. Kernels work behind PyTorch's back, so this also keeps PyTorch from being misled."""

import math
import sys
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from mlsysc.errors import LaunchError
from mlsysc.runtime.arrays.view import (
    HOST,
    Allocator,
    Announcer,
    Recogniser,
    StreamedLibrary,
    Unusable,
    View,
    known,
)
from mlsysc.runtime.dtypes import DTYPES, DType
from mlsysc.runtime.manifest import ALIGNMENT
from mlsysc.runtime.plan import Layout


def is_intercepted(torch: Any) -> bool:
    """Whether a tracer, a dispatch mode, a transform of `torch.func` or forward-mode AD is at work."""
    state = torch._C
    return bool(
        state._len_torch_dispatch_stack()
        or state._are_functorch_transforms_active()
        or state._is_tracing()
        or torch.autograd.forward_ad._current_level >= 0
        or (state._len_torch_function_stack() and torch._ops._len_torch_dispatch_stack_pre_dispatch())
    )


def has_own_dispatch(torch: Any, tensor: Any) -> bool:
    """Whether a tensor's class says what its elements are, as DTensor's does, rather than its memory."""
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def refuse_tangents(torch: Any, name: str, values: Sequence[Any]) -> None:
    """Forward-mode AD would take a kernel's results for constants. A transform may hide a tangent."""
    forward = torch.autograd.forward_ad
    if forward._current_level >= 0 and (
        torch._C._are_functorch_transforms_active()
        or any(isinstance(x, torch.Tensor) and forward.unpack_dual(x).tangent is not None for x in values)
    ):
        raise LaunchError(
            f"{name} has no forward-mode derivative.\nnote: use reverse mode, or detach its operands"
        )


def is_watched(torch: Any, name: str, values: Sequence[Any]) -> bool:
    """Whether autograd, a tracer or a tensor's class has to see a call with these operands."""
    if is_intercepted(torch):
        refuse_tangents(torch, name, values)
        return any(isinstance(value, torch.Tensor) for value in values)
    plain = torch.Tensor
    for value in values:
        if type(value) is plain or isinstance(value, plain):
            if value.requires_grad and torch.is_grad_enabled():
                return True
            if type(value) is not plain and has_own_dispatch(torch, value):
                return True
    return False


def _refuse_tracers(torch: Any, name: str) -> None:
    proxy = torch._C._TorchDispatchModeKey.PROXY
    if (
        torch._C._is_tracing()
        or torch._C._get_dispatch_mode(proxy)
        or torch._ops._get_dispatch_mode_pre_dispatch(proxy)
    ):
        raise LaunchError(
            f"PyTorch is tracing, and its graph would lack this call of the compiled program {name}.\n"
            "note: call a kernel of mlsysc.lang or a function of mlsysc.ops, which it can trace"
        )


def announce_call(name: str, arrays: Sequence[tuple[str, Any, bool]]) -> None:
    """Refuse a call that PyTorch would have to see, and tell it what changes.

    Each array comes with its name, and with whether the call writes it.
    """
    torch = sys.modules.get("torch")
    tensors = [entry for entry in arrays if torch and isinstance(entry[1], torch.Tensor)]
    if torch is None or not tensors:
        return
    if is_intercepted(torch):
        _refuse_tracers(torch, name)
        refuse_tangents(torch, name, [tensor for _, tensor, _ in tensors])
    for label, tensor, is_written in tensors:
        if is_written and tensor.requires_grad and torch.is_grad_enabled():
            raise LaunchError(
                f"{label} requires a gradient, and autograd cannot follow what {name} writes to it.\n"
                "note: call under torch.no_grad(), or pass another tensor"
            )
    # This is how autograd learns that a tensor which it saved has been overwritten.
    torch._C._increment_version([tensor for _, tensor, is_written in tensors if is_written])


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
            tensor.requires_grad,
        )
        return facts, address

    def view(self, array: Any) -> View:
        dtype = known(self._dtypes.get(array.dtype), array.dtype)
        if has_own_dispatch(self.torch, array):
            raise Unusable(
                f"is a {type(array).__name__}, whose memory kernels cannot read; pass a plain tensor"
            )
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
        address_of, count = self.torch.Tensor.data_ptr, len(arrays)

        def recognise(others: list[Any]) -> list[Any] | None:
            if len(others) == count and matches(*others):
                addresses = [*map(address_of, others)]
                if math.gcd(ALIGNMENT, *addresses) == ALIGNMENT:
                    return addresses
            return None

        return recognise if all(address_of(array) % ALIGNMENT == 0 for array in arrays) else None

    def announcer(self, arrays: list[Any], written: Sequence[int]) -> Announcer:
        torch = self.torch
        tracked = [getattr(array, "requires_grad", False) for array in arrays]
        reads_tracked, writes_tracked = any(tracked), any(tracked[position] for position in written)

        def announce(others: list[Any], has_gradient: bool) -> bool:
            if is_intercepted(torch):
                return False
            if (reads_tracked if has_gradient else writes_tracked) and torch.is_grad_enabled():
                return False
            if written:
                torch._C._increment_version([others[position] for position in written])
            return True

        return announce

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
