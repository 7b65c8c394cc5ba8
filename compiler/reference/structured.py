"""Linalg ops. A body runs once on whole arrays that have a dimension for each loop."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from mlir import ir
from mlir._mlir_libs._mlirDialectsLinalg import get_indexing_maps

from mlsysc.compiler.reference.interpreter import Interpreter, Op, Run, evaluates, failure, one_or_all
from mlsysc.compiler.reference.numbers import FLOATS, element_of, wrapped
from mlsysc.compiler.reference.scalars import affine
from mlsysc.errors import LaunchError

Fold = Callable[[list[Any], list[Any], Sequence[int], tuple[int, ...]], list[Any]]
"""From inputs, outputs, loop sizes and the loops to fold, to the outputs' new values."""

UFUNCS: dict[str, np.ufunc] = {
    "arith.addf": np.add,
    "arith.mulf": np.multiply,
    "arith.maximumf": np.maximum,
    "arith.minimumf": np.minimum,
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.addi": np.add,
}
EXACT_IN_FLOAT64 = 2**53


@evaluates("linalg.index")
def _index(interpreter: Interpreter, op: Op) -> Run:
    loop = op.attributes["dim"].value
    return lambda: interpreter.position[loop]


@evaluates("linalg.softmax")
def _softmax(interpreter: Interpreter, op: Op) -> Run:
    axis = op.attributes["dimension"].value
    interpreter.precision.exponentials = True
    interpreter.precision.roundings[element_of(op.operands[0].type)] += 1

    def run(scores: Any, output: Any) -> Any:
        weights = np.exp(scores - np.max(scores, axis, keepdims=True, initial=-np.inf))
        return _deliver(interpreter, op, [weights / np.sum(weights, axis, keepdims=True)], [output])

    return run


def _deliver(interpreter: Interpreter, op: Op, values: list[Any], outputs: Sequence[Any]) -> Any:
    if not op.results:
        for output, value in zip(outputs, values, strict=True):
            output[...] = value
            interpreter.note_write(output)
    return one_or_all(op)(values)


@evaluates("linalg.*")
def _structured(interpreter: Interpreter, op: Op) -> Run:
    attributes = get_indexing_maps(op)
    if attributes is None:
        raise failure(op, f"cannot evaluate '{op.operation.name}'")
    maps = [list(attribute.value.results) for attribute in attributes]
    block, loops = op.regions[0].blocks[0], attributes[0].value.n_dims
    inputs = len(maps) - len(list(block.operations)[-1].operands)
    kept = _loops_of(maps[inputs])
    over = tuple(loop for loop in range(loops) if loop not in kept)
    fold = (_at_once(interpreter, block) if over else None) or _step_by_step(interpreter, block)

    def run(*operands: Any) -> Any:
        sizes = _loop_sizes(op, maps, operands, loops)
        interpreter.position = np.indices(sizes, sparse=True)
        spread = [
            _spread(operand, exprs, interpreter.position)
            for operand, exprs in zip(operands, maps, strict=True)
        ]
        length = math.prod(sizes[loop] for loop in over)
        interpreter.precision.longest_sum = max(interpreter.precision.longest_sum, length)
        values = fold(spread[:inputs], spread[inputs:], sizes, over) if length else spread[inputs:]
        shape = [1 if loop in over else size for loop, size in enumerate(sizes)]
        results = [
            np.broadcast_to(value, shape).transpose(*_loops_of(exprs), *over).reshape(np.shape(output))
            for value, exprs, output in zip(values, maps[inputs:], operands[inputs:], strict=True)
        ]
        return _deliver(interpreter, op, results, operands[inputs:])

    return run


def _loops_of(exprs: Sequence[Any]) -> list[int]:
    return [expr.position for expr in exprs if isinstance(expr, ir.AffineDimExpr)]


def _loop_sizes(op: Op, maps: Sequence[Sequence[Any]], operands: Sequence[Any], loops: int) -> list[int]:
    sizes: dict[int, int] = {}
    for exprs, operand in zip(maps, operands, strict=True):
        for expr, size in zip(exprs, np.shape(operand), strict=True):
            if isinstance(expr, ir.AffineDimExpr) and sizes.setdefault(expr.position, size) != size:
                message = f"'{op.operation.name}' got sizes {sizes[expr.position]} and {size} for one loop"
                raise failure(op, message, LaunchError)
    return [sizes[loop] for loop in range(loops)]


def _spread(operand: Any, exprs: Sequence[Any], position: Sequence[Any]) -> Any:
    """`operand` with a dimension for each loop, of size 1 where it does not depend on that loop."""
    loops, operand = _loops_of(exprs), np.asarray(operand)
    if len(set(loops)) == len(exprs):
        absent = tuple(loop for loop in range(len(position)) if loop not in loops)
        return np.expand_dims(operand.transpose(np.argsort(loops)), absent)
    picked = np.asarray(operand[tuple(affine(expr, position) for expr in exprs)])
    return picked.reshape((1,) * (len(position) - picked.ndim) + picked.shape)


def _step_by_step(interpreter: Interpreter, block: ir.Block) -> Fold:
    """The definition: run the body for each position of the folded loops, in order."""
    body = interpreter.block(block)

    def fold(inputs: list[Any], outputs: list[Any], sizes: Sequence[int], over: tuple[int, ...]) -> list[Any]:
        positions = interpreter.position

        def at(array: Any, step: Sequence[int]) -> Any:
            for loop, place in zip(over, step, strict=True):
                array = (
                    array
                    if array.shape[loop] == 1
                    else array[(slice(None),) * loop + (slice(place, place + 1),)]
                )
            return array

        for step in np.ndindex(*(sizes[loop] for loop in over)):
            interpreter.position = [at(position, step) for position in positions]
            outputs = body(*(at(array, step) for array in inputs), *outputs)
        return outputs

    return fold


def _at_once(interpreter: Interpreter, block: ir.Block) -> Fold | None:
    """A quicker fold for a body that ends in `out + x` or the like, or in `out + a * b`."""
    ops: list[Op] = list(block.operations)
    old = block.arguments[len(block.arguments) - 1]
    if len(ops) < 2 or list(ops[-1].operands) != list(ops[-2].results) or len(list(old.uses)) != 1:
        return None
    last, type = ops[-2], element_of(old.type)
    ufunc = UFUNCS.get(last.operation.name)
    if ufunc is None or old not in list(last.operands) or (type == "i1" and ufunc is np.add):
        return None
    new = last.operands[1 if last.operands[0] == old else 0]
    product = ops[-3] if len(ops) > 2 and list(ops[-3].results) == [new] else None
    if ufunc is not np.add or product is None or product.operation.name not in ("arith.mulf", "arith.muli"):
        product = None
    interpreter.precision.weighs |= product is not None and interpreter.precision.exponentials
    body = interpreter.block(
        block, [last, product] if product else [last], list(product.operands) if product else [new]
    )
    if type in FLOATS:
        interpreter.precision.roundings[type] += 1

    def fold(inputs: list[Any], outputs: list[Any], sizes: Sequence[int], over: tuple[int, ...]) -> list[Any]:
        values = body(*inputs, *outputs)
        if product is None:
            total = ufunc.reduce(np.broadcast_to(values[0], sizes), over, keepdims=True)
        else:
            total = _contract(values[0], values[1], sizes, over)
            interpreter.precision.factors.add(type)
        total = ufunc(outputs[0], total)
        return [total if type in FLOATS else wrapped(total, type)]

    return fold


def matmul(a: Any, b: Any) -> Any:
    """`a @ b`. Integers also go through BLAS where float64 holds their sums exactly."""
    if a.dtype == np.float64:
        return a @ b
    a, b = a.astype(np.int64), b.astype(np.int64)
    if int(np.abs(a).max(initial=0)) * int(np.abs(b).max(initial=0)) * a.shape[-1] >= EXACT_IN_FLOAT64:
        return a @ b
    return (a.astype(np.float64) @ b.astype(np.float64)).astype(np.int64)


def _contract(a: Any, b: Any, sizes: Sequence[int], over: tuple[int, ...]) -> Any:
    """The sum of `a * b` over some loops, without forming the whole product."""
    summed = [size if loop in over else 1 for loop, size in enumerate(sizes)]
    a, b = (np.broadcast_to(x, np.broadcast_shapes(np.shape(x), tuple(summed))) for x in (a, b))
    kept = [loop for loop in range(len(sizes)) if loop not in over]
    batch = [loop for loop in kept if a.shape[loop] == b.shape[loop]]
    rows, columns = ([loop for loop in kept if loop not in batch and x.shape[loop] != 1] for x in (a, b))

    def grouped(x: Any, *groups: Sequence[int]) -> Any:
        order = [loop for group in groups for loop in group]
        x = x.transpose(*order, *(loop for loop in kept if loop not in order))
        return x.reshape([math.prod(shape[loop] for loop in group) for group in groups])

    shape = np.broadcast_shapes(a.shape, b.shape)
    order = [*batch, *rows, *columns, *over]
    product = matmul(grouped(a, batch, rows, over), grouped(b, batch, over, columns))
    return product.reshape([1 if loop in over else shape[loop] for loop in order]).transpose(
        np.argsort(order)
    )
