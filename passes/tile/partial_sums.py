"""What split-K and stream-K share: a grid seen as a sum, of which parts can be computed apart."""

from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, memref, scf

from mlsysc.dialects import tile
from mlsysc.dialects.layout import ATOM_ROWS
from mlsysc.dialects.schedule import recorded_on
from mlsysc.dialects.target import MAX_CLUSTER_SIZE
from mlsysc.passes.analysis.accesses import OUTPUTS, READS, WRITES, buffer_of, written_buffers
from mlsysc.passes.kit import (
    Op,
    Schedule,
    V,
    ValueMap,
    as_value,
    body,
    clone,
    constant,
    constant_value,
    element_bytes,
    index_type,
    maximum,
    minimum,
    parent,
    select,
    shape_of,
    terminator,
    users,
    walk,
)
from mlsysc.passes.kit.control import trips_between
from mlsysc.passes.tile.subdivide import band_axes

SUM_BYTES = 4
WHOLE = Schedule(split_k=1, stream_k=False)
FINISHING = WHOLE | Schedule.parse(
    "cluster=1x1,persistent=0,scheduler=static,warp_specialize=0,epilogue=direct"
)
"""The schedule of the kernel that adds the parts."""
DONE = "mlsysc.partial_sums"


@dataclass(frozen=True)
class Sum:
    """A grid whose body is some reading, one loop that only adds to its tiles, and an epilogue."""

    grid: Op
    prologue: list[Op]
    loop: Op
    epilogue: list[Op]

    @staticmethod
    def of(grid: Op, needs_dots: bool = True) -> "Sum | None":
        ops = list(body(grid).operations)
        loops = [op for op in ops if isinstance(op, scf.ForOp) and (walk(op, tile.DotOp) or not needs_dots)]
        if len(loops) != 1 or DONE in grid.attributes or not loops[0].results:
            return None
        if loops[0].step.type != index_type():
            return None
        (loop,), written = loops, written_buffers(grid)
        position = ops.index(loop)
        repeated = [inner for op in ops[: position + 1] for inner in (op, *walk(op))]
        if any(
            isinstance(op, WRITES + OUTPUTS) or (isinstance(op, READS) and buffer_of(op) in written)
            for op in repeated
        ):
            return None
        if not all(_only_added_to(loop, n) for n in range(len(loop.results))):
            return None
        return Sum(grid, ops[:position], loop, ops[position + 1 :])

    def why_not_in_cluster(self, parts: int) -> str | None:
        """What keeps so many CTAs from each finishing a band of the rows."""
        results = list(self.loop.results)
        if parts > MAX_CLUSTER_SIZE:
            return f"a cluster has at most {MAX_CLUSTER_SIZE} CTAs"
        if any(len(shape_of(x)) != 2 or element_bytes(x.type) != SUM_BYTES for x in results):
            return "the sums must be matrices of 32-bit numbers"
        if any(shape_of(x)[0] % (parts * ATOM_ROWS) for x in results):
            return f"each part takes a multiple of {ATOM_ROWS} of the sums' {shape_of(results[0])[0]} rows"
        if band_axes(self.grid, results) is None:
            return "the epilogue must be elementwise, with one store to each array"
        return None

    def allocate(self, slots: Sequence[V | int]) -> list[ir.Value]:
        """Build workspace for each of the loop's tiles."""
        sizes = [constant_value(size) for size in slots]
        shape = [ir.ShapedType.get_dynamic_size() if size is None else size for size in sizes]
        dynamic = [slot for slot, size in zip(slots, sizes, strict=True) if size is None]
        types = [ir.MemRefType.get([*shape, *r.type.shape], r.type.element_type) for r in self.loop.results]
        return [memref.AllocOp(type, dynamic, []).result for type in types]

    def start(self, item: Sequence[ir.Value]) -> ValueMap:
        """Build the prologue for a work item."""
        mapping: ValueMap = dict(zip(body(self.grid).arguments, item, strict=True))
        for op in self.prologue:
            clone(op, mapping)
        return mapping

    def bounds(self, mapping: ValueMap) -> list[V]:
        """The loop's start, stop and step."""
        return [V(mapping.get(value, value)) for value in list(self.loop.operands)[:3]]

    def part(self, mapping: ValueMap, first: V, last: V) -> list[ir.Value]:
        """Build the sum, from zero, of the iterations numbered from `first` up to `last`."""
        start, stop, step = self.bounds(mapping)
        trips = trips_between(start, stop, step)
        # An empty part ends at the start. Were it to start at the end, nothing would be known to divide that.
        end = select(last.below(trips), last * step + start, stop)
        low, high = (select(first.below(trips), at, start) for at in (first * step + start, end))
        operands = [maximum(low, start), minimum(high, stop), step]  # So that the counter keeps its limits.
        operands += [constant(0, result.type) for result in self.loop.results]
        copy = clone(self.loop, mapping)
        for position, operand in enumerate(operands):
            copy.operands[position] = operand
        return list(copy.results)

    def store(self, parts: Sequence[ir.Value], workspace: Sequence[ir.Value], slot: Sequence[V]) -> None:
        for part, memory in zip(parts, workspace, strict=True):
            tile.store(part, memory, [*slot, *[constant(0)] * len(shape_of(part))], [])

    def load(self, workspace: Sequence[ir.Value], slot: Sequence[V | int]) -> list[V]:
        offsets = [as_value(index) for index in slot]
        pairs = zip(self.loop.results, workspace, strict=True)
        return [
            V(tile.load(r.type, memory, [*offsets, *[constant(0)] * r.type.rank], [])) for r, memory in pairs
        ]

    def finish(self, mapping: ValueMap, sums: Sequence[ir.Value]) -> None:
        """Build the epilogue, given the whole sums."""
        for result, initial, total in zip(self.loop.results, self.loop.initArgs, sums, strict=True):
            mapping[result] = (
                total if constant_value(initial) == 0 else V(total) + mapping.get(initial, initial)
            )
        for op in self.epilogue:
            clone(op, mapping)

    def mark(self, main: Op, finishing: Op, **choices: object) -> None:
        """Give the two new grids their schedules."""
        (recorded_on(self.grid) | choices).attach(main)
        FINISHING.attach(finishing)
        main.attributes[DONE] = ir.UnitAttr.get()


def _only_added_to(loop: Op, position: int) -> bool:
    value = loop.inner_iter_args[position]
    while (
        isinstance(value.type, ir.RankedTensorType)
        and len(uses := users(value)) == 1
        and parent(uses[0]) == loop
    ):
        op = uses[0]
        if op == terminator(loop.body):
            return bool(op.operands[position] == value)
        if not isinstance(op, arith.AddFOp | arith.AddIOp) and not (
            isinstance(op, tile.DotOp) and op.acc == value
        ):
            break
        value = op.result
    return False
