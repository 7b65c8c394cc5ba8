"""Turns blocks of ops into Python functions, and runs control flow."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from mlir import ir

from mlsysc.compiler.reference.tolerance import Precision
from mlsysc.errors import CompileError, Error, LaunchError

MOST_ITERATIONS = 1 << 20
"""Of an `scf.while`."""
Op = Any
Run = Callable[..., Any]
"""Takes an op's operands. Returns its result, or a sequence of them if it has not exactly one."""

OPS: dict[str, Callable[["Interpreter", Op], Run]] = {}
"""For each op's name, what prepares it to run. Attributes are read once, however often it runs."""


def evaluates(*names: str) -> Callable[[Callable[["Interpreter", Op], Run]], Any]:
    """Register the function that prepares these ops."""
    return lambda prepare: OPS.update(dict.fromkeys(names, prepare)) or prepare


def failure(op: Op, message: str, kind: type[Error] = CompileError) -> Error:
    """An error at the source position of `op`."""
    at = op.location
    place = f"{at.filename}:{at.start_line}:{at.start_col}: " if at.is_a_file() else ""
    return kind(f"{place}error: {message}")


def one_or_all(op: Op) -> Callable[[Sequence[Any]], Any]:
    """What turns a sequence of results into what the `Run` of `op` returns."""
    return (lambda results: results[0]) if len(op.results) == 1 else (lambda results: results)


def owner_of(array: Any) -> Any:
    """The array whose memory a view shares."""
    return array if array.base is None else owner_of(array.base)


class Interpreter:
    """Every SSA value has a slot, which holds what it was last computed to be."""

    def __init__(self, module: ir.Module) -> None:
        self.functions: dict[str, Op] = {
            op.attributes["sym_name"].value: op  # type: ignore[attr-defined]
            for op in module.body.operations
            if op.operation.name == "func.func" and len(op.regions[0].blocks)
        }
        self.numbering: dict[ir.Value, int] = {}
        self.slots: dict[int, Any] = {}
        self.precision = Precision()
        self.written: dict[int, Any] = {}
        self.position: Sequence[Any] = ()
        """The loop positions of the structured op whose body is running."""
        self.trips = 1
        """How many times the loops around the running op repeat it."""

    def entry(self, name: str | None) -> Op:
        """The function of this name, or the only one that is public."""
        public = [key for key, op in self.functions.items() if "sym_visibility" not in op.attributes]
        names = [name] if name is not None else public or list(self.functions)
        if len(names) != 1 or names[0] not in self.functions:
            raise CompileError(f"error: name the function to evaluate: one of {', '.join(self.functions)}")
        return self.functions[names[0]]

    def slots_of(self, values: Sequence[ir.Value]) -> list[int]:
        return [self.numbering.setdefault(value, len(self.numbering)) for value in values]

    def note_write(self, array: Any) -> None:
        owner = owner_of(array)
        self.written[id(owner)] = owner

    def has_written(self, value: Any) -> bool:
        return isinstance(value, np.ndarray) and id(owner_of(value)) in self.written

    def prepare(self, op: Op) -> Run:
        name = op.operation.name
        prepare = OPS.get(name) or OPS.get(name.partition(".")[0] + ".*")
        if prepare is None:
            raise failure(
                op, f"cannot evaluate '{name}'\nnote: only linalg input and tile programs have a reference"
            )
        return prepare(self, op)

    def block(
        self, block: ir.Block, skip: Sequence[Op] = (), gives: Sequence[ir.Value] | None = None
    ) -> Callable[..., list[Any]]:
        """A function from a block's arguments to what it yields, or to the values in `gives`."""
        ops, yielded = list(block.operations), []
        if ops and ops[-1].operation.name.endswith((".yield", ".return", ".condition")):
            yielded = list(ops.pop().operands)
        steps = [
            (self.prepare(op), self.slots_of(list(op.operands)), self.slots_of(list(op.results)))
            for op in ops
            if op not in skip
        ]
        arguments, results = self.slots_of(list(block.arguments)), self.slots_of(gives or yielded)
        slots = self.slots

        def run(*given: Any) -> list[Any]:
            slots.update(zip(arguments, given, strict=False))
            for step, operands, outputs in steps:
                computed = step(*[slots[operand] for operand in operands])
                if len(outputs) == 1:
                    slots[outputs[0]] = computed
                elif outputs:
                    slots.update(zip(outputs, computed, strict=True))
            return [slots[result] for result in results]

        return run

    def region(self, op: Op, number: int = 0) -> Callable[..., list[Any]]:
        """The function for one of the regions of `op`, which may be empty."""
        blocks = op.regions[number].blocks
        return self.block(blocks[0]) if len(blocks) else lambda: []


@evaluates("scf.for")
def _for(interpreter: Interpreter, op: Op) -> Run:
    body, results = interpreter.region(op), one_or_all(op)

    def run(start: Any, stop: Any, step: Any, *initial: Any) -> Any:
        positions = range(int(start), int(stop), int(step)) if step > 0 else range(0)
        carried, outer = list(initial), interpreter.trips
        interpreter.trips *= len(positions)
        for position in positions:
            carried = body(start.dtype.type(position), *carried)
        interpreter.trips = outer
        return results(carried)

    return run


@evaluates("scf.while")
def _while(interpreter: Interpreter, op: Op) -> Run:
    test, body, results = interpreter.region(op, 0), interpreter.region(op, 1), one_or_all(op)

    def run(*carried: Any) -> Any:
        for _ in range(MOST_ITERATIONS):
            goes_on, *values = test(*carried)
            if not goes_on:
                return results(values)
            carried = tuple(body(*values))
        raise failure(
            op,
            f"this loop has not ended after {MOST_ITERATIONS} iterations\n"
            "note: the reference runs work items one by one, so none can wait for a later one",
            LaunchError,
        )

    return run


@evaluates("scf.if")
def _if(interpreter: Interpreter, op: Op) -> Run:
    then, otherwise, results = interpreter.region(op, 0), interpreter.region(op, 1), one_or_all(op)

    def run(condition: Any) -> Any:
        if np.ndim(condition):  # The body of a structured op runs on all its elements at once.
            return results([np.where(condition, a, b) for a, b in zip(then(), otherwise(), strict=True)])
        return results(then() if condition else otherwise())

    return run


@evaluates("func.call")
def _call(interpreter: Interpreter, op: Op) -> Run:
    name = op.attributes["callee"].value
    callee = interpreter.functions.pop(name, None)  # Absent meanwhile, which stops recursion.
    if callee is None:
        raise failure(op, f"cannot evaluate a call of {name!r}, which has no body or calls itself")
    body, results = interpreter.region(callee), one_or_all(op)
    interpreter.functions[name] = callee
    return lambda *operands: results(body(*operands))


@evaluates("cf.assert")
def _assert(interpreter: Interpreter, op: Op) -> Run:
    def run(condition: Any) -> None:
        if not np.all(condition):
            raise failure(op, op.attributes["msg"].value, LaunchError)

    return run
