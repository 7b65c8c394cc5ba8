"""Calls that repeat an earlier one in everything but addresses and scalars.

Host time matters here, so a warm call is one dictionary lookup, the allocations and the launches. One that
its library recognises as like the latest skips the lookup too. All checks were made by the first call with
the same key. Only overlap depends on the addresses: when two spans meet, the call goes the general way,
which decides exactly.
"""

import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np

from mlsysc.runtime.arguments import Binding
from mlsysc.runtime.arrays.view import Allocator, Probe, Recogniser, StreamedLibrary, View
from mlsysc.runtime.device import Relaunch, Run
from mlsysc.runtime.execution import Execution
from mlsysc.runtime.manifest import Manifest

MAX_PLANS = 512


def _probe_number(number: Any) -> tuple[Any, Any]:
    return type(number), number


def _probe_numpy_number(number: Any) -> tuple[Any, Any]:
    return type(number), number.item()


# By exact type. Array types join when a call first shows them, since their libraries are optional.
_probes: dict[type, Probe] = {
    **dict.fromkeys((type(None), bool, int, float), _probe_number),
    **dict.fromkeys((np.int32, np.int64, np.float32, np.float64), _probe_numpy_number),
}


@dataclass(frozen=True, slots=True)
class WarmCall:
    """Positions count the arguments, then the entries of `out=`, then what the allocators make."""

    recognise: Recogniser | None
    stream: Callable[[], int]
    apart: list[tuple[int, int, int, int, bool]]
    """Two positions that must not overlap, their spans in bytes, and whether they may be identical."""
    allocators: list[Allocator]
    positions: list[int] | None
    """Where each value of the manifest is. None if each is at its own index, as is usual."""
    result: Callable[[list[Any]], Any]
    """Picks what the call returns."""
    relaunch: Relaunch
    run: Run


class WarmCalls:
    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._sizing = tuple(manifest.sizing_scalars)
        self._calls: dict[Hashable, WarmCall] = {}
        self._arity = len(manifest.arguments)
        self._latest: list[WarmCall | None] = [None, None]
        """With `out=` and without."""
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._calls)

    def _key(self, args: tuple[Any, ...], out: Any) -> tuple[Hashable, list[Any], list[Any]]:
        arrays = [*args] if out is None else [*args, *out] if type(out) is tuple else [*args, out]
        key: list[Hashable] = [len(args), out is None]
        addresses = []
        for array in arrays:
            facts, address = _probes[type(array)](array)
            key.append(facts)
            addresses.append(address)
        for index in self._sizing:
            key.append(addresses[index])
        return tuple(key), arrays, addresses

    def repeat(self, args: tuple[Any, ...], out: Any) -> tuple[Any, Run] | None:
        """Make the call if it is warm, and give what it returns."""
        arrays, call = [*args] if out is None else [*args, out], self._latest[out is None]
        try:
            addresses = call and call.recognise and len(args) == self._arity and call.recognise(arrays)
            if not (call and addresses):
                key, arrays, addresses = self._key(args, out)
                call = self._latest[out is None] = self._calls[key]
        except (LookupError, RuntimeError):
            return None
        for first, second, first_span, second_span, may_coincide in call.apart:
            distance = addresses[second] - addresses[first]
            if -second_span < distance < first_span and not (may_coincide and distance == 0):
                return None
        for allocate in call.allocators:
            array, address = allocate()
            arrays.append(array)
            addresses.append(address)
        if call.positions:
            addresses = [addresses[position] for position in call.positions]
        try:
            call.relaunch(addresses, call.stream())
        except OverflowError:  # A scalar, before any launch. The general way has the message.
            return None
        return call.result(arrays), call.run

    def remember(self, args: tuple[Any, ...], out: Any, binding: Binding, execution: Execution) -> None:
        library = binding.library
        if execution.relaunch is None or not isinstance(library, StreamedLibrary):
            return
        views = {index: view for index, view in binding.given.items() if isinstance(view, View)}
        _probes.update((type(view.array), library.probe) for view in views.values())
        try:
            key, arrays, _ = self._key(args, out)
        except LookupError:
            return

        place = {index: index for index in range(len(args))}
        for position, (index, array) in enumerate(zip(self._manifest.results, binding.outs, strict=True)):
            if array is not None:
                place[index] = len(args) + position
        allocators: list[Allocator] = []
        for index, operand in enumerate(execution.operands):
            if index not in place and isinstance(operand, View):
                place[index] = len(arrays) + len(allocators)
                allocators.append(library.allocator(operand.shape, operand.dtype))
        positions = [place[index] for index in range(len(place))]
        results = [place[index] for index in self._manifest.results]
        call = WarmCall(
            recognise=None if type(out) is tuple else library.recogniser(arrays),
            stream=library.stream,
            apart=self._pairs(views, positions),
            allocators=allocators,
            positions=None if positions == list(range(len(positions))) else positions,
            result=itemgetter(*results) if results else lambda _: None,
            relaunch=execution.relaunch,
            run=execution.run,
        )
        with self._lock:
            if len(self._calls) >= MAX_PLANS:
                del self._calls[next(iter(self._calls))]
            self._calls[key] = call

    def _pairs(
        self, views: dict[int, View], positions: Sequence[int]
    ) -> list[tuple[int, int, int, int, bool]]:
        values, pairs = self._manifest.values, []
        for i, a in views.items():
            for j, b in views.items():
                if i < j and (values[i].written or values[j].written):
                    may_alias = i in values[j].may_alias or j in values[i].may_alias
                    may_coincide = may_alias and not values[j].clear and _same_elements(a, b)
                    pairs.append((positions[i], positions[j], len(a.span()), len(b.span()), may_coincide))
        return pairs


def _same_elements(a: View, b: View) -> bool:
    return a.dtype.size == b.dtype.size and a.layout() == b.layout()
