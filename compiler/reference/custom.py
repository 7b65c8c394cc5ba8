"""The ops of plugins, which say themselves what they mean."""

from typing import Any

import numpy as np

from mlsysc.compiler.reference.interpreter import Interpreter, Op, Run, evaluates, one_or_all
from mlsysc.compiler.reference.numbers import FLOATS, element_of, held_as
from mlsysc.passes.kit.custom import Custom, several


@evaluates("tile.custom")
def _custom(interpreter: Interpreter, op: Op) -> Run:
    custom, results = Custom(op), one_or_all(op)
    custom.verify()
    types = [element_of(result.type) for result in op.results]
    shapes = [tuple(getattr(result.type, "shape", ())) for result in op.results]
    interpreter.precision.roundings.update(type for type in types if type in FLOATS)

    def run(*operands: Any) -> Any:
        values = [np.asarray(x) for x in several(custom.call("evaluate", *map(np.array, operands)))]
        if [value.shape for value in values] != shapes:
            raise custom.fault(
                "evaluate", f"gave the shapes {[value.shape for value in values]}, not {shapes}"
            )
        return results([value.astype(held_as(type))[()] for value, type in zip(values, types, strict=True)])

    return run
