"""Builds the function of one kernel: its set-up, and a branch for each role."""

import functools
import math
from typing import Any

from mlir import ir
from mlir.dialects import llvm, nvvm

import mlsysc.passes.threads.rules  # noqa: F401  (fills the table of rules)
from mlsysc.dialects import pipe, tile
from mlsysc.dialects.pipe.attributes import SHARED_BYTES, SHARED_MAP, TENSOR_COLUMNS
from mlsysc.dialects.schedule import recorded_on
from mlsysc.dialects.target import WARP_SIZE, WARPGROUP_WARPS, targets_with
from mlsysc.passes.analysis.expr import Expr, apply, conjunction, substitute
from mlsysc.passes.analysis.host import Host
from mlsysc.passes.analysis.limits import MAX_EXTENT
from mlsysc.passes.analysis.registers import is_crowded, kernel_warps, launch_registers, most_registers
from mlsysc.passes.analysis.rings import cluster_shape, role_of, roles_of
from mlsysc.passes.analysis.tensor_memory import fixed_layout
from mlsysc.passes.kit import (
    Op,
    V,
    before,
    body,
    error,
    if_else,
    int_type,
    schedule_of,
    target_of,
    walk,
    when,
)
from mlsysc.passes.manifest import to_json
from mlsysc.passes.remarks import place_of
from mlsysc.passes.threads.early_loads import prefetch, streamed_loads
from mlsysc.passes.threads.team import Team, first_warp, thread_in_cta, warp_in_cta
from mlsysc.passes.threads.thread import Thread


def lower_kernel(kernel: Op, host: Host, symbol: str) -> tuple[dict[str, Any], list[Expr]]:
    """Build an `llvm.func` at the insertion point. Gives its launch in the manifest, and what it assumes."""
    _check_kernel(kernel)
    function = llvm.LLVMFuncOp(symbol, _signature([]))
    entry = function.regions[0].blocks.append()
    thread, roles = Thread(kernel, host, entry), roles_of(kernel)
    overlaps = schedule_of(kernel).dependent_launch and thread.target.dependent_launch
    ops = list(body(kernel).operations)
    end = ops.index(roles[-1])
    with ir.InsertionPoint(entry):
        thread.lower_all(op for op in ops[:end] if op not in roles)
        if overlaps:
            _overlap_launches(thread, roles)
        _branch(thread, roles)
        thread.lower_all(ops[end + 1 :])
        llvm.ReturnOp()
    if thread.parameters.tensor_maps:
        # Before the first branch and no earlier: LLVM keeps only the entry block's variables in registers.
        first_branch = next(op for op in entry.operations if op.regions or isinstance(op, llvm.ReturnOp))
        with before(first_branch), when(thread_in_cta().equals(0)):
            for tensor_map in thread.parameters.tensor_maps:
                nvvm.prefetch(tensor_map, tensormap=True)
    function.attributes["function_type"] = _signature([argument.type for argument in entry.arguments])
    function.attributes["arg_attrs"] = ir.ArrayAttr.get(thread.parameters.attributes)
    _describe(function, kernel)
    launch = {
        "kernel": symbol,
        "params": thread.parameters.entries,
        "overlap": overlaps,
        "place": place_of(kernel),
        **_geometry(kernel, host),
    }
    return launch, _if_launched(thread.parameters.assumptions, launch["grid"][0])


def _if_launched(assumptions: list[Expr], ctas: Expr) -> list[Expr]:
    """An array may be empty where the kernel has no CTAs, and then no other variant need exist."""
    filled = [each for each in assumptions if isinstance(each, tuple) and each[:2] == ("lt", 0)]
    if not filled:
        return assumptions
    is_idle = apply("eq", substitute(ctas, lambda leaf: MAX_EXTENT if leaf == ("resident",) else leaf), 0)
    return [*(each for each in assumptions if each not in filled), apply("or", conjunction(filled), is_idle)]


def _overlap_launches(thread: Thread, roles: list[Op]) -> None:
    """All before this overlaps the kernel before. Nothing may touch global memory until that one has ended.

    The next kernel may start early only where it is likely to fit on the idle SMs. One that fits in part is
    placed unevenly, which was measured to cost far more than its launch. The exception is a kernel that
    streams a matrix through many short CTAs, whose successor can meanwhile ask for its own matrix.
    """
    if loads := streamed_loads(roles):
        prefetch(thread, roles[0], loads)
    nvvm.griddepcontrol(nvvm.GridDepActionKind.wait)
    with when(None if loads else V(nvvm.read_ptx_sreg_nctaid_x(int_type())) <= thread.target.sms // 2):
        nvvm.griddepcontrol(nvvm.GridDepActionKind.launch_dependents)


def _check_kernel(kernel: Op) -> None:
    target, roles, registers = target_of(kernel), roles_of(kernel), launch_registers(kernel)
    if not roles:
        raise error(kernel, "a kernel needs at least one pipe.role")
    if SHARED_BYTES not in kernel.attributes:
        raise error(kernel, "this kernel has no shared memory yet", "run allocate-shared first")
    for op in walk(kernel):
        if op.operation.name.startswith(("tile.", "pipe.")) and not isinstance(
            op, pipe.RoleOp | pipe.BufferOp
        ):
            role_of(op)
    if math.prod(cluster_shape(kernel)) > 1 and not target.clusters:
        raise error(kernel, f"{target.name} has no clusters", f"they need one of {targets_with('clusters')}")
    for op in walk(kernel, pipe.BufferOp) if TENSOR_COLUMNS not in kernel.attributes else []:
        if pipe.in_tensor_memory(op.result.type):
            raise error(op, "this kernel has no tensor memory", "take the buffer from a pipe.ring")
    if registers is not None and registers > most_registers(kernel_warps(kernel)):
        raise error(
            kernel,
            f"the roles ask for {registers} registers a thread on average; "
            f"there are {most_registers(kernel_warps(kernel))}",
        )
    for role in roles:
        reaches_lanes = any(map(fixed_layout, walk(role, pipe.ReadOp, pipe.WriteOp)))
        is_whole = role.registers is not None and role.warps.value % WARPGROUP_WARPS == 0
        if (is_whole or reaches_lanes or walk(role, pipe.MmaOp)) and first_warp(role) % WARPGROUP_WARPS:
            raise error(
                role,
                f"this role must start at a multiple of {WARPGROUP_WARPS} warps, not at {first_warp(role)}",
            )


def _signature(types: list[ir.Type]) -> ir.Attribute:
    return ir.TypeAttr.get(ir.Type.parse(f"!llvm.func<void ({', '.join(map(str, types))})>"))


def _branch(thread: Thread, roles: list[Op], has_registers: bool = False) -> list[ir.Value]:
    """ptxas honours setmaxnreg only where each role is one branch of a plain if and else.

    The roles that share a warpgroup are one branch, since all its warps must run the same setmaxnreg.
    """
    role = roles[0]
    starts = [n for n in range(1, len(roles)) if has_registers or first_warp(roles[n]) % WARPGROUP_WARPS == 0]
    if starts:
        first, rest = roles[: starts[0]], roles[starts[0] :]
        branches = [functools.partial(_branch, thread, part, has_registers) for part in (first, rest)]
        return list(if_else(warp_in_cta() < first_warp(rest[0]), [], *branches))
    with role.location:
        at_launch = launch_registers(thread.kernel) if thread.target.sets_registers else None
        if not has_registers and at_launch is not None and role.registers.value != at_launch:
            actions = nvvm.SetMaxRegisterAction
            nvvm.setmaxregister(
                role.registers.value,
                actions.increase if role.registers.value > at_launch else actions.decrease,
            )
        if len(roles) > 1:
            return _branch(thread, roles, has_registers=True)
        thread.team, thread.is_crowded = Team.of(role), is_crowded(role)
    thread.lower_all(body(role).operations)
    return []


def _describe(function: Op, kernel: Op) -> None:
    attributes, cluster = function.attributes, math.prod(cluster_shape(kernel))
    attributes["gpu.kernel"] = attributes["nvvm.kernel"] = ir.UnitAttr.get()
    attributes["nvvm.reqntid"] = ir.DenseI32ArrayAttr.get([kernel_warps(kernel) * WARP_SIZE, 1, 1])
    if cluster > 1:
        attributes["nvvm.cluster_dim"] = ir.DenseI32ArrayAttr.get([cluster, 1, 1])
    if (registers := launch_registers(kernel)) is not None:
        attributes["nvvm.maxnreg"] = ir.IntegerAttr.get(int_type(), registers)
    elif (occupancy := schedule_of(kernel).occupancy) > 1:
        attributes["nvvm.minctasm"] = ir.IntegerAttr.get(int_type(), occupancy)
    elif TENSOR_COLUMNS in kernel.attributes or (walk(kernel, tile.DotOp) and not target_of(kernel).wgmma):
        # Or ptxas spills to make room for more CTAs, which shared or tensor memory could seldom serve.
        attributes["nvvm.minctasm"] = ir.IntegerAttr.get(int_type(), 1)


def _geometry(kernel: Op, host: Host) -> dict[str, Any]:
    cluster = math.prod(cluster_shape(kernel))
    resident = apply("floordiv", ("resident",), cluster)
    workers = substitute(
        host.required(kernel.workers), lambda leaf: resident if leaf == ("resident",) else leaf
    )
    return {
        "grid": [apply("mul", workers, cluster), 1, 1],
        "block": [kernel_warps(kernel) * WARP_SIZE, 1, 1],
        "cluster": [cluster, 1, 1],
        "shared_bytes": kernel.attributes[SHARED_BYTES].value,
        "schedule": str(recorded_on(kernel)),
        "roles": [
            {"name": r.label.value, "first_warp": first_warp(r), "warps": r.warps.value}
            for r in roles_of(kernel)
        ],
        "shared": to_json(kernel.attributes[SHARED_MAP], kernel) if SHARED_MAP in kernel.attributes else [],
    }
