"""Spells in other ways the instructions that ptxas gets wrong.

LLVM makes them of its own accord, so this works on its output.
"""

import re

from mlsysc.compiler.ptxas import Ptxas

_NEGATION = re.compile(r"^\tneg\.s(16|32) \t(\S+), (\S+);", re.MULTILINE)
"""ptxas 12.8 to 13.2 lose one where they join two integer minima or maxima in one instruction."""
_AS_COMPLEMENT = r"\tnot.b\1 \t\2, \3;\n\tadd.s\1 \t\2, \2, 1;"

_PAIRED_SUM = re.compile(r"^\t(add\.[su]16)x2 \t(\S+), (\S+), (\S+);", re.MULTILINE)
"""ptxas 12.9 and 13.0 take zero for a constant addend where only half of the result is used."""
_BY_HALVES = (
    r"\t{ .reg .b16 a0, a1, b0, b1; mov.b32 {a0, a1}, \3; mov.b32 {b0, b1}, \4; "
    r"\1 a0, a0, b0; \1 a1, a1, b1; mov.b32 \2, {a0, a1}; }"
)


def avoid_faults(ptx: str, ptxas: Ptxas | None) -> str:
    ptx = _NEGATION.sub(_AS_COMPLEMENT, ptx)
    return ptx if ptxas and ptxas.release >= (13, 2) else _PAIRED_SUM.sub(_BY_HALVES, ptx)
