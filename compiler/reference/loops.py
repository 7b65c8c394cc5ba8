"""Parallel loops, and the ops that come with them in programs that are already tiled."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from mlsysc.compiler.reference.arrays import mixed, sliced, within
from mlsysc.compiler.reference.interpreter import Interpreter, Op, Run, evaluates, failure, one_or_all
from mlsysc.compiler.reference.scalars import affine
from mlsysc.errors import LaunchError


def _positions(op: Op, starts: Sequence[int], stops: Sequence[int], steps: Sequence[int]) -> Any:
    if min(steps, default=1) <= 0:
        raise failure(op, f"a loop's step must be positive, not {min(steps)}", LaunchError)
    return itertools.product(*map(np.arange, starts, stops, steps))


@evaluates("scf.forall")
def _forall(interpreter: Interpreter, op: Op) -> Run:
    block = op.regions[0].blocks[0]
    end, shared = list(block.operations)[-1], list(block.arguments)[len(block.arguments) - len(op.results) :]
    inserts = list(end.regions[0].blocks[0].operations)
    body = interpreter.block(block, [end], [value for insert in inserts for value in insert.operands])

    def run(*operands: Any) -> Any:
        dynamic = iter(operands)
        bounds = [
            mixed(op.attributes[f"static{name}"], dynamic) for name in ("LowerBound", "UpperBound", "Step")
        ]
        initial = list(dynamic)
        results = list(map(np.array, initial))
        for position in _positions(op, *bounds):
            values = iter(body(*position, *initial))
            for insert in inserts:
                part, _, *place = itertools.islice(values, len(insert.operands))
                box = sliced(insert, results[shared.index(insert.operands[1])], place)
                box[...] = np.reshape(part, box.shape)
        return one_or_all(op)(results)

    return run


@evaluates("scf.parallel")
def _parallel(interpreter: Interpreter, op: Op) -> Run:
    if op.results:
        raise failure(op, "cannot evaluate an 'scf.parallel' with reductions")
    block = op.regions[0].blocks[0]
    body, rank = interpreter.block(block, list(block.operations)[-1:]), len(block.arguments)

    def run(*bounds: Any) -> None:
        for position in _positions(op, bounds[:rank], bounds[rank : 2 * rank], bounds[2 * rank :]):
            body(*position)

    return run


@evaluates("affine.min", "affine.max")
def _extreme(interpreter: Interpreter, op: Op) -> Run:
    indexing, pick = (
        op.attributes["map"].value,
        np.minimum if op.operation.name == "affine.min" else np.maximum,
    )
    exprs, dims = list(indexing.results), indexing.n_dims
    return lambda *given: pick.reduce(
        np.broadcast_arrays(*(affine(e, given[:dims], given[dims:]) for e in exprs))
    )


@evaluates("affine.delinearize_index")
def _delinearize(interpreter: Interpreter, op: Op) -> Run:
    def run(position: Any, *dynamic: Any) -> Any:
        parts = [position]
        for size in mixed(op.attributes["static_basis"], iter(dynamic))[::-1][: len(op.results) - 1]:
            parts[:1] = np.divmod(parts[0], size)
        return one_or_all(op)(parts)

    return run


@evaluates("affine.linearize_index")
def _linearize(interpreter: Interpreter, op: Op) -> Run:
    count = op.attributes["operandSegmentSizes"][0]

    def run(*operands: Any) -> Any:
        basis, position = mixed(op.attributes["static_basis"], iter(operands[count:])), operands[0]
        for part, size in zip(operands[1:count], basis[len(basis) + 1 - count :], strict=True):
            position = position * size + part
        return position

    return run


@evaluates("tensor.insert", "memref.store")
def _insert(interpreter: Interpreter, op: Op) -> Run:
    def run(value: Any, array: Any, *index: Any) -> Any:
        if op.results:
            array = np.array(array)
        else:
            interpreter.note_write(array)
        if within(array, index)[0]:
            array[index] = value
        return array

    return run
