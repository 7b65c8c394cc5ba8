"""Makes each warpgroup write down when it works and when it waits.

    %a = pipe.wait %ring
becomes
    %begin = nvvm.read.ptx.sreg.clock
    %a = pipe.wait %ring
    %end = nvvm.read.ptx.sreg.clock
    ... one thread stores (%begin, %end, site) in the next row of its track ...

The rows are a new last result of the function. A store is predicated and never a branch, and nothing is
synchronised, so the MMAs and waits stay in their order. The pass runs after `derive-waits`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mlir import ir
from mlir.dialects import builtin, func, llvm, memref, nvvm, scf

from mlsysc.dialects import pipe
from mlsysc.dialects.target import WARP_SIZE, WARPGROUP_WARPS
from mlsysc.passes.analysis.rings import roles_of
from mlsysc.passes.kit import (
    Op,
    V,
    after,
    before,
    body,
    convert,
    enclosing,
    erase,
    error,
    int_type,
    producer,
    register_pass,
    shape_of,
    target_of,
    terminator,
    walk,
)
from mlsysc.passes.kit.errors import place
from mlsysc.passes.manifest import LAUNCH_NOTES, to_attribute, to_json
from mlsysc.passes.profile.records import FIELDS, HEADER_ROWS, LAUNCH_KEY
from mlsysc.passes.threads import ptx
from mlsysc.passes.threads.ptx import pointer_type
from mlsysc.passes.threads.team import elected, first_warp, i32, thread_in_cta
from mlsysc.passes.threads.thread import offset_by

ROW_BYTES = FIELDS * 4
MAX_BYTES = 2**31
_RING_WAITS = {pipe.AcquireOp: "wait for a free slot of", pipe.WaitOp: "wait for"}
_OTHER_WAITS = {pipe.MmaWaitOp: "wait for MMAs", pipe.SyncOp: "sync", pipe.TakeTurnOp: "wait for the turn"}


@register_pass("profile")
@dataclass(frozen=True)
class Profile:
    """Record the work items, loops and waits of each role, for `mlsysc profile`."""

    ctas: int = 8
    """How many of each kernel's first CTAs record."""
    spans: int = 4096
    """The most spans that one warpgroup records."""

    def run(self, module: ir.Module) -> None:
        kernels = walk(module, pipe.KernelOp)
        if not kernels:
            raise error(
                module.operation, "there is no pipe.kernel to profile", "start from linalg, tile or pipe IR"
            )
        if any(LAUNCH_KEY in _notes(kernel) for kernel in kernels):
            raise error(kernels[0], "this kernel is profiled already")
        functions = {function: walk(function, pipe.KernelOp) for function in walk(module, func.FuncOp)}
        tracks = max(len(_track_names(roles_of(kernel))) for kernel in kernels)
        shape = [max(map(len, functions.values())), self.ctas, tracks, HEADER_ROWS + self.spans]
        if (
            min(self.ctas, self.spans) < 1
            or shape[0] * self.ctas * tracks * shape[3] * ROW_BYTES >= MAX_BYTES
        ):
            message = f"cannot record {self.spans} spans in each of {self.ctas} CTAs"
            raise error(kernels[0], message, "both must be positive, and the rows must take less than 2 GiB")
        for function, launched in functions.items():
            rows = _add_result(function, ir.MemRefType.get([*shape, FIELDS], int_type()))
            for number, kernel in enumerate(launched):
                _instrument(kernel, _Recorder(kernel, rows, number))


def _notes(kernel: Op) -> Any:
    """What passes have noted for a kernel's launch so far, such as remarks."""
    return to_json(kernel.attributes[LAUNCH_NOTES], kernel) if LAUNCH_NOTES in kernel.attributes else {}


def _add_result(function: Op, type: ir.MemRefType) -> ir.Value:
    with before(body(function).operations[0]):
        rows: ir.Value = memref.alloc(type, [], [])
    returns, signature = terminator(body(function)), function.type
    with before(returns):
        func.ReturnOp([*returns.operands, rows])
    erase(returns)
    function.attributes["function_type"] = ir.TypeAttr.get(
        ir.FunctionType.get(signature.inputs, [*signature.results, type])
    )
    if "res_attrs" in function.attributes:
        del function.attributes["res_attrs"]
    return rows


def _track_names(roles: list[Op]) -> list[str]:
    return [
        role.label.value + (f" {first // WARPGROUP_WARPS}" if role.warps.value > WARPGROUP_WARPS else "")
        for role in roles
        for first in range(0, role.warps.value, WARPGROUP_WARPS)
    ]


def _site_of(op: Op) -> dict[str, str] | None:
    """How the trace shows an op, if it gets a span."""
    if type(op) in _RING_WAITS:
        name, kind = f"{_RING_WAITS[type(op)]} {producer(op.ring).label.value}", "wait"
    elif type(op) in _OTHER_WAITS:
        name, kind = _OTHER_WAITS[type(op)], "wait"
    elif isinstance(op, pipe.WorkOp):
        name, kind = "work item", "work"
    elif isinstance(op, scf.ForOp) and enclosing(op, scf.ForOp) is None:
        name, kind = "loop", "work"
    else:
        return None
    return {"name": name, "kind": kind, "source": place(op.location) or ""}


def _instrument(kernel: Op, recorder: "_Recorder") -> None:
    roles, sites = roles_of(kernel), list[dict[str, str]]()
    for position, role in enumerate(roles):
        timed = [(op, site) for op in walk(role) if (site := _site_of(op))]
        with ir.InsertionPoint.at_block_begin(body(role)), role.location:
            recorder.open(role, len(_track_names(roles[:position])))
        for op, site in timed:
            sites += [site] * (site not in sites)
            is_repeated = isinstance(op, pipe.WorkOp)
            with ir.InsertionPoint.at_block_begin(body(op)) if is_repeated else before(op), op.location:
                begin = _cycle()
            with ir.InsertionPoint(body(op)) if is_repeated else after(op), op.location:
                recorder.span(begin, sites.index(site))
        with ir.InsertionPoint(body(role)), role.location:
            recorder.close()
    kernel.attributes[LAUNCH_NOTES] = to_attribute(
        _notes(kernel) | {LAUNCH_KEY: {"tracks": _track_names(roles), "sites": sites}}
    )


def _cycle() -> V:
    return V(nvvm.read_ptx_sreg_clock(int_type()))


def _nanosecond() -> V:
    return convert(nvvm.read_ptx_sreg_globaltimer(int_type(64)), int_type())


class _Recorder:
    """Builds the stores into the rows of one kernel, one role after the other."""

    def __init__(self, kernel: Op, rows: ir.Value, number: int) -> None:
        _, ctas, self.tracks, self.rows, _ = shape_of(rows)
        with ir.InsertionPoint.at_block_begin(body(kernel)), kernel.location:
            self.base = builtin.UnrealizedConversionCastOp([pointer_type(ptx.GLOBAL_SPACE)], [rows]).result
            self.count = llvm.alloca(pointer_type(), i32(1), int_type())
            llvm.store(i32(0), self.count)
            cta = V(nvvm.read_ptx_sreg_ctaid_x(int_type()))
            self.first_track = (cta + number * ctas) * self.tracks
            # The elected lane is the one that runs a role that needs only one thread.
            leads = elected() if target_of(kernel).tma else (thread_in_cta() % WARP_SIZE).equals(0)
            self.may_write = leads & (cta < ctas)

    def open(self, role: Op, tracks_before: int) -> None:
        warp = thread_in_cta() // WARP_SIZE - first_warp(role)  # No shuffle: one thread may be alone here.
        track = self.first_track + tracks_before + warp // WARPGROUP_WARPS
        self.writes = self.may_write & (warp % WARPGROUP_WARPS).equals(0)
        self.track = offset_by(self.base, track * (self.rows * ROW_BYTES))
        self.opened = _cycle(), _nanosecond()

    def span(self, begin: V, site: int) -> None:
        end, count = _cycle(), V(llvm.load(int_type(), self.count))
        self._store(
            self.writes & (count < self.rows - HEADER_ROWS), count + HEADER_ROWS, [begin, end, i32(site)]
        )
        llvm.store(count + 1, self.count)

    def close(self) -> None:
        cycle, nanosecond = self.opened
        self._store(self.writes, 1, [cycle, _cycle(), nanosecond, _nanosecond()])
        self._store(self.writes, 0, [llvm.load(int_type(), self.count), nvvm.read_ptx_sreg_smid(int_type())])

    def _store(self, condition: V, row: V | int, words: Sequence[ir.Value]) -> None:
        padded = [*words, *[i32(0)] * (FIELDS - len(words))]
        ptx.store_if(condition, offset_by(self.track, row * ROW_BYTES), ROW_BYTES, padded)
