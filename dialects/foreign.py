"""Turns the dialects that upstream MLIR can convert into linalg and `scf`, with upstream's passes."""

from mlir import ir
from mlir.passmanager import PassManager

_TOSA = (
    "func.func(tosa-optional-decompositions,canonicalize,tosa-infer-shapes,tosa-make-broadcastable,"
    "tosa-to-linalg-named,canonicalize,tosa-make-broadcastable,tosa-to-linalg,tosa-to-scf),"
    "tosa-to-tensor,tosa-to-arith{include-apply-rescale=true},canonicalize"
)
_STABLEHLO = "convert it first: stablehlo-opt {}--stablehlo-legalize-to-linalg IN.mlir -o OUT.mlir"
_TORCH = (
    "convert it first: torch-mlir-opt --torch-backend-to-linalg-on-tensors-backend-pipeline IN.mlir"
    ' -o OUT.mlir, or ask torch-mlir for output_type="linalg-on-tensors"'
)
_ADVICE = {
    "stablehlo": _STABLEHLO.format(""),
    "chlo": _STABLEHLO.format("--chlo-legalize-to-stablehlo "),
    "vhlo": _STABLEHLO.format("--stablehlo-deserialize "),
    "mhlo": "convert it first: mlir-hlo-opt --hlo-legalize-to-linalg IN.mlir -o OUT.mlir",
    "torch": _TORCH,
    "torch_c": _TORCH,
}
_AFFINE_MEMORY = ("affine.for", "affine.if", "affine.parallel", "affine.load", "affine.store")


def _names_in(module: ir.Module) -> set[str]:
    names = set()

    def note(op: ir.Operation) -> ir.WalkResult:
        names.add(op.name)
        return ir.WalkResult.ADVANCE

    module.operation.walk(note, ir.WalkOrder.POST_ORDER)
    return names


def needs_upstream(module: ir.Module) -> bool:
    """Whether upstream's passes will run on the module before any of ours has checked it."""
    return any(name.startswith(("tosa.", "transform.", *_AFFINE_MEMORY)) for name in _names_in(module))


def convert_foreign(module: ir.Module) -> None:
    """Convert TOSA and affine loops. Raises `ir.MLIRError` for what upstream refuses."""
    names = _names_in(module)
    for prefixes, pipeline in (("tosa.", _TOSA), (_AFFINE_MEMORY, "lower-affine")):
        if any(name.startswith(prefixes) for name in names):
            PassManager.parse(f"builtin.module({pipeline})").run(module.operation)


def advice_for(dialect: str) -> str:
    """How to get rid of a dialect that is not in upstream MLIR."""
    plain = 'the input is linalg, TOSA or tile IR; from torch-mlir, ask for output_type="linalg-on-tensors"'
    return _ADVICE.get(dialect, plain)
