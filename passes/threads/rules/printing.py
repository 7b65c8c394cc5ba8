"""Prints and assertions, by CUDA's system calls `vprintf` and `__assertfail` (PTX Writer's Guide, 4)."""

import functools
import operator
import string
from collections.abc import Sequence

from mlir import ir
from mlir.dialects import arith, llvm

from mlsysc.dialects import tile
from mlsysc.dialects.layout import coalesced
from mlsysc.passes.analysis.layouts import is_tile, layout_of
from mlsysc.passes.kit import Op, V, body, constant, convert, element_type, int_type, parent, select, when
from mlsysc.passes.kit.errors import place
from mlsysc.passes.threads.conversions import widen
from mlsysc.passes.threads.ptx import GLOBAL_SPACE, pointer_type
from mlsysc.passes.threads.rules.global_memory import only_first_copy
from mlsysc.passes.threads.thread import Thread, lowers, offset_by

_FIELD_BYTES = 8
"""Every number is passed as an i64 or an f64."""


def _module(thread: Thread) -> ir.Block:
    return body(parent(thread.parameters.entry.owner))


def _symbols(thread: Thread) -> list[str]:
    return [op.attributes["sym_name"].value for op in _module(thread).operations]  # type: ignore[attr-defined]


def _text(thread: Thread, text: str) -> V:
    """A pointer to a constant string."""
    data, name = text.encode(errors="replace") + b"\0", f"text{len(_symbols(thread))}"
    with ir.InsertionPoint.at_block_begin(_module(thread)):
        llvm.GlobalOp(
            ir.Type.parse(f"!llvm.array<{len(data)} x i8>"),
            name,
            ir.Attribute.parse("#llvm.linkage<internal>"),
            constant=True,
            value=ir.StringAttr.get(data),
            addr_space=GLOBAL_SPACE,
        )
    return V(llvm.addrspacecast(pointer_type(), llvm.mlir_addressof(pointer_type(GLOBAL_SPACE), name)))


def _call(thread: Thread, name: str, result: ir.Type | None, *operands: ir.Value) -> None:
    if name not in _symbols(thread):
        signature = f"!llvm.func<{result or 'void'} ({', '.join(str(value.type) for value in operands)})>"
        with ir.InsertionPoint.at_block_begin(_module(thread)):
            llvm.LLVMFuncOp(name, ir.TypeAttr.get(ir.Type.parse(signature)))
    llvm.CallOp(result, list(operands), [], [], callee=name)


class _Line:
    """The text of a print or an assertion, and for each of a thread's elements the numbers in it."""

    def __init__(self, thread: Thread, op: Op, prefix: str = "") -> None:
        self.thread, values = thread, iter(op.values)
        tiles = list(filter(is_tile, op.operands))
        layout = layout_of(tiles[0]) if tiles else coalesced([1], 1, thread.team.warps)
        self.mine, self.count = only_first_copy(thread, layout), thread[tiles[0]].size if tiles else 1
        self.fields: list[tuple[ir.Type, bool]] = []
        text = prefix.replace("%", "%%")
        for literal, field, _, _ in string.Formatter().parse(op.text.value_bytes.decode(errors="replace")):
            text += literal.replace("%", "%%")
            if field is not None:
                element = element_type(next(values).type)
                self.fields.append((element, field == "u"))
                on_floats = "%.17g" if isinstance(element, ir.F64Type) else "%g"
                text += on_floats if isinstance(element, ir.FloatType) else "%llu" if field else "%lld"
        self.text = _text(thread, text + "\n")
        self.rows = [[self.column(value)[n] for value in op.values] for n in range(self.count)]
        with ir.InsertionPoint.at_block_begin(thread.parameters.entry):
            size = constant(max(len(self.fields), 1), int_type())
            self.buffer = llvm.alloca(pointer_type(), size, int_type(64), alignment=_FIELD_BYTES)

    def column(self, value: ir.Value) -> Sequence[V]:
        return self.thread[value].flat if is_tile(value) else [self.thread[value]] * self.count  # type: ignore[no-any-return]

    def print(self, row: Sequence[V]) -> None:
        for position, (value, (element, unsigned)) in enumerate(zip(row, self.fields, strict=True)):
            if isinstance(element, ir.FloatType):
                wide: ir.Value = convert(widen(value, element), ir.F64Type.get())
            elif unsigned and element != int_type(64):
                wide = arith.extui(int_type(64), value)
            else:
                wide = convert(value, int_type(64))
            llvm.store(wide, offset_by(self.buffer, position * _FIELD_BYTES), alignment=_FIELD_BYTES)
        _call(self.thread, "vprintf", int_type(), self.text, self.buffer)


@lowers(tile.PrintOp)
def _print(thread: Thread, op: Op) -> None:
    line = _Line(thread, op)
    with when(line.mine):
        for row in line.rows:
            line.print(row)


@lowers(tile.AssertOp)
def _assert(thread: Thread, op: Op) -> None:
    """A thread reports the first of its elements that fails."""
    file, number, _ = (place(op.location) or "kernel:0:0").rsplit(":", 2)
    line = _Line(thread, op, f"{file}:{number}: assertion failed in ")
    conditions = list(line.column(op.condition))
    with when(line.mine & ~functools.reduce(operator.and_, conditions)):
        first = line.rows[-1]
        for holds, row in zip(conditions[-2::-1], line.rows[-2::-1], strict=True):
            first = [select(holds, later, own) for later, own in zip(first, row, strict=True)]
        line.print(first)
        texts = [_text(thread, text) for text in ("in a kernel", file, "mlsysc")]
        where, one = constant(int(number), int_type()), constant(1, int_type(64))
        _call(thread, "__assertfail", None, texts[0], texts[1], where, texts[2], one)
