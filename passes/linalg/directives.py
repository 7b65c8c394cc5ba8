"""Refuses an `mlsysc.*` attribute that nothing would read, so that a slip of the pen cannot go unnoticed.

linalg.matmul {mlsysc.shedule = "stages=2"} ...
error: unknown attribute mlsysc.shedule; did you mean mlsysc.schedule?
"""

import difflib
from dataclasses import dataclass

from mlir import ir

from mlsysc.dialects.constants import DATA, elements_of
from mlsysc.dialects.schedule import ATTRIBUTE, REQUEST, Schedule, recorded_on
from mlsysc.errors import CompileError
from mlsysc.passes.kit import Op, ancestors, error, register_pass, walk

MODULE, FUNCTION, ARGUMENT, ALLOCATION, GRID = (
    "builtin.module",
    "func.func",
    "argument",
    "memref.alloc",
    "tile.grid",
)
COMPUTATION = "an op that computes a tensor"
PLACES = {
    ATTRIBUTE: (MODULE, FUNCTION, GRID, COMPUTATION),
    "mlsysc.target": (MODULE,),
    "mlsysc.tile_version": (MODULE,),
    "mlsysc.clear": (ALLOCATION,),
    "mlsysc.may_alias": (ALLOCATION,),
    "mlsysc.needed": (ALLOCATION,),
    DATA: (ALLOCATION,),
    "mlsysc.unsigned": (ARGUMENT, ALLOCATION),
    REQUEST: (GRID,),
    "mlsysc.launch": (GRID,),
    "mlsysc.partial_sums": (GRID, ALLOCATION),
    "mlsysc.variant": (FUNCTION,),
}
"""Where each attribute has a meaning, in linalg and tile IR."""


@register_pass("check-directives", before="tile-linalg")
@dataclass(frozen=True)
class CheckDirectives:
    """Refuse `mlsysc.*` attributes that are misspelt, or stand where they would have no effect."""

    def run(self, module: ir.Module) -> None:
        ops: list[Op] = [module.operation, *walk(module)]
        if "mlsysc.version" in module.operation.attributes or any(_is_lowered(op) for op in ops):
            return
        for op in ops:
            for name in op.attributes:
                _check(op, name, _place_of(op))
            for key in {"arg_attrs", "res_attrs"} & set(op.attributes):
                for entries in op.attributes[key]:
                    for at in range(len(entries)):
                        _check(op, entries[at].name, ARGUMENT if key == "arg_attrs" else "result")
            _check_values(op)


def _is_lowered(op: Op) -> bool:
    return bool(op.operation.name.startswith(("pipe.", "gpu.module")))


def _place_of(op: Op) -> str:
    name = op.operation.name
    is_on_arrays = name.startswith("linalg.") or any(
        isinstance(r.type, ir.RankedTensorType) for r in op.results
    )
    computes = name.startswith(("linalg.", "tm_tensor.", "arith.", "math.", "scf.for")) and is_on_arrays
    around = {outer.operation.name.partition(".")[0] for outer in ancestors(op)}
    return COMPUTATION if computes and around <= {"builtin", "func", "scf", "affine"} else name


def _check(op: Op, name: str, place: str) -> None:
    prefix, dot, _ = name.partition(".")
    if name in PLACES:
        if place not in PLACES[name]:
            what = f"this {place}" if place in (ARGUMENT, "result") else f"'{op.operation.name}'"
            raise error(op, f"{name} has no effect on {what}", f"it belongs on {' or '.join(PLACES[name])}")
        return
    nearest = difflib.get_close_matches(name, PLACES, n=1, cutoff=0.75)
    if prefix == "mlsysc" or (
        dot and nearest and difflib.get_close_matches(prefix.lower(), ["mlsysc"], cutoff=0.8)
    ):
        note = f"did you mean {nearest[0]}?" if nearest else "give attributes of your own another prefix"
        raise error(op, f"unknown attribute {name}", note)


def _check_values(op: Op) -> None:
    try:
        recorded_on(op)
        if REQUEST in op.attributes:
            Schedule.parse(str(op.attributes[REQUEST]).strip('"'))
    except CompileError as failure:
        raise error(op, str(failure).removeprefix("error: ").replace("\n", f" in {ATTRIBUTE}\n", 1)) from None
    if DATA in op.attributes:
        elements, type = elements_of(op.attributes[DATA]), op.result.type
        if elements is None or str(op.attributes[DATA].type) != str(type).replace("memref", "tensor"):
            raise error(op, f"{DATA} must be dense elements that fill {type}")
