"""Brings the many ways of writing one computation to the form that `tile-linalg` reads.

TOSA is converted by upstream's passes, calls are inlined, and ops on memrefs become ops on tensors:

    linalg.matmul ins(%a, %b) outs(%c)       %old = bufferization.to_tensor %c
                                             %new = linalg.matmul ins(...) outs(%old)
                                             bufferization.materialize_in_destination %new in writable %c
"""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import func

from mlsysc.dialects.foreign import convert_foreign
from mlsysc.dialects.schedule import ATTRIBUTE
from mlsysc.passes.kit import (
    Op,
    ValueMap,
    before,
    body,
    clone,
    closure,
    erase,
    error,
    register_pass,
    replace,
    terminator,
    walk,
)
from mlsysc.passes.linalg.memrefs import to_tensors
from mlsysc.passes.linalg.supported import is_linalg_input, unsupported

MAX_INLINED_OPS = 100_000
GLOBALS = ("memref.global", "ml_program.global")


@register_pass("normalize-linalg", before="tile-linalg")
@dataclass(frozen=True)
class NormalizeLinalg:
    """Convert TOSA, inline calls, and turn ops and loops on memrefs into the same on tensors."""

    def run(self, module: ir.Module) -> None:
        if not any(map(is_linalg_input, walk(module, func.FuncOp))):
            return
        convert_foreign(module)
        functions = {str(function.attributes["sym_name"]): function for function in walk(module, func.FuncOp)}
        inputs = list(filter(is_linalg_input, functions.values()))
        called = {callee for function in inputs for callee in _inline_calls(function, functions)}
        tops: list[Op] = list(module.body.operations)
        globals = {op.attributes["sym_name"].value: op for op in tops if op.operation.name in GLOBALS}
        for function in inputs:
            if function in called and "sym_visibility" in function.attributes:
                erase(function)
            elif len(function.regions[0].blocks) == 1:
                to_tensors(function, globals)
        for op in globals.values():
            erase(op)


def _inline_calls(function: Op, functions: dict[str, Op]) -> list[Op]:
    def callee_of(call: Op) -> Op:
        callee = functions[str(ir.StringAttr.get(call.attributes["callee"].value))]
        if len(callee.regions[0].blocks) != 1:
            raise unsupported(call, "of a function that is not a single block", "write its ops in the caller")
        if ATTRIBUTE in callee.attributes:
            raise error(
                callee, f"{ATTRIBUTE} has no effect on a function that is inlined", "put it on its ops"
            )
        return callee

    called = closure(
        map(callee_of, walk(function, func.CallOp)), lambda f: map(callee_of, walk(f, func.CallOp))
    )
    pending, budget = walk(function, func.CallOp), MAX_INLINED_OPS
    while pending:
        call = pending.pop()
        callee = callee_of(call)
        budget -= len(walk(callee))
        if callee == function or budget < 0:
            raise error(
                call, f"calls that recurse, or that inline to more than {MAX_INLINED_OPS} ops, do not compile"
            )
        mapping: ValueMap = dict(zip(callee.arguments, call.operands, strict=True))
        with before(call):
            copies = [clone(op, mapping) for op in list(body(callee).operations)[:-1]]
        pending += [op for copy in copies for op in (copy, *walk(copy)) if isinstance(op, func.CallOp)]
        replace(call, [mapping[value] for value in terminator(body(callee)).operands])
    return called
