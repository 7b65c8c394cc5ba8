"""Turns the dialects that upstream MLIR can convert into linalg and `scf`, with upstream's passes."""

from mlir import ir
from mlir.passmanager import PassManager

_TOSA = (
    "func.func(tosa-optional-decompositions,canonicalize,tosa-infer-shapes,tosa-make-broadcastable,"
    "tosa-to-linalg-named,canonicalize,tosa-make-broadcastable,tosa-to-linalg,tosa-to-scf),"
    "tosa-to-tensor,tosa-to-arith{include-apply-rescale=true},canonicalize"
)
_AFFINE_MEMORY = ("affine.for", "affine.if", "affine.parallel", "affine.load", "affine.store")


def _pipeline_for(op: ir.Operation) -> str | None:
    if op.name.startswith("tosa."):
        return _TOSA
    if op.name in _AFFINE_MEMORY:
        return "lower-affine"
    return None


def convert_foreign(module: ir.Module) -> None:
    """Convert TOSA and affine loops. Raises `ir.MLIRError` for what upstream refuses."""
    pipelines: dict[str | None, None] = {}

    def note(op: ir.Operation) -> ir.WalkResult:
        pipelines[_pipeline_for(op)] = None
        return ir.WalkResult.ADVANCE

    module.operation.walk(note)
    for pipeline in filter(None, pipelines):
        PassManager.parse(f"builtin.module({pipeline})").run(module.operation)
