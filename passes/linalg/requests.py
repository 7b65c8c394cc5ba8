"""Obeys what the source says about one kernel: a schedule on an op, or the steps of its own loops."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace

from mlsysc.passes.kit import Schedule, Target, element_bytes, error
from mlsysc.passes.kit.errors import place
from mlsysc.passes.linalg.convolutions import FULL_DEPTH
from mlsysc.passes.linalg.costs import MAX_ROW
from mlsysc.passes.linalg.expressions import Expr
from mlsysc.passes.linalg.kernels import Kernel
from mlsysc.passes.linalg.product_tiles import SOFTMAX_ROWS, tile_products
from mlsysc.passes.linalg.single_rows import DOT_KEYS
from mlsysc.passes.linalg.tensors import Function
from mlsysc.passes.linalg.tiling import GridPlan, is_whole, tile_for_memory

MAX_SUMS = 128 * 256
"""The most accumulators that fit in the registers of a work item."""
MAX_SIDE = 256
STEP_BYTES = 32
"""The depth of one instruction of a tensor core."""
MAX_FMA_TILE = 128 * 128 * 32
"""The most multiply-adds in a tile of f32, which threads do one by one."""


def check_requests(function: Function, kernels: Sequence[Kernel]) -> None:
    """Refuse a schedule on an op that no kernel computes."""
    placed = {request for kernel in kernels for request in kernel.requests}
    for request in function.requests.values():
        if request not in placed:
            raise error(
                request.op,
                "mlsysc.schedule has no effect here: this op is unused, or is folded into a later one",
                "put it on the last op of the kernel, or on the function",
            )


def choose_tiling(kernel: Kernel, target: Target, schedule: Schedule) -> GridPlan:
    """How to tile `kernel`, in a function for which `schedule` was asked."""
    has_dots = bool(kernel.find("dot", "softmax_dot"))
    own = kernel.requests[0].schedule if kernel.requests else Schedule()
    for key, value in own.items():
        asked, op = Schedule(**{key: value}), kernel.requests[0].op
        if schedule.get(key, value) != value:
            message = f"{asked} in this mlsysc.schedule contradicts {Schedule(**{key: schedule[key]})}"
            raise error(op, f"{message}, which was asked for the whole function", "leave out one of the two")
        if key == "online_softmax" or (key in DOT_KEYS and not has_dots):
            why = "it is for a whole function" if key == "online_softmax" else "this op's kernel has no dot"
            raise error(op, f"{asked} in this mlsysc.schedule has no effect: {why}", "leave the key out")
    schedule |= own
    spreads = target.clusters and schedule.cluster == (1, 1) and not schedule.warp_specialize
    tiling = tile_products(kernel, target, schedule) if has_dots else tile_for_memory(kernel, spreads)
    axes = {*kernel.axes, *(axis for fold in kernel.folds for axis in fold.bound)}
    steps = {axis: step for axis, step in kernel.tiles.items() if axis in axes}
    if steps and not (has_dots and "tile" in schedule):
        tiling = (_dots_in_steps if has_dots else _in_steps)(kernel, tiling, steps, target)
    if any(tiling.tiles.get(axis) != step for axis, step in steps.items()):
        wanted, used = ("x".join(map(str, sizes.values())) for sizes in (steps, tiling.tiles))
        warnings.warn(
            f"{place(kernel.location)}: the loops or the transform script ask for tiles of {wanted}, which "
            f"this kernel cannot have; it uses {used}. docs/input.md gives the sizes that are kept",
            stacklevel=1,
        )
    return replace(tiling, schedule=tiling.schedule | own)


def _dots_in_steps(kernel: Kernel, tiling: GridPlan, steps: dict[Expr, int], target: Target) -> GridPlan:
    folds, row = kernel.folds, next(iter(tiling.tiles))
    if folds[-1].op == "softmax_dot":
        is_open = steps.get(row) in (SOFTMAX_ROWS, SOFTMAX_ROWS // 2)
        return replace(tiling, tiles=tiling.tiles | {row: steps[row]}) if is_open else tiling
    size = element_bytes(folds[0].operands[0].type)
    units = dict.fromkeys(steps, FULL_DEPTH) | {folds[0].bound[-1]: STEP_BYTES // size}
    usable = {axis: step for axis, step in steps.items() if step % units[axis] == 0 and step <= MAX_SIDE}
    tiles = {axis: usable.get(axis, size) for axis, size in tiling.tiles.items()}
    m, k, n = tiles.values()
    fits = m * n * len(folds) <= MAX_SUMS and 2 * (m + n * len(folds)) * k * size <= target.shared_bytes
    if not fits or (size == 4 and m * n * k > MAX_FMA_TILE) or tiles == tiling.tiles:
        return tiling
    return replace(tiling, tiles=tiles, schedule=Schedule(tile=(m, n, k)))


def _in_steps(kernel: Kernel, tiling: GridPlan, steps: dict[Expr, int], target: Target) -> GridPlan:
    usable = {axis: step for axis, step in steps.items() if step.bit_count() == 1}
    tiles = {axis: usable.get(axis, size) for axis, size in tiling.tiles.items()}
    for axis in tiles.keys() - usable.keys():
        while math.prod(tiles.values()) > MAX_ROW and tiles[axis] > 1:
            tiles[axis] //= 2
    if math.prod(tiles.values()) > MAX_ROW:
        return tiling
    return replace(tiling, tiles=tiles, whole=[axis for axis in tiling.whole if is_whole(axis, tiles[axis])])
