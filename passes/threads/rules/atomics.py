"""Atomic updates of global memory."""

from mlir import ir

from mlsysc.dialects import tile
from mlsysc.passes.analysis.accesses import ORDERED
from mlsysc.passes.analysis.layouts import layout_of
from mlsysc.passes.kit import Op, constant, element_bytes
from mlsysc.passes.threads import ptx
from mlsysc.passes.threads.rules.global_memory import element_places, only_first_copy
from mlsysc.passes.threads.thread import Fragment, Thread, fragment, lowers
from mlsysc.passes.threads.words import scalar_type


@lowers(tile.AtomicOp)
def _atomic(thread: Thread, op: Op) -> list[Fragment]:
    layout, type = layout_of(op.value), scalar_type(op.value.type)
    kind, bits = tile.AtomicKind(op.kind.value), element_bytes(type) * 8
    if kind == tile.AtomicKind.EXCHANGE:
        operation = f"exch.b{bits}"
    else:
        letter = "f" if isinstance(type, ir.FloatType) else "u" if kind == tile.AtomicKind.ADD else "s"
        operation = f"{kind.name.lower()}.{letter}{bits}"
    name = f"{'acq_rel' if ORDERED in op.attributes else 'relaxed'}.gpu.global.{operation}"
    mine, zero = only_first_copy(thread, layout), constant(0, type)
    updates = zip(element_places(thread, op, layout), thread[op.value].flat, strict=True)
    old = [ptx.atomic_if(inside & mine, pointer, name, value, zero) for (inside, pointer), value in updates]
    return [fragment(old, layout.local_shape)]
