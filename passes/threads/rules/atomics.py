"""Atomic updates of global memory. What the hardware lacks is a loop around compare-and-swap."""

from collections.abc import Callable, Sequence

from mlir import ir
from mlir.dialects import arith, llvm

from mlsysc.dialects import tile
from mlsysc.dialects.pipe.attributes import ORDERED
from mlsysc.dialects.tile import AtomicKind
from mlsysc.passes.analysis.layouts import layout_of
from mlsysc.passes.kit import Op, V, constant, element_bytes, if_else, int_type
from mlsysc.passes.threads import ptx
from mlsysc.passes.threads.loops import while_loop
from mlsysc.passes.threads.rules.global_memory import Memory, element_places, only_first_copy
from mlsysc.passes.threads.thread import Fragment, Thread, fragment, lowers, offset_by
from mlsysc.passes.threads.words import WORD_BYTES, bitcast, pack

Combine = Callable[[V, V], ir.Value]
_RELAXED = "relaxed.gpu.global"
_ON_INTEGERS: dict[AtomicKind, tuple[str, Combine]] = {
    AtomicKind.ADD: ("add.u", arith.addi),
    AtomicKind.MAX: ("max.s", arith.maxsi),
    AtomicKind.MIN: ("min.s", arith.minsi),
    AtomicKind.UMAX: ("max.u", arith.maxui),
    AtomicKind.UMIN: ("min.u", arith.minui),
    AtomicKind.AND: ("and.b", arith.andi),
    AtomicKind.OR: ("or.b", arith.ori),
    AtomicKind.XOR: ("xor.b", arith.xori),
    AtomicKind.EXCHANGE: ("exch.b", lambda _, new: new),
}
_ON_FLOATS: dict[AtomicKind, Combine] = {
    AtomicKind.ADD: arith.addf,
    AtomicKind.MAX: arith.maximumf,
    AtomicKind.MIN: arith.minimumf,
}


def _order_of(op: Op) -> str:
    return "acq_rel.gpu.global" if ORDERED in op.attributes else _RELAXED


def _bits(value: V) -> V:
    return bitcast(value, int_type(8 * element_bytes(value.type)))


def _instruction(thread: Thread, kind: AtomicKind, type: ir.Type) -> str | None:
    """The operation and type of the `atom` for one element, if there is one."""
    size = element_bytes(type)
    if not isinstance(type, ir.FloatType) or kind == AtomicKind.EXCHANGE:
        return f"{_ON_INTEGERS[kind][0]}{8 * size}" if size >= WORD_BYTES else None
    if kind != AtomicKind.ADD or (isinstance(type, ir.BF16Type) and not thread.target.wide_atomics):
        return None
    return f"add.{type}" if size >= WORD_BYTES else f"add.noftz.{type}"


def _update(thread: Thread, op: Op, condition: V, pointer: V, value: V) -> V:
    """Update one element. Gives its old value."""
    kind, order = AtomicKind(op.kind.value), _order_of(op)
    if (instruction := _instruction(thread, kind, value.type)) is None:
        is_float = isinstance(value.type, ir.FloatType) and kind in _ON_FLOATS
        combine, zero = _ON_FLOATS[kind] if is_float else _ON_INTEGERS[kind][1], constant(0, value.type)
        return if_else(
            condition, [value.type], lambda: [_swap(order, pointer, value, combine)], lambda: [zero]
        )[0]
    given = value if instruction.endswith(("f32", "f64")) else _bits(value)
    return bitcast(ptx.atomic_if(condition, pointer, f"{order}.{instruction}", given), value.type)


def _swap(order: str, pointer: V, value: V, combine: Combine) -> V:
    """Try until no other thread has come between. A relaxed update that changes nothing is not written."""
    size = element_bytes(value.type)

    def attempt(expected: V, _: V) -> list[V]:
        new = _bits(V(combine(bitcast(expected, value.type), value)))
        writes = new.differs(expected) if order == _RELAXED else constant(1, int_type(1))
        found = ptx.atomic_if(writes, pointer, f"{order}.cas.b{8 * size}", expected, new)
        fails = writes & found.differs(expected)
        return [V(arith.select(fails, found, expected)), fails]

    first = llvm.load(
        int_type(8 * size),
        pointer,
        alignment=size,
        ordering=llvm.AtomicOrdering.monotonic,
        syncscope="device",
    )
    old, _ = while_loop([V(first), constant(1, int_type(1))], lambda _, fails: fails, attempt)
    return bitcast(old, value.type)


@lowers(tile.AtomicOp)
def _atomic(thread: Thread, op: Op) -> list[Fragment]:
    layout = layout_of(op.value)
    mine, updates = (
        only_first_copy(thread, layout),
        zip(element_places(thread, op, layout), thread[op.value].flat, strict=True),
    )
    old = (_update(thread, op, inside & mine, pointer, value) for (inside, pointer), value in updates)
    return [fragment(old, layout.local_shape)]


@lowers(tile.CompareExchangeOp)
def _compare_exchange(thread: Thread, op: Op) -> list[Fragment]:
    layout, name = layout_of(op.value), f"{_order_of(op)}.cas.b{8 * element_bytes(op.value.type)}"
    mine, places = only_first_copy(thread, layout), element_places(thread, op, layout)
    updates = zip(places, thread[op.expected].flat, thread[op.value].flat, strict=True)
    old = (
        bitcast(ptx.atomic_if(inside & mine, pointer, name, _bits(expected), _bits(new)), new.type)
        for (inside, pointer), expected, new in updates
    )
    return [fragment(old, layout.local_shape)]


def _widest_sum(thread: Thread, op: Op) -> int:
    """How many elements one `red` can add (PTX ISA, red)."""
    type = op.value.type.element_type
    size = element_bytes(type)
    if AtomicKind(op.kind.value) != AtomicKind.ADD or not isinstance(type, ir.FloatType) or size > WORD_BYTES:
        return 1
    if thread.target.wide_atomics:
        return 4 * WORD_BYTES // size
    return 2 if isinstance(type, ir.F16Type) else 1


def _add_run(condition: V, pointer: V, values: Sequence[V]) -> None:
    type = values[0].type
    is_packed = element_bytes(type) < WORD_BYTES
    words = pack(values) if is_packed else values
    parts = [
        "add",
        *["noftz"] * is_packed,
        *[f"v{len(words)}"] * (len(words) > 1),
        f"{type}{'x2' * is_packed}",
    ]
    ptx.reduce_if(condition, pointer, ".".join([_RELAXED, *parts]), words)


@lowers(tile.AccumulateOp)
def _accumulate(thread: Thread, op: Op) -> None:
    memory, layout, widest = Memory(thread, op), layout_of(op.value), _widest_sum(thread, op)
    run, mine = memory.choose_run(layout.run_length), only_first_copy(thread, layout)
    places, width = memory.runs(layout, thread.all(op.offsets), run), min(run, widest)
    for (inside, first), values in zip(places, thread[op.value].reshape(-1, run), strict=True):
        for start in range(0, run, width):
            pointer = offset_by(first, start * memory.size)
            if width > 1:
                _add_run(inside & mine, pointer, list(values[start : start + width]))
            else:
                _update(thread, op, inside & mine, pointer, values[start])
