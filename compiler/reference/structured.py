"""Linalg ops. A body runs once on whole arrays that have a dimension for each loop."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from mlir import ir
from mlir._mlir_libs._mlirDialectsLinalg import get_indexing_maps

from mlsysc.compiler.reference.arrays import gathered, mixed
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


def _packing(op: Op, rank: int, dynamic: Sequence[Any]) -> tuple[list[int], dict[int, int]]:
    order = list(op.attributes["outer_dims_perm"]) if "outer_dims_perm" in op.attributes else []
    tiles = mixed(op.attributes["static_inner_tiles"], iter(dynamic))
    return order or list(range(rank)), dict(zip(op.attributes["inner_dims_pos"], tiles, strict=True))


@evaluates("linalg.pack")
def _pack(interpreter: Interpreter, op: Op) -> Run:
    pads = op.attributes["operandSegmentSizes"][2]

    def run(plain: Any, packed: Any, *others: Any) -> Any:
        order, tiles = _packing(op, plain.ndim, others[pads:])
        position = np.indices(packed.shape, sparse=True)
        index = [position[order.index(at)] * tiles.get(at, 1) for at in range(plain.ndim)]
        for at, inner in zip(tiles, position[plain.ndim :], strict=True):
            index[at] = index[at] + inner
        return gathered(plain, index, others[0] if pads else 0, packed.shape)

    return run


@evaluates("linalg.unpack")
def _unpack(interpreter: Interpreter, op: Op) -> Run:
    def run(packed: Any, plain: Any, *dynamic: Any) -> Any:
        order, tiles = _packing(op, plain.ndim, dynamic)
        position = np.indices(plain.shape, sparse=True)
        outer = [position[at] // tiles.get(at, 1) for at in order]
        return packed[(*outer, *(position[at] % step for at, step in tiles.items()))]

    return run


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
    folded = [tuple(sorted(set(range(loops)) - _loops_in(exprs))) for exprs in maps[inputs:]]
    is_alike = len(set(folded)) == 1
    quick = _at_once(interpreter, block) if folded[0] and is_alike else None
    fold = quick or _step_by_step(interpreter, block)

    def run(*operands: Any) -> Any:
        sizes = _loop_sizes(op, maps, operands, loops)
        position = np.indices(sizes, sparse=True)
        spread = [
            _spread(op, operand, exprs, position) for operand, exprs in zip(operands, maps, strict=True)
        ]
        values = {}
        # Outputs that fold different loops cannot depend on each other, so each kind gets a run of its own.
        for over in set(folded):
            length, interpreter.position = math.prod(sizes[loop] for loop in over), position
            interpreter.precision.longest_sum = max(interpreter.precision.longest_sum, length)
            values[over] = fold(spread[:inputs], spread[inputs:], sizes, over) if length else spread[inputs:]
        results = [
            _placed(
                values[over][at], output, exprs, [1 if loop in over else n for loop, n in enumerate(sizes)]
            )
            for at, (over, exprs, output) in enumerate(
                zip(folded, maps[inputs:], operands[inputs:], strict=True)
            )
        ]
        return _deliver(interpreter, op, results, operands[inputs:])

    return run


def _placed(value: Any, output: Any, exprs: Sequence[Any], shape: Sequence[int]) -> Any:
    """`output`, after `value`, which has a dimension for each loop, has been written to it."""
    value, loops = np.broadcast_to(value, shape), _loops_of(exprs)
    if len(set(loops)) == len(loops) and value.size == np.size(output) and set(loops) == _loops_in(exprs):
        others = (loop for loop in range(len(shape)) if loop not in loops)
        return value.transpose(*loops, *others).reshape(np.shape(output))
    result, position = np.array(output), np.indices(shape, sparse=True)
    result[tuple(np.broadcast_to(affine(expr, position), shape) for expr in exprs)] = value
    return result


def _loops_in(exprs: Sequence[Any]) -> set[int]:
    return {int(loop) for expr in exprs for loop in re.findall(r"d(\d+)", str(expr))}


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


def _spread(op: Op, operand: Any, exprs: Sequence[Any], position: Sequence[Any]) -> Any:
    """`operand` with a dimension for each loop, of size 1 where it does not depend on that loop."""
    loops, operand = _loops_of(exprs), np.asarray(operand)
    if len(set(loops)) == len(exprs):
        absent = tuple(loop for loop in range(len(position)) if loop not in loops)
        return np.expand_dims(operand.transpose(np.argsort(loops)), absent)
    index = [affine(expr, position) for expr in exprs]
    if all(map(np.size, position)) and any(
        at.min() < 0 or at.max() >= n for at, n in zip(index, operand.shape, strict=True)
    ):
        raise failure(
            op, f"'{op.operation.name}' reaches outside an operand of shape {operand.shape}", LaunchError
        )
    picked = np.asarray(operand[tuple(index)]) if all(map(np.size, position)) else gathered(operand, index)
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
