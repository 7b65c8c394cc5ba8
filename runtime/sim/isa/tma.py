"""Bulk copies, with and without a tensor map (PTX ISA 9.7.9.25.4 and 9.7.9.25.5)."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .. import tensormap
from ..addressing import locate, require_aligned
from ..decoder import Decoder, instruction
from ..grid import Cta, Run, Warp
from ..hazards import Violation
from ..memory import Region
from ..syntax import Address, Operand
from ..tensormap import MAP_ALIGNMENT, MAP_BYTES, Tensor
from ..values import B16, S32, U32, Array, Type, first_lane, lane_indices
from . import boxes, phases
from .atomic import OPERATIONS, operand_types
from .boxes import CHUNK, Span
from .copy import MAX_PENDING_GROUPS
from .groups import Groups, Once
from .loadstore import poison_stored

_BOX_ALIGNMENT = 128


class BulkReads(Groups):
    """Bulk stores whose source is still in use."""


class BulkWrites(Groups):
    """Bulk stores whose destination may not yet be written."""


class _Stragglers:
    """Finishes the stores that a warp leaves behind when it exits."""

    def __init__(self, cta: Cta) -> None:
        cta.on_warp_exit.append(lambda warp: warp.unit(BulkReads).drain())


# For one lane: the span away from the CTA's own shared memory, and its tensor if it has one.
_Far = Callable[[Warp, int], tuple[Span, Tensor | None]]


def _tensor_side(d: Decoder, operand: Operand, writes: bool, offsets: Operand | None = None) -> _Far:
    rank = int(d.match("([1-5])d")[1])
    d.ignore("tile")
    if not isinstance(operand, Address) or not operand.coordinates:
        raise d.error("expected [tensor map, {coordinates}]")
    address = d.address(operand)
    slots = [d.source(item, S32) for item in d.items(operand.coordinates, rank)]
    tap_slots = [] if offsets is None else [d.source(item, B16) for item in d.items(offsets, rank - 2)]

    def side(warp: Warp, lane: int) -> tuple[Span, Tensor]:
        at = address(warp, lane).item()
        require_aligned(warp, at, MAP_ALIGNMENT, "a tensor map")
        region, offset = locate(warp, "generic", at, MAP_BYTES, False)
        tensor = tensormap.decode(region.data[offset : offset + MAP_BYTES].tobytes())
        if isinstance(tensor, str) or len(tensor.shape) != rank:
            fault = tensor if isinstance(tensor, str) else f"it has rank {len(tensor.shape)}, not {rank}"
            raise Violation(
                "tensor-map", f"{warp.name} uses {region.describe(offset)} as a tensor map: {fault}"
            )
        if bool(tensor.im2col) != (offsets is not None):
            raise Violation("tensor-map", f"{warp.name} uses {region.describe(offset)} in the wrong mode")
        taps = [warp.get(slot, B16.dtype).item(first_lane(lane)) for slot in tap_slots]
        corner = [warp.get(slot, S32.dtype).item(first_lane(lane)) for slot in slots]
        return boxes.tensor_box(warp, tensor, corner, writes, taps), tensor

    return side


def _linear_side(d: Decoder, operand: Operand, size_operand: Operand, space: str, writes: bool) -> _Far:
    address, slot = d.address(operand), d.source(size_operand, U32)

    def side(warp: Warp, lane: int) -> tuple[Span, None]:
        at, size = address(warp, lane).item(), warp.get(slot, U32.dtype).item(first_lane(lane))
        require_aligned(warp, at, CHUNK, "a bulk copy")
        if size % CHUNK or not size:
            raise Violation("misaligned", f"{warp.name} copies {size} bytes, no positive multiple of {CHUNK}")
        region, offset = locate(warp, space, at, size, writes)
        return boxes.listed(region, np.arange(offset, offset + size, CHUNK)), None

    return side


def _near(warp: Warp, address: int, span: Span, tensor: Tensor | None, writes: bool) -> tuple[Region, Array]:
    """The shared memory of a copy, and the offset there of each chunk."""
    require_aligned(warp, address, _BOX_ALIGNMENT if tensor else CHUNK, "shared memory for a bulk copy")
    rows, width = (math.prod(tensor.box[1:]), tensor.swizzle) if tensor else (1, 0)
    row_bytes = span.chunks * CHUNK // rows
    region, offset = locate(warp, "shared", address, rows * max(row_bytes, width), writes)
    chunks = boxes.shared_chunks(offset, rows, row_bytes, width)
    region.require(offset, int(chunks.max()) + CHUNK, warp.name, writes)
    return region, chunks


def _each_lane(issue: Callable[[Warp, int], None]) -> Run:
    def run(warp: Warp, lanes: int) -> None:
        for lane in lane_indices(lanes).tolist():
            warp.machine.counters.tma_copies += 1
            issue(warp, 1 << lane)

    return run


def multicast_targets(warp: Warp, mask: int) -> list[Cta]:
    ctas = warp.cta.cluster.ctas
    if mask >> len(ctas) or not mask:
        raise Violation(
            "out-of-bounds", f"{warp.name} multicasts to mask {mask:#b} in a cluster of {len(ctas)}"
        )
    return [cta for cta in ctas if mask >> cta.rank & 1]


@instruction("cp.async.bulk", "cp.async.bulk.tensor", "cp.reduce.async.bulk", "cp.reduce.async.bulk.tensor")
def bulk_copy(d: Decoder) -> Run:
    hints, tiled, spaces = d.cache_hints(), d.name.endswith("tensor"), (d.space(), d.space())
    if spaces == ("global", "shared"):
        return _store(d, tiled, hints)
    if spaces[0] != "shared" or spaces[1] not in ("global", "shared") or "reduce" in d.name:
        raise d.unsupported()
    return _load(d, tiled, hints, spaces[1])


def _load(d: Decoder, tiled: bool, hints: int, space: str) -> Run:
    d.choice("mbarrier::complete_tx::bytes")
    multicast, paired = (
        d.flag("multicast::cluster"),
        d.option("cta_group::1", "cta_group::2") == "cta_group::2",
    )
    im2col = tiled and d.flag("im2col")
    dest, source, *rest = d.operands(3 + (not tiled) + im2col + multicast + hints)
    offsets = rest.pop(1) if im2col else None
    far = (
        _tensor_side(d, source, False, offsets)
        if tiled
        else _linear_side(d, source, rest.pop(0), space, False)
    )
    target, barrier_address = d.address(dest), d.address(rest[0])
    mask_slot = d.source(rest[1], B16) if multicast else 0

    def issue(warp: Warp, lane: int) -> None:
        span, tensor = far(warp, lane)
        region, chunks = _near(warp, target(warp, lane).item(), span, tensor, True)
        owner, barrier_offset = phases.position(warp, "shared", barrier_address(warp, lane).item())
        ctas = [warp.cta.cluster.owner(region)]
        if multicast:
            ctas = multicast_targets(warp, warp.get(mask_slot, B16.dtype).item(first_lane(lane)))
        elif owner is not ctas[0] and not (paired and owner.rank ^ ctas[0].rank == 1):
            raise Violation("barrier-init", f"{warp.name} copies to {ctas[0].name} but signals {owner.name}")
        read = warp.async_access("TMA load", False, "")
        for cta in ctas:
            # With .cta_group::2, each copy signals the same member of its destination's pair.
            signalled = warp.cta.cluster.ctas[cta.rank & ~1 | owner.rank & 1] if paired else cta
            barrier = phases.find(warp, signalled, barrier_offset)
            read.completion = _deliver(warp, span, cta, chunks, barrier, tensor, read.ends)
        span.record(warp, read)
        if span.region.space == "shared":
            warp.cta.visit(read)
        warp.clock[warp.agent] += 1

    return _each_lane(issue)


def _deliver(
    warp: Warp,
    span: Span,
    cta: Cta,
    chunks: Array,
    barrier: phases.Mbarrier,
    tensor: Tensor | None,
    source_ends: list[tuple[int, int]],
) -> str:
    """Start the part of a load that goes to one CTA, and say what will show that it is over."""
    write = warp.async_access("TMA load", True, "")
    write.swizzle = tensor.swizzle if tensor else None

    def move() -> None:
        data, defined = span.read()
        cta.shared.write(chunks, data, defined)
        if defined is not None and (undefined := span.first_undefined(defined)):
            cta.shared.poison_origin = span.region.origin(undefined[1])
        source_ends.extend(write.ends)

    barrier.deliver(warp, write, warp.clock.copy(), chunks, CHUNK, move, cta)
    return write.completion


def _store(d: Decoder, tiled: bool, hints: int) -> Run:
    d.choice("bulk_group")
    operation = d.choice(*list(OPERATIONS)[:8]) if "reduce" in d.name else ""
    d.ignore("noftz")
    stated = d.type(operand_types(operation)) if operation and not tiled else None
    dest, source, *rest = d.operands(2 + (not tiled) + hints)
    far = _tensor_side(d, dest, True) if tiled else _linear_side(d, dest, rest[0], "global", True)
    origin = d.address(source)

    def issue(warp: Warp, lane: int) -> None:
        span, tensor = far(warp, lane)
        region, chunks = _near(warp, origin(warp, lane).item(), span, tensor, False)
        type: Type | None = tensor.type if tensor else stated
        if operation and type and type.kind == "f" and operation not in ("add", "min", "max"):
            raise Violation("tensor-map", f"{warp.name} reduces .{type.name} elements by .{operation}")
        read = warp.async_access(
            "TMA store", False, "a cp.async.bulk.wait_group by its thread that covers it"
        )
        read.swizzle = tensor.swizzle if tensor else None
        write = replace(read, ends=[], writes=True, strong=bool(operation), swizzle=None)
        write.completion += ", without .read"
        warp.record(region, chunks, CHUNK, read)
        warp.check_lanes(region, chunks, CHUNK, lane, read)
        warp.cta.visit(read)
        try:
            span.record(warp, write)
        except Violation as violation:
            if violation.kind == "out-of-bounds":
                violation.notes.append(
                    f"note: a TMA store clips each row only to whole chunks of {CHUNK} bytes"
                )
            raise

        def move() -> None:
            data, defined = region.read(chunks, CHUNK)
            if defined is not None and (undefined := span.first_undefined(defined)):
                origin = region.origin(int(chunks[undefined[0]]) + undefined[1] % CHUNK)
                poison_stored(warp, "a TMA store", span.region.describe(undefined[1]), origin, write.place)
            if operation and type:
                old, defined = span.read()
                data = OPERATIONS[operation](old.view(type.dtype), data.view(type.dtype)).view(np.uint8)
                span.write(data, defined)
            else:
                span.write(data)
            warp.machine.changes += 1

        once = Once(move)
        warp.cta.unit(_Stragglers)
        warp.unit(BulkReads).add(warp, lane, once, [read])
        warp.unit(BulkWrites).add(warp, lane, once, [write])

    return _each_lane(issue)


@instruction("cp.async.bulk.commit_group")
def commit(d: Decoder) -> Run:
    d.operands(0)

    def run(warp: Warp, lanes: int) -> None:
        warp.unit(BulkReads).commit(lanes)
        warp.unit(BulkWrites).commit(lanes)

    return run


@instruction("cp.async.bulk.wait_group")
def wait_group(d: Decoder) -> Run:
    kinds = [BulkReads] if d.flag("read") else [BulkReads, BulkWrites]
    pending = d.immediate(d.operands(1)[0], range(MAX_PENDING_GROUPS))

    def run(warp: Warp, lanes: int) -> None:
        for kind in kinds:
            warp.unit(kind).wait(warp, lanes, pending)

    return run
