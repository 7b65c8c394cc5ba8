"""Kernels: Python functions that are traced into a tile program."""

from __future__ import annotations

import inspect
import linecache
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import TracebackType
from typing import Any

from mlir import ir
from mlir.dialects import func

from mlsysc.dialects import context
from mlsysc.errors import CompileError
from mlsysc.lang import rewriting
from mlsysc.lang.arrays import DYNAMIC, Array, require
from mlsysc.lang.tracing import Mistake, emit, is_users, position, tracing
from mlsysc.lang.types import ArrayType, DType, index, type_of
from mlsysc.lang.values import Value, as_value
from mlsysc.passes import kit


@dataclass(frozen=True, eq=False)
class Kernel:
    """A program to give to `mlsysc.compile`. Make one with `@kernel`."""

    function: Callable[..., Any]
    types: Sequence[ArrayType | DType] | None = None
    constants: Mapping[str, Any] = field(default_factory=dict)

    def specialize(self, *types: ArrayType | DType, **constants: Any) -> Kernel:
        """This kernel with other types for all of its arguments, or other values for some constants."""
        return replace(self, types=types or self.types, constants={**self.constants, **constants})

    def mlir(self) -> str:
        """The tile program as MLIR text, with each op located at its Python line."""
        code = self.function.__code__
        definition = (code.co_filename, code.co_firstlineno, 1)
        with context(), ir.Location.file(*definition):
            module = ir.Module.create()
            try:
                self._trace(module)
            except Exception as error:
                raise _located(error, definition) from (None if isinstance(error, Mistake) else error)
            return str(module.operation.get_asm(enable_debug_info=True))

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        name = self.function.__name__
        raise Mistake(f"the kernel {name} must be compiled first", f"call mlsysc.compile({name})(...)")

    def _arguments(self) -> dict[str, ArrayType | DType]:
        signature = inspect.signature(self.function, eval_str=self.types is None)
        parameters = signature.parameters.values()
        named = [
            item for item in parameters if item.kind in (item.POSITIONAL_ONLY, item.POSITIONAL_OR_KEYWORD)
        ]
        types = [item.annotation for item in named] if self.types is None else self.types
        try:
            signature.bind(*types, **self.constants)
        except TypeError as error:
            raise Mistake(f"{error}", "arguments are positional, and constants follow a `*`") from None
        names = [item.name for item in named] + [f"argument {at}" for at in range(len(named), len(types))]
        for name, type in zip(names, types, strict=False):
            if not isinstance(type, ArrayType | DType):
                raise Mistake(
                    f"{name} needs a type such as lang.f32 or lang.array(lang.f16, 'M', 'K')",
                    "annotate it, or pass every argument's type to .specialize(); constants follow a `*`",
                )
        return dict(zip(names, types, strict=False))

    def _trace(self, module: ir.Module) -> None:
        arguments = self._arguments()
        inputs = list(map(_argument_type, arguments.values()))
        with ir.InsertionPoint(module.body):
            function = func.FuncOp(self.function.__name__, ir.FunctionType.get(inputs, []))
        with tracing(function.add_entry_block()):
            sizes: dict[str, tuple[Value, str]] = {}
            values = [
                _array(name, type, ssa, sizes) if isinstance(type, ArrayType) else Value(ssa)
                for (name, type), ssa in zip(arguments.items(), function.arguments, strict=True)
            ]
            results = _results(self.function(*values, **self.constants))
            function.attributes["function_type"] = ir.TypeAttr.get(
                ir.FunctionType.get(inputs, [result.type for result in results])
            )
            emit("func.return", results)
        _sink_into_grids(function)
        kit.erase_dead_ops(function)
        module.operation.verify()


def kernel(function: Callable[..., Any]) -> Kernel:
    """Make a kernel of a function. Its positional parameters are arguments, and those after `*` constants."""
    return Kernel(rewriting.function(function))


def _argument_type(type: ArrayType | DType) -> ir.Type:
    if isinstance(type, DType):
        return type_of(type)
    return ir.MemRefType.get(
        [size if isinstance(size, int) else DYNAMIC for size in type.shape], type_of(type.dtype)
    )


def _array(name: str, type: ArrayType, ssa: ir.Value, sizes: dict[str, tuple[Value, str]]) -> Array:
    """An array argument. Sizes of one name are checked to agree, and are then the same value."""
    shape: list[Any] = []
    for at, size in enumerate(type.shape):
        if isinstance(size, int):
            shape.append(size)
            continue
        value = Value(emit("memref.dim", [ssa, as_value(at).ssa], [type_of(index)]).result, natural=True)
        own = f"dimension {at} of {name}"
        first, origin = (value, own) if size is None else sizes.setdefault(size, (value, own))
        if first is not value:
            require(first == value, f"{origin} and {own} must be equal: both are {size}")
        shape.append(first)
    return Array(ssa, shape)


def _results(returned: Any) -> list[ir.Value]:
    arrays = [] if returned is None else list(returned) if isinstance(returned, tuple | list) else [returned]
    for array in arrays:
        op = kit.producer(array.ssa) if isinstance(array, Array) else None
        if not isinstance(array, Array) or (op is not None and op.operation.name != "memref.alloc"):
            raise Mistake(
                f"a kernel returns arrays that are whole arguments or from lang.empty, not this {array!r}"
            )
    return [array.ssa for array in arrays]


def _sink_into_grids(function: kit.Op) -> None:
    """The host computes only integers. Floats and tiles made outside a grid are recomputed inside it."""
    on_device: dict[ir.Value, kit.Op] = {}
    for op in list(kit.body(function).operations):
        name, values = op.operation.name, [*op.operands, *op.results]
        if name.startswith(("memref.", "cf.", "func.")) or name == "tile.grid":
            if any(operand in on_device for operand in op.operands):
                raise kit.error(
                    op, "a size or a requirement cannot depend on floats", "use integer arithmetic"
                )
        elif any(
            value in on_device or not isinstance(value.type, ir.IntegerType | ir.IndexType)
            for value in values
        ):
            on_device.update(dict.fromkeys(op.results, op))
        if name != "tile.grid" or not on_device:
            continue
        used = (operand for inner in kit.walk(op) for operand in inner.operands if operand in on_device)
        needed = set(
            kit.closure(used, lambda value: (item for item in on_device[value].operands if item in on_device))
        )
        mapping: kit.ValueMap = {}
        with ir.InsertionPoint.at_block_begin(kit.body(op)):
            for value in filter(needed.__contains__, on_device):
                kit.clone(on_device[value], mapping)
        for inner in kit.walk(op):
            for at, operand in enumerate(inner.operands):
                inner.operands[at] = mapping.get(operand, operand)


def _located(error: Exception, place: tuple[str, int, int]) -> CompileError:
    """`error` as a message about the innermost line of the kernel that it passed through."""
    if isinstance(error, CompileError) and not isinstance(error, Mistake):
        return error
    step: TracebackType | None = error.__traceback__
    while step is not None:
        if is_users(step.tb_frame):
            place = position(step.tb_frame.f_code, step.tb_lasti)
        step = step.tb_next
    text = error.text if isinstance(error, Mistake) else f"{type(error).__name__}: {error}"
    headline, *notes = text.split("\n")
    source = linecache.getline(*place[:2]).strip()
    quoted = [f"    {source}"] if source else []
    return CompileError("\n".join([f"{':'.join(map(str, place))}: error: {headline}", *quoted, *notes]))
