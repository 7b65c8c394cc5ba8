"""Watches a compilation, and keeps what the page shows as plain data."""

import math
from dataclasses import dataclass, field
from typing import Any

from mlir import ir

from mlsysc.compiler import check
from mlsysc.compiler.estimate import TARGET, Estimate, estimate
from mlsysc.compiler.estimate.examples import describe, example_arguments
from mlsysc.compiler.history import Snapshot, run_recorded
from mlsysc.compiler.lowering import lowering
from mlsysc.compiler.options import Options
from mlsysc.compiler.request import first_kernels
from mlsysc.compiler.source import Source
from mlsysc.dialects import pipe, tile
from mlsysc.dialects.layout import Layout
from mlsysc.errors import Error
from mlsysc.passes.analysis import rings
from mlsysc.passes.heuristic.reasons import reasons_of
from mlsysc.passes.kit import Op, element_bytes, walk
from mlsysc.runtime import Program
from mlsysc.runtime.arguments import example_shapes
from mlsysc.tools.explain import work

ROOFLINE_SIZE = 4096
QUICK_ELEMENTS = 2**20
"""The simulator runs unasked if the arguments have no more elements than this."""


@dataclass(frozen=True)
class Role:
    name: str
    warps: int
    registers: int | None
    activities: list[str]


@dataclass(frozen=True)
class Buffer:
    type: str
    layout: Layout
    element_bytes: int


@dataclass(frozen=True)
class Ring:
    name: str
    depth: int
    buffers: list[Buffer]
    producers: list[int]
    consumers: list[int]
    """Positions among the kernel's roles."""
    engines: list[str]


@dataclass
class Kernel:
    """One kernel of the first variant. Each part is as the last pass that still showed it left it."""

    reasons: dict[str, str] = field(default_factory=dict)
    roles: list[Role] = field(default_factory=list)
    rings: list[Ring] = field(default_factory=list)
    layouts: dict[Layout, list[str]] = field(default_factory=dict)
    """Each layout in registers, with the ops that give a tile in it."""

    def update(self, op: Op) -> None:
        self.reasons = reasons_of(op) or self.reasons
        if not isinstance(op, pipe.KernelOp):
            return
        roles = rings.roles_of(op)
        if rings.rings_of(op) or not self.rings:
            self.roles = [_role(role) for role in roles]
            self.rings = [_ring(ring, roles) for ring in rings.rings_of(op)]
        layouts: dict[Layout, list[str]] = {}
        for inner in walk(op):
            for result in inner.results:
                if (type := pipe.tile_type(result.type)) and (layout := Layout.of(type)):
                    layouts.setdefault(layout, []).append(inner.operation.name)
        self.layouts = layouts or self.layouts


def _role(role: Op) -> Role:
    names = (op.operation.name for op in walk(role))
    telling = (
        "copy_async",
        "mma",
        "dot",
        "load",
        "gather",
        "reduce",
        "store",
        "store_async",
        "scatter",
        "atomic",
    )
    present = {name.partition(".")[2] for name in names if name.startswith(("tile.", "pipe."))}
    registers = None if role.registers is None else role.registers.value
    return Role(role.label.value, role.warps.value, registers, [name for name in telling if name in present])


def _ring(ring: Op, roles: list[Op]) -> Ring:
    def roles_with(kind: type) -> list[int]:
        return sorted({roles.index(rings.role_of(op)) for op in rings.ops_on(ring.result, kind)})

    parts = pipe.RingType.of(ring.result)
    buffers = [
        Buffer(
            "x".join([*map(str, each.shape), str(each.element_type)]),
            rings.buffer_layout(each),
            element_bytes(each),
        )
        for each in parts.buffers
    ]
    writers = [op for slot in rings.ops_on(ring.result, pipe.AcquireOp) for op in rings.slot_users(slot)]
    engines = {
        rings.engine_of(op).name.lower() if isinstance(op, pipe.CopyAsyncOp) else "write" for op in writers
    }
    return Ring(
        ring.label.value,
        parts.depth,
        buffers,
        roles_with(pipe.AcquireOp),
        roles_with(pipe.WaitOp),
        sorted(engines),
    )


@dataclass(frozen=True)
class Cost:
    """What one call does at some sizes."""

    shapes: list[tuple[int, ...]]
    flops: float
    least_bytes: float
    """Each argument and result moves once."""
    tile_bytes: float
    """Each load and store of a tile goes to memory."""


@dataclass(frozen=True)
class Facts:
    file: str
    source: str
    program: Program
    history: list[Snapshot]
    kernels: list[Kernel]
    cost: Cost | str
    """Or why it is unknown."""
    simulation: tuple[str, Any] | str
    """The shapes that ran and the simulator's counters, or why there are none."""
    estimate: tuple[str, Estimate] | str
    """Likewise, with the estimate of its time."""


def gather(source: Source, options: Options, size: check.Size, seed: int, simulate: bool | None) -> Facts:
    kernels: list[Kernel] = []
    terms: list[work.Term] = []

    def look(module: ir.Module) -> None:
        found = first_kernels(module)
        if found and len(found) != len(kernels):
            kernels[:] = [Kernel() for _ in found]
        for kernel, op in zip(kernels, found, strict=False):
            kernel.update(op)
        if found and all(isinstance(op, tile.GridOp) for op in found):
            terms[:] = work.terms_of(found)

    with lowering(source, options) as compilation:
        text = source.content if isinstance(source.content, str) else ""
        history: list[Snapshot] = []
        for call in compilation.calls:
            history += run_recorded(compilation, [call], history[-1].after if history else None)
            look(compilation.module)
        program = compilation.program()
    cost, simulation = _cost(program, terms, size), _simulate(program, seed, simulate)
    return Facts(source.name, text, program, history, kernels, cost, simulation, _estimate(program, size))


def _estimate(program: Program, size: check.Size) -> tuple[str, Estimate] | str:
    if program.target != TARGET:
        return f"Times are estimated only for {TARGET}."
    try:
        arguments = example_arguments(program, size)
        return describe(arguments), estimate(program, arguments)
    except Error as failure:
        return f"There is no estimate:\n{failure}"


def _cost(program: Program, terms: list[work.Term], size: check.Size) -> Cost | str:
    from mlsysc.runtime.plan import Facts as Sizes
    from mlsysc.runtime.plan import Layout as Strided

    if not terms:
        return "The work is counted in tile IR, and this input is already below it."
    spec = program.spec
    shapes = example_shapes(spec, ROOFLINE_SIZE if size is None else size)
    try:
        flops, tile_bytes = work.total(terms, shapes)
    except work.Unknown:
        return "How long this program loops depends on its data or its scalars, so its work is not known."
    sizes = Sizes([0 if shape is None else Strided.dense(shape) for shape in shapes])
    arrays = [value for value in spec.values if value.kind in ("argument", "result")]
    least = sum(math.prod(sizes.each(value.shape)) * value.dtype.size for value in arrays)
    if not tile_bytes or not least:
        return "At these sizes the program does nothing."
    return Cost([shape for shape in shapes if shape is not None], flops, min(least, tile_bytes), tile_bytes)


def _simulate(program: Program, seed: int, wanted: bool | None) -> tuple[str, Any] | str:
    if wanted is False:
        return "The simulator was not asked to count conflicts."
    shapes = [shape for shape in check.default_shapes(program) if shape is not None]
    if wanted is None and sum(map(math.prod, shapes)) > QUICK_ELEMENTS:
        return "These sizes are slow to simulate; --simulate counts conflicts anyway."
    try:
        check.execute(program, check.random_arguments(program, None, seed), "sim", seed)
    except Error as failure:
        return f"The simulator stopped:\n{failure}"
    assert program.last_run is not None
    if not (counters := program.last_run.counters):
        return "No kernel ran."
    return ", ".join("x".join(map(str, shape)) for shape in shapes), sum(counters[1:], counters[0])
