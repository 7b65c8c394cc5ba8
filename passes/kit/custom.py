"""Ops that plugins define in Python. In the IR, each is a `tile.custom` that names its class."""

import dataclasses
import difflib
import inspect
import traceback
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from mlir import ir

from mlsysc.dialects import tile
from mlsysc.errors import CompileError
from mlsysc.passes.kit.errors import error
from mlsysc.passes.kit.find import Op
from mlsysc.passes.kit.values import V, int_type

Definition = TypeVar("Definition", bound=type)
OPS: dict[str, type] = {}


def register_op(name: str) -> Callable[[Definition], Definition]:
    """Define an op by a frozen dataclass with `result_type`, `evaluate`, and `expand` or `lower`."""

    def register(definition: Definition) -> Definition:
        has = {method for method in dir(definition) if callable(getattr(definition, method, None))}
        if not (
            dataclasses.is_dataclass(definition)
            and has >= {"result_type", "evaluate"}
            and has & {"expand", "lower"}
        ):
            raise CompileError(
                f"error: the op {name!r} must be a dataclass with result_type, evaluate, and expand or lower"
            )
        # A notebook's cell may define its class again.
        if name in OPS and repr(OPS[name]) != repr(definition):
            raise CompileError(f"error: an op named {name!r} is already registered by {OPS[name].__module__}")
        OPS[name] = definition
        return definition

    return register


def custom_op(instance: Any, *operands: ir.Value) -> list[V]:
    """Build the op that an instance of a registered class stands for, and give its results."""
    names = [name for name, definition in OPS.items() if repr(definition) == repr(type(instance))]
    if not names:
        raise TypeError(f"{instance!r} is not an instance of a class that kit.register_op registered")
    options = {
        field.name: _attribute(getattr(instance, field.name)) for field in dataclasses.fields(instance)
    }
    types = several(instance.result_type(*(operand.type for operand in operands)))
    op = tile.CustomOp(types, names[0], list(operands), options=ir.DictAttr.get(options) if options else None)
    return [V(result) for result in op.results]


def instruction(opcode: str, result: ir.Type, *operands: ir.Value) -> V:
    """Build one PTX instruction that computes a register from registers. It is for an op's `lower`."""
    from mlsysc.passes.threads.ptx import compute  # That module is written with the kit.

    return compute(opcode, result, *operands)


def several(given: Any) -> list[Any]:
    """What a plugin's method gave for one result or for several."""
    return list(given) if isinstance(given, tuple | list) else [given]


class Custom:
    """One `tile.custom` with its class. A mistake in that class is reported with the plugin's own line."""

    def __init__(self, op: Op) -> None:
        self.op, self.name = op, op.kind.value
        if self.name not in OPS:
            guess = "".join(f"did you mean {name}? " for name in difflib.get_close_matches(self.name, OPS, 1))
            raise error(
                op, f"no plugin defines the op {self.name!r}", f"{guess}--load=FILE.py loads a plugin"
            )
        entries = [op.options[at] for at in range(len(op.options))] if op.options is not None else []
        try:
            self.instance = OPS[self.name](**{entry.name: _value(entry.attr) for entry in entries})
        except (TypeError, ValueError, AttributeError) as failure:
            raise error(op, f"{self.name} cannot take these options: {failure}") from None

    def call(self, method: str, *args: Any) -> Any:
        try:
            return getattr(self.instance, method)(*args)
        except Exception as failure:
            raise blamed(
                self.op, f"{self.name}.{method}", getattr(self.instance, method), failure
            ) from failure

    def fault(self, method: str, problem: str) -> CompileError:
        return error(self.op, f"{self.name}.{method} {problem}", defined_at(getattr(self.instance, method)))

    def verify(self) -> None:
        wanted = several(self.call("result_type", *(operand.type for operand in self.op.operands)))
        if wanted != [result.type for result in self.op.results]:
            raise self.fault(
                "result_type", f"gives {_listed(wanted)}, but the op has {_listed(self.op.results.types)}"
            )

    def checked(self, method: str, given: Any, types: Sequence[ir.Type]) -> list[V]:
        """The values that a method built."""
        found = [value.type if isinstance(value, ir.Value) else repr(value) for value in several(given)]
        if [*map(str, found)] != [*map(str, types)]:
            raise self.fault(method, f"gave {_listed(found)}, not {_listed(types)}")
        return [V(value) for value in several(given)]


def defined_at(function: Callable[..., Any]) -> str:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return f"it is defined at {code.co_filename}:{code.co_firstlineno}" if code else f"it is {function!r}"


def blamed(op: Op, name: str, function: Callable[..., Any], failure: Exception) -> CompileError:
    """An error at `op` about an exception in a plugin's function, with the plugin's own line."""
    file = getattr(getattr(inspect.unwrap(function), "__code__", None), "co_filename", None)
    own = [frame for frame in traceback.extract_tb(failure.__traceback__) if frame.filename == file]
    note = f"at {file}:{own[-1].lineno}: {own[-1].line}" if own else defined_at(function)
    return error(op, f"{name} raised {type(failure).__name__}: {failure}", note)


def _listed(types: Sequence[Any]) -> str:
    return ", ".join(map(str, types)) or "nothing"


def _attribute(value: Any) -> ir.Attribute:
    match value:
        case bool():
            return ir.BoolAttr.get(value)
        case int():
            return ir.IntegerAttr.get(int_type(64), value)
        case float():
            return ir.FloatAttr.get(ir.F64Type.get(), value)
        case str():
            return ir.StringAttr.get(value)
        case tuple():
            return ir.ArrayAttr.get([_attribute(item) for item in value])
    raise TypeError(f"an op's option is a number, a string or a tuple of those, not {value!r}")


def _value(attribute: Any) -> Any:
    return tuple(map(_value, attribute)) if isinstance(attribute, ir.ArrayAttr) else attribute.value
