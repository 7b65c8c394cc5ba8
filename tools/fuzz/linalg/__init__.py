"""Writes a case on whole tensors as linalg, by running its source on tensors that write their ops."""

from mlsysc.tools.fuzz.case import Case
from mlsysc.tools.fuzz.linalg.function import Function, Operand, joined, tensor_type, typed
from mlsysc.tools.fuzz.linalg.language import Language
from mlsysc.tools.fuzz.linalg.tensors import Tensor
from mlsysc.tools.fuzz.reference.numbers import TYPES


def linalg_text(case: Case) -> str:
    function = Function(case.form)
    program = case.program(Language(function), TYPES)
    sizes: dict[str, str] = {}
    arguments = []
    for name, (dtype, *shape) in program.__annotations__.items():
        for axis, size in enumerate(shape):
            if isinstance(size, str) and size not in sizes:
                position = function.constant(axis, "index")
                sizes[size] = function.emit(
                    f"tensor.dim %{name}_in, {position} : {tensor_type(shape, dtype)}"
                )
        arguments.append(Operand(f"%{name}_in", tuple(sizes.get(size, size) for size in shape), dtype))
    results = [result.operand for result in program(*(Tensor(function, x) for x in arguments))]
    head = f"func.func @program({joined([f'{x.name}: {x.type}' for x in arguments])})"
    lines = [
        f"{head} -> ({joined([x.type for x in results])}) {{",
        *function.lines,
        f"return {typed(*results)}",
    ]
    return "\n  ".join(lines) + "\n}\n"
