"""Calls that repeat an earlier one in everything but addresses and scalars.

Host time matters here, so a warm call is one dictionary lookup, the allocations and the launches. One that
its library recognises as like the latest skips the lookup too. All checks were made by the first call with
the same key. Only overlap depends on the addresses: when two spans newly meet, the call goes the general
way, which decides exactly.
"""

import itertools
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np

from mlsysc.runtime.arguments import Binding
from mlsysc.runtime.arrays.view import Allocator, Announcer, Probe, Recogniser, StreamedLibrary, View
from mlsysc.runtime.device import Relaunch, Run
from mlsysc.runtime.execution import Execution
from mlsysc.runtime.manifest import Manifest, Value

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


class Apart:
    """The arrays of a call that must not overlap. Only those that moved since the last call are checked."""

    def __init__(self, addresses: list[Any]) -> None:
        self._approved = addresses
        self.pairs: list[list[tuple[int, int, int, bool]]] = [[] for _ in addresses]
        """For each position: another, the spans of both in bytes, and whether they may be identical."""

    def holds(self, addresses: list[Any]) -> bool:
        if addresses == self._approved:
            return True
        for address, before, pairs in zip(addresses, self._approved, self.pairs, strict=True):
            if address != before:
                for other, span, other_span, may_coincide in pairs:
                    distance = addresses[other] - address
                    if -other_span < distance < span and not (may_coincide and distance == 0):
                        return False
        self._approved = addresses.copy()
        return True


@dataclass(frozen=True, slots=True)
class WarmCall:
    """Positions count the arguments, then the entries of `out=`, then what the allocators give."""

    recognise: Recogniser | None
    stream: Callable[[], int]
    apart: Apart | None
    announce: Announcer | None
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

    def _key(self, arrays: list[Any], arity: int, out: Any) -> tuple[Hashable, list[Any]]:
        key: list[Hashable] = [arity, out is None]
        addresses = []
        for array in arrays:
            facts, address = _probes[type(array)](array)
            key.append(facts)
            addresses.append(address)
        for index in self._sizing:
            key.append(addresses[index])
        return tuple(key), addresses

    def repeat(self, args: Sequence[Any], out: Any, has_gradient: bool = False) -> tuple[Any, Run] | None:
        """Make the call if it is warm, and give what it returns. One that needs its gradient is not made."""
        arrays = [*args] if out is None else [*args, *out] if type(out) is tuple else [*args, out]
        call = self._latest[out is None]
        try:
            addresses = call and call.recognise and len(args) == self._arity and call.recognise(arrays)
            if not (call and addresses):
                key, addresses = self._key(arrays, len(args), out)
                call = self._latest[out is None] = self._calls[key]
        except (LookupError, RuntimeError):
            return None
        if call.apart and not call.apart.holds(addresses):
            return None
        if call.announce and not call.announce(arrays, has_gradient):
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
        arrays = [*args] if out is None else [*args, *binding.outs]
        try:
            key, addresses = self._key(arrays, len(args), out)
        except LookupError:
            return

        place = {index: index for index in range(len(args))}
        for position, (index, array) in enumerate(zip(self._manifest.results, binding.outs, strict=True)):
            if array is not None:
                place[index] = len(args) + position
        allocators: list[Allocator] = []
        made: dict[int, int] = {}  # Workspace buffers share one allocation.
        for index, operand in enumerate(execution.job.operands):
            if index not in place and isinstance(operand, View):
                if id(operand.array) not in made:
                    made[id(operand.array)] = len(arrays) + len(allocators)
                    allocators.append(_allocator(library, self._manifest.values[index], operand, execution))
                place[index] = made[id(operand.array)]
        written = [place[index] for index in views if self._manifest.values[index].written]
        positions = [place[index] for index in range(len(place))]
        results = [place[index] for index in self._manifest.results]
        call = WarmCall(
            recognise=self._recogniser(library, arrays, sorted(place[index] for index in views)),
            stream=library.stream,
            apart=self._apart(views, positions, addresses) if written else None,
            announce=library.announcer(arrays, written),
            allocators=allocators,
            positions=None if positions == list(range(len(positions))) else positions,
            result=itemgetter(*results) if results else lambda _: None,
            relaunch=execution.relaunch,
            run=execution.run,
        )
        with self._lock:
            if len(self._calls) >= MAX_PLANS:
                del self._calls[next(iter(self._calls))]
            self._calls[key] = self._latest[out is None] = call

    def _recogniser(
        self, library: StreamedLibrary, operands: list[Any], arrays: list[int]
    ) -> Recogniser | None:
        """The library recognises the arrays. Scalars must keep their types, and sizes their values."""
        recognise, kinds = library.recogniser([operands[at] for at in arrays]), [*map(type, operands)]
        if recognise is None or len(arrays) == len(operands):
            return recognise
        if any(issubclass(kind, np.generic) for kind in kinds):
            return None
        sizing = [(at, operands[at]) for at in self._sizing]

        def recognise_all(others: list[Any]) -> list[Any] | None:
            if [*map(type, others)] != kinds or not (found := recognise([others[at] for at in arrays])):
                return None
            for at, number in sizing:
                if others[at] != number:
                    return None
            addresses = others.copy()
            for at, address in zip(arrays, found, strict=True):
                addresses[at] = address
            return addresses

        return recognise_all

    def _apart(self, views: dict[int, View], positions: Sequence[int], addresses: list[Any]) -> Apart:
        values, apart = self._manifest.values, Apart(addresses)
        spans = {index: len(view.span()) for index, view in views.items()}
        for i, j in itertools.permutations(views, 2):
            if values[i].written or values[j].written:
                may_alias = i in values[j].may_alias or j in values[i].may_alias
                may_coincide = (
                    may_alias and not values[max(i, j)].clear and _same_elements(views[i], views[j])
                )
                apart.pairs[positions[i]].append((positions[j], spans[i], spans[j], may_coincide))
        return apart


def _allocator(library: StreamedLibrary, value: Value, operand: View, execution: Execution) -> Allocator:
    if value.kind == "constant":
        return lambda: (None, operand.address)
    whole = library.view(operand.array)
    if value.kind == "workspace" and not execution.needs_workspace:
        placeholder = None, whole.address
        return lambda: placeholder
    return library.allocator(whole.shape, whole.dtype)


def _same_elements(a: View, b: View) -> bool:
    return a.dtype.size == b.dtype.size and a.layout() == b.layout()
