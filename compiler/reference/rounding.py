"""Evaluates a program as a right kernel might compute it: with a small error wherever an op must round.

How far such runs stray from the float64 result shows what the program does to its own rounding errors:
cancellation magnifies them, a narrow type overflows, and a comparison can come out either way.
"""

from typing import Any

import numpy as np
from mlir import ir

from mlsysc.compiler.reference.interpreter import Interpreter, Op, Run
from mlsysc.compiler.reference.numbers import FLOATS, element_of, rounded, spacing

F32_STEPS = 2
APPROXIMATION_NOISE = 1e-6
QUICK_NOISE = 2.0**-10
"""Of the one-instruction forms, which `fastmath<afn>` selects."""
_SUMS = ("tile.dot", "tile.reduce", "tile.scan", "linalg.", "tm_tensor.")
_ARITHMETIC = ("arith.addf", "arith.subf", "arith.mulf", "arith.divf", "math.")


class Rounding(Interpreter):
    """Run 0 rounds to the nearest, runs 1 and 2 err upwards and downwards, and the others at random."""

    def __init__(self, module: ir.Module, number: int, sum_noise: float) -> None:
        super().__init__(module)
        self.number, self.sum_noise, self.random = number, sum_noise, np.random.default_rng(number)

    def prepare(self, op: Op) -> Run:
        run, name = super().prepare(op), op.operation.name
        if not name.startswith(_SUMS + _ARITHMETIC) or not len(op.results):
            return run
        types = [element_of(result.type) for result in op.results]
        noise = QUICK_NOISE if "afn" in str(op.attributes.get("fastmath", "")) else 0.0
        noise += APPROXIMATION_NOISE if name.startswith("math.") else 0.0

        def disturbed(*operands: Any) -> Any:
            results = [run(*operands)] if len(types) == 1 else run(*operands)
            pairs = zip(results, types, strict=True)
            results = [self._disturb(value, type, noise, name.startswith(_SUMS)) for value, type in pairs]
            return results[0] if len(types) == 1 else results

        return disturbed

    def _disturb(self, value: Any, type: str, noise: float, is_sum: bool) -> Any:
        """A result that its type holds exactly is left alone, so that exact programs stay exact."""
        if type not in FLOATS:
            return value
        nearest = rounded(value, type)
        size = np.abs(value) * (spacing(type) * (F32_STEPS if type == "f32" else 1) + noise)
        if is_sum and type != "f64":  # The error of a sum follows its terms, which a typical sum stands for.
            finite = np.asarray(value)[np.isfinite(value)]
            size = size + self.sum_noise * np.sqrt(np.sum(finite**2) / max(finite.size, 1))
        direction = (
            (0, 1, -1)[self.number] if self.number < 3 else self.random.uniform(-1, 1, np.shape(value))
        )
        is_exact = (nearest == value) | ~np.isfinite(value)
        return np.where(is_exact, value, rounded(value + size * direction, type))[()]
