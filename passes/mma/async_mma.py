"""Turns dots into asynchronous MMAs that read their operands from shared memory.

    %a = pipe.read %a_buffer
    %b = tile.transpose (pipe.read %b_buffer)
    %d = tile.dot %a, %b, %acc
becomes
    %token = pipe.mma %a_buffer, %b_buffer transposed, %acc
    %d = pipe.mma_wait %token

A left operand that each iteration computes stays in registers. Any other that was not copied to shared memory
is written there, once, where it is made. Dots that wgmma cannot take become mma.sync or plain multiply-adds.
"""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import scf

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.layout import CHUNK_BYTES
from mlsysc.dialects.pipe.attributes import ROLE, WHOLE_ROWS
from mlsysc.dialects.schedule import record
from mlsysc.dialects.target import WARPGROUP_WARPS
from mlsysc.passes.analysis.dependence import merged_from, merged_into, sources
from mlsysc.passes.analysis.layouts import is_tile
from mlsysc.passes.analysis.mma import WGMMA_ROWS, Share, on_tensor_cores, wgmma_share
from mlsysc.passes.analysis.operands import dots_fed_by, origin
from mlsysc.passes.analysis.rings import acquire, buffer_for, declare_ring, is_released_between, wait
from mlsysc.passes.kit import (
    Op,
    ancestor_in,
    before,
    body,
    closure,
    defined_in,
    element_bytes,
    enclosing,
    erase_dead_ops,
    error,
    is_elementwise,
    owner,
    producer,
    register_pass,
    replace,
    request_of,
    schedule_of,
    shape_of,
    target_of,
    users,
    walk,
)
from mlsysc.passes.planner.dots import place_dots
from mlsysc.passes.remarks import remark

_SHAPES = "multiples of 64 rows, 8 columns and 32 bytes of K"
_READS = (tile.LoadOp, tile.GatherOp, pipe.ReadOp, tile.DotOp)
Stored = tuple[ir.Value, bool]
"""A buffer, and whether it holds the transpose of an operand."""


@register_pass("async-mma", after="map-work", before="assign-layouts")
@dataclass(frozen=True)
class AsyncMma:
    """Run dots on the target's asynchronous tensor cores, where their shapes allow."""

    def run(self, module: ir.Module) -> None:
        for kernel in walk(module, pipe.KernelOp):
            if not target_of(kernel).wgmma or schedule_of(kernel).mma != "wgmma":
                continue
            dots = _dots_in(kernel)
            for role in walk(kernel, pipe.RoleOp):
                start_mmas(role)
            if dots and not walk(kernel, pipe.MmaOp):
                if "mma" in request_of(kernel):
                    raise error(
                        dots[0], f"mma=wgmma needs {_SHAPES}", "change the tile, or leave the key out"
                    )
                record(kernel, mma="sync")
            erase_dead_ops(kernel)


def _dots_in(root: Op) -> list[Op]:
    """A dot that is marked for another role waits until it is there."""
    return [dot for dot in walk(root, tile.DotOp) if ROLE not in dot.attributes]


def start_mmas(role: Op) -> None:
    """Turn the dots of one role into wgmmas, where it can run them."""
    has_wgmma = target_of(role).wgmma and schedule_of(role).mma == "wgmma"
    if has_wgmma and _dots_in(role) and role.warps.value % WARPGROUP_WARPS == 0:
        _Role(role).rewrite()


class _Role:
    """Decides for all the dots first, since rewriting one hides its family from the rest."""

    def __init__(self, role: Op) -> None:
        self.role, self.placement = role, place_dots(role, [role.warps.value // WARPGROUP_WARPS])
        self.shares = {dot: share for dot in _dots_in(role) if (share := self._share(dot))}
        self.staged: dict[tuple[ir.Value, bool], tuple[ir.Value, Op]] = {}
        """For a tile and whether it was transposed on the way, its buffer and the release of that."""

    def _share(self, dot: Op) -> Share | None:
        (m, k), n, element = dot.a.type.shape, dot.b.type.shape[1], dot.a.type.element_type
        if not on_tensor_cores(element, target_of(dot), schedule_of(dot).tf32):
            remark(dot, f"this dot is not on the tensor cores, which take no {element} (but see tf32=1)")
            return None
        whole_rows = self.placement.has_whole_rows(dot.result)
        share = wgmma_share(m, n, k, element, self.role.warps.value, whole_rows)
        if share is None:
            remark(dot, f"this {m}x{n}x{k} dot leaves wgmma, which is fast for {_SHAPES} in each warpgroup")
        elif (copies := self.role.warps.value // share.down // share.across) > 1:
            remark(dot, f"{copies} warps compute each element of this {m}x{n} dot, so as to hold whole rows")
        return share

    def rewrite(self) -> None:
        whole = {dot for dot in self.shares if self.placement.has_whole_rows(dot.result)}
        lefts = {dot: self._left(dot) for dot in self.shares}
        rights = {dot: _in_place(dot, dot.b, False) or self._stage(dot, dot.b, False) for dot in self.shares}
        for dot in self.shares:
            (a, transpose_a), (b, transpose_b) = lefts[dot] or (dot.a, False), rights[dot]
            with before(dot):
                token = pipe.token_type(dot.result.type)
                mma = pipe.MmaOp(token, a, b, dot.acc, transpose_a=transpose_a, transpose_b=transpose_b)
                result = pipe.mma_wait(dot.result.type, mma.result)
            if dot in whole:
                mma.attributes[WHOLE_ROWS] = ir.UnitAttr.get()
            replace(dot, [result])

    def _left(self, dot: Op) -> Stored | None:
        """None where it stays in the registers in which it was computed."""
        stored = _in_place(dot, dot.a, True)
        if stored is None and _is_made_afresh(dot) and self._lies_right(dot):
            return None
        buffer, transposed = stored or self._stage(dot, dot.a, True)
        if dot.a.type.shape[0] % WGMMA_ROWS == 0:
            return buffer, transposed
        with before(dot):  # Warps that repeat each other's rows need them in registers.
            shape = shape_of(dot.a)[:: -1 if transposed else 1]
            read = pipe.read(ir.RankedTensorType.get(shape, dot.a.type.element_type), buffer)
            return tile.transpose(dot.a.type, read) if transposed else read, False

    def _lies_right(self, dot: Op) -> bool:
        """Whether each warp already holds its rows of the left operand, or can compute them."""
        family = self.placement.family_of(dot.a)
        if family is None:
            return True
        maker = family.dots[0]
        return maker in self.shares and self.shares[maker].across == 1 and not family.tiles[dot.a]

    def _stage(self, dot: Op, operand: ir.Value, is_left: bool) -> Stored:
        """Write an operand to a ring of its own, with K contiguous unless its elements have 16 bits."""
        source, transposed = origin(operand)
        if len(shape_of(source)) != 2 or shape_of(source)[:: -1 if transposed else 1] != shape_of(operand):
            source, transposed = operand, False
        as_it_is = buffer_for(ir.ShapedType(source.type))
        is_usable = element_bytes(source.type) == 2 and pipe.panel_width(as_it_is) > CHUNK_BYTES
        turns = transposed == is_left and not (is_usable and _has_whole_panels(as_it_is, is_left))
        if (source, turns) not in self.staged:
            self.staged[source, turns] = _write_to_ring(source, turns, dot)
            remark(
                dot, f"the {'left' if is_left else 'right'} operand of this dot goes through shared memory"
            )
        buffer, release = self.staged[source, turns]
        if release.is_before_in_block(beside := ancestor_in(release.operation.block, dot)):
            release.move_after(beside)
        return buffer, transposed != turns


def _has_whole_panels(buffer: ir.MemRefType, is_left: bool) -> bool:
    """With M contiguous, each warpgroup's rows must start on a panel."""
    return not is_left or WGMMA_ROWS * element_bytes(buffer) % pipe.panel_width(buffer) == 0


def _write_to_ring(source: ir.Value, turns: bool, dot: Op) -> tuple[ir.Value, Op]:
    """The write goes just before the first op that needs it, among those beside the tile's maker."""
    maker = producer(source)
    block = body(owner(source)) if maker is None else maker.operation.block
    if enclosing(block.operations[0], pipe.WorkOp) != enclosing(dot, pipe.WorkOp):
        block = body(enclosing(dot, pipe.WorkOp))
    needing = {ancestor_in(block, op) for op in (dot, *dots_fed_by(source))}
    with before(next(op for op in block.operations if op in needing)):
        if turns:
            type = ir.RankedTensorType.get(shape_of(source)[::-1], ir.ShapedType(source.type).element_type)
            source = tile.transpose(type, source)
        ring = declare_ring(dot, "computed", [buffer_for(ir.ShapedType(source.type))])
        pipe.write(source, acquire(ring)[0])
        pipe.commit(ring)
        return wait(ring)[0], pipe.ReleaseOp(ring, [])


def _in_place(dot: Op, operand: ir.Value, is_left: bool) -> Stored | None:
    """The buffer that an operand was read from, if wgmma can use it there."""
    source, transposed = origin(operand)
    read = producer(source, pipe.ReadOp)
    if read is None or pipe.panel_width(read.buffer.type) <= CHUNK_BYTES or is_released_between(read, dot):
        return None
    if read.buffer.type.shape[-1] != shape_of(source)[-1]:
        return None
    # Only 16-bit operands can be read with M or N as their contiguous axis.
    if transposed == is_left and element_bytes(operand.type) != 2:
        return None
    return read.buffer, transposed


def _is_made_afresh(dot: Op) -> bool:
    """Whether the left operand is computed anew in each iteration of the loop around the dot, and dies in it.

    Only then may it be in registers: ptxas 12.8 to 13.0 give the registers of an operand that must last into
    the next iteration to that of a later wgmma. Shared memory also leaves those registers free.
    """
    loop, source = enclosing(dot, scf.ForOp, pipe.WorkOp), origin(dot.a)[0]
    if loop is None:
        return True
    counters = [value for value in body(loop).arguments if not is_tile(value)]
    varies = any(v in counters or (producer(v, *_READS) and defined_in(v, loop)) for v in sources([source]))
    forms = closure(
        [source], lambda form: [op.result for op in users(form) if isinstance(op, tile.TransposeOp)]
    )
    return varies and _is_new(source, loop) and not any(map(merged_into, forms))


def _is_new(value: ir.Value, loop: Op) -> bool:
    """Whether instructions of this iteration write the registers of a tile."""
    maker = producer(value)
    if maker is None or not defined_in(value, loop):
        return False
    if isinstance(maker, tile.ReshapeOp | tile.TransposeOp | tile.BroadcastOp):
        return _is_new(maker.input, loop)
    if isinstance(maker, scf.IfOp):
        return all(_is_new(option, loop) for option in merged_from(value))
    return is_elementwise(maker) or isinstance(maker, _READS)
