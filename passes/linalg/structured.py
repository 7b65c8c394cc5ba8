"""Reads the linalg ops that apply a scalar body over loops, and softmax."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from mlir import ir

from mlsysc.passes.kit import Op, body
from mlsysc.passes.linalg.expressions import (
    Expr,
    all_of,
    apply,
    axes_of,
    choose,
    compare,
    find,
    make,
    number,
    resize,
    substitute,
)
from mlsysc.passes.linalg.indices import terms_of
from mlsysc.passes.linalg.reductions import fold, folded_results, identity_of
from mlsysc.passes.linalg.rules import reads
from mlsysc.passes.linalg.scalars import affine_range, affine_value
from mlsysc.passes.linalg.sizes import described
from mlsysc.passes.linalg.supported import unsupported
from mlsysc.passes.linalg.tensors import Function, Tensor, new_axes, true_axes

if TYPE_CHECKING:
    from mlsysc.passes.linalg.reader import Reader


def read_structured(reader: Reader, op: Op, maps: Sequence[ir.AffineMap]) -> list[Tensor]:
    """`linalg.generic` and the named ops alike."""
    if any(isinstance(operand.type, ir.MemRefType) for operand in op.operands):
        raise unsupported(op, "on memrefs", "run normalize-linalg first, and do not mix it with tile ops")
    if not op.results:
        return []
    operands = reader.operands(op.operands)
    dimensions = [
        (expr, size)
        for operand, indexing in zip(operands, maps, strict=True)
        if isinstance(operand, Tensor)
        for expr, size in zip(indexing.results, operand.sizes, strict=True)
    ]
    sizes = _loop_sizes(reader, op, dimensions, maps[0].n_dims)
    loops = new_axes(sizes)
    indices = [[affine_value(op, expr, loops) for expr in indexing.results] for indexing in maps]
    _require_windows(reader, op, dimensions, sizes)
    elements = [
        operand.at(index) if isinstance(operand, Tensor) else operand
        for operand, index in zip(operands, indices, strict=True)
    ]
    inputs = len(operands) - len(op.results)
    initial = elements[inputs:]
    carried = [make("carried", (), first.type, place) for place, first in enumerate(initial)]
    updates = reader.read_block(body(op), elements[:inputs] + carried, loops)
    folded = [[loop for loop in true_axes(loops) if loop not in axes_of(at)] for at in indices[inputs:]]
    results = []
    for at, (update, over) in enumerate(zip(updates, folded, strict=True)):
        alike = [other for other, theirs in enumerate(folded) if theirs == over]
        if any(old.data not in alike for old in find(update, "carried")):
            raise unsupported(op, "with an output that reads how far another, of other loops, has come")
        group = [[items[other] for other in alike] for items in (updates, carried, initial)]
        if over:
            element = folded_results(group[0], group[1], group[2], over)[alike.index(at)]
        else:
            element = substitute(update, dict(zip(carried, initial, strict=True)))
        results.append(_written(reader.function, op, operands[inputs + at], indices[inputs + at], element))
    return results


def _written(function: Function, op: Op, tensor: Tensor, index: Sequence[Expr], element: Expr) -> Tensor:
    """`tensor` with `element` at `index`, which most ops make cover it."""
    wide = [at for at, size in zip(index, tensor.shape, strict=True) if size.number != 1]
    axes = list(dict.fromkeys(axis for at in index for axis in find(at, "axis")))
    if wide == axes:
        return function.define(tensor.sizes, index, element)
    alone = [terms_of(at).keys() - {number(1)} for at in index]
    if not all({axis} in alone for axis in axes):
        raise unsupported(op, "with this map for an output", "each loop must have a dimension to itself")
    return function.scatter(tensor, axes, index, element)


def _loop_sizes(reader: Reader, op: Op, dimensions: Sequence[tuple[Any, Expr]], count: int) -> list[Expr]:
    """Each loop runs over a whole dimension of every operand that it indexes alone."""
    known: dict[int, Expr] = {}
    for expr, size in dimensions:
        if isinstance(expr, ir.AffineDimExpr):
            reader.require_equal(op, known.setdefault(expr.position, size), size)
    return [known[loop] for loop in range(count)]


def _require_windows(
    reader: Reader, op: Op, dimensions: Sequence[tuple[Any, Expr]], sizes: Sequence[Expr]
) -> None:
    """An index that is computed from the loops, as a convolution's is, must stay within its dimension."""
    runs = all_of(compare("sgt", size, number(0)) for size in sizes)
    for expr, size in dimensions:
        if not isinstance(expr, ir.AffineDimExpr) and (reached := affine_range(expr, sizes)) is not None:
            low, high = reached
            loops = ", ".join(
                f"d{at} < {described(n)}" for at, n in enumerate(sizes) if f"d{at}" in str(expr)
            )
            message = f"'{op.operation.name}' needs {expr} to stay within {described(size)}"
            fits = compare("sge", low, number(0)) & compare("slt", high, size)
            reader.require(choose(runs, fits, number(1, fits.type)), message + (loops and f" for {loops}"))


@reads("linalg.index")
def _index(reader: Reader, op: Op) -> Expr:
    return reader.position[op.attributes["dim"].value]


@reads("linalg.softmax")
def _softmax(reader: Reader, op: Op) -> Tensor:
    source, output = reader.operands(op.operands)
    if not op.results or not isinstance(source.type, ir.FloatType):
        raise unsupported(op, f"on {op.operands[0].type}", "it takes tensors of floats")
    reader.require_same_shape(op, source.sizes, output.sizes)
    axes = new_axes(source.sizes)
    wide = source.type if source.type.width > 32 else ir.F32Type.get()
    share = softmax(
        reader.function, source.sizes, axes, op.attributes["dimension"].value, resize(source.at(axes), wide)
    )
    return reader.function.define(source.sizes, axes, resize(share, output.type))


def along_row(
    function: Function,
    sizes: Sequence[Expr],
    axes: Sequence[Expr],
    dimension: int,
    combiner: str,
    value: Expr,
) -> Expr:
    """`value` folded along one of `axes`, as a tensor of its own."""
    if axes[dimension].op != "axis":
        return value
    rows = [*axes[:dimension], *axes[dimension + 1 :]]
    folded = fold(combiner, value, [axes[dimension]], identity_of(combiner, value.type))
    return function.define([*sizes[:dimension], *sizes[dimension + 1 :]], rows, folded).at(rows)


def softmax(
    function: Function, sizes: Sequence[Expr], axes: Sequence[Expr], dimension: int, score: Expr
) -> Expr:
    """The softmax of `score` along one of `axes`."""
    peak = along_row(function, sizes, axes, dimension, "arith.maximumf", score)
    weight = function.define(sizes, axes, apply("math.exp", apply("arith.subf", score, peak))).at(axes)
    return apply("arith.divf", weight, along_row(function, sizes, axes, dimension, "arith.addf", weight))
