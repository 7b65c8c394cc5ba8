"""Reads torch-mlir's attention, scan and scatter."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from mlir import ir

from mlsysc.dialects.tile import AtomicKind
from mlsysc.passes.kit import Op, body, error, int_type, terminator
from mlsysc.passes.linalg.expressions import (
    Expr,
    all_of,
    apply,
    bits_of,
    choose,
    compare,
    find,
    make,
    number,
    resize,
    substitute,
)
from mlsysc.passes.linalg.indices import extent_of
from mlsysc.passes.linalg.reductions import as_combination, fold, recurrence
from mlsysc.passes.linalg.rules import reads
from mlsysc.passes.linalg.sizes import as_index
from mlsysc.passes.linalg.structured import along_row, softmax
from mlsysc.passes.linalg.supported import NotATiling, unsupported
from mlsysc.passes.linalg.tensors import Function, Tensor, new_axes, true_axes

if TYPE_CHECKING:
    from mlsysc.passes.linalg.reader import Reader

_ATOMICS = {
    "arith.addf": AtomicKind.ADD,
    "arith.addi": AtomicKind.ADD,
    "arith.maxsi": AtomicKind.MAX,
    "arith.minsi": AtomicKind.MIN,
    "arith.maximumf": AtomicKind.MAX,
    "arith.minimumf": AtomicKind.MIN,
    "arith.andi": AtomicKind.AND,
    "arith.ori": AtomicKind.OR,
    "arith.xori": AtomicKind.XOR,
}


def _operands(reader: Reader, op: Op, inputs: Sequence[int], outputs: int) -> list[Tensor]:
    given = list(op.attributes["operandSegmentSizes"])
    if (
        given[0] not in inputs
        or [r.type for r in op.results] != [v.type for v in op.outputs]
        or given[1] != outputs
    ):
        counts = " or ".join(map(str, inputs))
        raise error(op, f"'{op.operation.name}' takes {counts} ins and {outputs} outs, whose types it gives")
    return reader.operands(op.operands)


def _combination(reader: Reader, op: Op, type: ir.Type) -> tuple[Expr, Expr, Expr]:
    """What the body of `op` yields, and what stands for its two arguments in that."""
    block = body(op)
    ends = len(block.operations) and terminator(block).operation.name == "tm_tensor.yield"
    if not ends or [v.type for v in (*block.arguments, *terminator(block).operands)] != [type] * 3:
        raise error(op, f"the body of '{op.operation.name}' must take two {type} and yield one")
    first, second = (make("carried", (), type, place) for place in range(2))
    return reader.read_block(block, [first, second], ())[0], first, second


def _widened(type: ir.Type) -> ir.Type:
    if bits_of(type) >= 32:
        return type
    return ir.F32Type.get() if isinstance(type, ir.FloatType) else int_type()


@reads("tm_tensor.attention")
def _attention(reader: Reader, op: Op) -> Tensor:
    """Written out as dot, softmax, dot, which online_softmax.py then makes one loop."""
    q, k, v, *masks, output = tensors = _operands(reader, op, (3, 4), 1)
    floats = [
        tensor.type for tensor in (q, k, v, output, *masks) if tensor not in masks or str(tensor.type) != "i1"
    ]
    if {len(tensor.sizes) for tensor in tensors} != {max(len(q.sizes), 2)} or not all(
        isinstance(type, ir.FloatType) for type in floats
    ):
        raise error(op, "'tm_tensor.attention' takes tensors of floats that have one rank, of at least 2")
    (*batch, queries, depth), keys, width = q.sizes, k.sizes[-2], v.sizes[-1]
    shapes = [
        (k, keys, depth),
        (v, keys, width),
        (output, queries, width),
        *((m, queries, keys) for m in masks),
    ]
    for tensor, *last in shapes:
        reader.require_same_shape(op, [*batch, *last], tensor.sizes)
    function, wide, sizes = reader.function, _widened(q.type), [*batch, queries, keys]
    *heads, row, key, inner, column = new_axes([*sizes, depth, width])
    axes = [*heads, row, key]

    def dot(a: Expr, b: Expr, along: Expr) -> Expr:
        term = apply("arith.mulf", resize(a, wide), resize(b, wide))
        return fold("arith.addf", term, [along], number(0, wide)) if along.op == "axis" else term

    scale = apply("math.rsqrt", make("arith.sitofp", (make("arith.index_cast", (depth,), int_type()),), wide))
    if "scale" in op.attributes:
        scale = number(op.attributes["scale"].value, wide)
    products = function.define(
        sizes, axes, dot(q.at([*heads, row, inner]), k.at([*heads, key, inner]), inner)
    )
    score, hidden = apply("arith.mulf", products.at(axes), scale), number(-math.inf, wide)
    for mask in (mask.at(axes) for mask in masks):
        is_switch = str(mask.type) == "i1"
        score = choose(mask, score, hidden) if is_switch else apply("arith.addf", score, resize(mask, wide))
    score = function.define(sizes, axes, score).at(axes)
    share = softmax(function, sizes, axes, len(axes) - 1, score)
    if masks:
        is_blind = along_row(
            function, sizes, axes, len(axes) - 1, "arith.andi", compare("oeq", score, hidden)
        )
        share = choose(is_blind, number(0, wide), share)
    weights = function.define(sizes, axes, resize(share, v.type))
    element = resize(dot(weights.at(axes), v.at([*heads, key, column]), key), output.type)
    return function.define(output.sizes, [*heads, row, column], element)


@reads("tm_tensor.scan")
def _scan(reader: Reader, op: Op) -> list[Tensor]:
    """As in torch-mlir, only an exclusive scan starts from the accumulator."""
    source, output, first = _operands(reader, op, (1,), 2)
    dimension, function = op.attributes["dimension"].value, reader.function
    ranks = [len(source.sizes), len(output.sizes), len(first.sizes) + 1]
    if dimension not in range(ranks[0]) or len(set(ranks)) > 1 or {output.type, first.type} != {source.type}:
        raise error(
            op, "'tm_tensor.scan' needs outs like its input, the second without the scanned dimension"
        )
    if function.loops:
        raise NotATiling("it has a scan")
    length, axes = source.sizes[dimension], new_axes(source.sizes)
    rows, along = [*axes[:dimension], *axes[dimension + 1 :]], axes[dimension]
    reader.require_same_shape(op, source.sizes, output.sizes)
    reader.require_same_shape(op, [*source.sizes[:dimension], *source.sizes[dimension + 1 :]], first.sizes)
    formula, *pair = _combination(reader, op, source.type)
    if formula.reads:
        raise unsupported(op, "with a body that reads a tensor")

    def at(position: Expr) -> list[Expr]:
        return [*rows[:dimension], position, *rows[dimension:]]

    value = source.at(axes)
    if not op.attributes["inclusive"].value:
        value = choose(compare("eq", along, number(0)), first.at(rows), source.at(at(along - 1)))
    if formula.op in ("arith.addf", "arith.mulf") and set(formula.operands) == set(pair):
        value = resize(value, _widened(value.type))
        formula = apply(formula.op, *(make("carried", (), value.type, place) for place in range(2)))
    if along.op == "axis":
        value = make("scan", (value, along), value.type, formula)
    result = function.define(source.sizes, axes, resize(value, source.type))
    last = choose(compare("sgt", length, number(1)), result.at(at(length - 1)), first.at(rows))
    return [result, function.define(first.sizes, rows, last)]


@reads("tm_tensor.scatter")
def _scatter(reader: Reader, op: Op) -> Tensor:
    updates, indices, base = _operands(reader, op, (2,), 1)
    dimensions, rank, function = list(op.attributes["dimension_map"]), len(base.sizes), reader.function
    is_matrix = len(indices.sizes) == 2 and not isinstance(indices.type, ir.FloatType)
    if not is_matrix or not 0 < len(updates.sizes) <= rank + 1 or updates.type != base.type:
        raise error(op, "'tm_tensor.scatter' takes a list of slices of its output, and a matrix of integers")
    if (
        len(set(dimensions) & set(range(rank))) < len(dimensions)
        or len(dimensions) + len(updates.sizes) <= rank
    ):
        raise error(op, f"the dimension_map {dimensions} does not give a place in {rank} dimensions")
    reader.require_same_shape(op, indices.sizes, [updates.sizes[0], number(len(dimensions))])
    axes = new_axes(updates.sizes)
    index = [number(0)] * (rank + 1 - len(axes)) + list(axes[1:])
    for size, room in zip(updates.sizes[:0:-1], base.sizes[::-1], strict=False):
        reader.require(compare("sle", size, room), "'tm_tensor.scatter' needs slices that fit in its output")
    for column, at in enumerate(dimensions):
        index[at] = index[at] + as_index(indices.at([axes[0], number(column)]))
    formula, new, old = _combination(reader, op, base.type)
    formula = substitute(formula, {new: updates.at(axes)})
    is_unique = "unique_indices" not in op.attributes or op.attributes["unique_indices"].value
    if is_unique or axes[0].op != "axis":
        return function.scatter(base, axes, index, substitute(formula, {old: base.at(index)}))
    if not find(formula, "carried"):
        return function.scatter(base, axes, _if_last(function, base, axes, index, dimensions), formula)
    combination = as_combination(formula, old)
    if combination and combination[0] in _ATOMICS and str(base.type) not in ("i1", "index"):
        return _by_atomics(function, base, axes, index, *combination)
    return _by_search(function, base, axes, index, formula, old)


def _if_last(
    function: Function, base: Tensor, axes: Sequence[Expr], index: Sequence[Expr], indexed: Sequence[int]
) -> list[Expr]:
    """`index`, but outside `base` for a slice that a later one overwrites."""
    sizes, place = (
        [base.sizes[at] for at in indexed] or [number(1)],
        [index[at] for at in indexed] or [number(0)],
    )
    turn = make("arith.index_cast", (axes[0],), int_type())
    nobody = function.define(sizes, new_axes(sizes), number(-1, turn.type))
    used = [axis for axis in axes if axis is axes[0] or any(axis in at.axes for at in place)]
    last = function.scatter(nobody, used, place, turn, AtomicKind.MAX)
    return [choose(compare("eq", last.at(place), turn), index[0], number(-1)), *index[1:]]


def _by_atomics(
    function: Function, base: Tensor, axes: Sequence[Expr], index: Sequence[Expr], combiner: str, value: Expr
) -> Tensor:
    own, wide = new_axes(base.sizes), _widened(base.type)
    start = base if wide == base.type else function.define(base.sizes, own, resize(base.at(own), wide))
    total = function.scatter(start, axes, index, resize(value, wide), _ATOMICS[combiner])
    return total if start is base else function.define(base.sizes, own, resize(total.at(own), base.type))


def _by_search(
    function: Function, base: Tensor, axes: Sequence[Expr], index: Sequence[Expr], formula: Expr, old: Expr
) -> Tensor:
    """Each element looks through all the slices for those that cover it."""
    own, inside = new_axes(base.sizes), [number(0)] * (len(index) + 1 - len(axes)) + list(axes[1:])
    starts = [substitute(at, dict.fromkeys(true_axes(inside), number(0))) for at in index]
    offsets = [position - start for position, start in zip(own, starts, strict=True)]
    hits = all_of(
        compare("ult", offset, extent_of(axis)) for offset, axis in zip(offsets, inside, strict=True)
    )
    places = {axis: offset for axis, offset in zip(inside, offsets, strict=True) if axis.op == "axis"}
    update = choose(hits, substitute(formula, places), old)
    return function.define(base.sizes, own, recurrence([update], [old], [base.at(own)], axes[:1])[0])
