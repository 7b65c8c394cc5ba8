"""Gives every tile a layout: which thread and register hold each element.

    %p = math.exp %s : tensor<128x128xf32>
becomes
    %p = math.exp %s : tensor<128x128xf32, #layout>

Layouts spread from the MMAs, whose instructions fix them, and then from the loads and stores, which want
neighbouring threads on neighbouring bytes. Where two layouts meet, a tile that is cheap to make is made
again, and any other gets a `tile.convert_layout`.
"""

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, scf, tensor

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.layout import CHUNK_BYTES, Layout
from mlsysc.dialects.target import WARP_SIZE
from mlsysc.passes.analysis.accesses import memory_of
from mlsysc.passes.analysis.alignment import widest_run
from mlsysc.passes.analysis.axes import default_layout
from mlsysc.passes.analysis.fragments import fragments_of, gathering_layout
from mlsysc.passes.analysis.host import Host
from mlsysc.passes.analysis.layouts import Derive, is_tile, layout_of, same, ties, tile_of, turns_rows
from mlsysc.passes.analysis.mma import is_fragment
from mlsysc.passes.analysis.registers import check_accumulators_fit
from mlsysc.passes.analysis.routes import trades_between
from mlsysc.passes.analysis.tensor_memory import fixed_layout
from mlsysc.passes.kit import (
    Op,
    after,
    body,
    clone,
    closure,
    element_bytes,
    erase_dead_ops,
    error,
    is_elementwise,
    owner,
    producer,
    register_pass,
    users,
    walk,
)
from mlsysc.passes.planner.fallback import REGISTERS, no_room
from mlsysc.passes.remarks import remark
from mlsysc.passes.tile.widen_gathers import run_of

Seeds = Sequence[tuple[ir.Value, Layout]]

MAX_ELEMENTS = 1024
"""Of one tile in one thread: four times what its registers hold."""
MAX_MULTIPLY_ADDS = 4096
MAX_REMADE_OPS = 64
_ACCESSES = (tile.LoadOp, tile.GatherOp, pipe.ReadOp, tile.StoreOp, tile.AccumulateOp, tile.ScatterOp)
_MADE_FROM_NOTHING = (arith.ConstantOp, tensor.SplatOp, tile.IotaOp, pipe.ReadOp)
MOST_REPEATED = 64
"""The elements that a thread may carry of a tile that others hold too."""
_REARRANGING = (*tile.REARRANGING, tile.PermuteOp)


@register_pass("assign-layouts", after="map-work", before="lower-conversions")
@dataclass(frozen=True)
class AssignLayouts:
    """Propagate layouts from MMAs and memory accesses to all tiles."""

    def run(self, module: ir.Module) -> None:
        for role in walk(module, pipe.RoleOp):
            assignment = _Assignment(role)
            assignment.spread_from_anchors()
            assignment.spread_defaults()
            assignment.rewrite()
            erase_dead_ops(role)
            check_accumulators_fit(role)
            _check_shares(role)


def _check_shares(role: Op) -> None:
    """Each element of a thread is instructions of its own, and ptxas takes minutes over many thousands."""
    for op in walk(role):
        for layout in map(layout_of, filter(is_tile, op.results)):
            count, shape = math.prod(layout.local_shape), "x".join(map(str, layout.shape))
            if count > MAX_ELEMENTS:
                raise no_room(
                    op,
                    REGISTERS,
                    f"a thread would hold {count} elements of this {shape} tile; the most is {MAX_ELEMENTS}",
                    "use a smaller tile, or extents that are multiples of 16: an overhang is masked",
                )
            depth = op.a.type.shape[1] if isinstance(op, tile.DotOp) and not is_fragment(layout) else 0
            if count * depth > MAX_MULTIPLY_ADDS:
                raise no_room(
                    op,
                    REGISTERS,
                    f"the tensor cores do not take this {shape}x{depth} dot of {op.a.type.element_type}, "
                    f"and a thread may do {MAX_MULTIPLY_ADDS} multiply-adds for it, not {count * depth}",
                    "use a smaller tile, or multiples of 16 rows, 8 columns and 32 bytes of K "
                    "(and tf32=1 for f32)",
                )


class _Assignment:
    def __init__(self, role: Op) -> None:
        self.role, self.ops = role, walk(role)
        self.mmas = {op: fragments_of(op) for op in self.ops if isinstance(op, tile.DotOp | pipe.MmaOp)}
        self.fixed = {op: layout for op in self.ops if (layout := fixed_layout(op))}
        self.layouts: dict[ir.Value, Layout] = {}
        self.tiles: list[ir.Value] = []
        self.cheap: dict[ir.Value, int] = {}
        """The tiles that can be made again, each with the length of its chain of ops."""
        self.remade: dict[tuple[ir.Value, Layout], ir.Value] = {}
        self.links: dict[ir.Value, list[tuple[ir.Value, Derive]]] = defaultdict(list)
        for op in self.ops:
            self._link(op)

    def _link(self, op: Op) -> None:
        carried = list(op.inner_iter_args) if isinstance(op, scf.ForOp) else []
        self.tiles += filter(is_tile, (*op.results, *carried))
        for twins in zip(op.results, carried, strict=False) if carried else itertools.pairwise(op.results):
            if all(map(is_tile, twins)) and (carried or is_elementwise(op)):
                self.links[twins[0]].append((twins[1], same))
                self.links[twins[1]].append((twins[0], same))
        for tie in ties(op):
            if tie.forward:
                self.links[tie.operand].append((tie.leader, tie.forward))
            if tie.backward:
                self.links[tie.leader].append((tie.operand, tie.backward))
        derived = is_elementwise(op) or isinstance(op, _REARRANGING)
        if (isinstance(op, _MADE_FROM_NOTHING) and op not in self.fixed) or (
            derived and all(v in self.cheap for v in filter(is_tile, op.operands))
        ):
            length = 1 + max((self.cheap[v] for v in filter(is_tile, op.operands)), default=0)
            self.cheap |= dict.fromkeys(op.results if length <= MAX_REMADE_OPS else [], length)

    def _spread(self, seeds: Seeds, wishes: Seeds = (), through_transposes: bool = True) -> None:
        """Breadth first: ties of equality, then `wishes`, derived ties, and last those of cheap tiles."""
        order = itertools.count()
        queue = [(rank, next(order), *seed) for rank, some in enumerate((seeds, wishes)) for seed in some]
        while queue:
            _, _, value, layout = heapq.heappop(queue)
            if value in self.layouts:
                continue
            self.layouts[value] = layout
            for other, derive in self.links[value]:
                if other not in self.layouts and (through_transposes or not turns_rows(derive)):
                    is_firm = derive is same and not producer(value, tile.BroadcastOp)
                    rank = 3 if value in self.cheap else 0 if is_firm else 2
                    if (derived := derive(layout)) is not None:
                        heapq.heappush(queue, (rank, next(order), other, derived))

    def spread_from_anchors(self) -> None:
        seeds = [(op.result, fragments.acc) for op, fragments in self.mmas.items()]
        seeds += [(op.result, layout) for op, layout in self.fixed.items() if isinstance(op, pipe.ReadOp)]
        seeds += [(value, layout) for value in self.tiles if (layout := self._written_layout(value))]
        operands = [(op, op.operands[position], layout) for op, position, layout in self._mma_operands()]
        operands = [each for each in operands if not self._would_crowd_a_loop(*each[1:])]
        self._spread(seeds, [(value, layout) for op, value, layout in operands if op in self.mmas])
        self._spread([(value, layout) for _, value, layout in operands])

    def _would_crowd_a_loop(self, operand: ir.Value, layout: Layout) -> bool:
        """Many threads may each need the same part of an operand. A loop had better carry it spread out."""
        share, threads = math.prod(layout.local_shape), self.role.warps.value * WARP_SIZE
        if share <= max(MOST_REPEATED, 2 * math.prod(layout.shape) // threads):
            return False
        alike = closure([operand], lambda value: (v for v, derive in self.links[value] if derive is same))
        return any(isinstance(owner(value), scf.ForOp) for value in alike)

    def _written_layout(self, value: ir.Value) -> Layout | None:
        layout = Layout.of(tile_of(value))
        if layout is not None and not layout.covers(self.role.warps.value):
            raise error(
                producer(value) or self.role,
                f"the layout of {value.type} does not use each of "
                f"the role's {self.role.warps.value} warps and their lanes once",
            )
        return layout

    def _mma_operands(self) -> list[tuple[Op, int, Layout]]:
        wanted = [(op, n, layout) for op, f in self.mmas.items() for n, layout in enumerate((f.a, f.b))]
        wanted += [(op, 0, layout) for op, layout in self.fixed.items() if isinstance(op, pipe.WriteOp)]
        for copy in (op for op in self.ops if isinstance(op, pipe.CopyAsyncOp) and op.indices):
            layout = gathering_layout(copy.buffer.type, run_of(copy), self.role.warps.value)
            wanted += [(copy, position, layout) for position in range(len(copy.operands))]
        return [(op, position, layout) for op, position, layout in wanted if is_tile(op.operands[position])]

    def spread_defaults(self) -> None:
        """The largest tiles go first, and of them those that are loaded or stored in the narrowest type."""

        def priority(value: ir.Value) -> tuple[int, int, bool, int]:
            accessed = producer(value, tile.LoadOp, tile.GatherOp, pipe.ReadOp) or any(
                isinstance(op, tile.StoreOp | tile.AccumulateOp | tile.ScatterOp) for op in users(value)
            )
            shape = tile_of(value).shape
            return -math.prod(shape), -len(shape), not accessed, element_bytes(value.type)

        host = Host(self.role)
        along_axes = walk(
            self.role, tile.ReduceOp, tile.ScanOp, tile.SortOp, tile.SliceOp, tile.ConcatenateOp
        )
        for value in sorted((value for value in self.tiles if value not in self.layouts), key=priority):
            if value not in self.layouts:
                # Neighbours should not leave gaps between their vectors of the widest type that is loaded.
                alike = [
                    v for v in self.tiles if tile_of(v).shape == tile_of(value).shape and not priority(v)[2]
                ]
                widest = max(element_bytes(v.type) for v in (value, *alike))
                run = CHUNK_BYTES // max(element_bytes(value.type), min(widest, 2))
                run = min(run, max((_longest_run(host, v) for v in alike), default=run))
                self._spread(
                    [(value, default_layout(tile_of(value).shape, run, self.role.warps.value, along_axes))],
                    through_transposes=False,
                )

    def rewrite(self) -> None:
        # What an op computes one way is what it gives, whatever reached its result first.
        for op in self.ops:
            for tie in ties(op):
                if tie.backward is None and tie.forward is not None:
                    derived = tie.forward(self.layouts[tie.operand])
                    if derived is None:
                        raise error(
                            op, f"this part of {tie.operand.type} is not in the same threads as the whole"
                        )
                    self.layouts[tie.leader] = derived
            if isinstance(op, scf.ForOp):
                pairs = zip(op.results, op.inner_iter_args, strict=True)
                self.layouts |= {
                    result: self.layouts[carried] for result, carried in pairs if is_tile(result)
                }
        for value, layout in self.layouts.items():
            _set_layout(value, layout)
        for op, position, layout in self._mma_operands():
            op.operands[position] = self._in_layout(op.operands[position], layout, op)
        for op in self.ops:
            self._satisfy(op)

    def _satisfy(self, op: Op) -> None:
        for tie in ties(op):
            if tie.backward and (wanted := tie.backward(self.layouts[tie.leader])):
                tie.user.operands[tie.position] = self._in_layout(tie.operand, wanted, tie.user)

    def _in_layout(self, value: ir.Value, layout: Layout, user: Op) -> ir.Value:
        if self.layouts[value] == layout:
            return value
        if pipe.is_token(value.type):
            raise error(
                user, "a running MMA cannot change its layout", "leave the layout out of the token's type"
            )
        if (value, layout) not in self.remade:
            maker = producer(value)
            if value in self.cheap or isinstance(maker, tile.BroadcastOp):
                with after(maker):
                    copy = clone(maker, {})
                for result in copy.results:
                    self.layouts[result] = layout
                    _set_layout(result, layout)
                self.cheap |= dict.fromkeys(copy.results, self.cheap.get(value, 1))
                self._satisfy(copy)
                made = copy.results[ir.OpResult(value).result_number]
            else:
                start = (
                    ir.InsertionPoint.after(maker)
                    if maker
                    else ir.InsertionPoint.at_block_begin(body(owner(value)))
                )
                with start, user.location:
                    made = tile.convert_layout(layout.tensor(tile_of(value).element_type), value)
                self.layouts[made] = layout
                if trades_between(self.layouts[value], layout, self.role.warps.value) is None:
                    shape = "x".join(map(str, layout.shape))
                    remark(
                        user,
                        f"a {shape} tile goes through shared memory, to reach the threads that need it here",
                    )
            self.remade[value, layout] = made
        return self.remade[value, layout]


def _longest_run(host: Host, value: ir.Value) -> int:
    """The most neighbours that a thread can move at once. Beyond that, the next lane had better take them."""

    def run(op: Op) -> int:
        if isinstance(op, tile.GatherOp | tile.ScatterOp):
            return run_of(op)
        is_shared = isinstance(op, pipe.ReadOp)
        return (
            CHUNK_BYTES if is_shared else widest_run(host, memory_of(op), op.offsets, op.bounds, CHUNK_BYTES)
        )

    return max(run(op) for op in (producer(value), *users(value)) if isinstance(op, _ACCESSES))


def _set_layout(value: ir.Value, layout: Layout) -> None:
    type = layout.tensor(tile_of(value).element_type)
    value.set_type(pipe.retyped(value.type, type))
    if (op := producer(value, arith.ConstantOp)) is not None:
        op.attributes["value"] = ir.DenseElementsAttr.get_splat(
            type, op.attributes["value"].get_splat_value()
        )
