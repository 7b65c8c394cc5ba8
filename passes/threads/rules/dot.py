"""Dots whose operands are in registers: by mma.sync, or by plain multiply-adds."""

from collections.abc import Iterable

import numpy as np
from mlir import ir
from mlir.dialects import llvm, nvvm

from mlsysc.dialects import tile
from mlsysc.passes.analysis.layouts import layout_of
from mlsysc.passes.analysis.mma import COLUMN_STEP, DEPTH_BYTES, WARP_ROWS, is_fragment, ptx_type
from mlsysc.passes.kit import Op, V, convert, element_bytes
from mlsysc.passes.threads import ptx
from mlsysc.passes.threads.conversions import widen
from mlsysc.passes.threads.thread import Fragment, Thread, fragment, lowers
from mlsysc.passes.threads.words import WORD_BYTES, bitcast, is_fp8, pack


def accumulator_places(slab: int, groups: Iterable[int]) -> tuple[list[int], list[int]]:
    """Where in a fragment an instruction's registers are, for 16 rows and groups of 8 columns."""
    places = [(2 * slab + half, 2 * group + n) for group in groups for half in (0, 1) for n in (0, 1)]
    return [row for row, _ in places], [column for _, column in places]


def _depth_words(row: Fragment, step: int, element: ir.Type) -> list[V]:
    """The two registers that hold one instruction's K of one row or column."""
    count = 2 * WORD_BYTES // element_bytes(element)
    return pack(list(row[step * count : (step + 1) * count]))


def a_words(a: Fragment, slab: int, step: int, element: ir.Type) -> list[V]:
    """The four registers of the left operand, for 16 rows and one step of K."""
    upper, lower = (_depth_words(a[2 * slab + half], step, element) for half in (0, 1))
    return [upper[0], lower[0], upper[1], lower[1]]


@lowers(tile.DotOp)
def _dot(thread: Thread, op: Op) -> list[Fragment]:
    a, b, acc = thread[op.a], thread[op.b], thread[op.acc].copy()
    if not is_fragment(layout_of(op.result)) or a.shape[1] == op.a.type.shape[1]:
        return [_multiply_add(op, a, b, acc)]
    element = op.a.type.element_type
    for step in range(op.a.type.shape[1] * element_bytes(element) // DEPTH_BYTES):
        lefts = [a_words(a, slab, step, element) for slab in range(a.shape[0] // 2)]
        for group in range(b.shape[1]):
            right = _depth_words(b[:, group], step, element)
            for slab, left in enumerate(lefts):
                places = accumulator_places(slab, [group])
                acc[places] = fragment(_mma_sync(op, left, right, list(acc[places])), [-1])
    return [acc]


def _mma_sync(op: Op, a: list[V], b: list[V], acc: list[V]) -> list[V]:
    element, types = op.a.type.element_type, [value.type for value in acc]
    shape = WARP_ROWS, COLUMN_STEP, DEPTH_BYTES // element_bytes(element)
    names = ptx_type(element), ptx_type(op.b.type.element_type)
    if is_fp8(element):
        return ptx.mma_sync("m{}n{}k{}.row.col.f32.{}.{}.f32".format(*shape, *names), acc, a, b)
    if names[0] == "f16":
        a, b = ([bitcast(word, ir.VectorType.get([2], element)) for word in words] for words in (a, b))
    result = nvvm.mma_sync(
        ptx.struct_of(types),
        ir.Attribute.parse("#nvvm.shape<m = {}, n = {}, k = {}>".format(*shape)),
        nvvm.MMALayout.row,
        nvvm.MMALayout.col,
        a,
        b,
        acc,
        multiplicand_a_ptx_type=nvvm.MMATypes[names[0]],
        multiplicand_b_ptx_type=nvvm.MMATypes[names[1]],
        int_overflow_behavior=nvvm.MMAIntOverflow.wrapped if names[0] == "s8" else None,
    )
    return ptx.fields(result, types)


def _multiply_add(op: Op, a: Fragment, b: Fragment, acc: Fragment) -> Fragment:
    type = op.result.type.element_type
    for k in range(a.shape[1]):
        column = [convert(widen(value, op.a.type.element_type), type) for value in a[:, k]]
        row = [convert(widen(value, op.b.type.element_type), type) for value in b[k]]
        for i, j in np.ndindex(acc.shape):
            if isinstance(type, ir.FloatType):
                acc[i, j] = V(llvm.call_intrinsic(type, "llvm.fma", [column[i], row[j], acc[i, j]], [], []))
            else:
                acc[i, j] = column[i] * row[j] + acc[i, j]
    return acc
