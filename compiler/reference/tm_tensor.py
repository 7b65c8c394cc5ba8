"""torch-mlir's attention, scan and scatter, by their definitions."""

from typing import Any

import numpy as np

from mlsysc.compiler.reference.arrays import within
from mlsysc.compiler.reference.interpreter import Interpreter, Op, Run, evaluates, failure
from mlsysc.compiler.reference.numbers import FLOATS, element_of
from mlsysc.errors import LaunchError


def _note_sum(interpreter: Interpreter, op: Op, length: int) -> None:
    precision, type = interpreter.precision, element_of(op.results[0].type)
    precision.longest_sum = max(precision.longest_sum, length)
    if type in FLOATS:
        precision.roundings[type] += 1


@evaluates("tm_tensor.attention")
def _attention(interpreter: Interpreter, op: Op) -> Run:
    interpreter.precision.exponentials = interpreter.precision.weighs = True

    def run(q: Any, k: Any, v: Any, *others: Any) -> Any:
        _note_sum(interpreter, op, k.shape[-2])
        scale = op.attributes["scale"].value if "scale" in op.attributes else q.shape[-1] ** -0.5
        scores = q @ k.swapaxes(-1, -2) * scale
        for mask in others[:-1]:
            scores = np.where(mask, scores, -np.inf) if mask.dtype == np.bool_ else scores + mask
        peak = np.max(scores, -1, keepdims=True, initial=-np.inf)
        weights = np.exp(scores - peak)
        return np.where(peak == -np.inf, 0, weights / np.sum(weights, -1, keepdims=True)) @ v

    return run


@evaluates("tm_tensor.scan")
def _scan(interpreter: Interpreter, op: Op) -> Run:
    body, axis = interpreter.region(op), op.attributes["dimension"].value

    def run(source: Any, output: Any, first: Any) -> Any:
        rows = list(np.moveaxis(source, axis, 0))
        _note_sum(interpreter, op, len(rows))
        if not op.attributes["inclusive"].value:
            rows = [first, *rows][: len(rows)]
        for at in range(1, len(rows)):
            rows[at] = np.broadcast_to(body(rows[at - 1], rows[at])[0], np.shape(first))
        return np.stack(rows, axis) if rows else output, rows[-1] if len(rows) > 1 else first

    return run


@evaluates("tm_tensor.scatter")
def _scatter(interpreter: Interpreter, op: Op) -> Run:
    body, dimensions = interpreter.region(op), list(op.attributes["dimension_map"])

    def run(updates: Any, indices: Any, base: Any) -> Any:
        if len(updates) != len(indices):
            raise failure(op, f"{len(updates)} slices have {len(indices)} places", LaunchError)
        _note_sum(interpreter, op, len(updates))
        result, shape = np.array(base), updates.shape[1:]
        for update, starts in zip(updates, indices, strict=True):
            index = [np.int64(0)] * (result.ndim - len(shape)) + list(np.indices(shape, sparse=True))
            for at, start in zip(dimensions, starts, strict=True):
                index[at] = index[at] + np.int64(start)
            inside, places = within(result, index, shape)
            result[places] = body(np.asarray(update)[inside], result[places])[0]
        return result

    return run
