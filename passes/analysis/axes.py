"""Layouts for the ops that work along one axis of a tile: slices, joins, reductions, scans and sorts."""

import math
from collections.abc import Iterable, Sequence

from mlir.dialects import scf

from mlsysc.dialects import tile
from mlsysc.dialects.layout import LANE, REG, WARP, Digit, Layout, coalesced
from mlsysc.dialects.target import WARP_SIZE
from mlsysc.passes.kit import Op, enclosing, shape_of

MOST_HELD, MOST_REPEATED = 256, 16
"""What a thread may hold of a tile so that its parts need not move; and that where threads hold copies."""
SELECTING_LANES = 8
"""A row is merged once for each doubling of its lanes. This many still load whole cache lines."""
_SLOWEST, _FASTEST = 1 << 30, 0


def with_axis(layout: Layout, axis: int, *dims: Iterable[Digit], copies: Iterable[Digit] = ()) -> Layout:
    """`layout` with these dimensions in place of one, and with further digits that enumerate copies."""
    return Layout.build([*layout.dims[:axis], *dims, *layout.dims[axis + 1 :]], [*layout.replica, *copies])


def crosses_warps(layout: Layout, axis: int) -> bool:
    return any(digit.axis == WARP for digit in layout.dims[axis])


def regrown(
    layout: Layout, axis: int, block: int, size: int, steps: tuple[int, int] = (1, 1)
) -> Layout | None:
    """The layout of a tile that is `size` long and has its blocks in the same threads, if they all are.

    `steps` say how many elements stand for one, in the given tile and in the other.
    """
    shape = layout.shape
    cut = layout.reshaped(
        [*shape[:axis], shape[axis] // block // steps[0], block, steps[0], *shape[axis + 1 :]]
    )
    if cut is None or any(digit.axis != REG for digit in (*cut.dims[axis], *cut.dims[axis + 2])):
        return None
    count = Digit(
        REG, size // block // steps[1], _FASTEST if block == 1 and axis == len(shape) - 1 else _SLOWEST
    )
    digits = [count, *cut.dims[axis + 1], Digit(REG, steps[1], _FASTEST)]
    made = Layout.build([*cut.dims[:axis], digits, *cut.dims[axis + 3 :]], layout.replica)
    is_too_large = math.prod(made.local_shape) > (MOST_REPEATED if made.replica else MOST_HELD)
    return None if is_too_large and (size > shape[axis] or block == 1) else made


def across_slice(op: Op, layout: Layout, backward: bool) -> Layout | None:
    """From the layout of a `tile.slice`'s input, that of its result; or the other way round."""
    axis, start, step = op.axis.value, op.start.value, op.step.value
    whole, part = op.input.type.shape[axis], op.result.type.shape[axis]
    if step < 0 or whole % step:
        return layout if whole == part else None
    block = math.gcd(start // step, part, whole // step)
    return (
        regrown(layout, axis, block, whole, (1, step))
        if backward
        else regrown(layout, axis, block, part, (step, 1))
    )


def across_join(op: Op, position: int, layout: Layout, backward: bool) -> Layout | None:
    """From the layout of one input of a `tile.concatenate`, that of its result; or the other way round."""
    axis = op.axis.value
    sizes = [value.type.shape[axis] for value in op.inputs]
    return regrown(layout, axis, math.gcd(*sizes), sizes[position] if backward else sum(sizes))


def thread_bits(digits: Sequence[Digit], kind: str) -> list[int]:
    """The bits of the lane's or the warp's number that some digits use, lowest first."""
    return sorted(
        d.stride << bit for d in digits if d.axis == kind for bit in range(d.extent.bit_length() - 1)
    )


def after_sort(layout: Layout, axis: int, kept: int) -> Layout:
    """Where the smallest of a row end up: in registers as far as those go, then over lanes, then warps."""
    if kept == layout.shape[axis]:
        return layout
    held = min(kept, layout.local_shape[axis])
    bits = [Digit(kind, 2, bit) for kind in (LANE, WARP) for bit in thread_bits(layout.dims[axis], kind)]
    used = (kept // held).bit_length() - 1
    return with_axis(layout, axis, [*reversed(bits[:used]), Digit(REG, held, _FASTEST)], copies=bits[used:])


def in_one_warp(rest: Layout, axis: int, size: int) -> Layout:
    """`rest` with a new axis, which is spread over lanes that held copies."""
    lanes, copies = list[Digit](), list[Digit]()
    for digit in rest.replica:
        outer, inner = digit.split(math.gcd(digit.extent, size) if digit.axis == LANE else 1)
        lanes, copies, size = [*lanes, inner], [*copies, outer], size // inner.extent
    return Layout.build([*rest.dims[:axis], [*lanes, Digit(REG, size, _FASTEST)], *rest.dims[axis:]], copies)


def by_rows(shape: Sequence[int], axis: int, run: int, warps: int, lanes: int = WARP_SIZE) -> Layout:
    """A coalesced layout in which as few warps as possible share a row along `axis`, each with one piece."""
    last = len(shape) - 1
    run = math.gcd(coalesced(shape, run, warps).run_length, run)
    left, used = [*shape[:-1], shape[-1] // run], {LANE: 1, WARP: 1}
    digits: dict[str, list[list[Digit]]] = {kind: [[] for _ in shape] for kind in used}

    def deal(kind: str, dims: Iterable[int], most: int) -> None:
        for dim in dims:
            extent = math.gcd(left[dim], most // used[kind])
            digits[kind][dim].insert(0, Digit(kind, extent, used[kind]))
            left[dim], used[kind] = left[dim] // extent, used[kind] * extent

    others = [dim for dim in reversed(range(len(shape))) if dim != axis]
    deal(LANE, [last], lanes if axis == last else WARP_SIZE)
    deal(WARP, others, warps)
    deal(LANE, [*others, axis], WARP_SIZE)
    deal(WARP, [axis], warps)
    dims = [[*digits[WARP][d], Digit(REG, left[d]), *digits[LANE][d]] for d in range(len(shape))]
    dims[last].append(Digit(REG, run))
    spare = [Digit(kind, most // used[kind], used[kind]) for kind, most in ((WARP, warps), (LANE, WARP_SIZE))]
    return Layout.build(dims, spare)


def default_layout(shape: Sequence[int], run: int, warps: int, ops: Sequence[Op]) -> Layout:
    """A coalesced layout that suits what `ops` do along an axis of tiles of this shape."""
    plain, found = coalesced(shape, run, warps), None
    for op in ops:
        if isinstance(op, tile.ScanOp | tile.SortOp) and shape_of(op.inputs[0]) == list(shape):
            selects = shape_of(op.results[0]) != list(shape)
            return by_rows(shape, op.axis.value, run, warps, SELECTING_LANES if selects else WARP_SIZE)
        if isinstance(op, tile.SliceOp) and shape_of(op.input) == list(shape):
            part = coalesced(shape_of(op.result), run, warps)
            found = found or (None if across_slice(op, plain, False) else across_slice(op, part, True))
        elif isinstance(op, tile.ConcatenateOp) and shape_of(op.result) == list(shape):
            part = coalesced(shape_of(op.inputs[0]), run, warps)
            found = found or (None if across_join(op, 0, plain, True) else across_join(op, 0, part, False))
    folds = [op for op in ops if isinstance(op, tile.ReduceOp) and shape_of(op.inputs[0]) == list(shape)]
    if not found and math.prod(shape[:-1]) > 1 and {op.axis.value for op in folds} == {len(shape) - 1}:
        is_often = sum(1 + 2 * bool(enclosing(op, scf.ForOp)) for op in folds) > 2
        found = by_rows(shape, len(shape) - 1, run, warps, SELECTING_LANES if is_often else WARP_SIZE)
    most = max(math.prod(plain.local_shape), MOST_REPEATED)
    return found if found is not None and math.prod(found.local_shape) <= most else plain
